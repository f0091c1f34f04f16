"""`pool-stream check`."""

from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json
from pool_stream.domain.errors import PoolStreamError

_STYLES = {"ok": "green", "warning": "yellow", "error": "red"}


def command(
    offline: Annotated[bool, typer.Option("--offline", help="Check only the file; connect to nothing.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Check the configuration, then Kafka, the topics and Redis."""
    from dataclasses import replace

    from pool_stream.admin.check import check
    from pool_stream.cli.display import console, text
    from pool_stream.config.loader import load
    from pool_stream.config.secrets import redactor

    loaded = load(config)
    output = console()
    findings = []
    redact = redactor(loaded)
    for finding in check(loaded, offline=offline):
        finding = replace(finding, message=redact(finding.message))
        findings.append(finding)
        if not as_json:
            level = text(f"{finding.level:8}", _STYLES[finding.level])
            output.print(level + text(f"{finding.subject}: {finding.message}"))
    errors = sum(finding.level == "error" for finding in findings)
    if as_json:
        print_json({"ok": not errors, "findings": findings})
    if errors:
        raise PoolStreamError(f"{errors:,} of the checks failed; each says how to mend it")
