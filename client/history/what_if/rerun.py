"""The second pass: going through a recording's events, the jobs' timers and the reducer's alarms in order of time."""

from attrs import evolve

from ....replica.language.commands import Join, Tick
from ....replica.rules import newest_rules
from ....replica.state import Replica
from ....scheduler.base.maps import Map
from ....scheduler.model.quantities import TIME_UNITS
from .imagined import ImaginedLog
from .jobs import ImaginedJobs
from .nodes import PretendNodes
from .recording import Recording
from .retelling import Refusal, Retelling
from .score import Score
from .variation import Variation

_WEEK = 7 * TIME_UNITS["d"]


def rerun(recording: Recording, variation: Variation) -> tuple[Score, list[Refusal]]:
    return _Rerun(recording, variation).run()


class _Rerun:
    def __init__(self, recording: Recording, variation: Variation) -> None:
        start = _with_pretend_members(recording.start)
        self._recording = recording
        self._log = ImaginedLog(start, Score(start))
        self._nodes = PretendNodes(self._log)
        self._jobs = ImaginedJobs(self._log, self._nodes, recording)
        self._retelling = Retelling(self._log, self._jobs, variation)

    def run(self) -> tuple[Score, list[Refusal]]:
        log, last = self._log, self._recording.last
        self._retelling.begin(self._recording.first_rules)
        for event in self._recording.events_to_the_end():
            if not isinstance(event.command, Join):
                self._retelling.add_nodes(event.offset)
            self._settle()
            while self._advance(before=(event.clock, event.offset)):
                pass
            log.set_clock(event.clock, event.time)
            self._retelling.retell(event)
        self._settle()
        log.score.end_log(last.clock, cut_short=self._jobs.really_left_waiting())
        self._catch_up()
        return log.score, self._retelling.refusals()

    def _catch_up(self) -> None:
        """Go on past the end of the log, or the jobs that were delayed most would count least."""
        # A reservation that repeats rings for ever, so alarms alone are no sign that a job will ever start.
        patience, log_end = self._recording.longest_run_time() + _WEEK, self._log.now
        while self._jobs.are_behind() and self._advance(before=(max(self._jobs.last_end, log_end) + patience, 0)):
            pass

    def _advance(self, before: tuple[int, int]) -> bool:
        """To the next timer or alarm, if one comes before this clock and real offset."""
        timer, alarm = self._jobs.next_timer(), self._log.next_alarm()
        clock, _ = min(timer or before, before)
        if self._log.now < alarm < clock:
            self._log.set_clock(alarm)
        elif timer and timer < before:
            self._log.set_clock(clock)
            self._jobs.fire()
        else:
            return False
        self._settle()
        return True

    def _settle(self) -> None:
        """Ring an alarm that is due, as a heartbeat would. Then the nodes answer each change, until there is none."""
        if self._log.next_alarm() <= self._log.now:
            self._log.send(Tick())
        while True:
            for step in self._log.take_news():
                self._jobs.note(step)
                self._nodes.note(step)
            if not self._nodes.work(self._jobs.may_start):
                return


def _with_pretend_members(replica: Replica) -> Replica:
    pretend = Map(
        (node, member._replace(process=None, lease=None, rules=newest_rules()))
        for node, member in replica.members.items()
    )
    return evolve(replica, members=pretend)
