"""What each path answers."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

import msgspec

from pool_stream.domain.status import Status
from pool_stream.domain.wording import shown, suggestion
from pool_stream.web.board import Board
from pool_stream.web.server import Query, Response, Routes, say

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STATIC = {"status.css": "text/css; charset=utf-8", "status.js": "text/javascript; charset=utf-8"}
_STARTING = say(503, "The worker is starting. Try again in a moment.")


@dataclass(frozen=True)
class Sources:
    worker_id: str
    metrics: Callable[[], bytes]
    why_not_alive: Callable[[], list[str]]
    why_not_ready: Callable[[], list[str]]
    board: Board


def routes(sources: Sources) -> Routes:
    return {
        "/": _Page(sources),
        "/metrics": lambda _: Response(sources.metrics(), _METRICS_TYPE),
        "/healthz": lambda _: _verdict(sources.why_not_alive()),
        "/readyz": lambda _: _verdict(sources.why_not_ready()),
        "/api/status": partial(_status, sources.board),
        **{f"/{name}": partial(_static, name) for name in _STATIC},
    }


def _verdict(reasons: list[str]) -> Response:
    return say(503, *reasons) if reasons else say(200, "ok")


def _static(name: str, _query: Query) -> Response:
    return Response(files("pool_stream.web").joinpath(f"static/{name}").read_bytes(), _STATIC[name])


def _look_up(board: Board, pool_id: str | None) -> Status | Response:
    everything = board.status()
    if everything and pool_id is not None and pool_id not in everything.pools:
        return say(404, f"No pool is called {shown(pool_id)}; {suggestion(pool_id, everything.pools)}")
    return (everything and board.status(pool_id)) or _STARTING


def _status(board: Board, query: Query) -> Response:
    found = _look_up(board, query.get("pool"))
    return found if isinstance(found, Response) else Response(msgspec.json.encode(found), "application/json")


class _Page:
    """Drawing takes time from the loop, so viewers share a page until there is a new status."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._lock = threading.Lock()
        self._drawn: tuple[Status, Response] | None = None

    def __call__(self, query: Query) -> Response:
        from pool_stream.web.page import render  # most workers' pages are never opened

        board = self._sources.board
        if not (everything := board.status()):
            return _STARTING
        pool_id = query.get("pool") or next(iter(everything.pools))
        if isinstance(chosen := _look_up(board, pool_id), Response):
            return chosen
        with self._lock:
            if not self._drawn or self._drawn[0] is not chosen:
                html = render(everything, pool_id, chosen, board.timeline(pool_id), self._sources.worker_id)
                self._drawn = chosen, Response(html.encode(errors="replace"), "text/html; charset=utf-8")
            return self._drawn[1]
