// Numbers, times and errors as text.

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

export const count = (number) => number.toLocaleString("en");
export const noun = (number, singular) => (number === 1 ? singular : `${singular}s`);
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

// In a form that the field for a moment takes.
export function utc(milliseconds) {
  const date = new Date(milliseconds);
  return Number.isNaN(date.getTime()) ? `${milliseconds} ms` : date.toISOString().replace(/T(.{8}).*/, " $1 UTC");
}

// In its two largest units.
export function duration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  const index = UNITS.findIndex(([, size]) => seconds >= size || size === 1);
  const [[unit, size], [smaller, step] = []] = UNITS.slice(index);
  const rest = smaller ? Math.floor((seconds % size) / step) : 0;
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${smaller}` : ""}`;
}

export const relative = (time, now) => (time > now ? `in ${duration(time - now)}` : `${duration(now - time)} ago`);
