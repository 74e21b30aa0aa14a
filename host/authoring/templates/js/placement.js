/** @import { Description, PlacementRequest, Ranking } from "./.usher/types/interfaces/usher-policy-types.js" */

/**
 * The `Settings` in the host's config. `avoid` names indexers that get no publishers.
 * @type {{ avoid: string[] }}
 */
const DEFAULTS = { avoid: [] };

/** @type {(text: string) => typeof DEFAULTS} */
const parse = (text) => ({ ...DEFAULTS, ...JSON.parse(text) });

export const placement = {
  /** @type {(settings: string, request: PlacementRequest) => Ranking} */
  rank(settings, request) {
    const { avoid } = parse(settings);
    const all = request.candidates.map(({ indexer }, candidate) => ({ candidate, ...indexer }));
    return {
      ranked: all
        .filter(({ name }) => !avoid.includes(name))
        .sort((a, b) => a.assignments - b.assignments)
        .map(({ candidate, assignments }) => ({
          candidate,
          reason: `publishers held: ${assignments}`,
        })),
      refused: all
        .filter(({ name }) => avoid.includes(name))
        .map(({ candidate }) => ({ candidate, reason: "listed in avoid" })),
    };
  },
};

export const about = {
  /** @type {() => Description} */
  describe: () => ({
    name: "{{name}}",
    version: "0.1.0",
    summary: "{{summary}}",
  }),

  /**
   * Throw a string to refuse the settings; an `Error` counts as a crash.
   * @type {(settings: string) => void}
   */
  validate(settings) {
    const given = parse(settings);
    const unknown = Object.keys(given).find((key) => !Object.hasOwn(DEFAULTS, key));
    if (unknown) throw `unknown setting ${unknown}`;
    if (!Array.isArray(given.avoid) || given.avoid.some((name) => typeof name !== "string")) {
      throw "avoid must be a list of indexer names";
    }
  },
};
