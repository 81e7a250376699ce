// Is anything wrong?

import { html } from "../dom.js";
import { badge, dim, jobLink, nodeLink, note, pager, resource, slotLink, table, timeFrom } from "../parts.js";
import { count, noun } from "../words.js";

function figure(value, label, remark) {
  return html("div", { class: "figure" }, html("strong", {}, value), html("span", {}, label), remark);
}

export function drawTotals(totals) {
  const remark = (number, word) => number > 0 && badge(`${count(number)} ${word}`, word === "silent" ? "bad" : "wary");
  return [
    html(
      "div",
      { class: "figures" },
      figure(count(totals.nodes), noun(totals.nodes, "node"), remark(totals.silent, "silent")),
      figure(count(totals.running), `${noun(totals.running, "job")} running`, remark(totals.waiting, "waiting")),
      figure(`${count(totals.ready)} of ${count(totals.workers)}`, "workers ready"),
      totals.items > 0 && figure(count(totals.items), `${noun(totals.items, "item")} running`),
      html(
        "div",
        { class: "resources" },
        totals.resources.map((each) => resource(each)),
      ),
    ),
    !totals.at_rest &&
      note(badge("not at rest", "wary"), " Work is left for the next entries, so workers may yet start and stop."),
  ];
}

export const troubleTable = (rows, now) =>
  table(rows, {
    What: (row) => badge(row.kind),
    Where: (row) => (row.slot ? slotLink(row.slot) : row.job && jobLink(row.job)),
    Node: (row) => nodeLink(row.node),
    Why: (row) => [row.text, row.since != null && html("div", {}, dim("since "), timeFrom(row.since, now))],
  });

export function drawTrouble(found, spec) {
  return found.total ? [troubleTable(found.rows, spec.now), pager(found, spec)] : note("The log shows no trouble.");
}
