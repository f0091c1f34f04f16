"""What a dead letter keeps of its record's headers. No server is needed."""

import pytest

from pool_stream.domain.errors import Refusal
from pool_stream.domain.partition import Partition
from pool_stream.domain.records.decoder import TopicDecoder
from pool_stream.domain.records.messages import LooseMessage
from pool_stream.domain.records.outputs import DeadLetter, read_headers
from pool_stream.domain.records.sources import Source
from pool_stream.worker.intake.letters import PendingLetters
from tests.support.pools import RECALLS, T0


def letter_for(message, error="why"):
    letters = PendingLetters("dead")
    letters.add(Partition.named(RECALLS), message, Refusal("bad_json", error))
    (letter,) = letters.pending().values()
    return letter


def test_a_letter_has_its_records_headers_and_none_passes_for_ours():
    own = [("__value_schema_id", b"\x01\xff"), ("type", b"a"), ("type", None)]
    letter = letter_for(LooseMessage(b"{", T0, None, [*own, ("pool_id", b"x"), ("error", b"old")]))
    assert letter.headers[:5] == [*own, ("original_pool_id", b"x"), ("original_error", b"old")]
    ours = read_headers(DeadLetter, letter.headers)
    assert (ours.error, ours.pool_id, ours.truncated) == ("why", None, None)


def test_headers_that_do_not_fit_are_left_out_so_that_the_largest_letter_fits_kafkas_limit():
    headers = [("huge", b"x" * 9000), ("type", b"a"), *[("", None)] * 5000]
    assert dict(letter_for(LooseMessage(b"{", T0, None, headers)).headers)["truncated"] == b"true"

    letter = letter_for(LooseMessage(b"x" * 2**20, T0, b"k" * 2**20, headers), error="\U0001f600" * 5000)
    assert letter.headers[0] == ("type", b"a")
    of_headers = sum(len(name) + len(value or b"") + 6 for name, value in letter.headers)
    assert len(letter.key) + len(letter.value) + of_headers < 999_000


class WithBinaryHeaderName(LooseMessage):
    """As confluent-kafka's: it raises once, and then crashes unless given other headers."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        vars(self)["answers"] = []

    def headers(self):
        if not self.answers:
            self.answers.append(None)
            raise SystemError("returned a result with an exception set")
        return self.answers[-1] or pytest.fail("the process would have crashed")

    def set_headers(self, headers):
        self.answers.append(headers)


def test_a_header_whose_name_is_not_utf8_gives_one_letter_without_headers():
    entries = [Source("t", when=f"kafka_header('type') == '{kind}'") for kind in "ab"]
    ((message, refusal),) = TopicDecoder("recalls", entries).decode([WithBinaryHeaderName(b"{}", T0)]).refused
    assert (refusal.code, "name is not UTF-8" in refusal.message) == ("bad_encoding", True)
    assert dict(letter_for(message).headers)["truncated"] == b"true"
