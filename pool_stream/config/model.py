"""A validated configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pool_stream.domain.decoding import Source
from pool_stream.domain.rules import PoolRules


@dataclass(frozen=True, slots=True)
class Topics:
    recalls: tuple[Source, ...]
    outcomes: tuple[Source, ...]
    journal: str
    drops: str
    dead_letters: str
    create: bool = True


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
    warnings: tuple[str, ...] = ()
