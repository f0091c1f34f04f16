"""What an operator's commands ask of a Redis server outside any pool: a trial, and keys that no pool uses."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import redis

from pool_stream.store import fitness, scripts
from pool_stream.store.link import Link, Node, StoreTrouble
from pool_stream.store.topology import show

_SCAN_STEP = 1000


@dataclass(frozen=True, slots=True)
class ShardKeys:
    node: Node
    pool_id: str
    shards: int
    keys: list[bytes]


def try_scripts(node: Node, key: str) -> None:
    """Raises StoreTrouble unless the server takes every script, and runs their commands beside this key."""
    with _asking(node, "run a script") as client:
        fitness.require_scripts(node.address, client, f"{key}:trial")
        for script in scripts.ALL:
            client.script_load(script.source)


def unused_shards(link: Link, name: str, in_use: Collection[tuple[str, int]]) -> list[ShardKeys]:
    """The deployment's shards whose pool id and shard count are not in use. Other keys are never listed."""
    if trouble := link.trouble():
        raise trouble
    of_shard = re.compile(re.escape(name.encode()) + rb":\{([\w%.~-]+):\d+/(\d+)(?::\d+)?\}")
    pattern = re.sub(r"([*?\[\]\\])", r"\\\1", name) + ":{*"
    found: dict[tuple[Node, bytes, str, int], set[bytes]] = defaultdict(set)
    for node in link.nodes():
        with _asking(node, "list its keys") as client:
            for key in client.scan_iter(pattern, count=_SCAN_STEP):
                if (match := of_shard.match(key)) and (pool := (unquote(match[1]), int(match[2]))) not in in_use:
                    found[node, match[0], *pool].add(key)
    return [ShardKeys(node, pool_id, shards, sorted(keys)) for (node, _, pool_id, shards), keys in found.items()]


def remove(shard: ShardKeys) -> None:
    """In one command: if its pool is configured again, half a shard would pass for a whole one."""
    with _asking(shard.node, "remove keys") as client:
        client.unlink(*shard.keys)


@contextmanager
def _asking(node: Node, doing: str) -> Iterator[Any]:
    try:
        yield node.client()
    except redis.ResponseError as error:
        is_denied = isinstance(error, redis.exceptions.NoPermissionError)
        mend = "Grant the permissions in docs/security.md" if is_denied else "Try again when that is mended"
        where = f"Redis ({node.link.role}) at {show(node.address)}"
        raise StoreTrouble("error", f"{where} refused to {doing}: {str(error).rstrip('.')}. {mend}.") from None
    except redis.RedisError as error:
        raise node.fail(error) from None
