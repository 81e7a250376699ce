// What many panels are made of.

import { atMoment, changed, page } from "./address.js";
import { html } from "./dom.js";
import { count, relative, utc } from "./words.js";

const TONES = {
  good: ["running", "ready", "active"],
  wary: [
    "waiting",
    "starting",
    "stopping",
    "unclaimed",
    "cordoned",
    "draining",
    "held",
    "absent",
    "stuck",
    "items failed",
    "reverted",
  ],
  bad: [
    "bug",
    "no nodes",
    "silent",
    "halted",
    "crashing",
    "unhealthy",
    "stopped",
    "unplaced",
    "failed",
    "backing-off",
    "unknown",
  ],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "calm";
export const badge = (text, tone = toneOf(text)) => html("span", { class: `badge ${tone}` }, text);
export const dim = (...children) => html("span", { class: "dim" }, children);
export const note = (...children) => html("p", { class: "dim" }, children);
export const lines = (items) => items.filter(Boolean).map((item) => html("div", {}, item));
export const link = (href, ...children) => html("a", { href }, children);

export const jobLink = (job) => link(page({ job }), job);
export const nodeLink = (node) => node && link(page({ node }), node);
export const slotLink = (slot, text = slot) => link(page({ slot }), text);
export const momentLink = (offset, text) => link(atMoment(offset), text);

export const time = (at) => html("time", { title: new Date(at).toString() }, utc(at));
export const trimNote = (until) =>
  until != null && note("The log has been trimmed, and this server knows nothing before ", time(until), ".");
export const timeFrom = (at, now) => [time(at), " ", dim(`(${relative(at, now)})`)];

// Each is far from the last few in hue, and none is red, which stands for trouble.
export const nthColour = (turn) => `oklch(${[62, 76, 69][turn % 3]}% 0.14 ${60 + ((190 + turn * 173) % 280)})`;

const colours = new Map();

// A job keeps its colour from page to page, and through time.
export function colour(job) {
  if (!colours.has(job)) colours.set(job, nthColour(colours.size));
  return colours.get(job);
}

export const swatch = (background) => html("span", { class: "swatch", style: { background } });

// Each mark is a part of the whole, by the name of its class.
export function meter(part, marks = {}) {
  const percent = (fraction) => `${Math.min(100, 100 * fraction)}%`;
  const drawn = Object.entries(marks).filter(([, at]) => at != null);
  return html(
    "span",
    { class: "meter", "aria-hidden": "true" },
    html("i", { style: { width: percent(part) } }),
    drawn.map(([name, at]) => html("b", { class: name, style: { left: percent(at) } })),
  );
}

export const resource = ({ resource: name, part, text }, marks) =>
  html("div", { class: "resource" }, html("span", {}, name), meter(part, marks), html("span", {}, text));

export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value || value === 0);
  return html(
    "dl",
    {},
    given.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
}

// `columns` maps each heading to the function that gives a row's cell. A column that is empty throughout is left out.
export function table(rows, columns) {
  const cells = rows.map((row) => Object.values(columns).map((cell) => html("td", {}, cell(row))));
  const shown = Object.keys(columns)
    .map((heading, index) => ({ heading, index }))
    .filter(({ index }) => cells.some((row) => row[index].hasChildNodes()));
  // On a phone, a row becomes a card, in which each cell shows its own heading.
  for (const row of cells) for (const { heading, index } of shown) row[index].dataset.heading = heading;
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        shown.map(({ heading }) => html("th", { scope: "col" }, heading)),
      ),
    ),
    html(
      "tbody",
      {},
      cells.map((row) =>
        html(
          "tr",
          {},
          shown.map(({ index }) => row[index]),
        ),
      ),
    ),
  );
}

// The way to the rest of a list: to its own page if it has one, or else page by page.
export function pager({ total, skip, size, rows }, { all }) {
  if (total <= size) return null;
  if (all) return html("p", {}, link(page(all), `All ${count(total)}`));
  return html(
    "p",
    { class: "pager" },
    dim(`${count(skip + 1)} to ${count(skip + rows.length)} of ${count(total)}`),
    skip > 0 && link(changed({ skip: Math.max(0, skip - size) || null }), "Previous"),
    skip + size < total && link(changed({ skip: skip + size }), "Next"),
  );
}
