"""A store that fences: it refuses a write whose token is lower than the highest that it has seen for the shard.

An SQLite file stands in for the database that all machines would reach.
"""

import sqlite3
import threading
from pathlib import Path


class Fenced(Exception):
    """The shard has a newer owner."""


class Store:
    def __init__(self, folder: str, shard: int, token: int) -> None:
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(Path(folder).expanduser() / f"{shard}.db", timeout=30, check_same_thread=False)
        self._token, self._lock = token, threading.Lock()
        with self._db:
            self._db.execute("CREATE TABLE IF NOT EXISTS owners (token INTEGER PRIMARY KEY)")
            self._db.execute("CREATE TABLE IF NOT EXISTS pairs (key TEXT PRIMARY KEY, value BLOB)")
            self._db.execute("INSERT OR IGNORE INTO owners VALUES (?)", [token])

    def get(self, key: str) -> bytes | None:
        with self._lock:
            row = self._db.execute("SELECT value FROM pairs WHERE key = ?", [key]).fetchone()
        return row and row[0]

    def put(self, key: str, value: bytes) -> None:
        """The test of the token and the write are one statement, so no new owner can come between them."""
        write = "INSERT OR REPLACE INTO pairs SELECT ?, ? WHERE ? >= (SELECT max(token) FROM owners)"
        with self._lock, self._db:
            if not self._db.execute(write, [key, value, self._token]).rowcount:
                raise Fenced
