// A panel asks one route, and draws the answer. It asks again as the log goes on, and after any failure.

import { explained, get } from "./api.js";
import { html, update } from "./dom.js";
import { note, time } from "./parts.js";

const PATIENCE_MS = 120_000;
const SLOWEST_REFRESH_MS = 30_000;

export class Panel {
  element;
  #body = html("div", {});
  #problem = html("p", { class: "error" });
  #spec;
  #request = null;
  #drawn = null; // the answer that is shown, of which version of the log, and from when
  #restUntil = 0;

  constructor({ name, title, filter }) {
    const label = `Filter ${title?.toLowerCase()}`;
    const field =
      filter && html("input", { type: "search", name: "filter", placeholder: "Filter", "aria-label": label });
    const heading = title && html("div", { class: "heading" }, html("h2", {}, title), field);
    this.element = html("section", { id: name, "aria-label": title }, heading, this.#problem, this.#body);
    update(this.#body, note("Loading…"));
  }

  // What it has drawn is of another view from now on, and is faded until the new answer is there.
  aim(spec) {
    this.stop();
    [this.#spec, this.#drawn, this.#restUntil] = [spec, null, 0];
    this.element.ariaBusy = true;
  }

  stop() {
    this.#request?.abort();
    this.#request = null;
  }

  async refresh(moment, pulse) {
    const now = moment?.time ?? pulse.now;
    // Countdowns go on between answers.
    if (this.#drawn && this.#drawn.now !== now && this.#spec.isCostly) this.#draw(now);
    if (this.#request || !this.#isDue(moment, pulse)) return;
    const request = (this.#request = new AbortController());
    const asked = performance.now();
    const signal = AbortSignal.any([request.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const asking = get(this.#spec.name, { ...this.#spec.parameters, ...moment }, signal);
    const { answer, error } = await asking.then(
      (answer) => ({ answer }),
      (error) => ({ error }),
    );
    if (request.signal.aborted) return;
    // So that one panel keeps the server busy for at most a third of the time.
    this.#restUntil = performance.now() + Math.min(2 * (performance.now() - asked), SLOWEST_REFRESH_MS);
    this.#request = null;
    if (error) {
      this.#fail(error);
    } else {
      this.#drawn = { answer, version: pulse.version, asked, at: Date.now() };
      update(this.#problem, null);
      this.#draw(now);
    }
  }

  #draw(now) {
    this.#drawn.now = now;
    this.#show(this.#spec.draw(this.#drawn.answer, { ...this.#spec, now }));
  }

  // Through an outage it keeps what it has, and says how old that is. Any other refusal is the answer now.
  #fail(error) {
    const isOutage = !error.status || error.status === 401 || error.status >= 500;
    if (isOutage && this.#drawn) {
      update(this.#problem, [explained(error), " This part has not been updated since ", time(this.#drawn.at), "."]);
      this.element.hidden = false;
    } else {
      this.#drawn = null;
      update(this.#problem, explained(error));
      this.#show(null);
    }
  }

  #isDue(moment, pulse) {
    if (performance.now() < this.#restUntil) return false;
    if (!this.#drawn || this.#problem.hasChildNodes()) return true;
    if (moment) return false;
    if (this.#drawn.version !== pulse.version) return true;
    return pulse.is_live && (!this.#spec.isCostly || performance.now() - this.#drawn.asked > SLOWEST_REFRESH_MS);
  }

  // A panel with nothing to say takes no room.
  #show(children) {
    update(this.#body, children);
    this.element.hidden = !this.#problem.hasChildNodes() && !this.#body.hasChildNodes();
    this.element.ariaBusy = false;
  }
}
