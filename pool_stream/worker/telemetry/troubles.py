"""What is wrong just now. Each trouble is logged when it starts, now and then while it lasts, and when it ends."""

import threading
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from pool_stream.domain.phrases import listed

log = structlog.get_logger()

_REPEAT_S = 30.0
_QUIET_S = 15.0  # a trouble that is not reported again for this long is over
_MAX_IN_SUMMARY = 20


@dataclass(slots=True)
class _Trouble:
    message: str
    seen_at: float
    logged_at: float
    lasting: bool


class Troubles:
    """Safe to share between threads. A subject is a short, stable name such as `kafka` or `pool video`.

    Its first word is its kind. Whoever clears a subject must not share it with reporters of other causes.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[str, _Trouble] = {}

    def report(self, subject: str, cause: object, *, lasting: bool = False, is_news: bool = False) -> None:
        """If it is `lasting` or `is_news`, a message that differs from the last is logged at once."""
        now = time.monotonic()
        message = str(cause)
        with self._lock:
            known = self._open.get(subject)
            tells_changes = lasting or is_news
            is_due = not known or now - known.logged_at > _REPEAT_S or (tells_changes and known.message != message)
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

    def summary(self) -> dict[str, str]:
        """For the heartbeat, which must stay small. The kinds take turns, so that many of one hide no other."""
        troubles = self.current()
        so_far: Counter[str] = Counter()
        turns = {}
        for subject in troubles:
            turns[subject] = so_far[kind_of(subject)]
            so_far[kind_of(subject)] += 1
        subjects = sorted(troubles, key=turns.__getitem__)
        summary = {subject: troubles[subject] for subject in subjects[:_MAX_IN_SUMMARY]}
        if rest := subjects[_MAX_IN_SUMMARY:]:
            summary["more"] = f"Its log also has troubles about {listed(rest)}."
        return summary


class TroubleSet:
    """For a reporter that finds all of its troubles at each look."""

    def __init__(self, troubles: Troubles) -> None:
        self._troubles = troubles
        self._subjects: set[str] = set()

    def report(self, found: Mapping[str, str]) -> None:
        """By subject. Those of the last look that are not among them are cleared."""
        for subject, text in found.items():
            self._troubles.report(subject, text)
        for subject in self._subjects - found.keys():
            self._troubles.clear(subject)
        self._subjects = set(found)


def kind_of(subject: str) -> str:
    return subject.partition(" ")[0]
