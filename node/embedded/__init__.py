"""A node inside a program, which owns slots itself and starts no process for them."""
