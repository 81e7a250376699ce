"""A log that exists only in memory, with a clock that is set by hand."""

from attrs import evolve

from ....replica.language.commands import Command, Tick
from ....replica.language.entry import Entry, encode
from ....replica.language.queue_spec import Acl
from ....replica.reducer import Step, apply
from ....replica.state import Replica
from .score import Score


class ImaginedLog:
    def __init__(self, start: Replica, score: Score) -> None:
        self.replica, self.score = start, score
        self._news: list[Step] = []

    @property
    def now(self) -> int:
        return self.replica.clock

    def set_clock(self, clock: int, time: int | None = None) -> None:
        """Set it directly. With no heartbeats, `max_time_step` would take each gap between timestamps for a leap."""
        passed = clock - self.now
        self.replica = evolve(self.replica, clock=clock, time=self.replica.time + passed if time is None else time)

    def set_admins(self, admins: Acl | None) -> None:
        self.replica = evolve(self.replica, settings=evolve(self.replica.settings, admins=admins))

    def next_alarm(self) -> int:
        """The clock at which time alone next has something to do."""
        alarm, time = self.replica.alarm, self.replica.time
        until_a_reservation_changes = alarm.until - time if alarm.since <= time else 0
        return min(alarm.clock, self.now + until_a_reservation_changes)

    def attempt(self, command: Command) -> Step:
        """The step that a command would make. It has no effect unless it is then accepted."""
        return apply(self.replica, Entry(offset=self.replica.offset + 1, time=self.replica.time, data=encode(command)))

    def accept(self, step: Step) -> None:
        self._add(step)
        self.come_to_rest()

    def send(self, command: Command) -> Step:
        self.accept(step := self.attempt(command))
        return step

    def come_to_rest(self) -> None:
        while self.replica.has_work_left:
            self._add(self.attempt(Tick()))

    def _add(self, step: Step) -> None:
        self.replica = step.replica
        self.score.note(step)
        if step.changes:
            self._news.append(step)

    def take_news(self) -> list[Step]:
        """The steps that have changed anything since the last call."""
        news, self._news = self._news, []
        return news
