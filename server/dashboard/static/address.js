// The address holds the whole view, so that reloading, Back and sending it to someone all work.

export const view = () => Object.fromEntries(new URLSearchParams(location.search));

export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  // Slashes and colons may stay, and make an address easier to read.
  return `?${new URLSearchParams(given).toString().replaceAll("%2F", "/").replaceAll("%3A", ":")}`;
}

// Another page, at the same moment unless it names its own.
export const page = (values) => query({ at: view().at, ...values });

// This page, with something changed.
export const changed = (values) => query({ ...view(), ...values });

// This page at another moment, where the same lists may be shorter.
export const atMoment = (at) => changed({ at, until: null });
