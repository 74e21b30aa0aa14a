// Reading the admin API. The types come from the host's /openapi.json: see tests/dashboard.

import { queryString } from "./route.js";

/** @typedef {import("usher-api").components["schemas"]} Api */

const PATIENCE_MS = 10_000;
/** As many as the host keeps about publishers, and again about the rest. */
export const EVENTS_PER_KIND = 1000;

/** The host answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The host did not answer, or something else answered for it. */
export class Unreachable extends Error {}

/** Kept for this tab alone, and sent nowhere but to the API. */
export const token = {
  get: () => sessionStorage.getItem("token") ?? "",
  set: (/** @type {string} */ text) => sessionStorage.setItem("token", text),
};

/** @returns {Promise<Api["Status"]>} */
export const status = () => get("status");

/** @param {import("./route.js").Query} query @returns {Promise<Api["PublisherPage"]>} */
export const publishers = (query) => get("publishers", query);

/** @param {string} id @returns {Promise<Api["Explanation"]>} */
export const explanation = (id) => get(`publishers/${encodeURIComponent(id)}`);

/** @param {string} indexer @param {number} [samples] @returns {Promise<Api["Sample"][]>} */
export const trend = async (indexer, samples) =>
  (await get("trends", { indexer, samples }))[0]?.samples ?? [];

let known = { startedMs: 0, events: /** @type {Api["Event"][]} */ ([]) };

/**
 * Recent events, newest first. Only new ones are fetched, and a wave of one kind hides no other.
 *
 * @param {Api["Status"]} host
 */
export async function events({ started_ms: startedMs }) {
  const earlier = known.startedMs === startedMs ? known.events : [];
  /** @type {Api["Event"][]} */
  const news = await get("events", { after: earlier[0]?.number, limit: 2 * EVENTS_PER_KIND });
  /** @type {Record<string, number>} */
  const seen = {};
  const events = [...news, ...earlier].filter(
    ({ kind }) => (seen[kind] = (seen[kind] ?? 0) + 1) <= EVENTS_PER_KIND,
  );
  known = { startedMs, events };
  return events;
}

/** @param {string} path @param {import("./route.js").Query} query */
async function get(path, query = {}) {
  let response, body;
  try {
    response = await fetch(`api/v1/${path}${queryString(query)}`, {
      headers: token.get() ? { authorization: `Bearer ${token.get()}` } : {},
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    body = await response.json();
  } catch (cause) {
    throw new Unreachable("The host is not answering.", { cause });
  }
  if (!response.ok) throw new Refusal(response.status, body.error ?? response.statusText);
  return body;
}
