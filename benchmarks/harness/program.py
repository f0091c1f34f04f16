"""A benchmark as a command: its common options, and its figures beside their targets."""

import argparse
import operator
import os
import platform
import signal
import sys
from pathlib import Path

import orjson
from rich.console import Console

from benchmarks.harness.checks import Failed
from benchmarks.harness.servers import VARIABLES, start_servers
from pool_stream.demo.servers.programs import FLAVORS, KAFKA_VERSION
from pool_stream.domain.errors import PoolStreamError

_HOLDS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


def positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"{text} is not above 0")
        return value

    return number


def progress(text):
    print(text, file=sys.stderr, flush=True)


class Program:
    def __init__(self, name, method, *, own_redis=False):
        self.name, self.figures, self.details = name, [], {}
        self.console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 140)
        parser = argparse.ArgumentParser(f"python -m benchmarks.{name}", None, method)
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        self._parser, self.option = parser, parser.add_argument
        self.option("--scale", type=positive(float), default=1.0, help="multiplies the sizes; targets are set for 1")
        self.option("--redis", choices=FLAVORS, help="start a private one of this kind")
        self.option("--out", type=Path, default=Path("build/bench"), help="the folder for the results")
        self._own_redis = own_redis
        existing = VARIABLES[0] if own_redis else f"{' and '.join(VARIABLES)}, whose figures then include other clients"
        self.option("--existing-servers", action="store_true", help=f"use {existing}")

    def choice(self, *flags, among, default=None):
        self.option(*flags, nargs="+", choices=among, default=list(default or among))

    def scaled(self, size):
        return max(1, round(size * self.options.scale))

    def figure(self, what, value, unit="", bound=None, target=None):
        met = None if bound is None else _HOLDS[bound](value, target)
        self.figures.append({"what": what, "value": value, "unit": unit, "bound": bound, "target": target, "met": met})
        shown = f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.2f}"
        verdict = "" if bound is None else f"{'met' if met else 'MISSED':7}{bound} {target:,}"
        print(f"{what:64}{shown:>11} {unit:5} {verdict}".rstrip(), flush=True)

    def save(self):
        results = {"setting": self.setting, "figures": self.figures} | self.details
        (self.options.out / f"{self.name}.json").write_bytes(orjson.dumps(results, option=orjson.OPT_INDENT_2))

    def run(self, measure):
        """Calls `measure(self, servers)`. A missed target is shown; only work that was not done gives status 1."""
        options = self.options = self._parser.parse_args()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            options.out.mkdir(parents=True, exist_ok=True)
            with start_servers(options.redis, options.existing_servers, self._own_redis) as servers:
                self.setting = {
                    "cores": os.cpu_count(),
                    "load": round(os.getloadavg()[0], 1),
                    "python": platform.python_version(),
                    "kafka": "existing" if options.existing_servers else KAFKA_VERSION,
                    "store": servers.redis_version(),
                    "scale": options.scale,
                }
                progress(", ".join(f"{key} {value}" for key, value in self.setting.items()))
                measure(self, servers)
            self.save()
        except (Failed, PoolStreamError, OSError) as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            sys.exit(130)

    def run_parts(self, parts):
        """Like `run`, for several measurements by name, among which `--only` chooses."""

        def measure(_, servers):
            for name in self.options.only:
                parts[name](self, servers)

        self.choice("--only", among=parts)
        self.run(measure)
