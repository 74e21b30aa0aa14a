// The pool as a table, and one indexer in full.

import * as api from "../api.js";
import { chart, gauge, sparkline } from "../charts.js";
import { h } from "../dom.js";
import { bytes, compact, duration, growth, number, percent, rate } from "../format.js";
import { param, to } from "../route.js";
import {
  TONES,
  badge,
  card,
  chips,
  detail,
  empty,
  facts,
  indexerLink,
  offset,
  pager,
  searchBox,
  table,
  tiles,
} from "../widgets.js";
import { feed } from "./activity.js";

/** @import { Api } from "../api.js" */
/** @import { Column } from "../widgets.js" */
/** @typedef {Api["Indexer"]} Indexer */

const PAGE_SIZE = 10;
/** A pool this small needs no searching. */
const SMALL_POOL = 8;
const SPARKLINE_SAMPLES = 48;
/** @type {Api["IndexerState"][]} Those most worth a look come first. */
const STATES = [
  "offline",
  "unread",
  "duplicate",
  "freezing",
  "draining",
  "cordoned",
  "open",
  "frozen",
  "forgotten",
];

/** @param {Api["Status"]} host */
export async function indexersCard({ indexers }) {
  if (!indexers.length) {
    const advice = [
      "The pool is empty. Add indexers to ",
      h("code", "Assignment.IndexerPool"),
      ".",
    ];
    return card("Indexers", null, empty(advice));
  }
  /** @type {Map<string, Api["Sample"][]>} */
  const trends = new Map();
  const columns = columnsWith(trends);
  const order = columns.find((it) => it.title === param("sort"))?.order;
  const matches = indexers.filter(isWanted());
  // On one page, rows stay where the config puts them. Over several, trouble comes first.
  if (order || indexers.length > PAGE_SIZE) matches.sort(by(order ?? urgency));
  const shown = matches.slice(offset(), offset() + PAGE_SIZE);
  await Promise.all(
    shown.map(async ({ name }) => trends.set(name, await api.trend(name, SPARKLINE_SAMPLES))),
  );
  return card(
    "Indexers",
    null,
    (indexers.length > SMALL_POOL || param("search") || param("state")) && toolbar(indexers),
    shown.length ? table(columns, shown, (it) => it.name) : empty("No indexer matches."),
    pager(matches.length, PAGE_SIZE),
  );
}

/** @param {Api["Status"]} host */
export async function indexerPage(host) {
  const name = param("name");
  const indexer = host.indexers.find((it) => it.name === name);
  if (!indexer) return [h("h1", name), h("div.card", empty("The pool has no such indexer."))];
  const [samples, events] = await Promise.all([api.trend(name), api.events(host)]);
  const own = events.filter((it) => it.indexer === name || it.from === name);
  const listed = `${number(indexer.listed_publishers)} listed`;
  const [limit, age] = [indexer.freeze_at_percent, indexer.reading_age_ms];
  return [
    h("div.title", h("h1", name), badge(indexer.state), reasons(indexer)),
    tiles([
      ["Disk", percent(indexer.usage_percent), size(indexer)],
      [
        "Full in",
        duration(indexer.full_in_ms),
        growthRate(indexer) != null && growth(growthRate(indexer)),
      ],
      [
        "Publishers",
        number(indexer.active_publishers),
        h("a", { href: to("publishers", { indexer: name }) }, listed),
      ],
      ["Ingest", rate(ingestRate(indexer)), "multihashes"],
      ["Multihashes", compact(indexer.multihashes), "stored"],
    ]),
    h(
      "div.columns",
      card("Disk", null, chart(samples, "usage_percent", percent)),
      card("Ingest", null, chart(samples, "ingest_rate", rate)),
      card("Publishers", null, chart(samples, "active_publishers", number)),
    ),
    h(
      "div.columns",
      card(
        "Details",
        null,
        facts([
          ["ID", indexer.id && h("code", indexer.id)],
          ["Software", software(indexer)],
          ["Labels", labels(indexer).join(", ")],
          ["Freezes itself at", percent(limit)],
          ["Last answered", age != null && `${duration(age)} ago`],
          [
            "Under way",
            `${number(indexer.in_progress)} to settle, ${number(indexer.announces_owed)} to deliver`,
          ],
          ["Admin URL", indexer.admin_url],
          ["Ingest URL", indexer.ingest_url],
          ["Find URL", indexer.find_url],
        ]),
      ),
      card(
        "Activity",
        h("a", { href: to("activity", { search: name }) }, "All"),
        feed(host, own.slice(0, 9)),
      ),
    ),
  ];
}

/** The last reading of an offline indexer says nothing of now. @param {Indexer} it */
export const ingestRate = (it) => (it.state === "offline" ? null : it.ingest_rate);

/** Nor does growth from before a freeze. @param {Indexer} it */
const growthRate = (it) =>
  ["offline", "frozen"].includes(it.state) ? null : it.growth_percent_per_day;

/** @param {Map<string, Api["Sample"][]>} trends @returns {Column<Indexer>[]} */
const columnsWith = (trends) => [
  {
    title: "Indexer",
    cell: (it) => [
      indexerLink(it.name),
      detail([software(it), ...labels(it)].filter(Boolean).join(" · ")),
    ],
    order: (it) => it.name,
  },
  { title: "State", cell: (it) => [badge(it.state), reasons(it)], order: urgency },
  { title: "Disk", style: "wide", cell: fill, order: (it) => -(it.usage_percent ?? -1) },
  {
    title: "Trend",
    cell: (it) =>
      h(
        "div.trend",
        sparkline(tone(it), trends.get(it.name) ?? []),
        detail(growth(growthRate(it))),
      ),
    order: (it) => -(growthRate(it) ?? -Infinity),
  },
  {
    title: "Full in",
    style: "figure",
    cell: (it) => duration(it.full_in_ms),
    order: (it) => it.full_in_ms ?? Infinity,
  },
  { title: "Publishers", style: "figure", cell: publishers, order: (it) => -it.active_publishers },
  {
    title: "Ingest",
    style: "figure",
    cell: (it) => rate(ingestRate(it)),
    order: (it) => -(ingestRate(it) ?? -1),
  },
];

/** @param {Indexer[]} indexers */
function toolbar(indexers) {
  /** @type {[string, string][]} */
  const choices = STATES.flatMap((state) => {
    const { length } = indexers.filter((it) => it.state === state);
    return length || param("state") === state ? [[state, `${number(length)} ${state}`]] : [];
  });
  const all = `All ${number(indexers.length)}`;
  return h(
    "div.toolbar",
    searchBox("Search by name, label or ID"),
    chips("state", [["", all], ...choices]),
  );
}

function isWanted() {
  const [search, state] = [param("search").trim().toLowerCase(), param("state")];
  return (/** @type {Indexer} */ it) =>
    (!state || it.state === state) &&
    ([it.name, ...labels(it)].some((text) => text.toLowerCase().includes(search)) ||
      // A few letters would turn up in any ID.
      (search.length > 5 && it.id?.toLowerCase().includes(search)));
}

const naturally = new Intl.Collator("en", { numeric: true });

/** @param {(indexer: Indexer) => number | string} order */
const by = (order) => (/** @type {Indexer} */ one, /** @type {Indexer} */ other) => {
  const [left, right] = [order(one), order(other)];
  return typeof left === "string"
    ? naturally.compare(left, String(right))
    : left - Number(right) || 0;
};

/** By state, and then the fullest. @param {Indexer} it */
const urgency = (it) => 1000 * STATES.indexOf(it.state) - Math.round(it.usage_percent ?? 0);

/** @param {Indexer} it */
function tone(it) {
  if (it.state === "frozen" || it.state === "freezing") return TONES.frozen;
  if (!["open", "cordoned", "draining"].includes(it.state)) return "plain";
  return (it.usage_percent ?? 0) >= (it.freeze_at_percent ?? 95) - 10 ? "warn" : "busy";
}

/** @param {Indexer} it */
const fill = (it) =>
  it.usage_percent == null
    ? "–"
    : h(
        "div.fill",
        h("strong", percent(it.usage_percent)),
        detail(size(it)),
        gauge(tone(it), it.usage_percent, it.freeze_at_percent),
      );

/** @param {Indexer} it */
function publishers(it) {
  const frozen = it.listed_publishers - it.active_publishers;
  const link = h(
    "a",
    { href: to("publishers", { indexer: it.name }) },
    number(it.active_publishers),
  );
  return [link, frozen > 0 && detail(`+${number(frozen)} frozen`)];
}

/** @param {Indexer} it */
const size = (it) =>
  it.capacity_bytes != null && `${bytes(it.used_bytes)} of ${bytes(it.capacity_bytes)}`;

/** @param {Indexer} it */
const reasons = (it) => [
  it.reason && h("div.detail.reason", { title: it.reason }, it.reason),
  it.freeze_hold && detail(`not frozen: ${it.freeze_hold}`),
];

/** @param {Indexer} it */
const software = (it) => (it.software === "go" ? "storetheindex" : it.software);

/** @param {Indexer} it */
const labels = (it) => Object.entries(it.labels).map(([name, value]) => `${name}=${value}`);
