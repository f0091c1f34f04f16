"""A worker as a process: its identity, signals and logs."""

import re
import secrets
import signal
import socket
import threading
from collections.abc import Callable
from typing import NoReturn

import structlog

from pool_stream.cli.http import expose
from pool_stream.clock import Clock, wall_clock
from pool_stream.config import logs, values
from pool_stream.config.model import Config
from pool_stream.config.secrets import redactor
from pool_stream.domain.errors import PoolStreamError, UsageError
from pool_stream.worker.garbage import collect_seldom
from pool_stream.worker.watchdog import exit_at_once, exit_when_stuck
from pool_stream.worker.worker import Worker

log = structlog.get_logger()


def serve(
    config: Config,
    worker_id: str | None,
    *,
    as_json: bool | None,
    http: str | None = None,
    now: Callable[[], int] = wall_clock,
) -> NoReturn:
    try:
        address = config.http if http is None else values.address(http)
    except ValueError:
        raise UsageError("--http takes HOST:PORT, such as 127.0.0.1:9465, or `off`.") from None
    if worker_id is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", worker_id):
        raise UsageError("--worker-id takes 1 to 100 letters, digits, dots, dashes and underscores.")
    logs.configure(redactor(config), as_json=as_json)
    for warning in config.warnings:
        log.warning(warning)
    worker = Worker(config, worker_id or f"{socket.gethostname()}-{secrets.token_hex(4)}", Clock(now))
    if address:
        expose(worker, address)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(worker, "stop_asked", True))
    signal.signal(signal.SIGHUP, lambda *_: setattr(worker.rules, "reload_asked", True))
    threading.Thread(target=exit_when_stuck, args=(lambda: worker.turned_at,), name="watchdog", daemon=True).start()
    collect_seldom()
    try:
        worker.run()
    except PoolStreamError as error:
        log.error(str(error))
        exit_at_once(2 if isinstance(error, UsageError) else 1)
    except Exception:
        log.exception("the worker has a fault and stops; nothing is lost, and it can be started again")
        exit_at_once(1)
    exit_at_once(0)
