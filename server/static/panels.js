// Each panel is a function from the server's answer to elements.

import { clip, colour, count, dim, html, svg, utc } from "./dom.js";

const MOST_ROWS = 100;
const STATES = ["waiting", "running", "scheduled", "failed", "completed", "killed"];

const row = (tag, ...cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
const named = (name) =>
  html("span", { class: "name" }, html("span", { class: "swatch", style: { background: colour(name) } }), name);

function capped(items, draw) {
  const more = items.length - MOST_ROWS;
  const rest = more > 0 ? [html("tr", {}, html("td", { colspan: 5, class: "dim" }, `and ${count(more)} more`))] : [];
  return [...items.slice(0, MOST_ROWS).map(draw), ...rest];
}

function bar(part, mark) {
  const percent = (fraction) => `${Math.min(100, 100 * fraction)}%`;
  const marker = mark == null ? null : html("b", { style: { left: percent(mark) } });
  return html("span", { class: "bar" }, html("i", { style: { width: percent(part) } }), marker);
}

export function packing({ efficiency, nodes }) {
  const offered = ["cpu", "memory", "gpu"].filter((name) => nodes.some((node) => node.resources[name]));
  return offered.map((name) => html("span", {}, name, bar(efficiency[name]), `${Math.round(100 * efficiency[name])}%`));
}

// A task stands one column to the right of the last that it comes after.
function graph(tasks) {
  const [width, height, across, down] = [92, 20, 106, 24];
  const byName = new Map(tasks.map((task) => [task.name, task]));
  const [places, filled] = [new Map(), []];
  const place = (name) => {
    if (!places.has(name)) {
      const column = Math.max(-1, ...byName.get(name).after.map((other) => place(other).column)) + 1;
      filled[column] = (filled[column] ?? 0) + 1;
      places.set(name, { column, x: column * across + 1, y: (filled[column] - 1) * down + 1 });
    }
    return places.get(name);
  };
  const shapes = tasks.flatMap(({ name, after, slots }) => {
    const { x, y } = place(name);
    const edge = (from) => svg("line", { x1: from.x + width, y1: from.y + height / 2, x2: x, y2: y + height / 2 });
    const box = svg("rect", { x, y, width, height, rx: 4 }, svg("title", {}, name));
    return [...after.map(place).map(edge), box, svg("text", { x: x + 6, y: y + 14 }, `${clip(name, 9)} ×${slots}`)];
  });
  return svg("svg", { class: "graph", width: filled.length * across - 12, height: Math.max(...filled) * down - 2 }, shapes);
}

function condition({ reason, rollout, unavailable }) {
  if (rollout) return rollout.halted ? `rollout halted: ${rollout.halted}` : `rolling out, ${rollout.behind} to go`;
  return reason ?? (unavailable ? `${count(unavailable)} not ready` : "");
}

function note(job) {
  const { schedule, items, estimated_start: start } = job;
  if (schedule) return `${schedule.cron} in ${schedule.time_zone}${schedule.next_run ? `; next run due at ${utc(schedule.next_run)}` : ""}`;
  const progress = ({ total, succeeded, failed }) =>
    `${count(succeeded)} of ${count(total)} items succeeded${failed ? `, ${count(failed)} failed` : ""}`;
  return [condition(job), start && `estimated start ${utc(start)}`, ...items.map(progress)].filter(Boolean).join("; ");
}

export function jobs(all, search) {
  const shown = all.filter((job) => `${job.id} ${job.queue} ${job.state} ${job.user}`.toLowerCase().includes(search));
  shown.sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state) || a.id.localeCompare(b.id, "en", { numeric: true }));
  const draw = (job) =>
    row("td", named(job.id), html("span", { class: job.state }, job.state), job.queue, graph(job.tasks), note(job));
  return shown.length ? [row("th", "Job", "State", "Queue", "Tasks", "Reason"), ...capped(shown, draw)] : [row("th", "No job.")];
}

export function queues(all) {
  const totals = all.find((queue) => queue.name === "root").max;
  const rows = all.filter((queue) => queue.name !== "root").flatMap((queue) =>
    (queue.rows.length ? queue.rows : [null]).map((amounts, index) => ({ queue, amounts, first: index === 0 })),
  );
  return capped(rows, ({ queue, amounts, first }) => {
    const name = first ? [queue.name, queue.waiting ? html("div", { class: "waiting" }, `${queue.waiting} waiting`) : null] : "";
    if (!amounts) return row("td", name, "", "", "nothing used");
    const whole = totals[amounts.resource] || 1;
    const guarantee = amounts.guaranteed == null ? null : amounts.guaranteed / whole;
    return row("td", name, amounts.resource, bar(amounts.usage / whole, guarantee), amounts.text);
  });
}

// Stacked by reservation, over the stretches between the moments at which any plan changes.
export function plan(reservations, now) {
  const planned = reservations.filter((each) => each.spans.length).slice(0, MOST_ROWS);
  if (!planned.length) return [dim("Nothing is reserved.")];
  const spans = planned.flatMap(({ id, spans }) => spans.map((span) => ({ ...span, id, start: Math.max(span.start, now) })));
  const edges = [...new Set([now, ...spans.flatMap((span) => [span.start, span.end])])].sort((a, b) => a - b);
  const index = new Map(edges.map((edge, at) => [edge, at]));
  const [stacked, blocks] = [edges.map(() => 0), []];
  for (const span of spans) {
    for (let at = index.get(span.start); edges[at] < span.end; at++) {
      const last = blocks.at(-1);
      stacked[at] += span.peers;
      if (last?.span === span && last.top === stacked[at]) last.end = edges[at + 1];
      else blocks.push({ span, start: edges[at], end: edges[at + 1], top: stacked[at] });
    }
  }
  const [width, height, most] = [480, 90, Math.max(...stacked)];
  const x = (time) => (width * (time - now)) / (edges.at(-1) - now);
  const block = ({ span, start, end, top }) =>
    svg(
      "rect",
      { x: x(start), y: 16 + height * (1 - top / most), width: x(end) - x(start), height: (height * span.peers) / most, fill: colour(span.id) },
      svg("title", {}, `${span.id}: ${span.text}, ${utc(span.start)} to ${utc(span.end)}`),
    );
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height + 32}`, role: "img", "aria-label": "Reserved peers over time" },
    blocks.map(block),
    svg("line", { class: "axis", x2: width, y1: height + 16, y2: height + 16 }),
    svg("text", { y: 11 }, `at most ${count(most)}`),
    svg("text", { y: height + 29 }, utc(now)),
    svg("text", { x: width, y: height + 29, "text-anchor": "end" }, utc(edges.at(-1))),
  );
  const entry = ({ id, state, spans }) => row("td", named(id), html("span", { class: state }, state), spans[0].text);
  return [chart, html("table", {}, planned.map(entry))];
}

export function history({ who, events, count: all }) {
  const holder = who.claim ? `claimed by ${who.claim.node} with token ${who.claim.token}` : "claimed by no node";
  const item = (event) => {
    const sender = (event.user ? ` by ${event.user}` : "") + (event.reason ? ` (${event.reason})` : "");
    const what = [event.command, event.job, event.node].filter(Boolean).join(" ");
    const texts = event.rejected ? [`rejected: ${event.rejected}`] : event.changes.map((change) => change.text);
    const heading = html("div", { class: "dim" }, `${utc(event.time)} · ${event.offset} · ${what}${sender}`);
    return html("li", {}, heading, texts.map((text) => html("div", {}, text)));
  };
  return [
    html("p", {}, html("strong", {}, who.slot), ` at offset ${who.offset}: allocated to ${who.allocated ?? "no peer"}, ${holder}.`),
    ...(who.certainty === "unknown" ? [html("p", { class: "waiting" }, `Whether it ran is unknown: ${who.doubt}.`)] : []),
    html("ol", {}, events.toReversed().map(item)),
    ...(all > events.length ? [dim(`The ${count(all - events.length)} earlier events are in "peerfold why".`)] : []),
  ];
}
