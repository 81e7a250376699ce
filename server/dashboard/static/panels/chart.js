// Amounts over time, stacked. Only the areas are drawn to scale, so that the text is readable at any width.

import { html, svg } from "../dom.js";
import { nthColour, swatch, time } from "../parts.js";

const SIZE = 1000;

function chart({ resource, start, edges, top, peak, capacity, series }, verb, colourOf) {
  const x = (edge) => ((SIZE * edge) / edges.at(-1)).toFixed(1);
  const y = (amount) => (SIZE * (1 - amount / top)).toFixed(1);
  const outline = (levels) =>
    levels.flatMap((level, at) => [`${x(edges[at])},${y(level)}`, `${x(edges[at + 1])},${y(level)}`]);
  let below = edges.slice(1).map(() => 0);
  const area = ({ name, values }) => {
    const floor = outline(below).reverse();
    below = below.map((level, at) => level + values[at]);
    return svg(
      "polygon",
      { points: [...outline(below), ...floor].join(" "), fill: colourOf(name) },
      svg("title", {}, name),
    );
  };
  const caption = `${resource}: up to ${peak} ${verb}, of ${capacity}`;
  return html(
    "figure",
    {},
    html("figcaption", {}, caption),
    svg(
      "svg",
      { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": caption },
      series.map(area),
    ),
    html("div", { class: "axis" }, time(start), time(start + edges.at(-1))),
    html(
      "ul",
      { class: "legend" },
      series.map(({ name }) => html("li", {}, swatch(colourOf(name)), name)),
    ),
  );
}

// A series has one colour in all of them.
export function charts(all, verb) {
  const names = [...new Set(all.flatMap(({ series }) => series.map(({ name }) => name)))];
  const colourOf = (name) => nthColour(names.indexOf(name));
  return html(
    "div",
    { class: "charts" },
    all.map((each) => chart(each, verb, colourOf)),
  );
}
