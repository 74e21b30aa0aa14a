// The pieces that pages share.

import { h } from "./dom.js";
import { duration, moment, number, shortId } from "./format.js";
import { here, param, to } from "./route.js";

/** @import { Api } from "./api.js" */
/** @import { Content } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "cold" | "busy" | "plain"} Tone */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row, index: number) => Content} cell
 * @property {"figure" | "wide"} [style] A figure is set right. A wide cell fills a phone's width.
 * @property {(row: Row) => number | string} [order] Makes the column one to sort by, least first.
 */

const PEER_ID = /\b((?:12D3Koo|16Uiu2|Qm)[1-9A-HJ-NP-Za-km-z]{44,47})\b/;

/**
 * @type {Record<
 *   Api["IndexerState" | "PublisherState" | "Role" | "Severity" | "Verdict" | "EventKind"],
 *   Tone
 * >}
 */
// prettier-ignore
export const TONES = {
  open: "good", placed: "good", active: "good", chosen: "good",
  cordoned: "warn", draining: "warn", duplicate: "warn", surplus: "warn", short: "warn",
  failing: "warn", incomplete: "warn", leaving: "warn", warning: "warn", refused: "warn",
  offline: "bad", unread: "bad", waiting: "bad", critical: "bad", problem: "bad",
  frozen: "cold", freezing: "cold", handed_off: "cold",
  placing: "busy", moving: "busy", arriving: "busy", moved: "busy", policy: "busy",
  forgotten: "plain", blocked: "plain", note: "plain", ranked: "plain", excluded: "plain",
  indexer: "plain", config: "plain", command: "plain",
};

/** @param {keyof TONES} state @param {string} text */
export const badge = (state, text = state) => h(`span.badge.${TONES[state]}`, text);

/** @param {string} title @param {Content} aside @param {Content[]} body */
export const card = (title, aside, ...body) =>
  h(
    "section.card",
    { "data-key": title, "aria-label": title },
    h("div.card-head", h("h2", title), aside),
    body,
  );

/** @param {Content[]} text */
export const empty = (...text) => h("p.empty", text);

/** @param {Content[]} text */
export const detail = (...text) => h("div.detail", text);

/** @param {string} name */
export const indexerLink = (name) => h("a.name", { href: to("indexer", { name }) }, name);

/** @param {string} id @param {string} text */
export const publisherLink = (id, text = shortId(id)) =>
  h("a.id", { href: to("publisher", { id }), title: id }, text);

/** A command is in backticks, and a publisher in one leads to its page. @param {string} text */
export function withCommands(text) {
  const withLinks = (/** @type {string} */ command) =>
    command.split(PEER_ID).map((it, at) => (at % 2 ? publisherLink(it, it) : it));
  return text.split("`").map((it, at) => (at % 2 ? h("code", withLinks(it)) : it));
}

/** By the host's clock, which the reader's may not match. @param {Api["Status"]} host */
export const ago = (host, /** @type {number | null | undefined} */ atMs) =>
  atMs == null ? "–" : h("time", { title: moment(atMs) }, `${duration(host.now_ms - atMs)} ago`);

/** @param {[term: string, value: Content][]} pairs */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([term, value]) => h("div", h("dt", term), h("dd", value || "–"))),
  );

/** @param {[title: string, figure: Content, note?: Content][]} figures */
export const tiles = (figures) =>
  h(
    "dl.tiles",
    figures.map(([title, figure, note]) =>
      h("div", h("dt", title), h("dd.figure", figure), h("dd.detail", note)),
    ),
  );

/** A field that follows, and sets, `search` in the address. @param {string} label */
export const searchBox = (label) =>
  h("input", {
    type: "search",
    name: "search",
    value: param("search"),
    placeholder: label,
    "aria-label": label,
    autocomplete: "off",
    spellcheck: "false",
  });

/** Links that set `name` in the address. @param {string} name @param {[string, string][]} choices */
export const chips = (name, choices) =>
  h(
    "div.chips",
    choices.map(([value, text]) => {
      const href = here({ [name]: value, offset: null, before: null });
      return h(
        "a",
        { href, "data-key": value, "aria-current": param(name) === value && "true" },
        text,
      );
    }),
  );

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} key
 */
export function table(columns, rows, key) {
  const headings = columns.map(({ title, style, order }) => {
    const isSorted = param("sort") === title;
    const href = here({ sort: isSorted ? null : title, offset: null });
    const attributes = { class: style, "aria-sort": isSorted && "other" };
    return h("th", attributes, order ? h("a", { href }, title) : title);
  });
  const body = rows.map((row, index) =>
    h(
      "tr",
      { "data-key": key(row) },
      columns.map(({ title, style, cell }) =>
        h("td", { class: style, "data-title": title }, cell(row, index)),
      ),
    ),
  );
  return h("table", h("thead", h("tr", headings)), h("tbody", body));
}

/** The `offset` in the address. */
export const offset = () => Math.max(Math.trunc(Number(param("offset"))) || 0, 0);

/** Links that set `offset`. @param {number} total @param {number} size */
export function pager(total, size) {
  const [start, last] = [offset(), Math.max(Math.ceil(total / size) - 1, 0) * size];
  if (start === 0 && total <= size) return null;
  const step = (/** @type {string} */ text, /** @type {number} */ offset) =>
    button(text, offset !== start && here({ offset }));
  const range =
    start < total && `${number(start + 1)}–${number(Math.min(start + size, total))} of `;
  return h(
    "div.card-foot",
    h("span", range, number(total)),
    step("First", 0),
    step("Previous", Math.min(Math.max(start - size, 0), last)),
    step("Next", start < last ? start + size : start),
    step("Last", last),
  );
}

/** @param {string} text @param {string | false} href */
export const button = (text, href) =>
  h("a.button", href ? { href } : { role: "link", "aria-disabled": "true" }, text);

/**
 * The first few of a long list, and a link to the rest.
 *
 * @template Item
 * @param {Item[]} items
 * @param {number} few
 * @param {string} name Tells this list from the page's others.
 * @returns {[Item[], Content]}
 */
export function fold(items, few, name) {
  if (items.length <= few + 1) return [items, null];
  const isOpen = param("all") === name;
  const text = isOpen ? "Show fewer" : `Show all ${number(items.length)}`;
  const link = button(text, here({ all: isOpen ? null : name }));
  return [isOpen ? items : items.slice(0, few), h("div.card-foot", link)];
}
