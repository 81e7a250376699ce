"""OAUTHBEARER's token, from a file that another program keeps fresh."""

import re
from collections.abc import Mapping
from pathlib import Path

from .kafka_failures import CannotConnect
from .kafka_library import AbstractTokenProvider

_TOKEN = re.compile(rb"[!-~]+")


class TokenFile(AbstractTokenProvider):
    def __init__(self, path: Path, extensions: Mapping[str, str]) -> None:
        self._path, self._extensions = path, extensions

    def token(self) -> str:
        """Read anew for each login."""
        try:
            token = self._path.read_bytes().strip()
        except OSError as error:
            raise CannotConnect(f"{self._path} cannot be read: {error.strerror}") from None
        if not _TOKEN.fullmatch(token):
            raise CannotConnect(f"{self._path} must hold one token and nothing else")
        return token.decode()

    def extensions(self) -> Mapping[str, str]:
        return self._extensions
