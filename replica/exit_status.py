"""A worker's exit status, as the replica keeps it and as people read it."""

FAILED_WITH_ZERO = 256
"""Recorded in place of a status of 0 that does not mean that the slot has finished."""


def describe_exit(status: int) -> str:
    """How a worker ended, for when its node has given no other cause."""
    if status == FAILED_WITH_ZERO:
        return "exited before its stream had ended"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
