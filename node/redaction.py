"""Blanking out the secrets in what a worker prints."""

from collections.abc import Collection

BLANK = b"[secret]"
_SHORTEST_LINE = 8
"""Each line of a secret is blanked by itself too, unless it is shorter than this, as a lone brace is."""


class Redactor:
    """A secret may be split between two reads, so an end that could be the start of one is held back."""

    def __init__(self, secrets: Collection[bytes]) -> None:
        lines = (line.strip() for secret in secrets for line in secret.splitlines())
        parts = {*filter(None, secrets), *(line for line in lines if len(line) >= _SHORTEST_LINE)}
        self._secrets, self._held = sorted(parts, key=lambda part: (-len(part), part)), b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        for secret in self._secrets:
            data = data.replace(secret, BLANK)
        held = max((_overlap(data, secret) for secret in self._secrets), default=0)
        self._held = data[len(data) - held :]
        return data[: len(data) - held]

    def rest(self) -> bytes:
        return self._held


def _overlap(data: bytes, secret: bytes) -> int:
    """The length of the longest end of the data that begins the secret."""
    at = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[:1], at + 1)
    return len(data) - at if at >= 0 else 0
