// Showing the page that the address names, and keeping it up to date.

import { atMoment, changed, page, view } from "./address.js";
import { explained, get } from "./api.js";
import { byId, html, update } from "./dom.js";
import { disagreement, freshness, staleness } from "./freshness.js";
import { MENU, pageOf } from "./pages.js";
import { Panel } from "./panel.js";

const PULSE_MS = 1000;
const PULSE_PATIENCE_MS = 4000;
const MOMENT_PATIENCE_MS = 120_000;

const contact = { pulse: null, came: null, error: null };
let panels = [];
let shownTitle = null;
// After Back, a page is only as long as it was once its panels are there.
let scrollToRestore = null;
// What the address's `at` stands for. Until the server has said so it has no `moment`, and perhaps an `error`.
let past = null;
// Each click on an arrow waits for the one before.
const steps = { last: Promise.resolve(), waiting: 0, error: null };

function drawHeader() {
  const stale = (contact.pulse || contact.error) && staleness(contact);
  const momentError = past?.error && !contact.error && explained(past.error);
  const warnings = [stale, disagreement(contact), momentError, steps.error];
  update(
    byId("warnings"),
    warnings.filter(Boolean).map((warning) => html("p", {}, warning)),
  );
  if (contact.pulse || contact.error) {
    update(byId("freshness"), freshness(contact, { moment: past?.moment, isPast: past, isStale: stale }));
  }
  document.body.classList.toggle("stale", Boolean(stale) && !past);
  const isWaiting = !past?.error && panels.some((panel) => panel.element.ariaBusy === "true");
  const isLoading = steps.waiting > 0 || isWaiting;
  byId("loading").textContent = isLoading && !contact.error ? "Loading…" : "";
  if (!isLoading && scrollToRestore != null) {
    scrollTo(0, scrollToRestore);
    scrollToRestore = null;
  }
  byId("panels").hidden = Boolean(past?.error);
  byId("later").disabled = byId("latest").disabled = !past;
}

async function findMoment(wanted) {
  wanted.isAsking = true;
  try {
    const { at, ...moment } = await get("moment", { at: wanted.at }, AbortSignal.timeout(MOMENT_PATIENCE_MS));
    Object.assign(wanted, { at, moment, error: null });
    // "2h" would be another moment for whoever is sent the address.
    if (wanted === past) history.replaceState(null, "", changed({ at }));
    if (wanted === past && document.activeElement !== byId("moment").at) byId("moment").at.value = at;
  } catch (error) {
    wanted.error = error;
  }
  wanted.isAsking = false;
}

async function refresh() {
  if (past && !past.moment && !past.isAsking) await findMoment(past);
  if (contact.pulse && !contact.error && (!past || past.moment)) {
    for (const panel of panels) panel.refresh(past?.moment, contact.pulse).then(drawHeader);
  }
  drawHeader();
}

function show() {
  steps.error = null;
  const { at, search = "", filter = "" } = view();
  const { title, panels: specs } = pageOf(view());
  if (title !== shownTitle) {
    for (const panel of panels) panel.stop();
    panels = specs.map((spec) => new Panel(spec));
    byId("panels").replaceChildren(...panels.map((panel) => panel.element));
    [shownTitle, byId("title").textContent, document.title] = [title, title, `${title} · peerfold`];
  }
  panels.forEach((panel, index) => panel.aim(specs[index]));
  if (at !== past?.at) past = at ? { at } : null;

  const menuItem = ([name, label]) =>
    html("a", { href: page({ page: name }), "aria-current": label === title && "page" }, label);
  update(byId("pages"), Object.entries(MENU).map(menuItem));
  for (const [name, value] of Object.entries({ at: at ?? "", search, filter })) {
    for (const field of document.getElementsByName(name)) if (field.value !== value) field.value = value;
  }
  drawHeader();
  refresh();
}

function go(address) {
  const before = shownTitle;
  history.replaceState({ scrollY }, "");
  if (address !== location.search) history.pushState(null, "", address);
  show();
  if (shownTitle !== before) {
    scrollTo(0, 0);
    byId("title").focus();
  }
}

async function step(to) {
  const from = past;
  try {
    const { offset } = await get(
      "step",
      { to, at: past?.moment?.offset ?? past?.at, ...pageOf(view()).subject },
      AbortSignal.timeout(MOMENT_PATIENCE_MS),
    );
    if (past === from && (offset != null || to === "later")) go(atMoment(offset));
  } catch (error) {
    steps.error = explained(error);
  }
}

function queueStep(to) {
  steps.waiting += 1;
  drawHeader();
  steps.last = steps.last.then(async () => {
    await step(to);
    steps.waiting -= 1;
    drawHeader();
  });
}

async function takePulse() {
  try {
    const pulse = await get("pulse", {}, AbortSignal.timeout(PULSE_PATIENCE_MS));
    // After an outage the server may have another log, and any request that is under way may never end.
    const isBack = contact.error || (contact.pulse && contact.pulse.reading !== pulse.reading);
    Object.assign(contact, { pulse, came: Date.now(), error: null });
    if (isBack) {
      past = null;
      show();
    } else if (!document.hidden) refresh();
  } catch (error) {
    contact.error = error;
  }
  drawHeader();
  setTimeout(takePulse, PULSE_MS);
}

function onSubmit(form, addressOf) {
  byId(form).onsubmit = (event) => {
    event.preventDefault();
    go(addressOf(event.target.querySelector("input").value.trim()));
  };
}

onSubmit("search", (search) => page({ search }));
onSubmit("moment", atMoment);
byId("earlier").onclick = () => queueStep("earlier");
byId("later").onclick = () => queueStep("later");
byId("latest").onclick = () => go(atMoment(null));
byId("panels").oninput = (event) => {
  history.replaceState(null, "", changed({ filter: event.target.value, skip: null }));
  show();
};
addEventListener("click", (event) => {
  const anchor = event.target.closest("a:not([target])");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(anchor.getAttribute("href"));
});
addEventListener("popstate", ({ state }) => {
  scrollToRestore = state?.scrollY ?? null;
  show();
});
show();
takePulse();
