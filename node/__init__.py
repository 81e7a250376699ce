"""Carrying out a node's effects for real: its loop, its warden and its workers. Needs Linux.

`loop` is the centre. `reader` feeds it the log, and `pumps` write for it. `standalone` and `embedded/` each run that
loop, and carry out its effects on workers.

In a standalone node, `workers` prepares each worker's process, and `warden_link` passes it to the `warden`, which is a
process of its own. `output`, `checks` and `memory` watch over a worker while it runs. `worker`, `context` and
`messaging/` run inside the worker of a `function` task.

Workers and the warden import from here, so this file imports nothing.
"""
