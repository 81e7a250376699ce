"""The command that runs a node."""

import logging
import re
import socket
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..options import LogOption, blaming, milliseconds, pairs
from ..show.terminal import complain, log_as_json, log_to_stderr
from .servers import AllowHostOption, TokenOption, exposing


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def _ports(given: str) -> range:
    found = re.fullmatch(r"\s*([0-9]{1,5})\s*-\s*([0-9]{1,5})\s*", given)
    if found is None or not 0 < int(found[1]) <= int(found[2]) < 1 << 16:
        raise typer.BadParameter(f"{given!r} is not of the form FIRST-LAST, from 1 to 65535", param_hint="--port-range")
    return range(int(found[1]), int(found[2]) + 1)


def node(
    log: LogOption,
    name: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The node's name, unique in the cluster. By default the host's name."),
    ] = None,
    peers: Annotated[
        int | None, typer.Option(metavar="N", help="The most workers to run at once. By default one for each CPU.")
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="A tag that tasks can ask for. Repeatable.")
    ] = None,
    resource: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=AMOUNT",
            help="A resource to offer. It replaces the cpu, memory or gpu that was detected. Repeatable.",
        ),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="Where other machines reach this one. Without it, workers use loopback."),
    ] = None,
    port_range: Annotated[
        str, typer.Option(metavar="FIRST-LAST", help="The range from which workers' ports are picked.")
    ] = "20000-31999",
    control_groups: Annotated[
        bool,
        typer.Option(help="Enforce memory limits with control groups if allowed to. Otherwise memory is measured."),
    ] = True,
    zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The node's failure domain, such as its rack.")
    ] = None,
    lease: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="How long it may be silent and keep its slots. By default as `init` set."
        ),
    ] = None,
    max_lag: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How far behind the log it may fall and keep its slots. At least a lease."
        ),
    ] = "5m",
    data_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where it keeps output, code and its place in the log. By default under ~/.local/state/peerfold.",
        ),
    ] = None,
    output_size: Annotated[
        str,
        typer.Option(
            metavar="SIZE", help="The size at which a file of output is rotated. A slot has at most four files."
        ),
    ] = "10Mi",
    echo: Annotated[
        bool | None, typer.Option(help="Print the workers' output too. On by default, unless --data-dir is given.")
    ] = None,
    secrets_dir: Annotated[
        Path | None,
        typer.Option(envvar="CREDENTIALS_DIRECTORY", metavar="DIR", help="A folder with one file for each secret."),
    ] = None,
    log_format: Annotated[
        LogFormat, typer.Option(case_sensitive=False, help="The format of the node's own messages.")
    ] = LogFormat.TEXT,
    metrics: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve /metrics and /healthz, by default on loopback.")
    ] = None,
    token_file: TokenOption = None,
    allow_host: AllowHostOption = None,
) -> None:
    """Join the cluster and run workers, until stopped."""
    if sys.platform != "linux":
        complain("a node needs Linux")
        raise typer.Exit(1)
    from ...client.files import spelling
    from ...log.address import open_log
    from ...node import hardware
    from ...node.standalone import Options, run_node
    from ...replica.language.commands import Join
    from ...replica.language.schema import Invalid, Plain, record
    from ...replica.language.units import parse_quantity

    name = socket.gethostname() if name is None else name
    if log_format is LogFormat.JSON:
        log_as_json(logging.INFO, node=name)
    else:
        log_to_stderr(f"%(asctime)s %(levelname)s {name.replace('%', '%%')}: %(message)s", logging.INFO)
    resources = hardware.detect()
    peers = hardware.default_peers(resources) if peers is None else peers
    with blaming("--resource"):
        resources |= spelling.tidy(pairs("--resource", resource), Plain.AMOUNTS)
    with blaming("--output-size"):
        mebibytes = parse_quantity("memory", spelling.tidy(output_size, Plain.QUANTITY), round_up=True)
    offer = {"node": name, "peers": peers, "tags": tag, "zone": zone, "resources": resources, "lease": lease}
    try:
        join = spelling.read(record(Join), {**offer, "address": address or socket.gethostname()})
    except Invalid as invalid:
        field, *inside = map(str, invalid.path)
        option = {"node": "name", "tags": "tag", "resources": " ".join(["resource", *inside])}.get(field, field)
        raise typer.BadParameter(invalid.problem, param_hint=f"--{option}") from None
    options = Options(
        data_dir=data_dir,
        output_size=max(mebibytes, 1) << 20,
        echo=data_dir is None if echo is None else echo,
        secrets_dir=secrets_dir,
        advertise=bool(address),
        max_lag=milliseconds("--max-lag", max_lag) or 0,
        ports=_ports(port_range),
        control_groups=control_groups,
    )
    host_names = [*(allow_host or ()), *filter(None, [address])]
    expose = None if metrics is None else exposing(metrics, token_file, host_names)
    # The log is left open: a thread may be waiting on it, and the process is about to end.
    if not run_node(open_log(log, unfreezable=True), join, options, expose):
        complain("the workers have stopped, but the log could not be told; the others will evict this node")
        raise typer.Exit(3)
