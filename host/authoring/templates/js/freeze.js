/** @import { Description, FreezeRequest, Verdict } from "./.usher/types/interfaces/usher-policy-types.js" */

/** The `Settings` in the host's config. */
const DEFAULTS = { freeze_at_percent: 90 };

/** @type {(text: string) => typeof DEFAULTS} */
const parse = (text) => ({ ...DEFAULTS, ...JSON.parse(text) });

export const freeze = {
  /** @type {(settings: string, request: FreezeRequest) => Verdict[]} */
  judge(settings, request) {
    const limit = parse(settings).freeze_at_percent;
    return request.indexers.map(({ usagePercent }, indexer) => {
      if (usagePercent === undefined) {
        return { indexer, stance: "open", reason: "its disk usage is unknown" };
      }
      const stance = usagePercent >= limit ? "freeze" : "open";
      return { indexer, stance, reason: `${usagePercent.toFixed(1)}% full` };
    });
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
    const limit = given.freeze_at_percent;
    if (typeof limit !== "number" || limit < 1 || limit > 100) {
      throw "freeze_at_percent must be a number from 1 to 100";
    }
  },
};
