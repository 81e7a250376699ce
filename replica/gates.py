"""The named ways in which rules versions differ. A handler asks `update.gates`, and never which version is in force.

To change a decision, add a gate here, and give each version in `rules.py` its value for it. A gate has no default, so
that no released version can get a new behaviour by oversight.
"""

from ..scheduler.base.lean import lean


@lean(kw_only=True)
class Gates:
    steps_ahead_of_edits: bool
    """An alarm, a drain, a rollout or rebalancing decides its next step before the pending edits are scheduled."""
    bounds_each_entry: bool
    """Such steps go on an agenda, of which an entry does only so much. The next three gates need the agenda."""
    replaces_unready_workers: bool
    """A worker that isn't ready counts as down once it has had its `ready_timeout`, or its rollout has halted."""
    rollouts_move_workers: bool
    """An update that moves more workers than the budget allows is rolled out, and not refused."""
    retries_elsewhere: bool
    """A slot that fails to start, or keeps failing, is tried on another node or GPU."""
    retires_outdated_claims: bool
    """A slot that comes back to the node which still holds it is claimed afresh, if its revision has changed since."""
    orders_zones_by_joining: bool
    """Of equally crowded zones, rebalancing begins with that of the earliest node, and not with the lowest number."""
    frees_finished_slots: bool
    """A slot that has finished gives up its peer and its resources, and no longer counts as demand."""
    times_from_first_claim: bool
    """A job's `time_limit` counts from its first claim, and not from its allocation."""
    rolls_back_failed_jobs: bool
    """A job that has failed keeps the revision before its last, and `rollback` starts that."""
    keeps_revisions: bool
    """A job keeps its last few revisions, with who made each and when."""
    times_checkpoints: bool
    """A stream keeps the clock of its last checkpoint."""
    fills_placeholders: bool
    """Nodes fill in `${{...}}`. Without it, that is text like any other."""
    backfills: bool
    """The engine is told how long each job with a `time_limit` has left."""
    keeps_times: bool
    """A job keeps the timestamps of its submission, its first start and its end."""
    charges_the_sender: bool
    """A job's user is whoever sent its latest revision, and not its first."""
