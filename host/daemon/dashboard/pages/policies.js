// The policies in force, what keeps others from loading, and how shadows differ.

import { gauge } from "../charts.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { to } from "../route.js";
import { ago, badge, card, detail, empty, facts, fold, publisherLink, table } from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @typedef {Api["PolicyStatus"]} Policy */

/** @type {Record<string, { title: string, absence: string }>} */
const KINDS = {
  placement: { title: "Placement", absence: "None is loaded, so nothing is placed." },
  freeze: { title: "Freeze", absence: "None. Each indexer freezes itself at its own threshold." },
  rebalance: {
    title: "Rebalance",
    absence: "None is loaded, so the host moves nothing by itself.",
  },
};

/** @param {Api["Status"]} host */
export const policiesPage = (host) => [
  h("div.title", h("h1", "Policies")),
  host.policies.map((it) => policyCard(host, it)),
];

/** @param {Api["Status"]} host */
export function policiesCard({ policies }) {
  const rows = facts(
    policies.map((it) => [
      title(it),
      [
        it.in_force
          ? h("span", { title: it.in_force.digest }, it.in_force.source)
          : h("span.detail", "none"),
        h("div.badges", flags(it)),
      ],
    ]),
  );
  return card("Policies", h("a", { href: to("policies") }, "Details"), rows);
}

/** @param {string} source @param {string} digest */
export const versionName = (source, digest) => [
  source,
  " ",
  h("code", { title: digest }, digest.slice(0, 12)),
];

/** @param {Policy} policy */
const title = ({ kind }) => KINDS[kind]?.title ?? kind;

/** @param {Policy} policy */
const flags = ({ load_error, call_error, overridden, shadow }) => [
  load_error && badge("critical", "cannot load"),
  call_error && badge("critical", "failing"),
  overridden && badge("note", "overrides the config"),
  shadow &&
    (shadow.differed + shadow.failed
      ? badge("warning", `shadow: ${count(shadow.differed + shadow.failed, "disagreement")}`)
      : badge("note", "shadow: no disagreement")),
];

/** @param {Api["Status"]} host @param {Policy} policy */
function policyCard(host, policy) {
  const { in_force: live, previous, load_error, call_error, shadow } = policy;
  const fallback = live ? ", so the last good version decides" : "";
  return card(
    title(policy),
    h("div.badges", flags(policy)),
    load_error && failure(`The configured policy cannot be loaded${fallback}.`, load_error),
    call_error && failure("The last call failed.", call_error),
    live
      ? facts([
          ["In force", versionName(live.source, live.digest)],
          ["Since", ago(host, policy.since_ms)],
          ["Settings", settings(live)],
          ["Rolls back to", previous && versionName(previous.source, previous.digest)],
        ])
      : empty(KINDS[policy.kind]?.absence),
    shadow && comparison(host, shadow),
  );
}

/** @param {string} what @param {string} error */
const failure = (what, error) => h("div.failure.bad", h("strong", what), h("code", error));

/** @param {Api["PolicyVersion"]} version */
function settings(version) {
  const entries = Object.entries(version.settings ?? {});
  if (!entries.length) return "the defaults";
  return entries.map(([name, value]) => h("div", h("code", `${name}: ${JSON.stringify(value)}`)));
}

/** @param {Api["Status"]} host @param {Api["Comparison"]} shadow */
function comparison(host, { kind, candidate, agreed, differed, failed, skipped, examples }) {
  const seen = agreed + differed + failed;
  const tally = `${number(agreed)} agreed, ${number(differed)} differed, ${number(failed)} failed`;
  const [shown, more] = fold(examples, 8, kind);
  const rows = table(
    [
      {
        title: "Publisher",
        cell: (it) => (it.publisher ? publisherLink(it.publisher) : "the pool"),
      },
      { title: "When", cell: (it) => ago(host, it.at_ms) },
      { title: "In force", cell: (it) => it.live },
      { title: "Shadow", cell: (it) => it.candidate },
      { title: "The shadow's reason", style: "wide", cell: (it) => it.reason },
    ],
    shown,
    (it) => `${it.at_ms} ${it.publisher}`,
  );
  return [
    h("div.card-head.divided", h("h3", "Shadow")),
    facts([
      ["Candidate", versionName(candidate.source, candidate.digest)],
      ["Settings", settings(candidate)],
      [
        "Decisions",
        seen
          ? [
              tally,
              skipped > 0 && detail(`${number(skipped)} went by too fast to compare`),
              gauge("good", (100 * agreed) / seen),
            ]
          : "none yet",
      ],
    ]),
    shown.length > 0 && rows,
    more,
  ];
}
