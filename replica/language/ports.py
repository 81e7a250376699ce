"""The names of a task's ports, and the numbers that a node gives them."""

from .. import limits
from .schema import Invalid, Kind, Values, integer, sequence, table_of, text, then

Ports = tuple[tuple[str, int], ...]
"""Sorted by name."""

_NO_NAME = "is no name for a port, whose number the node picks: use a letter, and then letters, digits, _ and -"
PORT_NAME = text(r"[A-Za-z][A-Za-z0-9_-]*", _NO_NAME, 32)
PORT_NUMBER = integer(1, 65_535)


def variable_of(port: str) -> str:
    """The environment variable in which a worker finds the port's number."""
    return f"PEERFOLD_PORT_{port.upper().replace('-', '_')}"


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    variables = list(map(variable_of, names))
    for index, variable in enumerate(variables):
        if variable in variables[:index]:
            raise Invalid(f"two ports would both be {variable}", index)
    return names


def _read_ports(value: object) -> Ports:
    if len(table := table_of(value)) > limits.PORTS:
        raise Invalid(f"names over {limits.PORTS} ports")
    return tuple(sorted((PORT_NAME.read(name), PORT_NUMBER.read(number)) for name, number in table.items()))


PORT_NAMES = then(sequence(PORT_NAME, limits.PORTS), _distinct)
PORTS = Kind[Ports](Values(PORT_NUMBER.shape), _read_ports, dict)
