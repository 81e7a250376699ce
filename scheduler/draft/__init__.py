"""The mutable working copy of a schedule, and the tables that index it. Begin with `draft.py`."""
