"""From an address to a log."""

import os
import re
from pathlib import Path

from .protocol import Log, LogError, Section

Address = str | os.PathLike[str]


def open_log(address: Address, *, unfreezable: bool = False) -> Log:
    """`kafka://host:port[,host:port]/topic`, or the path of an SQLite file. Nothing is touched yet.

    With `unfreezable`, freezing this process never blocks the log's other writers.
    """
    address = os.fspath(address)
    if address.lower().startswith("kafka://"):
        from .kafka import KafkaLog  # the client takes a quarter of a second to import

        return KafkaLog(address)
    if "://" in address:
        scheme = address.partition("://")[0]
        raise LogError(f"{scheme}:// is no kind of log: give kafka://host:port/topic or an SQLite file's path")
    if re.fullmatch(r"[\w.-]{2,}:\d+([,/].*)?", address):
        raise LogError(f"{address} looks like a broker: give kafka://host:port/topic, or ./{address} for a file")
    if is_export(address):
        raise LogError(f"{address} is a read-only log: use it with replay, verify, status or export")
    from .sqlite import SqliteLog

    return SqliteLog(Path(address), unfreezable=unfreezable)


def is_export(address: Address) -> bool:
    return "://" not in os.fspath(address) and Path(address).suffix.lower() == ".jsonl"


def files_of(address: str) -> set[Path]:
    """Every file that an SQLite log and its store may have. Other logs have none."""
    if "://" in address:
        return set()
    log = Path(address).resolve()
    bases = [log, *(f"{log}.{section}" for section in Section)]
    return {Path(f"{base}{suffix}") for base in bases for suffix in ("", "-wal", "-shm", "-lock", "-writer")}


def refuse_if_unsafe(log: Log) -> None:
    if problems := [finding.problem for finding in log.inspect() if finding.fatal]:
        raise LogError(f"{log.address} could lose entries: {'; '.join(problems)}")
