"""Workers' ports as targets for Prometheus's HTTP service discovery."""

from typing import Any

from ..replica.state import Replica
from .access import Endpoint


def targets(replica: Replica, *, port: str | None, job: str | None) -> list[dict[str, Any]]:
    """One for each port of each worker, or only for the ports and the job of these names."""
    return [
        {
            "targets": [str(Endpoint(holder.location.address, number))],
            "labels": {
                "job_id": slot.job,
                "task": slot.task,
                "slot": str(slot.number),
                "node": holder.node,
                "__meta_peerfold_port_name": name,
                "__meta_peerfold_ready": str(holder.ready).lower(),
                "__meta_peerfold_token": str(holder.token),
            },
        }
        for slot, holder in replica.claims.items()
        if holder.location and job in (None, slot.job)
        for name, number in holder.location.ports
        if port in (None, name)
    ]
