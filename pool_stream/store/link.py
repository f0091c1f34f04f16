"""The way to one Redis deployment. Calls to a server that is down fail at once; a thread waits for it to return."""

import threading
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import redis

from pool_stream.domain.errors import PoolStreamError
from pool_stream.store import topology
from pool_stream.store.topology import Address, show

_CHECK_HEALTHY_S = 5.0
_CHECK_TROUBLED_S = 0.25


class StoreTrouble(PoolStreamError):
    """A call failed, and may or may not have taken effect. `kind` is unreachable, unsafe, full, busy or error."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass(eq=False)
class Node:
    link: "Link"
    address: Address
    connections: redis.ConnectionPool
    trouble: tuple[str, str] | None = None
    info: dict[str, Any] = field(default_factory=dict)

    def fail(self, error: Exception) -> StoreTrouble:
        self.trouble = self.link.unreachable(show(self.address), error)
        self.link.look_again()
        return StoreTrouble(*self.trouble)

    def client(self) -> Any:
        return redis.Redis(connection_pool=self.connections)


class Link:
    """Safe to share between threads."""

    def __init__(self, url: str, role: str = "primary") -> None:
        self.role = role
        self._topology = topology.parse(url)
        self._nodes: dict[Address, Node] = {}
        self._routes: tuple[list[int], list[tuple[int, Node]]] = ([], [])  # first slots; (last slot, node)
        self._lost = ("unreachable", "Redis has not been reached yet")
        self._wake = threading.Event()
        self._closed = threading.Event()
        self._check()
        threading.Thread(target=self._watch, name=f"redis-{role}", daemon=True).start()

    def node(self, slot: int) -> Node:
        firsts, routes = self._routes
        index = bisect_right(firsts, slot) - 1
        if index < 0 or slot > routes[index][0]:
            self.look_again()
            raise StoreTrouble(*self._lost)
        node = routes[index][1]
        if node.trouble:
            raise StoreTrouble(*node.trouble)
        return node

    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(node for _, node in self._routes[1]))

    def trouble(self) -> StoreTrouble | None:
        troubles = [node.trouble for node in self.nodes()] or [self._lost]
        return next((StoreTrouble(*trouble) for trouble in troubles if trouble), None)

    def is_full(self) -> bool:
        """At `maxmemory` or nearly, when last seen."""
        return any(0 < 0.95 * node.info.get("maxmemory", 0) < node.info.get("used_memory", 0) for node in self.nodes())

    def look_again(self) -> None:
        self._wake.set()

    def unreachable(self, where: str, error: Exception) -> tuple[str, str]:
        setting = "redis.url" if self.role == "primary" else "redis.standby.url"
        refused = isinstance(error, redis.AuthenticationError | redis.exceptions.NoPermissionError)
        mend = f"Check the user and password in {setting}" if refused else f"Check that it runs, and {setting}"
        return "unreachable", f"Redis ({self.role}) at {where} can't be used: {str(error).rstrip('.')}. {mend}."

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
        routed = self.nodes()
        try:
            ranges = sorted(self._topology.discover([node.address for node in routed if not node.trouble]))
        except redis.RedisError as error:
            self._lost = self.unreachable(", ".join(map(show, self._topology.seeds)), error)
            for node in routed:
                self._examine(node)
            return
        for address in {address for _, _, address in ranges}:
            if address not in self._nodes:
                self._nodes[address] = Node(self, address, self._topology.connections(address))
            self._examine(self._nodes[address])
        self._lost = ("unreachable", f"Redis Cluster ({self.role}) has slots that no node serves. Mend the cluster.")
        self._routes = [first for first, _, _ in ranges], [(last, self._nodes[address]) for _, last, address in ranges]

    def _examine(self, node: Node) -> None:
        where = show(node.address)
        try:
            node.info = info = node.client().info()
        except redis.RedisError as error:
            node.trouble = self.unreachable(where, error)
            return
        policy, version = info.get("maxmemory_policy", "noeviction"), str(info.get("redis_version", "7"))
        if policy != "noeviction":
            node.trouble = (
                "unsafe",
                f"Redis at {where} has maxmemory-policy {policy}, which deletes single keys behind a pool's back. "
                "Run CONFIG SET maxmemory-policy noeviction there. If it has evicted any keys, also flush it: "
                "pools are rebuilt from Kafka.",
            )
        elif int(version.partition(".")[0]) < 7:
            node.trouble = ("unsafe", f"Redis at {where} is version {version}. Use Redis 7.0 or later, or Valkey.")
        elif info.get("loading") or info.get("role") == "slave":
            state = "it is still loading its data" if info.get("loading") else "it is a replica"
            node.trouble = self.unreachable(where, redis.ConnectionError(state))
        else:
            node.trouble = None
