"""Runs many conversations with Redis side by side.

A job is a generator: it yields a list of script calls and is sent their replies, or has StoreTrouble thrown into it.
The calls of many jobs share one write to each server, so 1,000 pools cost about the round trips of one.
"""

import time
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from functools import lru_cache
from math import ceil
from typing import Any, Generic, NamedTuple, TypeVar

import hiredis
import redis

from pool_stream.store import fitness, scripts
from pool_stream.store.link import Link, Node, StoreTrouble
from pool_stream.store.scripts import R, Script
from pool_stream.store.topology import show

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
_pack_command: Callable[[Any], bytes] = hiredis.pack_command
_MAX_GROUPS = 8  # each takes a connection to each server
_JOBS_FOR_A_GROUP = 12
_OPENINGS_KEPT = 20_000


class Call(NamedTuple, Generic[R]):
    link: Link
    slot: int
    script: Script[Any, R]
    keys: tuple[str, ...]
    request: bytes


Job = Generator[list[Call[Any]], list[Any], T]


def ask(calls: list[Call[R]]) -> Job[list[R]]:
    """The simplest job. Others use it with `yield from`, which gives their replies a type."""
    return (yield calls)


class Pipeline(Generic[K, T]):
    """Jobs under way. Between its methods their requests are with Redis, and the caller is free to work."""

    def __init__(self, jobs: Mapping[K, Job[T]]) -> None:
        self._results: dict[K, Any] = dict.fromkeys(jobs)
        keyed = list(jobs.items())
        count = min(_MAX_GROUPS, ceil(len(jobs) / _JOBS_FOR_A_GROUP))
        self._groups = [_Group(keyed[index::count], self._results) for index in range(count)]

    def go_on_to_writes(self) -> None:
        """Those take Redis longest, and so are the ones to do other work beside."""
        while reading := [group for group in self._groups if group.waiting and not group.exchange.writes]:
            for group in reading:
                group.step()

    def finish(self) -> dict[K, T | StoreTrouble]:
        while unfinished := [group for group in self._groups if group.waiting]:
            for group in unfinished:
                group.step()
        return self._results


class _Group(Generic[K, T]):
    """Jobs that take each turn together. Redis runs one group's calls while Python works out the next one's."""

    def __init__(self, jobs: list[tuple[K, Job[T]]], results: dict[K, T | StoreTrouble]) -> None:
        self._results = results
        self.waiting: list[tuple[K, Job[T], int, int]] = []
        self._turn((key, job, None) for key, job in jobs)

    def step(self) -> None:
        replies = self.exchange.replies()
        self._turn((key, job, replies[start:end]) for key, job, start, end in self.waiting)

    def _turn(self, resumed: Iterable[tuple[K, Job[T], Any]]) -> None:
        calls: list[Call[Any]] = []
        waiting = []
        for key, job, replies in resumed:
            try:
                asked = _resume(job, replies)
            except StopIteration as stop:
                self._results[key] = stop.value
            except StoreTrouble as error:
                self._results[key] = error
            else:
                waiting.append((key, job, len(calls), len(calls) + len(asked)))
                calls += asked
        self.waiting = waiting
        self.exchange = _Exchange(calls)


def _resume(job: Job[T], replies: Any) -> list[Call[Any]]:
    for reply in replies or ():
        if isinstance(reply, StoreTrouble):
            return job.throw(reply)
    return job.send(replies)


def run_all(jobs: Mapping[K, Job[T]]) -> dict[K, T | StoreTrouble]:
    return Pipeline(jobs).finish()


def run(job: Job[T]) -> T:
    result = run_all({None: job})[None]
    if isinstance(result, StoreTrouble):
        raise result
    return result


class _Sent(NamedTuple):
    node: Node
    pool: redis.ConnectionPool
    connection: Any
    indexes: list[int]  # of the calls
    at: float


class _Exchange:
    """Calls that have been sent."""

    def __init__(self, calls: list[Call[Any]]) -> None:
        self._calls = calls
        self._replies: list[Any] = [None] * len(calls)
        self._sent: list[_Sent] = []
        by_node: dict[Node, list[int]] = {}
        for index, call in enumerate(self._calls):
            try:
                by_node.setdefault(call.link.node(call.slot), []).append(index)
            except StoreTrouble as trouble:
                self._replies[index] = trouble
        for node, indexes in by_node.items():
            self._send_to(node, indexes)

    @property
    def writes(self) -> bool:
        return any(call.script.writes for call in self._calls)

    def replies(self) -> list[Any]:
        """For each call, its reply or a StoreTrouble."""
        for sent in self._sent:
            # Without this, a server that hangs would be waited for once by each group.
            if trouble := sent.node.failure_since(sent.at):
                self._give_up(sent, StoreTrouble(*trouble))
                continue
            try:
                self._receive_all(sent)
            except redis.RedisError as error:
                self._give_up(sent, sent.node.fail(error))
            else:
                sent.node.release(sent.pool, sent.connection)
        return self._replies

    def _send_to(self, node: Node, indexes: list[int]) -> None:
        at = time.monotonic()
        pool = node.connections
        connection = None
        try:
            connection = pool.get_connection()
            self._send(connection, indexes)
        except redis.RedisError as error:
            self._give_up(_Sent(node, pool, connection, indexes, at), node.fail(error))
        else:
            self._sent.append(_Sent(node, pool, connection, indexes, at))

    def _receive_all(self, sent: _Sent) -> None:
        unknown = self._receive(sent.node, sent.connection, sent.indexes)
        if unknown:  # a restart or failover empties the script cache
            for script in scripts.ALL:
                sent.connection.send_command("SCRIPT", "LOAD", script.source)
                sent.connection.read_response()
            self._send(sent.connection, unknown)
            self._receive(sent.node, sent.connection, unknown)

    def _send(self, connection: Any, indexes: list[int]) -> None:
        parts: list[bytes] = []
        for index in indexes:
            call = self._calls[index]
            parts += (_opening(call.script.sha, call.keys), b"%d\r\n" % len(call.request), call.request, b"\r\n")
        connection.send_packed_command([b"".join(parts)], check_health=False)

    def _receive(self, node: Node, connection: Any, indexes: list[int]) -> list[int]:
        unknown = []
        for index in indexes:
            try:
                text, binary = connection.read_response()
            except redis.ResponseError as error:
                self._replies[index] = _explain(node, self._calls[index], error)
                if isinstance(error, redis.exceptions.NoScriptError):
                    unknown.append(index)
            else:
                self._replies[index] = self._calls[index].script.unpack(text, binary)
        return unknown

    def _give_up(self, sent: _Sent, trouble: StoreTrouble) -> None:
        if sent.connection:
            sent.connection.disconnect()
            sent.node.release(sent.pool, sent.connection)
        for index in sent.indexes:
            self._replies[index] = trouble


@lru_cache(maxsize=_OPENINGS_KEPT)
def _opening(sha: str, keys: tuple[str, ...]) -> bytes:
    """A call's command up to the length of its request. That may have megabytes, which hiredis would copy again."""
    return _pack_command(("EVALSHA", sha, len(keys), *keys, b"")).removesuffix(b"0\r\n\r\n")


def _explain(node: Node, call: Call[Any], error: redis.ResponseError) -> StoreTrouble:
    where = f"Redis ({node.link.role}) at {show(node.address)}"
    errors = redis.exceptions
    if isinstance(error, errors.OutOfMemoryError):
        node.full_at = time.monotonic()
        return StoreTrouble(
            "full",
            f"{where} is at maxmemory: recalls wait in Kafka and dispatch goes on. Raise maxmemory or lower capacity.",
        )
    if isinstance(error, errors.MovedError) and node.link.topology.kind == "single":
        return node.fail(node.link.topology.wrong_kind(node.address, "cluster"))
    if isinstance(error, fitness.SLOT_IS_ELSEWHERE):
        node.link.look_again()
        return StoreTrouble("busy", f"{where} does not serve slot {call.slot} just now; the cluster is changing.")
    if isinstance(error, errors.ReadOnlyError | errors.MasterDownError) or str(error).startswith("BUSY"):
        return node.fail(error)
    if not isinstance(error, errors.NoScriptError):
        node.link.look_again()  # a command may have been taken away, and then no more scripts must run
    return StoreTrouble("error", f"{where} refused the {call.script.name} script: {error}")
