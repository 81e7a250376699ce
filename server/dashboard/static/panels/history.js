// What happened then?

import { changed, page } from "../address.js";
import { html } from "../dom.js";
import { dim, jobLink, lines, link, momentLink, nodeLink, note, slotLink, table, time, trimNote } from "../parts.js";
import { count, relative } from "../words.js";

// A change is told with the name of what it is about, which becomes a link.
function told({ text, slot, job, node }) {
  const [name, linked] = slot ? [slot, slotLink] : job ? [job, jobLink] : [node, nodeLink];
  const at = slot ? 0 : text.indexOf(" ") + 1;
  return name && text.startsWith(name, at) ? [text.slice(0, at), linked(name), text.slice(at + name.length)] : text;
}

function entry(event) {
  const what = [event.command ?? "no command", event.job, event.node].filter(Boolean).join(" ");
  return [what, event.user && dim(` by ${event.user}`), event.reason && dim(` (${event.reason})`)];
}

function outcome(event) {
  const failure = event.rejected ? `rejected: ${event.rejected}` : event.bug && `met a bug: ${event.bug}`;
  const more =
    event.more_changes > 0 && link(changed({ until: event.offset }), `and ${count(event.more_changes)} more`);
  return lines([failure && html("span", { class: "error" }, failure), ...event.changes.map(told), more]);
}

export function drawEvents(
  { events, earlier, before_submission: beforeSubmission, trimmed_at: trimmedAt },
  { parameters },
) {
  const columns = {
    Time: (event) => momentLink(event.offset, time(event.time)),
    Offset: (event) => html("span", { class: "dim whole" }, event.offset),
    Entry: entry,
    Changes: outcome,
  };
  const wayBack = () => {
    if (earlier != null) return link(changed({ until: earlier }), "Earlier events");
    if (beforeSubmission != null)
      return link(changed({ until: beforeSubmission }), "Look for earlier jobs of this name");
    return trimmedAt && dim(`The log has been trimmed, and this server has no events before offset ${trimmedAt}.`);
  };
  return [
    events.length ? table(events, columns) : note("This server has no such event up to this moment."),
    html("p", { class: "pager" }, parameters.until && link(changed({ until: null }), "Newest events"), wayBack()),
  ];
}

export function drawLosses({ losses, has_more: hasMore, trimmed_until: trimmedUntil }, { now }) {
  const move = ({ slot, to }) => [slotLink(slot), to ? [" went to ", nodeLink(to)] : " had no node to go to"];
  const columns = {
    Node: (loss) => [nodeLink(loss.node), ` ${loss.how}`, loss.is_back && dim(", and is back")],
    When: (loss) => [momentLink(loss.offset, time(loss.time)), " ", dim(`(${relative(loss.time, now)})`)],
    "What moved": ({ moved, more_moved: more }) =>
      moved.length ? lines([...moved.map(move), more > 0 && dim(`and ${count(more)} more`)]) : dim("nothing"),
  };
  const more = note("Earlier ones are among the ", link(page({ page: "events" }), "events"), ".");
  return [losses.length > 0 && table(losses, columns), hasMore ? more : trimNote(trimmedUntil)];
}

export function drawOutput({ text, is_local: isLocal }) {
  if (isLocal) return note('It stays on the nodes. A job with output = "shared" has its last lines here.');
  if (text === null) return null;
  const uncoloured = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");
  return text
    ? html("div", { class: "output", tabindex: 0 }, html("pre", {}, uncoloured))
    : note("None has been stored.");
}
