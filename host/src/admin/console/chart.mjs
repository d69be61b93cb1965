// A line for each of the busiest contexts, since the page was opened.

import { age, html, short, svg } from "./elements.mjs";

const HEIGHT = 150;
const MARGIN = { left: 40, right: 8, top: 8, bottom: 22 };
const MIN_SPAN_MS = 60_000;
/** As many as the style sheet has colours. */
const MAX_LINES = 8;
/** A longer time between two samples is drawn as a gap. */
const MAX_STEP_MS = 75_000;

/** The first of 2, 4, 6, 8, 10, 20, 40… that is at least this. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return [2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value);
}

/** `samples` have a time, and a map from each context's name to its value, or null. */
export function chart(samples, width) {
  const latest = samples.at(-1);
  const names = [...latest.values.keys()];
  const peaks = new Map(
    names.map((name) => [name, Math.max(...samples.map((it) => it.values.get(name) ?? 0))]),
  );
  const busiest = names.toSorted((a, b) => peaks.get(b) - peaks.get(a)).slice(0, MAX_LINES);
  const shown = names.filter((name) => busiest.includes(name));

  const top = ceiling(Math.max(0, ...peaks.values()));
  const span = Math.max(MIN_SPAN_MS, latest.time - samples[0].time);
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (time) => right - ((latest.time - time) / span) * (right - MARGIN.left);
  const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);

  const line = (name, index) => {
    const runs = [];
    let previous = -Infinity;
    for (const { time, values } of samples) {
      const value = values.get(name) ?? null;
      if (value !== null && time - previous > MAX_STEP_MS) runs.push([]);
      if (value !== null) runs.at(-1).push([x(time), y(value)]);
      previous = value === null ? -Infinity : time;
    }
    const now = latest.values.get(name);
    return svg(
      "g",
      { class: `series-${index}` },
      svg("title", {}, name),
      runs.map((run) => [
        name === busiest[0] &&
          svg("path", { class: "area", d: `M${run[0][0]},${bottom}L${run.join("L")}V${bottom}Z` }),
        svg("path", { class: "line", d: `M${run.join("L")}` }),
      ]),
      now !== null && svg("circle", { cx: right, cy: y(now), r: 3 }),
    );
  };
  const level = (value) => [
    svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, short(value)),
  ];
  const key = (name, index) =>
    html("li", { class: `series-${index}` }, name, html("b", {}, short(latest.values.get(name))));

  return [
    svg(
      "svg",
      { class: "chart", width, height: HEIGHT, "aria-hidden": true },
      [0, top / 2, top].map(level),
      svg("text", { x: MARGIN.left, y: HEIGHT - 4 }, `${age(Math.round(span / 1000))} ago`),
      svg("text", { x: right, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
      shown.map(line),
    ),
    html("ul", { class: "legend" }, shown.map(key)),
  ];
}
