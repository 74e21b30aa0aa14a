// All that the reader chooses is in the address, as `#/PAGE?QUERY`, so any view can be shared.

/** @typedef {Record<string, string | number | null | undefined>} Query */

/** The page in the address. */
export const page = () => address().page;

/** One value of the address's query, or "". @param {string} name */
export const param = (name) => address().query.get(name) ?? "";

/** A link to a page. @param {string} page @param {Query} query */
export const to = (page, query = {}) => `#/${page}${queryString(query)}`;

/** A link to this page, with some of its query changed. @param {Query} changes */
export const here = (changes) => to(page(), { ...Object.fromEntries(address().query), ...changes });

/** Leaves out what is empty. @param {Query} query */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, it]) => (it ? [[name, String(it)]] : []));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

function address() {
  const [page = "", ...query] = location.hash.slice(2).split("?");
  return { page, query: new URLSearchParams(query.join("?")) };
}
