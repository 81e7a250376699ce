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

// By the name alone, so that a job keeps its colour through time.
export function colour(name) {
  let hash = 2166136261;
  for (const char of name) hash = Math.imul(hash ^ char.codePointAt(0), 16777619) >>> 0;
  return `oklch(${58 + (hash >>> 28)}% 0.15 ${hash % 360})`;
}
