"""A task's health check, as its author wrote it."""

from ...scheduler.base.lean import lean
from .ports import PORT_NAME
from .schema import COMMAND, FLAG, Invalid, integer, of, text
from .units import duration

_URL_PATH = text(r"/[!-~]*", "is no path: begin it with a slash, and percent-encode all but visible ASCII", 2048)


@lean(kw_only=True)
class CheckSpec:
    http: str | None = of(_URL_PATH, None)
    tcp: bool = of(FLAG, False)
    command: tuple[str, ...] | None = of(COMMAND, None)
    watchdog: bool = of(FLAG, False)
    port: str | None = of(PORT_NAME, None)
    """By default the task's first."""
    interval: int = of(duration(least=100), 5000)
    timeout: int = of(duration(least=10), 2000)
    failures: int = of(integer(1, 1_000_000), 3)

    @property
    def uses_a_port(self) -> bool:
        return self.http is not None or self.tcp

    def __attrs_post_init__(self) -> None:
        if sum(map(bool, (self.http, self.tcp, self.command, self.watchdog))) != 1:
            raise Invalid("needs exactly one of http, tcp, command and watchdog")
        if self.port and not self.uses_a_port:
            raise Invalid("is only for an http or a tcp check", "port")
