"""The dashboard's routes: one for each panel of its page."""

import threading
from collections.abc import Generator
from contextlib import contextmanager, suppress
from wsgiref.types import WSGIApplication

from flask import Flask, request

from ...client.errors import NeedsArchive
from ...client.files import spelling
from ...client.history import audit
from ...client.history.moment import Moment, Past
from ...client.history.named_moment import read_moment
from ...client.output.from_store import tail
from ...client.output.request import Request
from ...errors import Error
from ...log.address import Address
from ...log.protocol import LogError
from ...replica.language.units import duration, parse_count, parse_slot
from ...replica.slot import Slot
from ...replica.views.events import Filter
from ...scheduler.model.quantities import format_time
from ..discovery import targets
from ..metrics import monitoring
from . import history, jobs, nodes, overview, sharing, trouble
from .listing import MOST_ROWS, Listing
from .scene import Scene, Table
from .source import LiveLog, Recording, Source, wall_time
from .trouble import Trouble

THREADS = 12
_READERS = 8
"""How many requests may read the log at once. If it does not answer, the other threads can still tell the page."""
_PERIOD = duration(least=60_000)


def dashboard(address: Address, archive: Address | None = None) -> WSGIApplication:
    """On a live log it has `/metrics` and `/healthz` too."""
    past = Past(address, archive)
    source = LiveLog(past, archive) if past.is_live else Recording(past)
    app, api = Flask(__name__), _Api(source)
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.add_url_rule("/discovery", "discovery", lambda: _discovery(source))
    for name in vars(_Api):
        if not name.startswith("_"):
            app.add_url_rule(f"/api/{name}", view_func=getattr(api, name))
    app.register_error_handler(Error, _refuse)
    return monitoring(source.vitals, app) if isinstance(source, LiveLog) else app


def _discovery(source: Source) -> list[Table]:
    return targets(source.newest().replica, port=request.args.get("port"), job=request.args.get("job"))


def _refuse(error: Error) -> tuple[Table, int]:
    if isinstance(error, NeedsArchive):
        advice = "Choose a later moment, or ask whoever runs this server to start it with the log's archive"
        return {"error": f"the log has been trimmed, and no longer has this moment. {advice}"}, 410
    return {"error": str(error)}, 503 if isinstance(error, LogError) else 400


def _text(name: str) -> str:
    return request.args.get(name, "")


def _number(name: str) -> int | None:
    return parse_count(request.args[name]) if name in request.args else None


def _listing() -> Listing:
    rows = min(_number("rows") or MOST_ROWS, MOST_ROWS)
    return Listing(search=_text("search").strip(), skip=_number("skip") or 0, rows=rows)


def _slot() -> Slot:
    return parse_slot(_text("slot"))


def _subject() -> Filter:
    if "slot" in request.args:
        slot = _slot()
        return Filter(job=slot.job, slot=slot)
    return Filter(job=_text("job") or None, node=_text("node") or None)


class _Api:
    """Each public method answers the route `/api/` followed by its name.

    A request is about the log's end, unless it has an `offset`. It may then also have a `time` before the next entry.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._readers = source, threading.BoundedSemaphore(_READERS)

    @contextmanager
    def _reading(self) -> Generator[Past]:
        self._source.check_readable()
        if not self._readers.acquire(blocking=False):
            raise LogError("the server is busy reading the log; this appears by itself once it is free")
        try:
            yield self._source.past
        finally:
            self._readers.release()

    def _scene(self) -> Scene:
        if (offset := _number("offset")) is None:
            return self._source.newest()
        with self._reading() as past:
            replica = past.at(Moment(offset))
        return Scene(replica, now=max(replica.time, _number("time") or 0), past=past)

    def _abridged(self, scene: Scene, troubles: list[Trouble]) -> list[Trouble]:
        """As they are shown. Causes from the history are added if the log can be read now."""
        found = list(trouble.abridged(troubles))
        if any(each.unready_token is not None for each in found):
            with suppress(LogError), self._reading() as past:
                return trouble.with_causes(past, scene, found)
        return found

    def pulse(self) -> Table:
        """The page asks for this every second, to learn whether anything has happened and how fresh it is."""
        source, scene, stale = self._source, self._source.newest(), self._source.staleness()
        return source.describe() | {
            "source": source.past.source.rstrip("/").rpartition("/")[2],
            "is_live": source.past.is_live,
            "offset": scene.replica.offset,
            "time": scene.replica.time,
            "now": scene.now,
            "stale": stale and stale._asdict(),
            "all_silent_since": scene.all_silent_since,
        }

    def moment(self) -> Table:
        """What `at` stands for, and a way to write it that will mean the same tomorrow."""
        moment = read_moment(_text("at").strip())
        with self._reading() as past:
            replica = past.at(moment)
        if moment.time is None:
            return {"at": str(replica.offset), "offset": replica.offset, "time": replica.time}
        time = min(moment.time, max(wall_time(), self._source.newest().now))
        return {"at": format_time(time), "offset": replica.offset, "time": time}

    def step(self) -> Table:
        """Find the previous or next event of the page's subject. From the log's end, the previous one is the last."""
        with self._reading() as past:
            offset = past.offset_of(read_moment(_text("at") or None))
            end = self._source.newest().replica.offset
            start = end + 1 if offset is None else min(offset, end + 1)
            return {"offset": history.neighbour(past, _subject(), start, end, is_later=_text("to") == "later")}

    def totals(self) -> Table:
        return overview.totals(self._scene())

    def trouble(self) -> Table:
        scene = self._scene()
        return _listing().page(self._abridged(scene, trouble.troubles(scene)), Trouble.described)

    def losses(self) -> Table:
        scene = self._scene()
        with self._reading() as past:
            return history.losses(past, scene)

    def events(self) -> Table:
        replica, wanted = self._scene().replica, _subject()
        with self._reading() as past:
            return history.events(past, replica, wanted, until=_number("until"), count=_listing().rows)

    def usage(self) -> Table:
        scene, period = self._scene(), spelling.read(_PERIOD, _text("period"))
        with self._reading() as past:
            return history.usage(past, scene, period)

    def queues(self) -> Table:
        return sharing.list_queues(self._scene(), _listing())

    def reservations(self) -> Table:
        return sharing.list_reservations(self._scene(), _listing())

    def jobs(self) -> Table:
        return jobs.list_jobs(self._scene(), _listing())

    def job(self) -> Table:
        scene, name = self._scene(), _text("job")
        about = jobs.about_job(scene, name)
        troubles = trouble.in_order(trouble.of_job(scene, scene.replica.jobs[name]))
        return about | {"troubles": [each.described() for each in self._abridged(scene, troubles)]}

    def tasks(self) -> Table:
        return jobs.tasks_of(self._scene(), _text("job"))

    def revisions(self) -> Table:
        return jobs.revisions_of(self._scene(), _text("job"))

    def prospects(self) -> Table:
        return jobs.prospects(self._scene(), _text("job"))

    def slots(self) -> Table:
        return jobs.slots_of(self._scene(), _text("job"), _listing())

    def slot(self) -> Table:
        """Only a past claim has a certainty, since that comes from the entries after it."""
        scene, slot = self._scene(), _slot()
        if "offset" in request.args:
            with self._reading() as past:
                found = audit.who(past, slot, Moment(scene.replica.offset))
        else:
            found = audit.holding(scene.replica, slot)
        return found | {"row": nodes.slot_row(scene, slot) if slot.job in scene.replica.jobs else None}

    def output(self) -> Table:
        scene, subject = self._scene(), _subject()
        job, slot = scene.replica.jobs.get(subject.job or ""), subject.slot
        if job is None or not job.spec.shares_output or not self._source.past.is_live:
            return {"text": None, "is_local": job is not None and not job.spec.shares_output and not job.spec.schedule}
        with self._reading() as past:
            until = scene.now if "offset" in request.args else None
            data = tail(past.log, job, Request(*slot) if slot else Request(job.spec.id), until)
        return {"text": data.decode(errors="replace")}

    def nodes(self) -> Table:
        return nodes.list_nodes(self._scene(), _listing())

    def node(self) -> Table:
        scene, name = self._scene(), _text("node")
        about = nodes.about_node(scene, name)
        return about | {"troubles": [each.described() for each in trouble.of_node(scene, name)]}

    def workers(self) -> Table:
        return nodes.workers_on(self._scene(), _text("node"), _listing())
