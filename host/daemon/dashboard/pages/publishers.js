// The list of publishers, which the host searches and pages, and why each is where it is.

import * as api from "../api.js";
import { h } from "../dom.js";
import { compact, count, number, rate } from "../format.js";
import { here, param, to } from "../route.js";
import {
  TONES,
  ago,
  badge,
  card,
  chips,
  detail,
  empty,
  facts,
  fold,
  indexerLink,
  offset,
  pager,
  publisherLink,
  searchBox,
  table,
  withCommands,
} from "../widgets.js";
import { feed } from "./activity.js";
import { versionName } from "./policies.js";

/** @import { Api } from "../api.js" */
/** @import { Column } from "../widgets.js" */

const PAGE_SIZE = 50;
/** Anything shorter is only part of an ID. */
const WHOLE_ID = /^\w{46,}$/;

/** @type {Record<Api["PublisherState"], string>} */
const STATES = {
  waiting: "It needs a place, and cannot have one yet.",
  failing: "The last sync of an active holder failed.",
  incomplete: "A holder lacks part of its chain.",
  short:
    "It has too few active holders. It gets another when it announces, if an indexer can take it.",
  surplus: "It has more active holders than it should. Release one with usher move.",
  placing: "It is being given a holder.",
  moving: "It is being taken off a holder.",
  blocked: "Assignment.Policy refuses its announces.",
  placed: "It has the holders that it should.",
};

/** @type {Record<Api["Verdict"], (place: number) => string>} */
const VERDICTS = {
  chosen: () => "chosen",
  ranked: (place) => `ranked ${place}`,
  refused: () => "refused by the policy",
  excluded: () => "ruled out by the host",
};

/** @type {Record<string, string>} */
const CAUSES = { new: "Placement", handoff: "Handoff", move: "Move" };

/** @param {Api["Status"]} host */
export async function publishersPage(host) {
  const [search, state, indexer] = [param("search").trim(), param("state"), param("indexer")];
  const { total, publishers } = await api.publishers({
    search,
    state,
    indexer,
    offset: offset(),
    limit: PAGE_SIZE,
  });
  /** @type {Column<Api["Publisher"]>[]} */
  const columns = [
    { title: "Publisher", style: "wide", cell: (it) => publisherLink(it.id, it.id) },
    {
      title: "State",
      cell: (it) => [badge(it.state), it.waiting && h("div.detail.reason", it.waiting)],
    },
    {
      title: "Holders",
      cell: (it) => (it.holders.length ? h("div.holders", it.holders.map(holderTag)) : "–"),
    },
    { title: "Multihashes", style: "figure", cell: (it) => compact(it.multihashes) },
    { title: "Last announce", style: "figure", cell: (it) => ago(host, it.last_announce_ms) },
  ];
  const isFiltered = Boolean(search || state || indexer);
  const nobody = isFiltered ? "No publisher matches. " : "No publisher has announced yet.";
  const dryRun =
    WHOLE_ID.test(search) &&
    h("a", { href: to("publisher", { id: search }) }, "See where this one is, or would go.");
  const everywhere = h("a", { href: here({ indexer: null, offset: null }) }, "Show all");
  return [
    h(
      "div.title",
      h("h1", "Publishers", indexer && [" on ", indexerLink(indexer)]),
      detail(isFiltered && `${number(total)} of `, number(host.totals.publishers)),
      indexer && everywhere,
    ),
    h(
      "div.card",
      h(
        "div.toolbar",
        searchBox("Search by any part of an ID"),
        chips("state", [
          ["", "All"],
          ...Object.keys(STATES).map((it) => /** @type {[string, string]} */ ([it, it])),
        ]),
      ),
      publishers.length ? table(columns, publishers, (it) => it.id) : empty(nobody, dryRun),
      pager(total, PAGE_SIZE),
    ),
  ];
}

/** @param {Api["Status"]} host */
export async function publisherPage(host) {
  const {
    id,
    allowed,
    publisher,
    history,
    decisions,
    dry_run: dryRun,
  } = await api.explanation(param("id"));
  const standing = publisher
    ? [badge(publisher.state), detail(publisher.waiting ?? STATES[publisher.state])]
    : detail(allowed ? "It has not announced, and no indexer lists it." : STATES.blocked);
  const [events, more] = fold(history, 6, "history");
  const unlogged =
    "The log has no decision about it: that was too long ago, or was not a policy's.";
  return [
    h("div.title", h("h1.id", id), standing),
    publisher?.holders.length ? holders(publisher) : null,
    publisher && gaps(publisher),
    h(
      "div.columns.lopsided",
      h(
        "div.stack",
        dryRun && placement(host, "Dry run", dryRun),
        decisions.map((it) => placement(host, CAUSES[it.cause] ?? it.cause, it)),
        !dryRun && !decisions.length && card("Placement", null, empty(unlogged)),
      ),
      h(
        "div.stack",
        publisher && announces(host, publisher),
        card(
          "History",
          null,
          feed(
            host,
            events.map((it) => ({ ...it, publisher: null })),
          ),
          more,
        ),
      ),
    ),
  ];
}

/** @param {Api["Holder"]} holder */
function holderTag({ indexer, role, online }) {
  const state = online ? role : "offline";
  return h(
    `span.dot.${TONES[state]}`,
    indexerLink(indexer),
    state !== "active" && h("span.detail", state),
  );
}

/** @param {Api["Publisher"]} publisher */
function holders(publisher) {
  const rows = table(
    [
      { title: "Indexer", cell: (it) => indexerLink(it.indexer) },
      { title: "Role", cell: (it) => [badge(it.role), !it.online && [" ", badge("offline")]] },
      { title: "Continues", cell: (it) => it.continued ?? "–" },
      { title: "Last error", cell: (it) => (it.last_error ? h("span.error", it.last_error) : "–") },
      { title: "Lag", style: "figure", cell: (it) => (it.lag == null ? "–" : count(it.lag, "ad")) },
      { title: "Multihashes", style: "figure", cell: (it) => number(it.multihashes) },
    ],
    publisher.holders,
    (it) => it.indexer,
  );
  return card("Holders", detail(`should have ${number(publisher.replicas_wanted)} active`), rows);
}

/** @param {Api["Publisher"]} publisher */
function gaps({ holders }) {
  const lacking = holders.flatMap(({ indexer, gap }) => (gap ? [{ indexer, ...gap }] : []));
  if (!lacking.length) return null;
  const rows = table(
    [
      { title: "Indexer", cell: (it) => indexerLink(it.indexer) },
      { title: "Lacks", cell: (it) => it.summary },
      { title: "Reason", cell: (it) => (it.reason ? h("span.error", it.reason) : "–") },
      { title: "Remedy", style: "wide", cell: (it) => withCommands(it.remedy) },
    ],
    lacking,
    (it) => it.indexer,
  );
  return card("Missing", null, rows);
}

/** @param {Api["Status"]} host @param {Api["Publisher"]} publisher */
const announces = (host, publisher) =>
  card(
    "Announces",
    null,
    facts([
      [
        "Last",
        publisher.head ? ago(host, publisher.last_announce_ms) : "none since the host started",
      ],
      ["Per hour", compact(publisher.announces_per_hour)],
      ["Ingest", rate(publisher.ingest_rate)],
      ["Head", publisher.head && h("code", publisher.head)],
      [
        "Addresses",
        publisher.addresses.length
          ? publisher.addresses.map((it) => h("div", h("code", it)))
          : null,
      ],
    ]),
  );

/** @param {Api["Status"]} host @param {string} title @param {Api["Placement"]} decision */
function placement(host, title, { at_ms: at, outcome, policy, digest, indexers, log }) {
  const isDryRun = title === "Dry run";
  const key = isDryRun ? "dry-run" : String(at);
  const [shown, more] = fold(indexers, 7, key);
  const rows = table(
    [
      { title: "Indexer", cell: (it) => indexerLink(it.indexer) },
      { title: "Verdict", cell: (it, index) => badge(it.verdict, VERDICTS[it.verdict](index + 1)) },
      { title: "Reason", style: "wide", cell: (it) => it.reason },
    ],
    shown,
    (it) => it.indexer,
  );
  const by = policy && digest && ["by ", versionName(policy, digest)];
  return h(
    "section.card",
    { "data-key": key },
    h(
      "div.card-head",
      h("h2", `${title}: ${outcome}`),
      detail(!isDryRun && [ago(host, at), " "], by),
    ),
    shown.length > 0 && rows,
    more,
    log.length > 0 && h("pre", { title: "What the policy logged" }, log.join("\n")),
  );
}
