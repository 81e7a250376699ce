"""The named ways in which rules versions differ. A handler asks `update.gates`, and never which version is in force.

To change a decision, add a gate here, and give each version in `rules.py` its value for it. A gate has no default, so
that no released version can get a new behaviour by oversight.
"""

from attrs import frozen


@frozen(kw_only=True)
class Gates:
    steps_ahead_of_edits: bool
    """An alarm, a drain, a rollout or rebalancing decides its next step before the pending edits are scheduled."""
