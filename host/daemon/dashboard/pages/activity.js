// What has been happening: handoffs by source, and every event.

import * as api from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { here, param, to } from "../route.js";
import {
  TONES,
  ago,
  button,
  card,
  chips,
  detail,
  empty,
  indexerLink,
  publisherLink,
  searchBox,
} from "../widgets.js";

/** @import { Api } from "../api.js" */
/** @typedef {Api["Event"]} Event */

const PAGE_SIZE = 100;
const CARD_SIZE = 4;
const NAMED_TARGETS = 3;

/** @type {Map<string, Api["EventKind"][]>} */
const TOPICS = new Map([
  ["handoffs", ["handed_off", "moved"]],
  ["placements", ["placed"]],
  ["problems", ["problem"]],
  ["pool", ["indexer", "policy", "config", "command"]],
]);

/** Pages go by event number, so an older one holds still. @param {Api["Status"]} host */
export async function activityPage(host) {
  const [search, before] = [
    param("search").trim().toLowerCase(),
    Number(param("before")) || Infinity,
  ];
  const matches = about(param("topic"), await api.events(host)).filter(
    ({ number, message, publisher }) =>
      number < before &&
      (message.toLowerCase().includes(search) ||
        (search.length > 5 && publisher?.toLowerCase().includes(search))),
  );
  const shown = matches.slice(0, PAGE_SIZE);
  const topics = [...TOPICS.keys()].map((it) => /** @type {[string, string]} */ ([it, it]));
  return [
    h(
      "div.title",
      h("h1", "Activity"),
      detail("Recent events. A publisher's page has its whole history."),
    ),
    h(
      "div.card",
      h("div.toolbar", searchBox("Search events"), chips("topic", [["", "All"], ...topics])),
      feed(host, shown),
      h(
        "div.card-foot",
        button("Newest", before < Infinity && here({ before: null })),
        button("Older", matches.length > PAGE_SIZE && here({ before: shown.at(-1)?.number })),
      ),
    ),
  ];
}

/**
 * One line for each source, however many publishers leave it.
 *
 * @param {Api["Status"]} host
 * @param {Event[]} events
 */
export function handoffsCard(host, events) {
  /** @type {Map<string, [Event, ...Event[]]>} */
  const waves = new Map();
  for (const event of about("handoffs", events)) {
    const key = JSON.stringify([event.kind, event.from]);
    const wave = waves.get(key);
    if (wave) wave.push(event);
    else waves.set(key, [event]);
  }
  const lines = [...waves].slice(0, CARD_SIZE).map(([key, wave]) => {
    const { kind, from, publisher } = wave[0];
    const names = [...new Set(wave.flatMap((it) => it.indexer ?? []))].sort();
    const targets =
      names.length > NAMED_TARGETS
        ? count(names.length, "indexer")
        : names.map((it, at) => [at > 0 && ", ", indexerLink(it)]);
    const who =
      wave.length === 1 && publisher ? publisherLink(publisher) : count(wave.length, "publisher");
    const route = [from ? indexerLink(from) : "a lost indexer", " → ", targets, " "];
    return line(host, key, wave[0], [
      route,
      detail(who, kind === "moved" ? " moved" : " handed off"),
    ]);
  });
  const all = h("a", { href: to("activity", { topic: "handoffs" }) }, "All");
  const caveat =
    events.length >= api.EVENTS_PER_KIND &&
    detail("The counts leave out all but the latest events.");
  const none = "None lately. A frozen indexer's publishers show here as they are handed off.";
  return card("Recent handoffs", all, lines.length ? [h("ul.feed", lines), caveat] : empty(none));
}

/** @param {Api["Status"]} host @param {Event[]} events */
export function latestCard(host, events) {
  const ofPool = events.filter((it) => !it.publisher).slice(0, CARD_SIZE);
  return card("Pool events", h("a", { href: to("activity") }, "All"), feed(host, ofPool));
}

/** @param {Api["Status"]} host @param {Event[]} events */
export function feed(host, events) {
  const lines = events.map((it) =>
    line(host, String(it.number), it, [
      it.publisher && [publisherLink(it.publisher), " "],
      it.message,
    ]),
  );
  return lines.length ? h("ul.feed", lines) : empty("No events.");
}

/** @param {Api["Status"]} host @param {string} key @param {Event} event @param {import("../dom.js").Content} text */
const line = (host, key, { kind, at_ms: at }, text) =>
  h(`li.dot.${TONES[kind]}`, { "data-key": key }, h("span", text), ago(host, at));

/** @param {string} topic @param {Event[]} events */
const about = (topic, events) =>
  events.filter((it) => TOPICS.get(topic)?.includes(it.kind) ?? true);
