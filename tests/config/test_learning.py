"""The settings `half_life` and `audit`."""

import pytest

from pool_stream.config.editing import with_settings
from pool_stream.config.loader import load, parse
from pool_stream.domain.errors import UsageError
from tests.config.test_follow_ups import config


def test_each_reaches_the_rules_and_changes_their_version_only_if_used():
    plain, fading, audited = (config(line).pools["v"] for line in ("", "half_life: 90m", "audit: {share: 0.02}"))
    assert (fading.half_life_ms, audited.audit_share) == (5_400_000, 0.02)
    assert len({plain.version, fading.version, audited.version}) == 3
    assert config("half_life: null", "audit: null").pools["v"].version == plain.version


SHARED = """\
pools:
  first: &usual
    labels: &labels {risk: 0}
    score: risk  # a guess
    half_life: 1h
    queues: {q: {}}
  merged: {<<: *usual, capacity: 5}
  alias: *usual
  labelled: {labels: *labels, score: 1, queues: {q: {}}}
  7: {score: 1, queues: {q: {}}}
"""


@pytest.mark.parametrize("pool_id", ["first", "merged", "alias", "labelled", "7"])
def test_a_proposal_is_written_into_one_pool_whatever_it_shares(tmp_path, pool_id):
    (path := tmp_path / "pool-stream.yaml").write_text(SHARED)
    before = load(path)
    text = with_settings(before, pool_id, {"score": "2 * views", "half_life": None, "max_age": "3h"}, {"views": 0})
    after = parse(text).pools
    assert [name for name, rules in before.pools.items() if rules.version != after[name].version] == [pool_id]
    assert (after[pool_id].score, after[pool_id].half_life_ms, after[pool_id].max_age_ms) == (
        "2 * views",
        0,
        10_800_000,
    )
    assert "# a guess" in text


def test_an_audit_without_verdicts_is_warned_of():
    assert "violating_verdicts" in str(config("audit: {share: 0.02}").warnings)
    assert not config("audit: {share: 0.02}", "violating_verdicts: remove").warnings


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("half_life: 0", "half_life"),
        ("half_life: 24", "half_life"),
        ("half_life: 366d", "the limit is 365d"),
        ("audit: {share: 0}", "for no audit, remove `audit`"),
        ("audit: {share: 2}", "0.5"),
        ("audit: 0.02", "audit"),
        ("audit: {}", "share"),
    ],
)
def test_mistakes_are_named(line, error):
    with pytest.raises(UsageError, match=error):
        config(line)
