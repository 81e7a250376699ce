// Queues and reservations.

import { changed, page } from "../address.js";
import { html } from "../dom.js";
import { badge, dim, lines, link, note, pager, resource, table, time, timeFrom, trimNote } from "../parts.js";
import { count } from "../words.js";
import { charts } from "./chart.js";

const PERIODS = ["1h", "24h", "7d", "30d", "365d"];

export function drawUsage(found, { parameters }) {
  const choice = (period) =>
    html("a", { href: changed({ period }), "aria-current": period === parameters.period && "true" }, period);
  return [
    html("nav", { "aria-label": "Period" }, PERIODS.map(choice)),
    found.charts.length ? charts(found.charts, "used") : note("The log shows nothing used in this period."),
    trimNote(found.trimmed_until),
  ];
}

export function drawQueues(found, spec) {
  const use = ({ parts, ...each }) =>
    resource({ ...each, part: parts.usage }, { guaranteed: parts.guaranteed, max: parts.max });
  const columns = {
    Queue: (queue) => link(page({ page: "jobs", filter: queue.name }), queue.name),
    Running: (queue) => count(queue.running),
    Waiting: (queue) => count(queue.waiting),
    Resources: (queue) => (queue.resources.length ? queue.resources.map(use) : dim("nothing used")),
    Factor: (queue) => queue.priority_factor,
    Priority: (queue) => queue.priority?.toFixed(2),
    Limits: (queue) => lines(queue.limits),
  };
  if (!found.total) return note("No queue matches.");
  return [
    table(found.rows, columns),
    pager(found, spec),
    note("A bar is the whole cluster. Its red mark is the max, and the other one the guarantee."),
  ];
}

export function drawReservations(found, spec) {
  const span = ({ start, end, holds }) => [time(start), " to ", time(end), `: ${holds}`];
  const columns = {
    Reservation: (each) => each.id,
    State: (each) => badge(each.state),
    Every: (each) => each.every,
    "Next begins": (each) => each.next_start != null && timeFrom(each.next_start, spec.now),
    Holds: (each) => lines([...each.spans.map(span), each.more_spans > 0 && dim(`and ${count(each.more_spans)} more`)]),
  };
  if (!found.total) return note(spec.parameters.search ? "No reservation matches." : "Nothing is reserved.");
  return [charts(found.charts, "reserved"), table(found.rows, columns), pager(found, spec)];
}
