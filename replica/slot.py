"""The name of one of a task's numbered positions."""

from typing import NamedTuple


class Slot(NamedTuple):
    job: str
    task: str
    number: int

    def __str__(self) -> str:
        return f"{self.job}/{self.task}/{self.number}"
