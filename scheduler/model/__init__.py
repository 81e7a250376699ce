"""The immutable records that go into an engine and come out of it, the same under every rules version."""
