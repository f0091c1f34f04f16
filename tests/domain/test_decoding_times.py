import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_stream.domain.times import LAST_TIME_MS, format_duration, format_time, parse_duration, parse_time

TEN = 1_798_192_800_000  # 2026-12-25T10:00:00Z


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2026-12-25T10:00:00Z", TEN),
        ("2026-12-25t10:00:00.5z", TEN + 500),
        ("2026-12-25T15:30:00.999999999+05:30", TEN + 999),
        ("2026-12-25 05:00:00-0500", TEN),
        ("2026-12-25T11:00:00+01:00[Europe/Paris]", TEN),
        ("2026-12-25 10:00:00 +0000 UTC", TEN),
        ("2026-12-25T09:59:60Z", TEN - 1000),
        (TEN // 1000, TEN),
        (1798192800.001, TEN + 1),
        ("1798192800.25", TEN + 250),
        (TEN + 7, TEN + 7),
        (TEN * 1000 + 7999, TEN + 7),
        (TEN * 10**6 + 7_999_999, TEN + 7),
        (10**11, 10**14),
        (10**11 + 1, 10**11 + 1),
    ],
)
def test_times_as_producers_write_them(value, expected):
    assert parse_time(value) == expected


@pytest.mark.parametrize(
    "value",
    ["2026-12-25T10:00:00", "2026-12-25", "soon", "", "1969-12-31T23:59:59Z", -1, True, None, [], 1e300, 10**400],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_time_is_refused(value):
    with pytest.raises(ValueError, match=r"time|years"):
        parse_time(value)


@given(st.integers(0, LAST_TIME_MS))
def test_a_written_time_reads_back(ms):
    assert parse_time(format_time(ms)) == ms


def test_times_and_durations_are_written_one_way():
    assert format_time(TEN + 5) == "2026-12-25T10:00:00.005Z"
    texts = ["0s", "250ms", "1m30s", "1h30m", "24h", "7d"]
    assert [parse_duration(text) for text in texts] == [0, 250, 90_000, 5_400_000, 86_400_000, 604_800_000]
    assert [format_duration(parse_duration(text)) for text in texts] == texts


@given(st.integers(0, 3650 * 86_400_000))
def test_a_written_duration_reads_back(ms):
    assert parse_duration(format_duration(ms)) == ms


@pytest.mark.parametrize("text", ["", "30", "-5s", "5 parsecs", "1M", "0.5ms", "3651d", "1h30", "1.1.1s"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"duration|limit|whole"):
        parse_duration(text)
