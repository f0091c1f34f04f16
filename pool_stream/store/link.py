"""The way to one Redis deployment. Calls to a server that is down fail at once; a thread waits for it to return.

An address can come to lead to another server while connections to the old one stay open. That one may be a replica
now, or hang, or go on as a primary that no one else uses. So each check is made on a new connection, and a node drops
all its connections when a call or a check fails, when a check meets another server, and when they are old.
"""

import math
import threading
import time
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import redis

from pool_stream.domain.errors import PoolStreamError
from pool_stream.store import fitness, topology
from pool_stream.store.topology import Address, Unfit, show

_CHECK_HEALTHY_S = 5.0
_CHECK_TROUBLED_S = 0.25
_CONNECTION_LIFE_S = 30.0  # for servers that INFO does not tell apart
_FULL_FOR_S = 10.0  # after a refusal at maxmemory

PRIMARY = "primary"
STANDBY = "standby"

Trouble = tuple[str, str]  # the arguments of a StoreTrouble


class StoreTrouble(PoolStreamError):
    """A call failed, and may or may not have taken effect. `kind` is unreachable, unsafe, full, busy or error."""

    def __init__(self, kind: str, message: str, done: object = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.done = done  # what the job had achieved before

    def after(self, done: object) -> "StoreTrouble":
        """A copy, since many jobs may share one trouble."""
        return type(self)(self.kind, str(self), done)


class PoolIsFull(StoreTrouble):
    """Of must-review items. Nothing is wrong with Redis."""


@dataclass(eq=False)
class Node:
    link: "Link"
    address: Address
    connections: redis.ConnectionPool
    trouble: Trouble | None = None
    info: dict[str, Any] = field(default_factory=dict)
    full_at: float = -math.inf
    _renewed_at: float = field(default_factory=time.monotonic)
    _last_failure: tuple[float, Trouble | None] = (-math.inf, None)

    def fail(self, error: Exception) -> StoreTrouble:
        trouble = self.link.describe(show(self.address), error)
        self.set_trouble(trouble)
        self.link.look_again()
        return StoreTrouble(*trouble)

    def set_trouble(self, trouble: Trouble) -> None:
        self.trouble = trouble
        self._last_failure = (time.monotonic(), trouble)
        self._renew_connections()

    def set_healthy(self, info: dict[str, Any]) -> None:
        is_another_server = info.get("run_id") != self.info.get("run_id")
        if is_another_server or time.monotonic() - self._renewed_at >= _CONNECTION_LIFE_S:
            self._renew_connections()
        self.info = info
        self.trouble = None

    def failure_since(self, moment: float) -> Trouble | None:
        """Also if it has recovered: what was sent before then may have gone to a server that hangs."""
        failed_at, trouble = self._last_failure
        return trouble if failed_at >= moment else None

    def release(self, pool: redis.ConnectionPool, connection: Any) -> None:
        if pool is not self.connections:
            connection.disconnect()
        pool.release(connection)

    def is_full(self) -> bool:
        """At `maxmemory` or nearly, when last seen. Where INFO does not say, a refusal does."""
        is_nearly_full = 0 < 0.95 * self.info.get("maxmemory", 0) < self.info.get("used_memory", 0)
        was_refused = "maxmemory" not in self.info and time.monotonic() - self.full_at < _FULL_FOR_S
        return is_nearly_full or was_refused

    def client(self) -> Any:
        return redis.Redis(connection_pool=self.connections)

    def _renew_connections(self) -> None:
        """Those in use belong to other threads, which close them in `release`."""
        old = self.connections
        self.connections = self.link.topology.connections(self.address)
        self._renewed_at = time.monotonic()
        old.disconnect(inuse_connections=False)


class Link:
    """Safe to share between threads. Servers are tried on keys that start with `name`."""

    def __init__(self, url: str, role: str = PRIMARY, name: str = "pool-stream") -> None:
        self.role = role
        self.topology = topology.parse(url)
        # Why Sentinel or the Cluster could not be asked. The last known servers are used meanwhile.
        self.discovery_failure: StoreTrouble | None = None
        self._name = name
        self._nodes: dict[Address, Node] = {}
        self._routes: tuple[list[int], list[tuple[int, Node]]] = ([], [])  # first slots; (last slot, node)
        self._lost = ("unreachable", "Redis has not been reached yet")
        self._wake = threading.Event()
        self._closed = threading.Event()
        self._check()
        threading.Thread(target=self._watch, name=f"redis-{role}", daemon=True).start()

    @property
    def setting(self) -> str:
        return "redis.url" if self.role == PRIMARY else "redis.standby.url"

    def node(self, slot: int) -> Node:
        firsts, routes = self._routes
        index = bisect_right(firsts, slot) - 1
        if index < 0 or slot > routes[index][0]:
            self.look_again()
            raise StoreTrouble(*self._lost)
        node = routes[index][1]
        if trouble := node.trouble:
            raise StoreTrouble(*trouble)
        return node

    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(node for _, node in self._routes[1]))

    def trouble(self) -> StoreTrouble | None:
        troubles = [node.trouble for node in self.nodes()] or [self._lost]
        return next((StoreTrouble(*trouble) for trouble in troubles if trouble), None)

    def is_full(self) -> bool:
        return any(node.is_full() for node in self.nodes())

    def look_again(self) -> None:
        self._wake.set()

    def describe(self, where: str, error: Exception) -> Trouble:
        if isinstance(error, topology.WrongKind):
            mend = f"Set {self.setting} to {error.url}, and keep any login and options"
            return "unsafe", f"Redis ({self.role}) at {error.where} is {error.found}. {mend}."
        if isinstance(error, Unfit):
            return error.kind, str(error)
        refused = isinstance(error, redis.AuthenticationError | redis.exceptions.NoPermissionError)
        mend = "Check the user and password in" if refused else "Check that it runs, and"
        reason = str(error).rstrip(".")
        return "unreachable", f"Redis ({self.role}) at {where} can't be used: {reason}. {mend} {self.setting}."

    def close(self) -> None:
        self._closed.set()
        self._wake.set()

    def _watch(self) -> None:
        while not self._closed.wait(_CHECK_TROUBLED_S):
            if not self.trouble():
                self._wake.wait(_CHECK_HEALTHY_S)
            self._wake.clear()
            if not self._closed.is_set():
                self._check()
        for node in self._nodes.values():
            node.connections.disconnect()

    def _check(self) -> None:
        firsts, routes = self._routes
        try:
            ranges = sorted(self.topology.discover([node.address for node in self.nodes() if not node.trouble]))
        except Exception as error:  # also an answer that can't be read: it must not end the thread that checks
            self._lost = self.describe(", ".join(map(show, self.topology.seeds)), error)
            self.discovery_failure = StoreTrouble(*self._lost)
            ranges = [(first, last, node.address) for first, (last, node) in zip(firsts, routes, strict=True)]
        else:
            unserved = f"Redis Cluster ({self.role}) has slots that no node serves. Mend the cluster."
            self._lost = ("unreachable", unserved)
            self.discovery_failure = None
        for address, slots in {address: (first, last) for first, last, address in ranges}.items():
            if address not in self._nodes:
                self._nodes[address] = Node(self, address, self.topology.connections(address))
            self._examine(self._nodes[address], fitness.trial_key(self._name, *slots))
        self._routes = [first for first, _, _ in ranges], [(last, self._nodes[address]) for _, last, address in ranges]

    def _examine(self, node: Node, trial_key: str) -> None:
        fresh = self.topology.connections(node.address)
        client: Any = redis.Redis(connection_pool=fresh)
        try:
            info = client.info()
            fitness.require_kind(self.topology, node.address, client, info, self._name)
            fitness.require_settings(node.address, info)
            self._try_scripts(node, client, trial_key)
        except Exception as error:  # as above
            node.set_trouble(self.describe(show(node.address), error))
        else:
            node.set_healthy(info)
        finally:
            fresh.disconnect()

    def _try_scripts(self, node: Node, client: Any, trial_key: str) -> None:
        try:
            fitness.require_scripts(node.address, client, trial_key)
        except fitness.SLOT_IS_ELSEWHERE:
            # In a Cluster that says nothing of the node's other slots, and the next check tries again.
            if self.topology.kind != "cluster":
                raise
