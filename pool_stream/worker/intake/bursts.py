"""Where live intake stands in a burst, and so how long its next read may wait. It reads no clock."""

# The first read after a full one gets the rest of the burst, and the second sees it over. Neither waits long.
_READS_AFTER_BURST = 2
_WAIT_AFTER_BURST_S = 0.02


class Bursts:
    def __init__(self) -> None:
        self._reads_since_full = _READS_AFTER_BURST
        self._read_at_s = 0.0
        self._is_quiet = False
        self._is_uncommitted = False

    @property
    def has_backlog(self) -> bool:
        return self._reads_since_full == 0

    @property
    def wants_commit(self) -> bool:
        """The end of a burst is not left for the next round, so that lag shows as gone when it is."""
        return self._is_uncommitted and self._is_quiet

    def wait_s(self, longest_s: float, steady_s: float) -> float:
        """Waiting lets a batch grow. It also grew while the loop did other work, so that time counts."""
        if self._reads_since_full < _READS_AFTER_BURST:
            return min(longest_s, _WAIT_AFTER_BURST_S)
        if self._is_quiet:
            return longest_s
        return max(0.0, longest_s - (steady_s - self._read_at_s))

    def read(self, steady_s: float, *, was_full: bool, was_empty: bool) -> None:
        self._read_at_s = steady_s
        self._reads_since_full = 0 if was_full else self._reads_since_full + 1
        self._is_uncommitted |= was_full
        self._is_quiet = was_empty

    def all_committed(self) -> None:
        if self._is_quiet:
            self._is_uncommitted = False
