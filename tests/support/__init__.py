"""What the tests and benchmarks share: real brokers and clusters, scenarios, and the model."""
