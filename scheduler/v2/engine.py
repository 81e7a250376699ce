"""The engine of rules version 2."""

from ..v1.engine import EngineV1


class EngineV2(EngineV1):
    """It decides as that of rules 1 does."""
