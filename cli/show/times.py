"""Times for people, who have no use for milliseconds."""

from ...scheduler.model.quantities import format_time


def to_the_second(milliseconds: int) -> str:
    return format_time(milliseconds - milliseconds % 1000)
