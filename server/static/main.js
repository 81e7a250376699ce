// What is shown: the log's end, asked for once a second, or the offset under the slider.

import { byId, count, dim, utc } from "./dom.js";
import { ClusterMap } from "./map.js";
import * as panels from "./panels.js";

const [slider, canvas] = [byId("slider"), byId("map")];
const map = new ClusterMap(canvas);
let state = null;
let offset = null; // null follows the log's end
let slot = null;
let problems = [];

async function get(path) {
  const response = await fetch(`api/${path}`);
  if (response.ok) return response.json();
  throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
}

// One request at a time, and then one more if it was asked for meanwhile, so that dragging queues none.
function coalesced(work) {
  let [running, again] = [false, false];
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      await work().catch((error) => complain(error.message));
    }
    running = false;
  };
}

function complain(...more) {
  const text = [...problems, ...more].join("; ");
  Object.assign(byId("problem"), { textContent: text, hidden: !text });
}

function showMoment(at) {
  byId("moment").value = `offset ${count(at.offset)} · ${utc(at.time)}`;
  byId("unrest").hidden = at.at_rest;
}

const drawMap = () => state && map.draw(state.nodes, slot);
const drawJobs = () => byId("jobs").replaceChildren(...panels.jobs(state?.jobs ?? [], byId("search").value.toLowerCase()));

function draw() {
  const sum = (key) => state.nodes.reduce((total, node) => total + node[key], 0);
  const jobs = (wanted) => `${count(state.jobs.filter((job) => job.state === wanted).length)} ${wanted}`;
  byId("totals").textContent = `${count(state.nodes.length)}, with ${count(sum("peers"))} peers, ${count(sum("idle"))} idle`;
  byId("job-totals").textContent = `${jobs("running")}, ${jobs("waiting")}`;
  byId("packing").replaceChildren(...panels.packing(state));
  byId("queues").replaceChildren(...panels.queues(state.queues));
  byId("plan").replaceChildren(...panels.plan(state.reservations, state.time));
  showMoment(state);
  drawJobs();
  drawMap();
}

const loadState = coalesced(async () => {
  state = await get(offset === null ? "state" : `state?offset=${offset}`);
  draw();
  if (offset !== null) loadHistory();
});

const loadHistory = coalesced(async () => {
  if (!slot || !state) return;
  const path = `history/${slot.split("/").map(encodeURIComponent).join("/")}?offset=${state.offset}`;
  const parts = await get(path).then(panels.history, (error) => [dim(`${slot}: ${error.message}`)]);
  byId("history").replaceChildren(...parts);
});

async function beat() {
  try {
    const pulse = await get("pulse");
    const differing = pulse.dissenters.join(", ");
    byId("source").textContent = pulse.source;
    byId("agreement").textContent = differing ? `digests differ: ${differing}` : "digests agree";
    Object.assign(byId("agreement"), { className: `badge ${differing ? "failed" : "running"}`, hidden: !pulse.compared });
    problems = pulse.problems;
    if (offset === null) complain();
    slider.max = pulse.offset;
    if (offset === null) {
      slider.value = pulse.offset;
      if (pulse.digest !== state?.digest) await loadState();
      else showMoment(pulse);
    }
  } catch (error) {
    complain(`no answer from the server: ${error.message}`);
  }
  setTimeout(beat, 1000);
}

function goTo(wanted) {
  offset = wanted === null ? null : Math.max(0, Math.min(wanted, Number(slider.max)));
  slider.value = offset ?? slider.max;
  byId("live").ariaPressed = offset === null;
  complain();
  loadState();
}

function select(name) {
  slot = byId("slot").value = name;
  drawMap();
  loadHistory();
}

slider.oninput = () => goTo(Number(slider.value));
byId("back").onclick = () => goTo(Number(slider.value) - 1);
byId("forth").onclick = () => goTo(Number(slider.value) + 1);
byId("live").onclick = () => goTo(null);
byId("search").oninput = drawJobs;
byId("slot").onchange = (event) => select(event.target.value.trim());
canvas.onclick = (event) => {
  const worker = map.at(event)?.worker;
  if (worker) select(worker.slice(0, 3).join("/"));
};
canvas.onmousemove = (event) => {
  const { node, peer, worker } = map.at(event) ?? {};
  const what = worker ? `${worker.slice(0, 3).join("/")}, ${worker[3]}` : "idle";
  const service = node?.state === "ready" ? "" : ` (${[node?.state, node?.reason].filter(Boolean).join(": ")})`;
  const gpus = node?.cordoned_gpus.map((number) => `; GPU ${number} cordoned`).join("");
  byId("pointed").textContent = node ? `${node.name}/${peer}${service}: ${what}${gpus}` : "";
  canvas.style.cursor = worker ? "pointer" : "";
};
addEventListener("resize", drawMap);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawMap);
beat();
