"""The bookkeeping behind `status`: how long offsets have waited, dead letters, and which troubles are told."""

import threading
from unittest.mock import Mock

from structlog.testing import capture_logs

from pool_stream.admin.dead_letters import total
from pool_stream.clock import Clock
from pool_stream.domain.partition import Partition
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.transactions import Aborted
from pool_stream.store.jobs import run
from pool_stream.store.notes import Notes
from pool_stream.worker.dispatch import commits, output
from pool_stream.worker.intake.live import Progress
from pool_stream.worker.recovery.claim import Claim
from pool_stream.worker.recovery.reading import Reading
from pool_stream.worker.recovery.wanted import Wanted
from pool_stream.worker.telemetry import dead_letters
from pool_stream.worker.telemetry.lag import Sightings
from pool_stream.worker.telemetry.reporter import Reporter
from pool_stream.worker.telemetry.troubles import Troubles
from pool_stream.worker.watchers import TopicWatcher
from tests.support.deployment import now_ms, pool

LANE = Partition("recalls", "recalls", 0, "id")
DAY_MS = 86_400_000


def test_an_offset_waits_from_when_it_was_first_seen_and_anew_when_it_is_used_again():
    sightings = Sightings()
    for now, end in enumerate([10, 10, 20, 30]):
        sightings.add({LANE: end}, now)
    assert [sightings.waited_s(LANE, offset, 100) for offset in (9, 10, 29, 30)] == [100, 98, 97, 0]
    sightings.add({LANE: 15}, 50)
    assert [sightings.waited_s(LANE, offset, 100) for offset in (9, 14, 15)] == [100, 50, 0]


def test_many_troubles_of_one_kind_hide_no_other_and_the_rest_are_named():
    troubles = Troubles()
    for subject in [*(f"pool {number}" for number in range(30)), "kafka"]:
        troubles.report(subject, "broken")
    summary = troubles.summary()
    assert len(summary) == 21
    assert "kafka" in summary
    assert summary["more"].endswith("pool 23 and 6 more.")


def test_a_pools_problem_that_is_found_to_be_another_is_logged_at_once_and_once():
    reporter = Reporter()
    with capture_logs() as lines:
        for problem in ("lost its end", "created again", "created again"):
            reporter.problems("video", {"topic recalls": problem}, is_news=True)
    assert [line["event"] for line in lines] == ["lost its end", "created again"]


def test_finding_the_topics_does_not_clear_the_trouble_of_reading_them(monkeypatch):
    reporter = Reporter()
    stop = threading.Event()
    failing = Mock(side_effect=KafkaTrouble("can't be read"))
    Reading(Claim(set(), 0, Wanted(), Clock()), failing, stop, Mock(), reporter, Clock()).run()
    monkeypatch.setattr("pool_stream.worker.watchers.TopicJudge.look", lambda *_: stop.set())
    TopicWatcher(Mock(), Mock(), reporter.troubles, Clock()).watch(stop)
    assert list(reporter.troubles.current().values()) == ["can't be read"]


def test_a_commit_clears_only_the_trouble_of_its_own_kind_of_transaction(monkeypatch):
    transactor = Mock(commit=Mock(side_effect=[Aborted("letters refused"), [], []]))
    monkeypatch.setattr(commits, "Transactor", lambda *_: transactor)
    reporter = Reporter()
    committer = commits.Committer(Mock(), "one", reporter, Clock(), lambda: False)
    intake = Mock(progress=lambda: Progress({LANE: 1}, {}, {}))
    for is_common, left in [(False, ["letters refused"]), (True, ["letters refused"]), (False, [])]:
        committer.commit(commits.Transaction(intakes=[intake], is_common=is_common), None, {})
        assert list(reporter.troubles.current().values()) == left


def test_a_transaction_that_has_to_wait_for_a_new_producer_shows_and_is_tried_in_the_next_round(monkeypatch):
    monkeypatch.setattr(commits, "Transactor", lambda *_: Mock(is_ready=lambda: False))
    reporter = Reporter()
    committer = commits.Committer(Mock(), "one", reporter, Clock(), lambda: False)
    pick = Mock(records=[])
    assert committer.commit(commits.Transaction(picks=[pick]), None, {}) is None
    assert "was put off" in reporter.troubles.current()["transactions of suspect pools"]
    assert [name for name, *_ in pick.owned.method_calls] == ["aborted"]


def test_the_tally_of_dead_letters_forgets_old_days_and_stays_bounded(deployment, monkeypatch):
    monkeypatch.setattr(dead_letters, "_MAX_NOTES", 3)
    config = deployment.configure({"video": pool()}, create=False).config
    letter = output.dead_letter(config.topics.dead_letters, LANE, 5, None, b"{", "bad_json", "torn")
    now = now_ms()

    def run_a_worker(at):
        tally = dead_letters.DeadLetterTally(config, deployment.stores.links, Reporter(), Clock(lambda: at))
        tally.add([letter, letter._replace(topic="a queue")])
        return run(Notes.of_dead_letters(deployment.stores.links[0], config.name).read())

    days = run_a_worker(now - 8 * DAY_MS)
    assert total([days], now - DAY_MS)["bad_json"].count == 1
    assert total([days], now) == {}
    assert [day.at for day in run_a_worker(now).values()] == [now]
    assert [len(run_a_worker(now + later)) for later in range(1, 6)] == [2, 3, 4, 4, 4]
