"""Writing to a terminal. Whatever came from a log or a user stays text: no markup, no escape codes."""

import json
import logging
import sys


def plain(text: object) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(text: str) -> None:
    print(plain(text), flush=True)


def complain(text: object) -> None:
    print(f"peerfold: {plain(text)}", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


class _PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return plain(super().formatMessage(record))


def log_to_stderr(layout: str, level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter(layout))
    logger = logging.getLogger("peerfold")
    logger.handlers = [handler]
    logger.setLevel(level)
