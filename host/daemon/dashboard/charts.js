// Gauges and trends, in SVG that stretches to its box.

import { h } from "./dom.js";
import { duration, moment } from "./format.js";

/** @import { Api } from "./api.js" */
/** @import { Tone } from "./widgets.js" */
/** @typedef {"usage_percent" | "ingest_rate" | "active_publishers"} Series */

/** So that a disk which barely moves does not look as if it were racing. */
const LEAST_SPAN_PERCENT = 4;
const STRETCHED = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };

/** A share from 0 to 100, with a mark at `limit`. @param {Tone} tone @param {number} share */
export const gauge = (tone, share, /** @type {number | null | undefined} */ limit = null) =>
  h(
    `svg.gauge.${tone}`,
    STRETCHED,
    h("rect", { width: Math.min(Math.max(share, 0), 100), height: 100 }),
    limit != null && h("line", { x1: limit, x2: limit, y2: 100 }),
  );

/** How disk usage has changed. @param {Tone} tone @param {Api["Sample"][]} samples */
export function sparkline(tone, samples) {
  const known = samples.flatMap((it) => it.usage_percent ?? []);
  const low = Math.min(...known);
  const high = Math.max(...known, low + LEAST_SPAN_PERCENT);
  return h(`svg.sparkline.${tone}`, STRETCHED, curve(samples, "usage_percent", low, high));
}

/**
 * One series from zero up, with its scale. Pointing at it shows a sample.
 *
 * @param {Api["Sample"][]} samples
 * @param {Series} series
 * @param {(figure: number | null | undefined) => string} format
 */
export function chart(samples, series, format) {
  const known = samples.flatMap((it) => it[series] ?? []);
  if (known.length < 2) return h("p.empty", "No readings yet.");
  const top = series === "usage_percent" ? 100 : roundUp(Math.max(...known, 1));
  const span = (samples.at(-1)?.at_ms ?? 0) - (samples[0]?.at_ms ?? 0);
  const label = `From ${format(known[0])} to ${format(known.at(-1))} in ${duration(span)}`;
  const readings = samples.map((it) =>
    h("span", { title: `${format(it[series])}, ${moment(it.at_ms)}` }),
  );
  return h(
    "div.chart.busy",
    { role: "img", "aria-label": label },
    h("div.scale", h("span", format(top)), h("span", format(top / 2)), h("span", format(0))),
    h(
      "div.plot",
      h(
        "svg",
        STRETCHED,
        h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
        curve(samples, series, 0, top),
      ),
      h("div.readings", readings),
    ),
    h("div.span", h("span", `${duration(span)} ago`), h("span", "now")),
  );
}

/**
 * A line with shade below, broken wherever there was no reading.
 *
 * @param {Api["Sample"][]} samples
 * @param {Series} series
 * @param {number} low
 * @param {number} high
 */
function curve(samples, series, low, high) {
  let [line, shade] = ["", ""];
  samples.forEach((sample, index) => {
    const figure = sample[series];
    if (figure == null) return;
    const x = ((100 * index) / Math.max(samples.length - 1, 1)).toFixed(1);
    const y = (100 - (100 * (Math.min(figure, high) - low)) / (high - low)).toFixed(1);
    const begins = samples[index - 1]?.[series] == null;
    const ends = samples[index + 1]?.[series] == null;
    line += `${begins ? "M" : "L"}${x} ${y}`;
    shade += `${begins ? `M${x} 100` : ""}L${x} ${y}${ends ? "V100Z" : ""}`;
  });
  return [h("path.shade", { d: shade }), h("path.line", { d: line })];
}

/** To a figure whose half is round too. @param {number} figure */
function roundUp(figure) {
  const step = 2 * 10 ** Math.max(Math.floor(Math.log10(figure / 2)), 0);
  return Math.ceil(figure / step) * step;
}
