// Slots: who has each, and where its worker is to be found.

import { html } from "../dom.js";
import { badge, facts, jobLink, lines, momentLink, nodeLink, note, pager, slotLink, table } from "../parts.js";

const DOUBTS = { unconfirmed: "No later heartbeat confirms this", unknown: "Whether its worker ran is unknown" };

const state = (row) => [badge(row.state), row.waits_for_slot && ` waits for ${row.waits_for_slot}`];

function endpoints({ address, ports }) {
  const host = address?.includes(":") ? `[${address}]` : address;
  const named = Object.entries(ports).map(([name, port]) => `${name} ${host}:${port}`);
  return named.length > 0 && lines(named);
}

export function drawSlots(found, spec) {
  const { search, node } = spec.parameters;
  if (!found.total) return note(search ? "No slot matches." : "There are none at this moment.");
  const columns = {
    Slot: (row) => slotLink(row.name, node ? row.name : `${row.task}/${row.slot}`),
    Item: (row) => row.item,
    State: state,
    Node: (row) => !node && nodeLink(row.node),
    Token: (row) => row.token,
    Revision: (row) => row.revision,
    Endpoints: endpoints,
    Restarts: (row) => row.crashes || null,
    "Last exit": (row) => row.ending,
  };
  return [table(found.rows, columns), pager(found, spec)];
}

export function drawSlot({ slot, claim, allocated, certainty, doubt, row }) {
  return [
    facts({
      "Held by": claim ? nodeLink(claim.node) : "no node",
      Token: claim && momentLink(claim.token, claim.token),
      State: row && state(row),
      Certainty: claim && certainty,
      "Allocated to": allocated ?? "no peer",
      Job: jobLink(slot.split("/")[0]),
      Item: row?.item,
      Revision: row?.revision,
      Endpoints: row && endpoints(row),
      Restarts: row?.crashes || null,
      "Last exit": row?.ending,
    }),
    doubt && html("p", { class: certainty === "unknown" ? "error" : "dim" }, `${DOUBTS[certainty]}: ${doubt}.`),
  ];
}
