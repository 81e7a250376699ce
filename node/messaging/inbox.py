"""The receiving half of a session: frames in order, credit for those consumed, and barriers from every sender."""

from collections import deque

from ...reactions.wiring import Contact
from .frames import BATCH_BYTES, NARROWEST_WINDOW, Frame, Kind

_INBOX_BYTES = 16 * 1024 * 1024
_WIDEST_WINDOW = 8 * BATCH_BYTES
_WINDOW_SECONDS = 0.25


class Inlet:
    """The channel from one sender."""

    def __init__(self, contact: Contact) -> None:
        self.contact = contact
        self.received = self.consumed = self.granted = 0
        """The cost of the frames that have come, that the task has taken, and that the sender may send."""
        self.barrier = 0


class Inbox:
    def __init__(self, senders: list[Contact]) -> None:
        self.inlets = {sender.channel: Inlet(sender) for sender in senders}
        self.owed = dict.fromkeys(self.inlets.values())
        """The inlets whose senders are due more credit."""
        self.queue: deque[tuple[Inlet, Frame]] = deque()
        self._unended = set(self.inlets.values())
        self._window, self._is_read = NARROWEST_WINDOW, True
        self._widest = min(max(_INBOX_BYTES // max(len(senders), 1), BATCH_BYTES), _WIDEST_WINDOW)

    @property
    def has_ended(self) -> bool:
        return not self._unended

    def credit(self, inlet: Inlet) -> Frame:
        """A window of zero says that nobody reads any more."""
        inlet.granted = max(inlet.granted, inlet.consumed + self._window)
        return Frame(inlet.contact.channel, Kind.CREDIT, inlet.granted, (self._window * self._is_read).to_bytes(8))

    def note_pace(self, size: int, seconds: float) -> None:
        """Let in about a quarter of a second's work. More would only keep barriers, and idle receivers, waiting."""
        fitting = size * _WINDOW_SECONDS / max(seconds, 1e-6) / len(self.inlets)
        self._window = int(max(min(fitting, 4 * self._window, self._widest), NARROWEST_WINDOW))

    def stop_reading(self) -> None:
        self._window, self._is_read, self.owed = self._widest, False, dict.fromkeys(self.inlets.values())

    def accept(self, inlet: Inlet, frame: Frame) -> bool:
        """Returns False if it shows that an earlier one was lost."""
        if frame.number > inlet.received:
            return False
        if frame.kind is Kind.PROBE:
            self.owed[inlet] = None
        elif frame.number == inlet.received < inlet.granted:
            inlet.received += frame.cost
            self.queue.append((inlet, frame))
        return True

    def take(self) -> tuple[Inlet, Frame]:
        inlet, frame = self.queue.popleft()
        inlet.consumed += frame.cost
        if inlet.consumed + self._window - inlet.granted >= self._window // 4:
            self.owed[inlet] = None
        if frame.kind is Kind.BARRIER:
            inlet.barrier = int.from_bytes(frame.body[:8])
        elif frame.kind is Kind.END:
            self._unended.discard(inlet)
        return inlet, frame

    def aligned(self) -> int:
        """The latest barrier that has come from every sender. An end stands for all barriers after it.

        Values behind a barrier are not held back meanwhile: delivering them early can only cause repeats.
        """
        return min((inlet.barrier for inlet in self._unended), default=0)
