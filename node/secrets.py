"""Finding the value of a secret, which a job only names."""

import os
from pathlib import Path

ENVIRONMENT_PREFIX = "PEERFOLD_SECRET_"


class MissingSecret(Exception):
    """Says where the node has looked. It never holds a value."""


def resolve(name: str, folder: Path | None) -> str:
    """From the file of that name, read anew for each worker, or else from the node's environment."""
    try:
        value = os.fsdecode((folder / name).read_bytes().rstrip(b"\r\n")) if folder else None
    except FileNotFoundError:
        value = None
    except OSError as error:
        raise MissingSecret(f"the secret {name} cannot be read: {error.strerror}") from None
    if value is None and (value := os.environ.get(ENVIRONMENT_PREFIX + name)) is None:
        where = f"in {folder}" if folder else "in a --secrets-dir"
        raise MissingSecret(f"this node has no secret {name}, neither {where} nor as {ENVIRONMENT_PREFIX}{name}")
    if "\0" in value:
        raise MissingSecret(f"the secret {name} has a zero byte, which no variable can hold")
    return value
