"""Getting a job's code ready on a node: fetching it, and building the environment that it declares."""
