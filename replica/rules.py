"""Rules versions: everything that decides what an entry does, under a number that the log names.

Every node recomputes every decision, so even a changed tie-break would rewrite history. A released version
never changes. A new command, field or fix goes into a new one, which `upgrade` switches to.
"""

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import Error
from ..scheduler.base.lean import lean
from ..scheduler.engine import Engine, Reasons
from ..scheduler.v1.engine import EngineV1
from ..scheduler.v2.engine import EngineV2
from .gates import Gates
from .handlers import (
    claims,
    jobs,
    maintenance,
    membership,
    promotion,
    rebalancing,
    reservations,
    reverting,
    rollouts,
    schedules,
    settings,
    streams,
    submissions,
)
from .language import commands
from .language.commands import Command
from .state import Replica
from .update import Update

Handler = Callable[[Update, Any], None]

_FROM_NODES = (
    *(commands.Join, commands.Heartbeat, commands.Leave, commands.Evict, commands.Tick),
    *(commands.Claim, commands.Ready, commands.Unready, commands.Release, commands.Prepared),
    *(commands.Listen, commands.Checkpoint, commands.Rewind, commands.Fail),
)
_WAYS_OUT = commands.Kill, commands.Complete, commands.Uncordon, commands.Upgrade
_ESSENTIAL = frozenset[type[Command]]((*_FROM_NODES, *_WAYS_OUT))


@lean(kw_only=True)
class Rules:
    version: int
    handlers: Mapping[type[Command], Handler]
    engine: Engine
    gates: Gates
    essential: frozenset[type[Command]] = _ESSENTIAL
    """The commands that take effect even if the work that they carry on meets a bug."""


class UnsupportedRules(Error):
    def __init__(self, version: int, offset: int) -> None:
        super().__init__(
            f"the log moves to rules version {version} at offset {offset}, and this release of peerfold "
            f"knows versions up to {newest_rules()}; install a newer one"
        )


_RULES_1 = Rules(
    version=1,
    handlers={
        commands.Configure: settings.configure,
        commands.Upgrade: settings.upgrade,
        commands.Tick: settings.tick,
        commands.Submit: submissions.submit,
        commands.Scale: submissions.scale,
        commands.Rollback: reverting.rollback,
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
    engine=EngineV1(),
    gates=Gates(
        steps_ahead_of_edits=True,
        bounds_each_entry=False,
        replaces_unready_workers=False,
        rollouts_move_workers=False,
        retries_elsewhere=False,
        retires_outdated_claims=False,
        orders_zones_by_joining=False,
        frees_finished_slots=False,
        times_from_first_claim=False,
        rolls_back_failed_jobs=False,
        keeps_revisions=False,
        times_checkpoints=False,
        fills_placeholders=False,
        backfills=False,
        keeps_times=False,
        charges_the_sender=False,
    ),
)

_RULES_2 = Rules(
    version=2,
    handlers={
        **_RULES_1.handlers,
        commands.Promote: promotion.promote,
        commands.Unready: claims.unready,
        commands.Due: schedules.due,
        commands.Prepared: membership.prepared,
    },
    engine=EngineV2(),
    gates=Gates(
        steps_ahead_of_edits=False,
        bounds_each_entry=True,
        replaces_unready_workers=True,
        rollouts_move_workers=True,
        retries_elsewhere=True,
        retires_outdated_claims=True,
        orders_zones_by_joining=True,
        frees_finished_slots=True,
        times_from_first_claim=True,
        rolls_back_failed_jobs=True,
        keeps_revisions=True,
        times_checkpoints=True,
        fills_placeholders=True,
        backfills=True,
        keeps_times=True,
        charges_the_sender=True,
    ),
)

RULES: Mapping[int, Rules] = {rules.version: rules for rules in [_RULES_1, _RULES_2]}
COMMANDS: Mapping[str, type[Command]] = {
    command.name: command for rules in RULES.values() for command in rules.handlers
}
"""Of every version that this release knows, by name."""


def newest_rules() -> int:
    return max(RULES)


def engine_of(replica: Replica) -> Engine:
    return RULES[replica.settings.rules].engine


def gates_of(replica: Replica) -> Gates:
    return RULES[replica.settings.rules].gates


def reasons_of(replica: Replica) -> Reasons:
    return engine_of(replica).reasons(replica.schedule)
