"""Checks of Redis: that each server answers, is set up safely, lets this user run the scripts, and has room."""

from collections.abc import Iterator

from pool_stream.admin.check import memory
from pool_stream.admin.check.findings import Finding
from pool_stream.config.model import Config
from pool_stream.store import inspection, topology
from pool_stream.store.link import Link, Node, StoreTrouble
from pool_stream.store.shards import StoredPool
from pool_stream.store.stores import Stores


def validate_urls(config: Config) -> None:
    topology.parse(config.redis_url)
    if config.standby:
        topology.parse(config.standby.url)


def check(config: Config) -> Iterator[Finding]:
    with Stores(config) as stores:
        copies = [copy for rules in config.pools.values() for copy in stores.copies(rules)]
        usable = []
        for link in stores.links:
            found = list(_servers(link, [copy for copy in copies if copy.link is link]))
            yield from found
            if all(finding.level == "ok" for finding in found):
                usable.append(link)
        yield from memory.check([copy for copy in copies if copy.link in usable])


def _servers(link: Link, copies: list[StoredPool]) -> Iterator[Finding]:
    subject = f"redis {link.role}"
    try:
        if trouble := link.trouble():
            raise trouble
        keys = {link.node(shard.slot): shard.keys[0] for copy in copies for shard in copy.shards}
        yield from (_server(subject, node, key) for node, key in keys.items())
    except StoreTrouble as trouble:
        yield Finding("error", subject, str(trouble))


def _server(subject: str, node: Node, key: str) -> Finding:
    where, info = topology.show(node.address), node.info
    if denied := inspection.denied_commands(node, key):
        message = f"At {where} this user may not run {', '.join(denied)} on the pools' keys."
        return Finding("error", subject, f"{message} Grant the permissions in docs/security.md.")
    server = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info.get('redis_version')}"
    return Finding("ok", subject, f"{server} at {where} evicts no keys and allows the scripts.")
