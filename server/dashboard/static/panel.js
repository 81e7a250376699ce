// A panel asks one route, and draws the answer. It asks again as the log goes on, and after any failure.

import { get, isOutage } from "./api.js";
import { html, update } from "./dom.js";
import { note } from "./parts.js";
import { sentence } from "./words.js";

const PATIENCE_MS = 120_000;
const SLOWEST_REFRESH_MS = 30_000;

export class Panel {
  element;
  #body = html("div", {});
  #spec;
  #request = null;
  #drawn = null; // the version of the log that is shown, and when it was asked for
  #restUntil = 0;

  constructor({ name, title, filter }) {
    this.name = name;
    const label = `Filter ${title?.toLowerCase()}`;
    const field = filter && html("input", { type: "search", name: "filter", placeholder: "Filter", "aria-label": label });
    const heading = title && html("div", { class: "heading" }, html("h2", {}, title), field);
    this.element = html("section", { id: name, "aria-label": title }, heading, this.#body);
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

  fail(error) {
    this.#show(html("p", { class: "error" }, isOutage(error) && !error.status ? "The server does not answer." : sentence(error.message)));
  }

  async refresh(moment, pulse) {
    if (this.#request || !this.#isDue(moment, pulse)) return;
    const request = (this.#request = new AbortController());
    const [spec, asked] = [this.#spec, performance.now()];
    try {
      const signal = AbortSignal.any([request.signal, AbortSignal.timeout(PATIENCE_MS)]);
      const answer = await get(spec.route ?? spec.name, { ...spec.parameters, ...moment }, signal);
      this.#show(spec.draw(answer, { ...spec, now: moment?.time ?? pulse.now }));
      this.#drawn = { version: pulse.version, asked };
    } catch (error) {
      if (request.signal.aborted) return;
      // Through an outage it keeps what it has, of which the page says how old that is.
      if (!(isOutage(error) && this.#drawn)) {
        this.#drawn = null;
        this.fail(error);
      }
    }
    // So that one page keeps the server busy for at most a third of the time.
    this.#restUntil = performance.now() + Math.min(2 * (performance.now() - asked), SLOWEST_REFRESH_MS);
    this.#request = null;
  }

  #isDue(moment, pulse) {
    if (performance.now() < this.#restUntil) return false;
    if (!this.#drawn) return true;
    if (moment) return false;
    if (this.#drawn.version !== pulse.version) return true;
    return pulse.is_live && (!this.#spec.isCostly || performance.now() - this.#drawn.asked > SLOWEST_REFRESH_MS);
  }

  // A panel with nothing to say takes no room.
  #show(children) {
    update(this.#body, children);
    this.element.hidden = !this.#body.hasChildNodes();
    this.element.ariaBusy = false;
  }
}
