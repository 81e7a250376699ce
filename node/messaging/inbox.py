"""The receiving half of a session: frames in order, credit for those consumed, and barriers from every sender."""

from collections import deque

from ...reactions.wiring import Contact
from .frames import BATCH_BYTES, Frame, Kind

_INBOX_BYTES = 16 * 1024 * 1024
_WIDEST_WINDOW = 8 * BATCH_BYTES


class Inlet:
    """From one sender."""

    def __init__(self, contact: Contact, window: int) -> None:
        self.contact, self.window = contact, window
        self.received = self.consumed = self.granted = 0
        self.barrier = 0

    def credit(self) -> Frame:
        self.granted = self.consumed + self.window
        return Frame(self.contact.channel, Kind.CREDIT, self.granted)


class Inbox:
    def __init__(self, senders: list[Contact]) -> None:
        window = min(max(_INBOX_BYTES // max(len(senders), 1), BATCH_BYTES), _WIDEST_WINDOW)
        self.inlets = {sender.channel: Inlet(sender, window) for sender in senders}
        self.owed = dict.fromkeys(self.inlets.values())
        """The inlets whose senders are due more credit."""
        self.queue: deque[tuple[Inlet, Frame]] = deque()
        self._unended = set(self.inlets.values())

    @property
    def has_ended(self) -> bool:
        return not self._unended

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
        if inlet.consumed + inlet.window - inlet.granted >= inlet.window // 4:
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
