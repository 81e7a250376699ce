// Saying whether what the page shows is live, and if not, what is stale and since when.

import { html } from "./dom.js";
import { badge, dim, time } from "./parts.js";
import { sentence } from "./words.js";

// `contact` has the server's last `pulse`, when that `came`, and the `error` of any later attempt.
export function staleness({ pulse, came, error }) {
  const reload = html("a", { href: location.href, target: "_self" }, "Reload the page");
  if (error) {
    const since = pulse ? ["Nothing here has been updated since ", time(came), ". "] : [];
    if (error.status === 401)
      return ["The server does not accept this browser's access token. ", since, reload, " to enter it anew."];
    return ["The server does not answer. ", since, "Check your network; this page keeps trying."];
  }
  if (pulse.stale)
    return [sentence(pulse.stale.cause), " Nothing here has been updated since ", time(pulse.stale.since), "."];
  if (pulse.is_live && pulse.all_silent_since != null) {
    return [
      "No node has been heard since ",
      time(pulse.all_silent_since),
      ". Nothing is known of any worker since then.",
    ];
  }
  return null;
}

export function disagreement({ pulse }) {
  const nodes = pulse?.dissenters.join(", ");
  return (
    nodes &&
    `The digest of ${nodes} differs from this server's, so they disagree about the cluster. Restart the one that "peerfold verify" names.`
  );
}

export function freshness({ pulse }, { moment, isPast, isStale }) {
  if (isPast) return [badge("Past", "wary"), moment && where(moment.time, moment.offset)];
  if (!pulse) return badge("No contact", "bad");
  const state = isStale ? badge("Stale", "bad") : pulse.is_live ? badge("Live", "good") : badge("End of the recording");
  return [state, pulse.is_live && agreement(pulse, isStale), where(pulse.time, pulse.offset), dim(pulse.source)];
}

const where = (at, offset) =>
  offset < 0 ? dim("The log is empty") : html("span", {}, time(at), dim(` · offset ${offset}`));

function agreement(pulse, isStale) {
  if (pulse.dissenters.length) return badge("Digests differ", "bad");
  return pulse.is_compared && !isStale ? badge("Digests agree", "good") : badge("Digests not compared");
}
