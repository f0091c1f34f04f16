"""`pool-stream run`"""

from enum import StrEnum
from typing import Annotated

import typer

from pool_stream.cli.common import DEFAULT_CONFIG, ConfigOption


class LogFormat(StrEnum):
    AUTO = "auto"
    JSON = "json"
    TEXT = "text"


def command(
    config: ConfigOption = DEFAULT_CONFIG,
    worker_id: Annotated[
        str | None,
        typer.Option(
            envvar="POOL_STREAM_WORKER_ID",
            metavar="ID",
            help="Unique among running workers. One that survives restarts makes recovery from a crash quicker.",
        ),
    ] = None,
    http: Annotated[
        str | None,
        typer.Option(
            envvar="POOL_STREAM_HTTP",
            metavar="ADDRESS",
            help="HOST:PORT for metrics, health and the status page, in place of the file's `http`; or off.",
        ),
    ] = None,
    log_format: Annotated[LogFormat, typer.Option(help="auto is text on a terminal, else JSON.")] = LogFormat.AUTO,
) -> None:
    """Run a worker. Start as many as you like with the same file.

    It reloads `pools` when the file changes or on SIGHUP. SIGTERM finishes the round and leaves the group.
    """
    from pool_stream.cli.process import serve
    from pool_stream.config.loader import load

    as_json = None if log_format is LogFormat.AUTO else log_format is LogFormat.JSON
    serve(load(config), worker_id, as_json=as_json, http=http)
