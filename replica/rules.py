"""Rules versions: everything that decides what an entry does, under a number that the log names.

Every node recomputes every decision, so even a changed tie-break would rewrite history. A released version
never changes. A new command, field or fix goes into a new one, which `upgrade` switches to.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from attrs import frozen

from ..errors import Error
from ..scheduler.v1.cycle import reschedule
from .handlers import (
    claims,
    jobs,
    maintenance,
    membership,
    rebalancing,
    reservations,
    rollouts,
    settings,
    streams,
    submissions,
)
from .language import commands
from .language.commands import Command
from .update import Scheduler, Update

Handler = Callable[[Update, Any], None]

_FROM_NODES = (
    *(commands.Join, commands.Heartbeat, commands.Leave, commands.Evict, commands.Tick),
    *(commands.Claim, commands.Ready, commands.Release),
    *(commands.Listen, commands.Checkpoint, commands.Rewind, commands.Fail),
)
_WAYS_OUT = commands.Kill, commands.Complete, commands.Uncordon, commands.Upgrade
_ESSENTIAL = frozenset[type[Command]]((*_FROM_NODES, *_WAYS_OUT))


@frozen
class Rules:
    handlers: Mapping[type[Command], Handler]
    scheduler: Scheduler
    essential: frozenset[type[Command]] = _ESSENTIAL
    """The commands that take effect even if the work that they carry on meets a bug."""

    @cached_property
    def commands(self) -> Mapping[str, type[Command]]:
        return {command.name: command for command in self.handlers}


class UnsupportedRules(Error):
    def __init__(self, version: int, offset: int) -> None:
        super().__init__(
            f"the log moves to rules version {version} at offset {offset}, and this release of peerfold "
            f"knows versions up to {newest_rules()}; install a newer one"
        )


RULES: dict[int, Rules] = {
    1: Rules(
        {
            commands.Configure: settings.configure,
            commands.Upgrade: settings.upgrade,
            commands.Tick: settings.tick,
            commands.Submit: submissions.submit,
            commands.Scale: submissions.scale,
            commands.Rollback: submissions.rollback,
            commands.Restart: rollouts.restart,
            commands.Rebalance: rebalancing.rebalance,
            commands.Cordon: maintenance.cordon,
            commands.Uncordon: maintenance.uncordon,
            commands.Drain: maintenance.drain,
            commands.Hold: maintenance.hold,
            commands.Kill: jobs.kill,
            commands.Complete: jobs.complete,
            commands.Reserve: reservations.reserve,
            commands.Unreserve: reservations.unreserve,
            commands.Join: membership.join,
            commands.Heartbeat: membership.heartbeat,
            commands.Leave: membership.leave,
            commands.Evict: membership.evict,
            commands.Claim: claims.claim,
            commands.Ready: claims.ready,
            commands.Release: claims.release,
            commands.Listen: streams.listen,
            commands.Checkpoint: streams.checkpoint,
            commands.Rewind: streams.rewind,
            commands.Fail: streams.fail,
        },
        reschedule,
    )
}


def newest_rules() -> int:
    return max(RULES)
