// Building elements. A string is only ever appended as text, so nothing from the log can become markup.

const fill = (element, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null));
  return element;
};

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);
export const dim = (text) => html("p", { class: "dim" }, text);
export const count = (number) => number.toLocaleString("en");
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

export function utc(milliseconds) {
  const date = new Date(milliseconds);
  return Number.isNaN(date.getTime()) ? `${milliseconds} ms` : date.toISOString().replace(/T(.{8}).*/, " $1 UTC");
}

const colours = new Map();

// Each new name is a golden angle on from the last, so that few look alike, and it keeps its colour through time.
export function colour(name) {
  const turn = colours.size;
  if (!colours.has(name)) colours.set(name, `oklch(${[62, 74, 68][turn % 3]}% 0.15 ${(250 + turn * 137.508) % 360})`);
  return colours.get(name);
}
