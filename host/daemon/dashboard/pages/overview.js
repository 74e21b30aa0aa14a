// The first page: what needs attention, and then the pool at a glance.

import * as api from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, number, percent, rate } from "../format.js";
import { to } from "../route.js";
import { TONES, badge, card, detail, fold, table, tiles, withCommands } from "../widgets.js";
import { handoffsCard, latestCard } from "./activity.js";
import { indexersCard, ingestRate } from "./indexers.js";
import { policiesCard } from "./policies.js";

/** @import { Api } from "../api.js" */

/** @param {Api["Status"]} host */
export async function overviewPage(host) {
  const [indexers, events] = await Promise.all([indexersCard(host), api.events(host)]);
  return [
    h("h1.unseen", "Overview"),
    attention(host.attention),
    totals(host),
    indexers,
    forwardTargets(host),
    h("div.columns", handoffsCard(host, events), latestCard(host, events), policiesCard(host)),
  ];
}

/** @param {Api["Concern"][]} concerns */
function attention(concerns) {
  if (!concerns.length) return h("p.all-well.dot.good", "Nothing needs attention.");
  const [shown, more] = fold(concerns, 4, "concerns");
  const items = shown.map(({ severity, problem, remedy }) =>
    h(
      `li.${TONES[severity]}`,
      { "data-key": remedy },
      badge(severity),
      h("div", h("strong", withCommands(problem)), detail(withCommands(remedy))),
    ),
  );
  return card("Needs attention", null, h("ul.concerns", items), more);
}

/** @param {Api["Status"]} host */
function totals({ totals, indexers, replication }) {
  const members = indexers.filter(({ state }) => state !== "forgotten" && state !== "duplicate");
  const open = members.filter(({ state }) => state === "open");
  const sized = members.filter((it) => it.capacity_bytes && it.used_bytes != null);
  const [used, capacity] = [
    sum(sized.map((it) => it.used_bytes)),
    sum(sized.map((it) => it.capacity_bytes)),
  ];
  const unsized = members.length - sized.length;
  const waiting = h(
    "a",
    { href: to("publishers", { state: "waiting" }) },
    `${number(totals.waiting)} waiting`,
  );
  const rates = members.filter((it) => it.active_publishers).map(ingestRate);
  const unmeasured = rates.filter((it) => it == null).length;
  const underWay = totals.queued + totals.in_progress;
  return tiles([
    [
      "Publishers",
      number(totals.publishers),
      totals.waiting ? waiting : underWay ? `${number(underWay)} under way` : "none waiting",
    ],
    [
      "Open indexers",
      `${number(open.length)} of ${number(members.length)}`,
      `replication ${replication}`,
    ],
    [
      "Disk",
      percent(capacity && ((used ?? 0) / capacity) * 100),
      capacity
        ? `${bytes(used)} of ${bytes(capacity)}${unsized ? `; ${number(unsized)} of unknown size` : ""}`
        : "no capacity is known",
    ],
    [
      "Ingest",
      rate(rates.length ? sum(rates) : 0),
      unmeasured ? `${count(unmeasured, "indexer")} not measured` : "multihashes",
    ],
    ["Announces", number(totals.announces_accepted), `${number(totals.announces_owed)} to deliver`],
  ]);
}

/** Unknown if all of them are. @param {(number | null | undefined)[]} figures */
function sum(figures) {
  const known = figures.filter((it) => it != null);
  return known.length ? known.reduce((total, it) => total + it) : null;
}

/** @param {Api["Status"]} host */
function forwardTargets({ forward_targets: targets, now_ms: now }) {
  if (!targets.length) return null;
  const state = (/** @type {Api["ForwardTarget"]} */ { failing_since_ms: since, error }) =>
    since == null
      ? badge("active", "ok")
      : [badge("failing", `failing for ${duration(now - since)}`), detail(error)];
  const [shown, more] = fold(targets, 10, "targets");
  const rows = table(
    [
      { title: "URL", style: "wide", cell: (it) => it.url },
      { title: "State", cell: state },
      { title: "To deliver", style: "figure", cell: (it) => count(it.announces_owed, "announce") },
    ],
    shown,
    (it) => it.url,
  );
  return card("Forward targets", null, rows, more);
}
