"""What workers print: where it is kept, and reading it."""
