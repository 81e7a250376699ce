"""A node's whole behaviour as one pure function, `step.step`: an event and a clock reading in, effects out.

Times are milliseconds on the node's own monotonic clock. They are never compared with another node's.
"""
