"""The dashboard's routes. The page is `static/`, which is served as it is written."""

import logging
import threading
from functools import lru_cache
from typing import Any
from wsgiref.types import WSGIApplication

from flask import Flask, request

from ..client.errors import UnknownJob
from ..client.follower import Follower
from ..client.history import audit
from ..client.history.moment import Moment, Past
from ..client.vitals import Vitals
from ..log.address import open_log
from ..log.protocol import LogError
from ..replica.language.schema import Invalid
from ..replica.language.units import parse_count
from ..replica.rules import UnsupportedRules
from ..replica.slot import Slot
from ..replica.state import Replica
from .discovery import targets
from .metrics import monitoring
from .picture import picture

logger = logging.getLogger("peerfold")

_EVENTS_SHOWN = 200
Table = dict[str, Any]


def dashboard(past: Past) -> WSGIApplication:
    """On a live log it follows that in a thread of its own, and has `/metrics` and `/healthz` too."""
    app, loaded = Flask(__name__), past.at()
    vitals = _follow(past.source, loaded) if past.is_live else None

    def newest() -> Replica:
        return vitals.replica if vitals else loaded

    def asked() -> Moment:
        return Moment(parse_count(request.args.get("offset", str(newest().offset))))

    earlier, drawn = lru_cache(16)(past.at), lru_cache(2)(picture)

    def page() -> Any:
        return app.send_static_file("index.html")

    def pulse() -> Table:
        replica = newest()
        return {
            "source": past.source.rpartition("/")[2],
            "compared": vitals is not None and vitals.has_compared,
            "offset": replica.offset,
            "time": replica.time,
            "digest": replica.digest,
            "at_rest": replica.at_rest,
            "dissenters": vitals.agreement.dissenters if vitals else [],
            "problems": vitals.problems() if vitals else [],
        }

    def state() -> Table:
        return drawn(earlier(asked()) if "offset" in request.args else newest())

    def history(job: str, task: str, number: str) -> Table:
        slot, moment = Slot(job, task, parse_count(number)), asked()
        events = audit.why(past, job, slot, until=moment)
        return {"who": audit.who(past, slot, moment), "events": events[-_EVENTS_SHOWN:], "count": len(events)}

    def discovery() -> list[Table]:
        return targets(newest(), port=request.args.get("port"), job=request.args.get("job"))

    def refuse(error: Exception) -> tuple[Table, int]:
        return {"error": str(error)}, 503 if isinstance(error, LogError) else 400

    app.add_url_rule("/", view_func=page)
    app.add_url_rule("/api/pulse", view_func=pulse)
    app.add_url_rule("/api/state", view_func=state)
    app.add_url_rule("/api/history/<job>/<task>/<number>", view_func=history)
    app.add_url_rule("/discovery", view_func=discovery)
    for error in Invalid, UnknownJob, LogError:
        app.register_error_handler(error, refuse)
    return monitoring(vitals, app) if vitals else app


def _follow(address: str, replica: Replica) -> Vitals:
    follower = Follower(open_log(address), replica)
    vitals = Vitals(follower)

    def run() -> None:
        try:
            while True:
                for step in follower.poll_patiently():
                    vitals.note(step)
        except (LogError, UnsupportedRules) as error:
            logger.error("%s", error)
            vitals.failure = str(error)

    threading.Thread(target=run, daemon=True).start()
    return vitals
