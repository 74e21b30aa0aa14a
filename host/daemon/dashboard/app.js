// Keeps the page that the address names up to date, and says so when it cannot.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { duration, moment, number } from "./format.js";
import { activityPage } from "./pages/activity.js";
import { indexerPage } from "./pages/indexers.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { publisherPage, publishersPage } from "./pages/publishers.js";
import { here, page, param, to } from "./route.js";
import { TONES, badge, card, empty } from "./widgets.js";

/** @import { Api } from "./api.js" */
/** @import { Content } from "./dom.js" */
/** @typedef {{ tab: string, render: (host: Api["Status"]) => Content | Promise<Content> }} Page */

const PERIOD_MS = 1500;
/** However large the pool, a reader keeps the host busy for at most a fifth of the time. */
const REST_PER_WORK = 4;
const TYPING_MS = 150;

/** @type {Map<string, Page>} The first page of a tab is the one that it leads to. */
const PAGES = new Map([
  ["", { tab: "Overview", render: overviewPage }],
  ["indexer", { tab: "Overview", render: indexerPage }],
  ["publishers", { tab: "Publishers", render: publishersPage }],
  ["publisher", { tab: "Publishers", render: publisherPage }],
  ["activity", { tab: "Activity", render: activityPage }],
  ["policies", { tab: "Policies", render: policiesPage }],
]);

const part = (/** @type {string} */ selector) =>
  /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {Api["Status"] | undefined} */
let host;
/** @type {Error | undefined} Why what is shown may be out of date. */
let trouble;
let isPaused = false;
/** What `main` is about. A new subject starts afresh, where a new query keeps the reader's place. */
let subject = "";
/** Rises with each refresh that is asked for, so that an answer which comes late is dropped. */
let turn = 0;
let timer = 0;

function refreshIn(delayMs = 0) {
  turn += 1;
  clearTimeout(timer);
  timer = setTimeout(refresh, delayMs);
}

async function refresh() {
  const [ownTurn, began] = [turn, performance.now()];
  const outcome = await load();
  if (ownTurn !== turn) return;
  host = outcome.status ?? host;
  trouble = outcome.trouble;
  const nextSubject = outcome.subject ?? to(page(), { id: param("id"), name: param("name") });
  if (!trouble || nextSubject !== subject) showMain(nextSubject, outcome.content);
  showFrame();
  if (isPaused || document.hidden) return;
  refreshIn(Math.max(PERIOD_MS, trouble ? 0 : REST_PER_WORK * (performance.now() - began)));
}

/** @returns {Promise<{ status?: Api["Status"], content?: Content, subject?: string, trouble?: Error }>} */
async function load() {
  let status;
  try {
    status = await api.status();
    const render = PAGES.get(page())?.render ?? (() => notice("There is no such page."));
    return { status, content: await render(status) };
  } catch (error) {
    if (error instanceof api.Refusal) {
      return error.status === 401
        ? { content: tokenForm(), subject: "token" }
        : { status, content: notice(error.message) };
    }
    if (!(error instanceof api.Unreachable)) reportError(error);
    return { status, trouble: /** @type {Error} */ (error) };
  }
}

/** @param {string} nextSubject @param {Content} content */
function showMain(nextSubject, content) {
  const main = part("main");
  const isNew = nextSubject !== subject;
  if (isNew) main.replaceChildren();
  show(main, content);
  if (!isNew) return;
  scrollTo(0, history.state?.scrollY ?? 0);
  if (nextSubject === "token") part("#token").focus();
  else if (subject) main.focus({ preventScroll: true });
  subject = nextSubject;
}

function showFrame() {
  const current = PAGES.get(page())?.tab;
  const pressing = host?.attention.filter((it) => it.severity !== "note") ?? [];
  const tabs = [...PAGES].filter(([, it], at, all) => all[at - 1]?.[1].tab !== it.tab);
  const links = tabs.map(([name, { tab }]) =>
    h(
      "a",
      { href: to(name), "aria-current": tab === current && "page" },
      tab,
      name === "" && pressing[0] && badge(pressing[0].severity, number(pressing.length)),
    ),
  );
  const [tone, state] = trouble
    ? [TONES.offline, "Out of date"]
    : isPaused || !host
      ? ["plain", isPaused ? "Paused" : "Connecting"]
      : [TONES.open, "Live"];
  show(part("header"), [
    h("a.brand", { href: to("") }, h("img", { src: "icon.svg", alt: "" }), "usher"),
    h("nav", links),
    subject !== "token" &&
      h(
        "div.liveness",
        h(`span.dot.${tone}`, state),
        h("button.button", { id: "pause" }, isPaused ? "Resume" : "Pause"),
      ),
  ]);
  const since = host && ` This is how things stood on ${moment(host.now_ms)}.`;
  show(
    part("#trouble"),
    trouble && h("p", h("strong", trouble.message), since, !isPaused && " Trying again…"),
  );
  show(
    part("footer"),
    host && [
      h("span", `usher ${host.version}, up for ${duration(host.now_ms - host.started_ms)}`),
      h("a", { href: "openapi.json" }, "Admin API"),
    ],
  );
  const mark = trouble ? "(!) " : pressing.length ? `(${pressing.length}) ` : "";
  document.title = `${mark}${current ?? "Not found"} · usher`;
}

/** @param {string} text */
const notice = (text) => [h("h1", "Nothing to show"), h("div.card", empty(text))];

const tokenForm = () =>
  h(
    "form.token",
    h("h1.unseen", "Sign in"),
    card(
      "This host needs its admin token",
      null,
      h(
        "label",
        { for: "token" },
        "It is ",
        h("code", "Daemon.AdminToken"),
        " in the config, or ",
        h("code", "USHER_ADMIN_TOKEN"),
        ". This tab keeps it until it is closed.",
      ),
      h(
        "div.toolbar",
        // A header can carry nothing else.
        h("input", { id: "token", type: "password", required: true, pattern: "[ -~]+" }),
        h("button.button", "Open"),
      ),
      h("p.error", { role: "alert" }, api.token.get() && "The host refused that token."),
    ),
  );

addEventListener("hashchange", () => refreshIn());
addEventListener("visibilitychange", () => {
  if (!document.hidden && !isPaused) refreshIn();
});
addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.type === "search")) return;
  history.replaceState(null, "", here({ search: target.value, offset: null, before: null }));
  refreshIn(TYPING_MS);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  api.token.set(/** @type {HTMLInputElement} */ (part("#token")).value.trim());
  refreshIn();
});
addEventListener("click", ({ target }) => {
  // For Back, which would otherwise scroll before there is anything to scroll.
  history.replaceState({ scrollY }, "");
  if (!(target instanceof Element && target.id === "pause")) return;
  isPaused = !isPaused;
  refreshIn();
});
history.scrollRestoration = "manual";
showFrame();
refreshIn();
