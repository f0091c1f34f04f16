"""A copy of a configuration file with some of one pool's settings changed. Its comments and variables stay."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from pool_stream.config.loader import parse, read_text
from pool_stream.config.model import Config
from pool_stream.domain.errors import UsageError
from pool_stream.domain.records.events import Labels
from pool_stream.domain.wording import shown


def with_settings(config: Config, pool_id: str, settings: Mapping[str, str | None], more_labels: Labels) -> str:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(read_text(config.path))
    key = next((key for key in document["pools"] if str(key) == pool_id), None)
    if key is None:
        raise UsageError(f"{config.path}: pool {shown(pool_id)} is not written out by that name; edit it by hand")
    pool = _own(_own(document, "pools"), key)
    for name, value in settings.items():
        if value is not None or name in pool:
            pool[name] = value and value.replace("${", "$${")
    if more_labels:
        pool["labels"] = pool.get("labels") or CommentedMap()
        _own(pool, "labels").update(more_labels)
    text = io.StringIO()
    yaml.dump(document, text)
    _check(config, parse(text.getvalue(), config.path), pool_id if settings else None)
    return text.getvalue()


def _own(parent: Any, key: Any) -> Any:
    """A copy in its place, as an anchor on it or around it may make it another pool's too."""
    parent[key] = parent[key].copy()
    parent[key].yaml_set_anchor(None)
    return parent[key]


def _check(before: Config, after: Config, pool_id: str | None) -> None:
    for other, rules in before.pools.items():
        if other != pool_id and (other not in after.pools or after.pools[other].version != rules.version):
            raise UsageError(f"{before.path}: a rewritten copy would change pool {shown(other)}; edit it by hand")
