// Asking the server.

import { query } from "./address.js";

// The server has answered, and says why it can't.
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function get(route, parameters, signal) {
  // Not relative to the page's own address, which may have a password in it.
  const url = new URL(`api/${route}${query(parameters)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal, cache: "no-store", headers: { "X-Requested-With": "fetch" } });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(error ?? `the server answers with status ${response.status}`, response.status);
}

// Whether the cause is one that the whole page warns of, such as a network that is down.
export const isOutage = (error) => !(error instanceof Refusal) || error.status === 401 || error.status >= 502;
