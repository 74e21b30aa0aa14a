// Figures as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const SPANS = /** @type {const} */ ([
  [365 * DAY, "years"],
  [DAY, "days"],
  [HOUR, "h"],
  [MINUTE, "min"],
]);
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** An unknown figure is a dash, never zero. @param {(figure: number) => string} format */
const orDash = (format) => (/** @type {number | null | undefined} */ figure) =>
  figure == null ? "–" : format(figure);

export const number = orDash(whole.format);
export const compact = orDash(short.format);
export const percent = orDash((it) => (it > 0 && it < 0.05 ? "<0.1%" : `${it.toFixed(1)}%`));
export const rate = orDash((it) => `${compact(Math.round(it * 100) / 100)}/s`);
export const moment = orDash(moments.format);

export const bytes = orDash((it) => {
  const power = Math.floor(Math.log2(Math.max(it, 1)) / 10);
  const scaled = it / 1024 ** power;
  return `${scaled.toFixed(scaled < 100 && power ? 1 : 0)} ${SIZES[power]}`;
});

export const duration = orDash((ms) => {
  const [span, unit] = SPANS.find(([span]) => ms >= 2 * span) ?? [SECOND, "s"];
  return `${number(Math.max(ms, 0) / span)} ${unit}`;
});

/** Percent a day, over a shorter span if the disk would not last that long. */
export const growth = orDash((perDay) => {
  const [figure, span] = /** @type {const} */ ([
    [perDay, "day"],
    [perDay / 24, "h"],
  ]).find(([it]) => Math.abs(it) < 100) ?? [perDay / 1440, "min"];
  return `${figure > 0 ? "+" : ""}${compact(Math.round(figure * 100) / 100)}%/${span}`;
});

/** @param {number} amount @param {string} noun */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** Peer IDs all begin alike, so this keeps more of the end. @param {string} id */
export const shortId = (id) => `${id.slice(0, 4)}…${id.slice(-8)}`;
