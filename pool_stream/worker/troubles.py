"""What is wrong just now. Each trouble is logged when it starts, now and then while it lasts, and when it ends."""

import threading
import time
from dataclasses import dataclass

import structlog

log = structlog.get_logger()

_REPEAT_S = 30.0
_QUIET_S = 15.0  # a trouble that is not reported again for this long is over


@dataclass(slots=True)
class _Trouble:
    message: str
    seen_at: float
    logged_at: float
    lasting: bool


class Troubles:
    """Safe to share between threads. A subject is a short, stable name such as `kafka` or `pool video`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str, _Trouble] = {}

    def report(self, subject: str, cause: object, *, lasting: bool = False) -> None:
        now, message = time.monotonic(), str(cause)
        with self._lock:
            known = self._open.get(subject)
            is_due = not known or now - known.logged_at > _REPEAT_S or (lasting and known.message != message)
            self._open[subject] = _Trouble(message, now, now if is_due or not known else known.logged_at, lasting)
        if is_due:
            log.error(message, about=subject)

    def clear(self, subject: str) -> None:
        if subject in self._open:
            with self._lock:
                known = self._open.pop(subject, None)
            if known:
                log.info("recovered", about=subject)

    def current(self) -> dict[str, str]:
        with self._lock:
            troubles = dict(self._open)
        for subject, trouble in list(troubles.items()):
            if not trouble.lasting and time.monotonic() - trouble.seen_at > _QUIET_S:
                self.clear(subject)
                del troubles[subject]
        return {subject: trouble.message for subject, trouble in troubles.items()}
