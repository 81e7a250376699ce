"""A word count that stays exact when values are repeated. `python word_count.py counts.db` prints its result."""

import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import peerfold


def read(ctx: peerfold.Context) -> None:
    """The slots deal the lines out. A position is the number of the next line to look at."""
    with Path(ctx.params["path"]).open(encoding="utf-8") as lines:
        for number, line in enumerate(lines):
            if number >= (ctx.position or 0) and number % ctx.size == ctx.slot:
                ctx.send([number, line], position=number + 1)


def split(ctx: peerfold.Context) -> None:
    for number, line in ctx.messages():
        for column, word in enumerate(re.findall(r"\w+", line.lower())):
            ctx.send({"word": word, "line": number, "column": column})


def count(ctx: peerfold.Context) -> None:
    """Each occurrence is stored under its place in the text, so storing it again changes nothing."""
    unsaved: list[dict[str, object]] = []
    with closing(sqlite3.connect(ctx.params["database"], timeout=60)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS words (word, line, column, PRIMARY KEY (line, column))")

        @ctx.on_flush
        def save() -> None:
            with database:
                database.executemany("INSERT OR IGNORE INTO words VALUES (:word, :line, :column)", unsaved)
            unsaved.clear()

        for occurrence in ctx.messages():
            unsaved.append(occurrence)


if __name__ == "__main__":
    with closing(sqlite3.connect(sys.argv[1])) as stored:
        for word, times in stored.execute("SELECT word, count(*) AS n FROM words GROUP BY word ORDER BY n DESC, word"):
            print(times, word)
