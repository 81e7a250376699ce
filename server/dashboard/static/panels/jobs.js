// Where is my job, and why does it wait?

import { page } from "../address.js";
import { html } from "../dom.js";
import {
  badge,
  colour,
  dim,
  facts,
  jobLink,
  lines,
  link,
  meter,
  momentLink,
  note,
  pager,
  swatch,
  table,
  time,
  timeFrom,
} from "../parts.js";
import { count } from "../words.js";
import { troubleTable } from "./overview.js";

const FIELDS_SHOWN = 20;

// A job in trouble is never a green "running".
const state = (job) => badge(job.state === "running" ? (job.trouble ?? job.state) : job.state);
const readiness = (job) =>
  job.wanted > 0 && html("span", { class: "whole" }, `${count(job.ready)} of ${count(job.wanted)}`);
const startLabel = (job) => (job.schedule ? "Next run due" : "Estimated start");

export function drawJobs(found, spec) {
  const { sought, now } = spec;
  const isForgotten = sought && !/\s/.test(sought) && !found.rows.some((job) => job.id === sought);
  const columns = {
    Job: (job) => [swatch(colour(job.id)), jobLink(job.id)],
    State: state,
    Ready: readiness,
    Queue: (job) => job.queue,
    User: (job) => job.user,
    Notes: (job) =>
      lines([
        job.wants.length > 0 && `wants ${job.wants.join("; ")}`,
        ...job.notes,
        job.estimated_start != null && [`${startLabel(job).toLowerCase()} `, timeFrom(job.estimated_start, now)],
      ]),
  };
  return [
    found.total ? table(found.rows, columns) : note(spec.parameters.search ? "No job matches." : "There are no jobs."),
    pager(found, spec),
    isForgotten &&
      note(
        "A job that ended long ago is only in the log: ",
        link(page({ job: sought }), `look there for ${sought}`),
        ".",
      ),
  ];
}

export function drawJob(job, { now }) {
  const when = (at) => at != null && timeFrom(at, now);
  const isUntold = (text) => text && !job.troubles.some((trouble) => trouble.text.endsWith(text));
  const isRunningBadly = job.trouble && job.state === "running";
  return [
    facts({
      State: [badge(job.state, isRunningBadly ? "calm" : undefined), " ", isRunningBadly && badge(job.trouble)],
      Ready: readiness(job),
      Queue: link(page({ page: "queues", filter: job.queue }), job.queue),
      User: job.user === job.owner ? job.user : `${job.user}, submitted by ${job.owner}`,
      Priority: job.priority || null,
      Revision: job.revision,
      Submitted: when(job.submitted),
      Started: when(job.started),
      Ended: when(job.ended),
      [startLabel(job)]: when(job.estimated_start),
      [job.state === "running" ? "Time limit" : "Wait limit"]: when(job.limit_at),
      "Waits for": job.waits_for.length > 0 && lines(job.waits_for.map(jobLink)),
      "Last run": job.schedule?.last_run && jobLink(job.schedule.last_run),
    }),
    [...job.notes, job.hold].filter(isUntold).map((text) => html("p", {}, text)),
    Object.values(job.items).map((items) => html("div", { class: "progress" }, meter(items.succeeded / items.total))),
    job.failures.map((text) => html("p", { class: "error" }, text)),
    job.troubles.length > 0 && troubleTable(job.troubles, now),
  ];
}

export function drawProspects({ remedies, has_nodes: hasNodes, not_larger: notLarger }) {
  const list = (texts) =>
    html(
      "ul",
      {},
      texts.map((text) => html("li", {}, text)),
    );
  if (notLarger) return list(Object.entries(notLarger).map(([task, reason]) => `${task} ${reason}`));
  if (!remedies) return null;
  if (remedies.length) return list(remedies.map((remedy) => `It would start if ${remedy}.`));
  return note(
    hasNodes
      ? "Neither more nodes like the present ones nor the end of one of the largest jobs would let it start."
      : "The cluster has no nodes.",
  );
}

// The server lists a task after all that it follows.
export function drawTasks({ tasks }) {
  const box = (task) =>
    html(
      "li",
      { class: "card" },
      html("strong", {}, task.name),
      lines([
        task.after.length > 0 && dim(`after ${task.after.join(", ")}`),
        `wants ${task.wants}`,
        task.placed != null && `${count(task.placed)} placed`,
      ]),
    );
  return tasks.length > 0 && html("ol", { class: "cards" }, tasks.map(box));
}

export function drawRevisions({ revisions }) {
  const value = (given) => html("code", {}, given === null ? "(not set)" : JSON.stringify(given));
  const change = ({ field, from, to }) => [`${field}: `, value(from), " → ", value(to)];
  const changes = ({ fields }) =>
    lines([
      ...fields.slice(0, FIELDS_SHOWN).map(change),
      fields.length > FIELDS_SHOWN && dim(`and ${count(fields.length - FIELDS_SHOWN)} more`),
    ]);
  return (
    revisions.length > 0 &&
    table(revisions, {
      Revision: (each) => momentLink(each.revision, each.revision),
      Time: (each) => each.time > 0 && time(each.time),
      User: (each) => each.user,
      How: (each) => each.origin,
      Changes: changes,
      Reason: (each) => each.reason,
    })
  );
}
