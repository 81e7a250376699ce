"""Commands about sharing a cluster: queues and reservations."""

from pathlib import Path
from typing import Annotated

import typer

from ..options import DryRunOption, JsonOption, LogOption, ReasonOption
from ..sending import Table, answer, connect
from ..show.terminal import print_json, say
from ..show.warnings import warn_of_guarantees, warn_of_unoffered


def configure(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Queues and other settings, in TOML, YAML or JSON.")],
    log: LogOption,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Change the settings that a file names.

    If the file has queues, they replace all the present ones.
    """
    from ...client.files.specs import read_settings
    from ...replica.settings import settings_of
    from ..show.sharing_tables import print_queues

    def tell(_: Table) -> None:
        say(f"set {', '.join(settings_of(settings))}")
        if settings.queues is not None:
            print_queues(client.status())

    settings = read_settings(file)
    with connect(log, reason) as client:
        found = client.configure(settings_of(settings), dry_run=dry_run)
        queues = settings.queues.specs if settings.queues else ()
        warn_of_unoffered(client.replica(), (each.guaranteed + each.max for each in queues))
        answer(found, tell, as_json, dry_run)


def reserve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A reservation in TOML, YAML or JSON.")],
    log: LogOption,
    update: Annotated[
        bool,
        typer.Option("--update", help="Replace the reservation with this id. If no plan is found, the old one stays."),
    ] = False,
    reason: ReasonOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and reserve nothing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Reserve capacity ahead of time, and show the plan."""
    from ...client.files.specs import read_reservation
    from ...replica.language.reservation_spec import RESERVATION
    from ..show.sharing_tables import print_reservations

    spec = read_reservation(file)
    with connect(log, reason) as client:
        reserved = client.reserve(RESERVATION.write(spec), update=update, dry_run=dry_run)
        warn_of_guarantees(client.replica(), reserved)
    if as_json:
        print_json(reserved)
        return
    print_reservations({spec.id: reserved})
    if dry_run:
        say("nothing was reserved")


def unreserve(
    reservation: Annotated[str, typer.Argument(metavar="RESERVATION", help="The reservation's id.")],
    log: LogOption,
    reason: ReasonOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Delete a reservation.

    Its jobs go on in their own queues.
    """
    with connect(log, reason) as client:
        answer(
            client.unreserve(reservation, dry_run=dry_run), lambda _: say(f"{reservation} deleted"), as_json, dry_run
        )
