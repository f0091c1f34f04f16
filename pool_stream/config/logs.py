"""Logs go to standard error: readable on a terminal, else one JSON object a line. Secrets are blanked in both."""

import logging
import sys
from collections.abc import Callable
from typing import Any

import orjson
import structlog
from structlog.typing import EventDict

from pool_stream.domain.wording import printable


def configure(redact: Callable[[str], str], *, as_json: bool | None = None, level: int = logging.INFO) -> None:
    as_json = not sys.stderr.isatty() if as_json is None else as_json

    def clean(_logger: Any, _method: str, event: EventDict) -> EventDict:
        for key, value in event.items():
            if isinstance(value, str):
                text = redact(value).encode("utf-8", "replace").decode()
                event[key] = text if as_json or key == "exception" else printable(text)
        return event

    def render_json(_logger: Any, _method: str, event: EventDict) -> str:
        return orjson.dumps(event, default=str).decode()

    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            clean,
            render_json if as_json else structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), sort_keys=False),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
