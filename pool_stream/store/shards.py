"""Where one pool lives in one store."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pool_stream.domain.pool import ranking, shares
from pool_stream.domain.rules import PoolRules
from pool_stream.store import codec, scripts
from pool_stream.store.jobs import Call
from pool_stream.store.link import PRIMARY, Link
from pool_stream.store.messages import Read, ReadReply
from pool_stream.store.scripts import Q, R, Script

Key = tuple[str, str]  # of a pool's copy: the store's role and the pool id

_LARGE_SHARD = 1_000_000  # items
_HUGE_SHARD = 4_000_000
_SPARE_WORK = 500
_stamps = random.Random()  # seeded by the system, whatever a program does with the shared one


@dataclass(frozen=True)
class Shard:
    link: Link
    index: int
    slot: int
    keys: tuple[str, str]
    rules: PoolRules  # with its share of each bound

    @property
    def capacity(self) -> int:
        return self.rules.capacity

    def step(self, usual: int) -> int:
        """How many entries one script may handle. In a large shard each one misses the cache, and takes far longer."""
        if self.capacity > _HUGE_SHARD:
            return usual // 8
        return usual // 4 if self.capacity > _LARGE_SHARD else usual

    def call(self, script: Script[Q, R], request: Q) -> Call[R]:
        return Call(self.link, self.slot, script, self.keys, script.pack(request))

    def bounds(self) -> dict[str, Any]:
        """The fields that `messages.Addition` adds."""
        rules = self.rules
        return {
            "bounded": ranking.EVICTED_FIRST,
            "capacity": rules.capacity,
            "spare_work": self.step(_SPARE_WORK),
            "limits": {
                "evicted": rules.remember,
                "unmatched": rules.unmatched_ids,
                "groups": rules.unmatched_ids,
                "kept": rules.kept_items,
            },
            "remembered_in": ranking.REMEMBERED_IN,
            "order_names": ranking.NAMES_BY_CODE,
        }

    def read(
        self,
        fields: list[bytes],
        partitions: list[str],
        *,
        groups: Sequence[bytes] = (),
        whole: bool = False,
        is_live: bool = False,
    ) -> Call[ReadReply]:
        orders = ranking.MUST_REVIEW.name, ranking.EVICTED_FIRST
        return self.call(scripts.READ, Read(fields, list(groups), partitions, is_live, *orders, self.capacity, whole))


@dataclass(frozen=True, eq=False)
class StoredPool:
    link: Link
    name: str  # of the deployment
    rules: PoolRules
    fraction: float = 1.0  # of the pool's capacity

    @property
    def is_primary(self) -> bool:
        """Only the primary has an outbox: what a standby evicts for lack of room is still in the pool."""
        return self.link.role == PRIMARY

    @property
    def audits(self) -> bool:
        return self.is_primary and self.rules.audit_share > 0

    @cached_property
    def key(self) -> Key:
        """Stays the same through a reload."""
        return self.link.role, self.rules.pool_id

    @cached_property
    def shards(self) -> list[Shard]:
        shards = []
        own_rules = self.rules if self.audits else replace(self.rules, audit_share=0)
        for index, rules in enumerate(shares.of_shards(own_rules, self.fraction)):
            tag = codec.shard_tag(rules.pool_id, index, rules.shards)
            key = f"{self.name}:{{{tag}}}"
            shards.append(Shard(self.link, index, codec.slot_of(tag), (key, f"{key}:absent"), rules))
        return shards

    def step(self, usual: int) -> int:
        return self.shards[0].step(usual)

    def alteration(self, now: int) -> dict[str, Any]:
        """The fields of `messages.Alteration`."""
        return {
            "now": now,
            "stamp": f"{_stamps.getrandbits(64):x}",  # random, as a counter would repeat itself after a rollback
            "has_outbox": self.is_primary,
            "rules_version": self.rules.version,
            "segment_size": self.rules.segment_size,
            "fairness_window": self.rules.fairness.window_ms if self.rules.fairness else 0,
            "stale_before": now - self.rules.max_age_ms,
            "audits": self.audits,
        }
