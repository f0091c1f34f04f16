"""Nothing that a release offered has gone away."""

import json
import shutil
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from tests.support.deployment import Deployment
from tests.upgrade import surface
from tests.upgrade.releases import CURRENT, Version
from tests.upgrade.surface import Surface, losses
from tests.upgrade.tour import Tour

EVERY_KEY = Path(__file__).with_name("every-key.yaml")

# Runs in the release, whose modules never move. Prints the keys that it knows and the given file does not set.
UNSET_KEYS = """
import sys
from pydantic import BaseModel
from ruamel.yaml import YAML
from pool_stream.config import settings

def keys(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set(value if isinstance(value, dict) else ()).union(*map(keys, members))

sections = [one for one in vars(settings).values() if isinstance(one, type) and issubclass(one, BaseModel)]
known = {key for section in sections for key in section.model_fields}
assert "dedup_ttl" in known
print(*known - keys(YAML().load(open(sys.argv[1]))))
"""

command_line = cache(surface.command_line)


def assert_nothing_lost(earlier, later):
    lost = losses(earlier, later)
    assert not lost, "\n".join(lost)


def test_commands_and_flags_remain(release):
    offered = command_line(release)
    assert {"flag run --http from $POOL_STREAM_HTTP", "flag replay --no-wait", "flag top -n"} <= offered.keys()
    assert_nothing_lost(offered, command_line(CURRENT))


def test_schemas_keep_their_fields_and_values(release):
    offered = surface.schemas(release)
    assert {"schema recall.payload", "schema drops.drops[].reason = evicted"} <= offered.keys()
    assert_nothing_lost(offered, surface.schemas(CURRENT))


@pytest.mark.timeout(480)  # two deployments, and some thirty commands
def test_json_fields_routes_metrics_and_records_remain(release, tmp_path, name, kafka_bootstrap, own_redis):
    def tour(version, label, earlier=None):
        folder = tmp_path / label
        folder.mkdir()
        with closing(Deployment(folder, f"{name}-{label}", kafka_bootstrap, own_redis.url)) as deployment:
            return Tour(version, deployment, earlier).take()

    offered = tour(release, "old")
    with_json = {flag.split()[0] for flag in command_line(release).names("flag ") if flag.endswith(" --json")}
    assert {field.split()[0] for field in offered.names("--json of ")} == with_json
    assert {"/", "/healthz", "/status.js"} <= offered.names("route ")
    assert "--json of verify .violations.double_dispatch.examples[].message" in offered

    current = tour(CURRENT, "new", offered)
    assert_nothing_lost(offered, current)
    assert current.names("record ") == offered.names("record "), "a pool with no new key writes no new field"


def test_a_file_with_every_key_is_accepted_and_keeps_its_rules_versions(
    release, monkeypatch, name, kafka_bootstrap, redis_url, own_redis
):
    variables = {"NAME": name, "KAFKA": kafka_bootstrap, "REDIS": redis_url, "STANDBY": own_redis.url}
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert release.python("-c", UNSET_KEYS, EVERY_KEY).split() == [], f"add these keys to {EVERY_KEY.name}"

    def rules_versions(version):
        status = json.loads(version.run("status", "--json", "-c", EVERY_KEY))
        return status["rules_version"], {pool_id: one["rules_version"] for pool_id, one in status["pools"].items()}

    assert rules_versions(CURRENT) == rules_versions(release)


def test_the_check_names_what_an_altered_release_has_lost(release, tmp_path):
    altered = Version(source=tmp_path, packages=tmp_path)
    shutil.copytree(release.packages / "pool_stream", tmp_path / "pool_stream")
    edits = [("cli/prune.py", '"--yes"', '"--sure"'), ("cli/run.py", "POOL_STREAM_HTTP", "POOL_STREAM_ADDRESS")]
    for module, old, new in edits:
        path = tmp_path / "pool_stream" / module
        path.write_text(path.read_text().replace(old, new))

    assert losses(command_line(release), command_line(altered)) == [
        "flag prune --yes is gone",
        "flag run --http from $POOL_STREAM_HTTP is gone",
    ]


@pytest.mark.parametrize(
    ("later", "lost"),
    [
        ({"size": 2.5, "items": [{"id": "b", "rank": 1}], "new": True}, []),
        ({"size": None, "items": [{"id": "b"}]}, []),
        ({"size": "1", "items": [{"id": "b"}]}, ["status.size has lost number"]),
        ({"size": 1, "items": [{"item_id": "b"}]}, ["status.items[].id is gone"]),
    ],
)
def test_a_field_may_be_added_but_not_renamed_or_retyped(later, lost):
    before = Surface()
    before.add_json("status", {"size": 1, "items": [{"id": "a"}]})
    after = Surface()
    after.add_json("status", later)
    assert losses(before, after) == lost
