"""How a long command tells of its progress."""

from collections.abc import Callable

OnProgress = Callable[[str, int, int], None]  # what is being done, how much of it is done, and of how much (or 0)


def no_progress(_doing: str, _done: int, _total: int) -> None:
    """For callers that show nothing."""
