"""Many nodes' real step function on a simulated clock and log, under faults, all from one seed."""
