"""Writing to a terminal. Whatever came from a log or a user stays text: no markup, no escape codes."""

import json
import logging
import sys
from datetime import UTC, datetime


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


class _JsonFormatter(logging.Formatter):
    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__()
        self._fields = fields

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps(
            {"time": time, "level": record.levelname.lower(), **self._fields, "message": record.getMessage()}
        )


def log_as_json(level: int, **fields: str) -> None:
    _log_with(_JsonFormatter(fields), level)


def log_to_stderr(layout: str, level: int) -> None:
    _log_with(_PlainFormatter(layout), level)


def _log_with(formatter: logging.Formatter, level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logger = logging.getLogger("peerfold")
    logger.handlers = [handler]
    logger.setLevel(level)
