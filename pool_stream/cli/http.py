"""Connects a worker to its HTTP server."""

import errno
import threading
from dataclasses import replace

import structlog

from pool_stream.admin.status import read_status
from pool_stream.config.secrets import redactor
from pool_stream.domain.errors import UsageError
from pool_stream.domain.status import Status
from pool_stream.kafka.watermarks import Lookup
from pool_stream.web import server, site
from pool_stream.web.board import Board
from pool_stream.worker.telemetry import health
from pool_stream.worker.telemetry.export import Exporter
from pool_stream.worker.worker import Worker

log = structlog.get_logger()

TOP_ITEMS = 10


def expose(worker: Worker, address: tuple[str, int]) -> None:
    redact = redactor(worker.rules.config)

    def read(pool_id: str | None) -> Status | None:
        config = worker.rules.config
        stores = worker.stores
        if not stores or (pool_id is not None and pool_id not in config.pools):
            return None
        kafka = worker.lag.latest if worker.lag else Lookup(trouble="This worker has not reached Kafka yet.")
        if pool_id is not None:
            config = replace(config, pools={pool_id: config.pools[pool_id]})
        # No path shows labels or payloads, since the server has no login.
        return read_status(config, stores, kafka, top=0 if pool_id is None else TOP_ITEMS, quote_records=False)

    def report_fault(error: Exception) -> None:
        worker.reporter.troubles.report(
            "page", f"The status page can't be read: {redact(repr(error))}. Please report this."
        )

    board = Board(read)
    sources = site.Sources(
        worker.worker_id,
        Exporter(worker).text,
        lambda: health.why_not_alive(worker),
        lambda: [redact(reason) for reason in health.why_not_ready(worker)],
        board,
    )
    host = f"[{address[0]}]" if ":" in address[0] else address[0]
    try:
        port = server.start(address, site.routes(sources))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise UsageError(
                f"can't listen on {host}:{address[1]}: {str(error.strerror).partition(' (')[0]}. "
                "Set `http`, or --http, to an address of this machine, such as 127.0.0.1:9464."
            ) from None
        log.warning(
            f"{host}:{address[1]} is taken, perhaps by another worker. This one works without metrics, health checks "
            "and status page. To have them, start it with --http and another port."
        )
        return
    threading.Thread(target=board.keep_history, args=(report_fault,), name="history", daemon=True).start()
    log.info("serving the status page and metrics", url=f"http://{host}:{port}/")
