"""A worker's exit status, as the replica keeps it and as people read it."""

LEFT_A_STREAM = 256
"""Recorded in place of a status of 0, which would mean that the slot has finished."""


def describe_exit(status: int) -> str:
    if status == LEFT_A_STREAM:
        return "exited before its stream had ended"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
