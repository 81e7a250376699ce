"""A worker's part in a stream. docs/messaging.md describes the protocol.

`context` runs in the task's own thread, and `messenger` in a second one that owns the sockets. Between them stands the
`session` of the present epoch, which does no I/O. None of this imports numpy, the replica or a log.
"""
