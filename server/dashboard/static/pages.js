// Which panels each page has.
//
// A panel has the `name` of its route, a `title`, the `parameters` to ask with, and the function to `draw` the answer.
// One that `isCostly` is asked for again after each event, and the others every second.

import { drawEvents, drawLosses, drawOutput } from "./panels/history.js";
import { drawJob, drawJobs, drawProspects, drawRevisions, drawTasks } from "./panels/jobs.js";
import { drawNode, drawNodes } from "./panels/nodes.js";
import { drawTotals, drawTrouble } from "./panels/overview.js";
import { drawQueues, drawReservations, drawUsage } from "./panels/sharing.js";
import { drawSlot, drawSlots } from "./panels/slots.js";

export const MENU = {
  "": "Overview",
  jobs: "Jobs",
  nodes: "Nodes",
  queues: "Queues",
  reservations: "Reservations",
  events: "Events",
};

const panel = (name, title, draw, parameters = {}, more = {}) => ({ name, title, draw, parameters, ...more });
const filtered = (name, title, draw, { filter, skip }, parameters = {}) =>
  panel(name, title, draw, { search: filter, skip, ...parameters }, { filter: true });
const events = (title, { until }, parameters, more) =>
  panel("events", title, drawEvents, { until, rows: 30, ...parameters }, { isCostly: true, ...more });

const overview = () => [
  panel("totals", null, drawTotals),
  panel("trouble", "Trouble", drawTrouble, { rows: 12 }, { all: { page: "trouble" } }),
  panel("losses", "Nodes lost in the last day", drawLosses, {}, { isCostly: true }),
  panel("jobs", "Jobs", drawJobs, { rows: 10 }, { all: { page: "jobs" } }),
  panel("nodes", "Nodes", drawNodes, { rows: 12 }, { all: { page: "nodes" } }),
];

const jobPage = ({ job, ...view }) => [
  panel("job", null, drawJob, { job }),
  panel("prospects", "Prospects", drawProspects, { job }, { isCostly: true }),
  panel("tasks", "Tasks", drawTasks, { job }),
  filtered("slots", "Slots and endpoints", drawSlots, view, { job }),
  panel("revisions", "Revisions", drawRevisions, { job }, { isCostly: true }),
  panel("output", "Output", drawOutput, { job }),
  events("History", view, { job }),
];

const nodePage = ({ node, ...view }) => [
  panel("node", null, drawNode, { node }),
  filtered("workers", "Workers", drawSlots, view, { node }),
  events("History", view, { node }),
];

const slotPage = ({ slot, ...view }) => [
  panel("slot", null, drawSlot, { slot }),
  events("History", view, { slot }),
  panel("output", "Output", drawOutput, { slot }),
];

// A task, as in kv/shard, is found by its job.
const searchPage = ({ search }, job = search.split("/")[0] || search) => [
  panel("jobs", "Jobs", drawJobs, { search: job, rows: 25 }, { all: { page: "jobs", filter: job }, sought: job }),
  panel("nodes", "Nodes", drawNodes, { search, rows: 24 }, { all: { page: "nodes", filter: search } }),
];

const LISTS = {
  trouble: (view) => [panel("trouble", null, drawTrouble, { skip: view.skip })],
  jobs: (view) => [filtered("jobs", "All jobs", drawJobs, view)],
  nodes: (view) => [filtered("nodes", "All nodes", drawNodes, view)],
  queues: ({ period = "24h", ...view }) => [
    panel("usage", "Usage over time", drawUsage, { period }, { isCostly: true }),
    filtered("queues", "All queues", drawQueues, view),
  ],
  reservations: (view) => [filtered("reservations", "All reservations", drawReservations, view)],
  events: (view) => [events(null, view, { rows: 100 })],
};

export function pageOf(view) {
  const slot = view.slot ?? view.search?.match(/^[^/\s]+\/[^/\s]+\/\d+$/)?.[0];
  if (slot) return { title: `Slot ${slot}`, subject: { slot }, panels: slotPage({ ...view, slot }) };
  if (view.job) return { title: `Job ${view.job}`, subject: { job: view.job }, panels: jobPage(view) };
  if (view.node) return { title: `Node ${view.node}`, subject: { node: view.node }, panels: nodePage(view) };
  if (view.search) return { title: `Search for ${view.search}`, panels: searchPage(view) };
  if (Object.hasOwn(LISTS, view.page)) return { title: MENU[view.page] ?? "Trouble", panels: LISTS[view.page](view) };
  return { title: "Overview", panels: overview() };
}
