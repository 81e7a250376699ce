"""The index of history: what the entries did, without the heartbeats that did nothing."""
