"""The engine of rules version 2."""
