"""Sending the real history's commands to the imagined log, whose settings, nodes, names and offsets differ."""

from typing import NamedTuple

from attrs import evolve

from ....replica.changes import JobSubmitted
from ....replica.language.commands import (
    Command,
    Complete,
    Configure,
    Due,
    Join,
    Kill,
    Leave,
    Promote,
    Rebalance,
    Restart,
    Rollback,
    Scale,
    Submit,
    Upgrade,
)
from ....replica.language.job_spec import JobSpec
from ....replica.language.queue_spec import Acl
from ....scheduler.model.machine import Machine
from .imagined import ImaginedLog
from .jobs import ImaginedJobs
from .recording import Event
from .variation import Variation, split_settings, with_suffix


class Refusal(NamedTuple):
    """A really accepted command that the imagined log rejects, or a setting that never took effect."""

    offset: int
    command: str
    why: str


class Retelling:
    def __init__(self, log: ImaginedLog, jobs: ImaginedJobs, variation: Variation) -> None:
        self._log, self._jobs, self._variation = log, jobs, variation
        self._names: dict[str, str] = {}
        """By the name of a real job, that of the imagined one."""
        self._revisions: dict[int, int] = {}
        """Likewise for the offsets that name revisions."""
        self._uncopied = set(variation.added)
        self._to_join: list[Join] = []
        self._refused: list[Refusal] = []

    @property
    def _rules(self) -> int:
        return self._log.replica.settings.rules

    def refusals(self) -> list[Refusal]:
        _, never_applied = split_settings(self._variation.settings, self._rules)
        return [Refusal(offset=0, command=Configure.name, why=why) for why in never_applied] + self._refused

    # Settings and nodes.

    def begin(self, real_rules: int) -> None:
        start, rules = self._log.replica, self._variation.settings.rules or real_rules
        offset = start.offset + 1
        if offset == 0:
            self._send(Configure(rules=rules), offset)
        elif rules > self._rules:
            self._impose(Upgrade(rules=rules), offset)
        self._configure(offset)
        for node in start.members:
            self._copy(start.schedule.fleet.host(node).machine)
        self.add_nodes(offset)
        for node in sorted(self._variation.removed & set(start.members)):
            self._send(Leave(node=node), offset)

    def _configure(self, offset: int) -> None:
        """A setting that needs later rules takes effect when the log reaches them."""
        known, _ = split_settings(self._variation.settings, self._rules)
        self._impose(evolve(known, rules=None, admins=None), offset, known.admins)

    def _impose(self, command: Configure | Upgrade, offset: int, admins: Acl | None = None) -> None:
        """Nobody sends the what-if's own commands, so the admins are set aside meanwhile."""
        admins = admins or self._log.replica.settings.admins
        self._log.set_admins(None)
        self._send(command, offset)
        self._log.set_admins(admins)

    def _copy(self, model: Machine) -> None:
        if model.name in self._uncopied:
            self._uncopied.remove(model.name)
            self._to_join += self._variation.copies_of(model)

    def add_nodes(self, offset: int) -> None:
        """They come after all the real ones that joined along with their model, as the order of joining breaks ties."""
        joins, self._to_join = self._to_join, []
        for join in joins:
            self._send(join, offset)

    # Events.

    def retell(self, event: Event) -> None:
        match event.command:
            case Submit() as command:
                self._submit(command, event)
            case Due() as command:
                self._due(command, event)
            case Scale() | Rollback() | Promote() | Restart() | Rebalance() | Kill() | Complete() as command:
                self._about_a_job(command, event.offset)
            case command:
                self._about_the_cluster(command, event.offset)

    def _about_the_cluster(self, real: Command, offset: int) -> None:
        if isinstance(real, Join):
            self._copy(real.machine())
        rules, command = self._rules, self._variation.applied_to(real, self._rules)
        if isinstance(command, Configure):
            command, too_new = split_settings(command, rules)
            self._refused += [Refusal(offset=offset, command=command.name, why=why) for why in too_new]
        if command is not None:
            self._send(command, offset)
        if self._rules != rules:
            self._configure(offset)

    def _submit(self, command: Submit, event: Event) -> None:
        name = command.job.id
        if event.begins:
            # The last job of this name may be behind, and the new one must not be taken for an update of it.
            self._names[name] = with_suffix(name, f"~{event.offset}") if self._jobs.is_live(name) else name
        elif not self._jobs.is_live(self._name_of(name)):
            return
        self._send(evolve(command, job=self._imagined(command.job), if_version=None), event.offset, event)

    def _due(self, command: Due, event: Event) -> None:
        """A run that was really skipped is like the one that was in its way, unless that never got to run."""
        name, run = self._name_of(command.job), event.begins
        if run is None or not self._jobs.is_live(name):
            return
        if event.was_skipped and run.state.has_ended and run.end is None:
            return
        revision = self._log.replica.jobs[name].deployment.revision
        self._send(evolve(command, job=name, revision=revision), event.offset, event)

    def _imagined(self, spec: JobSpec) -> JobSpec:
        return evolve(
            spec,
            id=self._name_of(spec.id),
            depends_on=tuple(map(self._name_of, spec.depends_on)),
            placement=self._variation.placement or spec.placement,
        )

    def _name_of(self, real: str) -> str:
        return self._names.get(real, real)

    def _about_a_job(
        self, command: Scale | Rollback | Promote | Restart | Rebalance | Kill | Complete, offset: int
    ) -> None:
        """If it has ended sooner here, nobody would have sent this."""
        if command.job is not None:
            command = evolve(command, job=(name := self._name_of(command.job)))
            if not self._jobs.is_live(name):
                return
        if isinstance(command, Kill | Complete):
            command = self._jobs.signed(command)
        if isinstance(command, Scale | Rollback | Promote):
            command = evolve(command, if_version=None)
        if isinstance(command, Rollback) and command.to is not None:
            command = evolve(command, to=self._revisions.get(command.to, command.to))
        self._send(command, offset)

    def _send(self, command: Command, offset: int, event: Event | None = None) -> None:
        step = self._log.attempt(command)
        if step.rejected:
            self._refused.append(Refusal(offset=offset, command=command.name, why=step.rejected))
        if isinstance(command, Submit | Scale | Rollback):
            self._revisions[offset] = step.entry.offset
        for change in step.changes:
            if isinstance(change, JobSubmitted) and event and event.begins:
                self._jobs.add(change.job, event.begins)
        self._log.accept(step)
