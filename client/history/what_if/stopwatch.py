"""Adding up the stretches in which something ran."""


class Stopwatch:
    """Starting one that runs, or stopping one that doesn't, has no effect."""

    __slots__ = "_earlier", "since"

    def __init__(self, earlier: int = 0) -> None:
        self._earlier = earlier
        self.since: int | None = None
        """When it was started, if it is running."""

    def start(self, now: int) -> None:
        if self.since is None:
            self.since = now

    def stop(self, now: int, *, forget: bool = False) -> None:
        self._earlier, self.since = 0 if forget else self.read(now), None

    def read(self, now: int) -> int:
        return self._earlier + (0 if self.since is None else now - self.since)
