"""A validated configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pool_stream.domain.records.sources import Source
from pool_stream.domain.rules import PoolRules

Key = tuple[str, ...]  # the path to a setting

MOST_REPLICAS = 3


@dataclass(frozen=True, slots=True)
class Topics:
    recalls: tuple[Source, ...]
    outcomes: tuple[Source, ...]
    journal: str
    drops: str
    dead_letters: str
    checkpoints: str
    create: bool = True
    replicas: int | None = None  # without it, as many as the cluster allows, up to MOST_REPLICAS
    min_insync_replicas: int | None = None


@dataclass(frozen=True, slots=True)
class Standby:
    url: str = field(repr=False)
    capacity_fraction: float = 0.1


@dataclass(frozen=True, slots=True)
class Config:
    path: Path
    name: str
    kafka: Mapping[str, str] = field(repr=False)
    redis_url: str = field(repr=False)
    standby: Standby | None
    topics: Topics
    http: tuple[str, int] | None
    pools: Mapping[str, PoolRules]
    version: str  # a short hash over every pool's rules
    schema_registry: Mapping[str, str | float] = field(default_factory=dict, repr=False)  # empty if there is none
    warnings: tuple[str, ...] = ()
    lines: Mapping[Key, int] = field(default_factory=dict, repr=False, compare=False)

    def locate(self, *key: str) -> str:
        """`file:line` of a setting, such as ("kafka", "linger.ms"), or of the nearest section that is written."""
        return locate(self.path, self.lines, key)


def locate(path: Path, lines: Mapping[Key, int], key: Key) -> str:
    for end in range(len(key), -1, -1):
        if key[:end] in lines:
            return f"{path}:{lines[key[:end]]}"
    return str(path)
