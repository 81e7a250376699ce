"""Jobs and nodes in, allocation out. Pure: integers only, and no clock, randomness or hash order.

A `Schedule` is immutable. To change one, `cycle.reschedule` opens a `Draft` on it, applies an edit,
decides how many workers each job gets, seats them, and commits. docs/architecture.md has the tour.
"""
