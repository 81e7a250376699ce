// Asking the server.

import { query } from "./address.js";
import { sentence } from "./words.js";

// The server has answered, and says why it can't.
class Refusal extends Error {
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

export const explained = (error) =>
  error instanceof Refusal ? sentence(error.message) : "The server does not answer.";
