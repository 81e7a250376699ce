// The nodes, each with a square for each of its peers.

import { page } from "../address.js";
import { html } from "../dom.js";
import { badge, colour, dim, facts, nodeLink, note, pager, resource, timeFrom, toneOf } from "../parts.js";
import { count, duration } from "../words.js";
import { troubleTable } from "./overview.js";

const cordonedGpus = (node) => node.cordoned_gpus.map((number) => `GPU ${number}`).join(", ");
const peersInUse = (node) => `${count(node.peers - node.idle)} of ${count(node.peers)}`;

// The keyboard and screen readers reach the same workers on the node's own page.
function square(worker) {
  if (!worker) return html("span", {});
  const attributes = { href: page({ slot: worker.name }), title: `${worker.name}, ${worker.state}`, tabindex: -1 };
  return html("a", { ...attributes, class: toneOf(worker.state), style: { backgroundColor: colour(worker.job) } });
}

function card(node) {
  const gpus = cordonedGpus(node);
  return html(
    "li",
    { class: "card" },
    html(
      "div",
      { class: "heading" },
      html("strong", {}, nodeLink(node.name)),
      node.state !== "ready" && badge(node.state),
    ),
    dim(
      [`${peersInUse(node)} peers`, node.zone && `zone ${node.zone}`, gpus && `${gpus} cordoned`, node.reason]
        .filter(Boolean)
        .join(" · "),
    ),
    html(
      "div",
      { class: "squares", "aria-hidden": "true" },
      node.workers.map(square),
      node.peers > node.workers.length && "…",
    ),
    node.resources.map((each) => resource(each)),
  );
}

export function drawNodes(found, spec) {
  if (!found.total) return note(spec.parameters.search ? "No node matches." : "There are no nodes.");
  return [html("ul", { class: "cards" }, found.rows.map(card)), pager(found, spec)];
}

export function drawNode(node, { now }) {
  return [
    facts({
      State: badge(node.state),
      "Peers in use": peersInUse(node),
      "Last heard": node.lease && timeFrom(node.heard, now),
      Lease: node.lease && duration(node.lease),
      Address: node.address,
      Zone: node.zone,
      Tags: node.tags.join(", "),
      "Embedded in": node.embedded,
      Cordoned: cordonedGpus(node),
    }),
    node.troubles.length > 0 ? troubleTable(node.troubles, now) : node.reason && html("p", {}, node.reason),
    html(
      "div",
      { class: "resources" },
      node.resources.map((each) => resource(each)),
    ),
  ];
}
