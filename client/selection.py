"""Choosing jobs by their user, queue and state."""

from collections.abc import Iterable
from typing import NamedTuple

from ..replica.job_state import Job, JobState
from ..replica.language.queue_spec import QUEUE_NAME
from ..replica.language.schema import choice
from ..replica.state import Replica
from ..replica.views.sharing import queue_of
from .files import spelling


class Selection(NamedTuple):
    """A field that is empty leaves out nothing."""

    users: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()
    states: frozenset[JobState] = frozenset()
    owner: str | None = None
    """Who submitted it. One of `users` may also be someone who has updated it since."""

    @classmethod
    def of(cls, *, users: Iterable[str] = (), queues: Iterable[str] = (), states: Iterable[str] = ()) -> "Selection":
        """Queues and states are read as in a job's file. Raises `Invalid`."""
        return cls(
            users=frozenset(users),
            queues=frozenset(spelling.read(QUEUE_NAME, queue) for queue in queues),
            states=frozenset(spelling.read(choice(JobState), state) for state in states),
        )

    def has_user(self, user: str) -> bool:
        return not self.users or user in self.users

    def has_queue(self, queue: str) -> bool:
        """A queue stands for those under it too."""
        return not self.queues or any(f"{queue}.".startswith(f"{each}.") for each in self.queues)

    def has(self, *, owner: str, user: str, queue: str, state: JobState) -> bool:
        is_theirs = self.owner in (None, owner) and (self.has_user(owner) or self.has_user(user))
        return is_theirs and self.has_queue(queue) and (not self.states or state in self.states)

    def has_job(self, replica: Replica, job: Job) -> bool:
        return self.has(owner=job.tenure.owner, user=job.tenure.user, queue=queue_of(replica, job), state=job.state)


EVERYONE = Selection()
