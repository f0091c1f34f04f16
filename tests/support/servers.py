"""Deployments beyond one plain server, each made of real local processes. Use them in a `with`."""

from contextlib import ExitStack, suppress
from itertools import combinations, cycle

import redis
import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives import serialization
from redis.backoff import NoBackoff
from redis.retry import Retry

from pool_stream.demo.servers import LocalKafka, LocalRedis
from pool_stream.demo.servers.process import HOST
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

SLOTS = 16384
TIMEOUT_S = 30
USER = "pool-stream"
PASSWORD = "test-only-Pa55word"
QUICK_REPLICATION = {"repl-diskless-sync-delay": 0, "repl-ping-replica-period": 1}


def connect(node):
    return redis.Redis.from_url(node.url, protocol=2, retry=Retry(NoBackoff(), 0), socket_timeout=TIMEOUT_S)


def ask(node, *command):
    with connect(node) as client:
        return client.execute_command(*command)


def replication(node):
    """The replication section of a node's INFO; empty while the node is down."""
    with suppress(redis.ConnectionError):
        return ask(node, "INFO", "replication")
    return {}


def is_linked_replica(node):
    return replication(node).get("master_link_status") == "up"


def issue_certificate(folder):
    """Return the files of a new authority, and of a key with its certificate for this machine."""
    authority = trustme.CA()
    ca_file, server_file = folder / "ca.pem", folder / "server.pem"
    authority.cert_pem.write_to_path(ca_file)
    certificate = authority.issue_cert(HOST, "localhost")
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(  # The only form of key that Kafka reads.
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    server_file.write_bytes(pkcs8 + certificate.cert_chain_pems[0].bytes())
    return ca_file, server_file


class Deployment:
    """Whatever `_start` has made is removed at the end, also if it fails halfway."""

    def __enter__(self):
        with ExitStack() as self._parts:
            self._start()
            self._parts = self._parts.pop_all()
        return self

    def __exit__(self, *_):
        self._parts.close()

    def _own(self, server):
        self._parts.callback(server.close)
        return server


class RedisClusterServers(Deployment):
    """Three primaries with `replicas` each. `nodes` are LocalRedis servers, the first primaries in front."""

    PRIMARIES = 3

    def __init__(self, replicas=0, *, flavor=None, config=None):
        self._size = self.PRIMARIES * (1 + replicas)
        self._flavor = flavor
        self._config = {
            **QUICK_REPLICATION,
            "cluster-enabled": "yes",
            "cluster-node-timeout": 2000,
            "cluster-replica-validity-factor": 0,
            "cluster-allow-replica-migration": "no",
            **(config or {}),
        }

    def _start(self):
        self.nodes = [self._start_node(epoch) for epoch in range(1, self._size + 1)]
        self._ids = {node: ask(node, "CLUSTER", "MYID") for node in self.nodes}
        primaries, replicas = self.nodes[: self.PRIMARIES], self.nodes[self.PRIMARIES :]
        self.url = "redis+cluster://" + ",".join(node.address for node in primaries)
        for index, node in enumerate(primaries):
            first, end = (SLOTS * edge // self.PRIMARIES for edge in (index, index + 1))
            ask(node, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for node, other in combinations(self.nodes, 2):
            ask(node, "CLUSTER", "MEET", HOST, other.port, other.config["cluster-port"])
        self.wait_until_whole()
        for replica, primary in zip(replicas, cycle(primaries)):
            ask(replica, "CLUSTER", "REPLICATE", self._ids[primary])
        wait_for(lambda: all(map(is_linked_replica, replicas)), "the replicas' first copy")
        wait_for(
            lambda: all(ask(node, "CLUSTER", "NODES").count(b"slave") == len(replicas) for node in self.nodes),
            "every node to know of the replicas",
        )

    def _start_node(self, epoch):
        node = self._own(LocalRedis(self._config, flavor=self._flavor))
        node.config["cluster-port"] = node.reserve_port()
        node.start()
        ask(node, "CLUSTER", "SET-CONFIG-EPOCH", epoch)
        return node

    def wait_until_whole(self):
        """All nodes must be running."""
        wait_for(
            lambda: all(b"cluster_state:ok" in ask(node, "CLUSTER", "INFO") for node in self.nodes), "a whole cluster"
        )

    def primaries(self):
        return [node for node in self.nodes if replication(node).get("role") == "master"]

    def owner(self, slot):
        """The node that serves `slot`, in the view of the first running primary."""
        ranges = ask(self.primaries()[0], "CLUSTER", "SLOTS")
        (port,) = (primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def migrate_slot(self, slot, to_node, midway=lambda: None):
        """Move a slot key by key. `midway` runs once, when half of the keys have moved."""
        source = self.owner(slot)
        ask(to_node, "CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[to_node])
        self._move_keys(slot, source, to_node, ask(source, "CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
        midway()
        while left := ask(source, "CLUSTER", "COUNTKEYSINSLOT", slot):
            self._move_keys(slot, source, to_node, left)
        for node in dict.fromkeys([to_node, source, *self.primaries()]):
            ask(node, "CLUSTER", "SETSLOT", slot, "NODE", self._ids[to_node])

    @staticmethod
    def _move_keys(slot, source, target, count):
        with connect(source) as client:
            for key in client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, count):
                client.migrate(HOST, target.port, [key], 0, TIMEOUT_S * 1000)


class SentinelServers(Deployment):
    """Two `nodes` and three `sentinels`. `primary` and `replica` follow the failovers."""

    NAME = "pools"

    def __init__(self, *, flavor=None, config=None, down_after_ms=1000):
        self._flavor = flavor
        self._down_after_ms = down_after_ms
        self._config = {
            **QUICK_REPLICATION,
            "user replica": "on nopass +@all",
            "masteruser": "replica",
            "masterauth": "any",
            **(config or {}),
        }

    def _start(self):
        primary = self._parts.enter_context(LocalRedis(self._config, flavor=self._flavor))
        following = {**self._config, "replicaof": f"{HOST} {primary.port}"}
        replica = self._parts.enter_context(LocalRedis(following, flavor=self._flavor))
        self.nodes = [primary, replica]
        wait_for(lambda: is_linked_replica(replica), "the replica's first copy")
        self.sentinels = [self._start_sentinel(primary) for _ in range(3)]
        self.url = f"redis+sentinel://{','.join(sentinel.address for sentinel in self.sentinels)}/{self.NAME}"
        wait_for(lambda: all(map(self._knows_everyone, self.sentinels)), "the sentinels to meet")

    def _start_sentinel(self, primary):
        config = {
            "sentinel monitor": f"{self.NAME} {HOST} {primary.port} 2",
            "sentinel down-after-milliseconds": f"{self.NAME} {self._down_after_ms}",
            "sentinel failover-timeout": f"{self.NAME} 3000",
        }
        sentinel = self._parts.enter_context(LocalRedis(config, flavor=self._flavor, sentinel=True))
        ask(sentinel, "SENTINEL", "DEBUG", "INFO-PERIOD", 500, "PUBLISH-PERIOD", 250)
        return sentinel

    def _view(self, sentinel):
        with connect(sentinel) as client:
            return client.info("sentinel")["master0"]

    def _knows_everyone(self, sentinel):
        view = self._view(sentinel)
        return (view["slaves"], view["sentinels"]) == (1, len(self.sentinels))

    @property
    def primary(self):
        address = self._view(self.sentinels[0])["address"]
        return next(node for node in self.nodes if node.address == address)

    @property
    def replica(self):
        primary = self.primary
        return next(node for node in self.nodes if node is not primary)

    def wait_for_replica(self):
        """Return once the replica has all that was written so far."""
        primary, replica = self.primary, self.replica
        wait_for(lambda: is_linked_replica(replica), "the replica's link")
        written = replication(primary)["master_repl_offset"]
        wait_for(lambda: replication(replica)["slave_repl_offset"] >= written, "the replica to catch up")

    def cut_replication(self):
        """Earlier writes are on both nodes; later ones stay on the primary, so `fail_over` loses them."""
        self.wait_for_replica()
        primary = self.primary
        ask(primary, "ACL", "SETUSER", "replica", "off")
        # Sentinel won't promote a replica whose link has long been down. This resets that clock, and keeps the data.
        with connect(self.replica) as client:
            client.pipeline().replicaof("NO", "ONE").replicaof(HOST, primary.port).execute()

    def fail_over(self):
        """Kill the primary and wait for the sentinels to promote the replica. Returns the dead node, to `start`."""
        old, new = self.primary, self.replica
        old.kill()
        wait_for(lambda: all(self._view(each)["address"] == new.address for each in self.sentinels), "the failover")
        return old


class SecureRedis(Deployment):
    """TLS only, and one ACL user with `rules`. `url` has the credentials; `ca_file` vouches for the server."""

    def __init__(self, rules="~* &* +@all", *, flavor=None):
        self._rules = rules
        self._flavor = flavor
        self.user, self.password = USER, PASSWORD

    def _start(self):
        self.server = self._own(LocalRedis(flavor=self._flavor))
        self.ca_file, server_file = issue_certificate(self.server.folder)
        self.server.config |= {
            "port": 0,
            "tls-port": self.server.port,
            "tls-cert-file": f'"{server_file}"',
            "tls-key-file": f'"{server_file}"',
            "tls-auth-clients": "no",
            "user default": "off",
            f"user {USER}": f"on >{PASSWORD} {self._rules}",
        }
        self.server.start()
        self.url = f"rediss://{USER}:{PASSWORD}@{self.server.address}/0"


class SecureKafka(Deployment):
    """SASL_SSL at `bootstrap`, for a SCRAM user who may do nothing but what `allow` grants.

    `client_properties` log that user in. Clients of `admin_bootstrap` need no login and may do anything.
    """

    MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")

    def __init__(self, mechanism="SCRAM-SHA-512"):
        self._mechanism = mechanism
        self.user, self.password = USER, PASSWORD

    def _start(self):
        logins = [f"--add-scram={mechanism}=[name={USER},password={PASSWORD}]" for mechanism in self.MECHANISMS]
        self.broker = self._own(LocalKafka(format_options=logins))
        self.ca_file, server_file = issue_certificate(self.broker.folder)
        self.bootstrap = f"{HOST}:{self.broker.add_listener('SECURE', 'SASL_SSL')}"
        self.admin_bootstrap = self.broker.bootstrap
        login_module = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        self.broker.properties |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": server_file,
            "sasl.enabled.mechanisms": ",".join(self.MECHANISMS),
            **{f"listener.name.secure.{each.lower()}.sasl.jaas.config": login_module for each in self.MECHANISMS},
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        self.broker.start()
        self.client_properties = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.ca_file),
            "sasl.mechanism": self._mechanism,
            "sasl.username": USER,
            "sasl.password": PASSWORD,
        }

    def allow(self, resource_type, prefix, *operations):
        """Grant operations on the names that start with `prefix`: `allow("TOPIC", name, "READ", "WRITE")`."""
        resource = ResourceType[resource_type], prefix, ResourcePatternType.PREFIXED
        grants = {
            AclBinding(*resource, f"User:{USER}", "*", AclOperation[operation], AclPermissionType.ALLOW)
            for operation in operations
        }
        admin = AdminClient({"bootstrap.servers": self.admin_bootstrap})
        for created in admin.create_acls(list(grants)).values():
            created.result(TIMEOUT_S)
        query = AclBindingFilter(*resource, None, None, AclOperation.ANY, AclPermissionType.ANY)
        wait_for(lambda: grants <= set(admin.describe_acls(query).result(TIMEOUT_S)), "the broker to apply the ACLs")


class ProxiedKafka(Deployment):
    """Clients of `bootstrap` stay behind `proxy`. Those of `direct_bootstrap`, and the broker itself, never meet it."""

    def __init__(self, properties=None):
        self._properties = properties

    def _start(self):
        self.broker = self._own(LocalKafka(self._properties))
        self.proxy = self._parts.enter_context(Proxy())
        self.proxy.target_port = self.broker.add_listener("PROXIED", "PLAINTEXT", advertised_port=self.proxy.port)
        self.broker.start()
        self.bootstrap, self.direct_bootstrap = self.proxy.address, self.broker.bootstrap
