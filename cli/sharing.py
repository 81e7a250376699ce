"""Commands about sharing a cluster: queues and reservations."""

from pathlib import Path
from typing import Annotated

import typer

from .commanding import operating
from .history import present_replica
from .options import JsonOption, LogOption, ReasonOption
from .terminal import complain, print_json, say


def configure(
    file: Annotated[Path, typer.Argument(help="Queues and other settings, in TOML, YAML or JSON.")],
    log: LogOption,
    reason: ReasonOption = None,
) -> None:
    """Change the settings that a file names. Its queues replace the whole tree."""
    from ..client.files import load
    from ..replica.language.commands import CONFIGURE
    from ..replica.language.schema import suggestion
    from .sharing_tables import print_queues

    settings = load(file, CONFIGURE)
    with operating(log, reason) as client:
        client.configure(CONFIGURE.write(settings))
        say(f"set {', '.join(CONFIGURE.write(settings)) or 'nothing'}")
        if settings.queues is not None:
            print_queues(view := client.status())
            offered = view["queues"]["root"]["max"]
            named = {name for queue in settings.queues.specs for name, _ in (*queue.guaranteed, *queue.max)}
            for name in sorted(named - offered.keys()) if view["nodes"] else ():
                complain(f"warning: no node offers {name!r}; {suggestion(name, offered)}")


def queues(log: LogOption, as_json: JsonOption = False) -> None:
    """Show each queue's guarantee, max, usage, priority and waiting jobs."""
    from .sharing_tables import print_queues

    view = present_replica(log).to_dict()
    print_json(view["queues"]) if as_json else print_queues(view)


def reserve(
    file: Annotated[Path, typer.Argument(help="A reservation in TOML, YAML or JSON.")],
    log: LogOption,
    update: Annotated[
        bool, typer.Option("--update", help="Replace the one with its id, which stays if no plan is found.")
    ] = False,
    reason: ReasonOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reserve capacity ahead of time, and show the plan."""
    from ..client.files import load
    from ..client.times import WRITTEN_RESERVATION
    from .sharing_tables import print_reservations

    spec = load(file, WRITTEN_RESERVATION)
    with operating(log, reason) as client:
        reserved = client.reserve(WRITTEN_RESERVATION.write(spec), update=update)
    print_json(reserved) if as_json else print_reservations({spec.id: reserved})


def reservations(log: LogOption, as_json: JsonOption = False) -> None:
    """Show the reservations and their plans."""
    from .sharing_tables import print_reservations

    found = present_replica(log).to_dict()["reservations"]
    print_json(found) if as_json else print_reservations(found)


def unreserve(
    reservation: Annotated[str, typer.Argument(help="The reservation's id.")],
    log: LogOption,
    reason: ReasonOption = None,
) -> None:
    """Delete a reservation. Its jobs go on in their own queues."""

    with operating(log, reason) as client:
        client.unreserve(reservation)
    say(f"{reservation} deleted")
