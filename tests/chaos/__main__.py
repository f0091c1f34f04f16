"""`make chaos`: one seeded campaign. Its last line has the totals, as JSON."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import pool_stream
from tests.chaos.campaign import deal, run_campaign
from tests.chaos.faults import FAULTS
from tests.chaos.stores import STORES

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=30, help="how many to inject")
parser.add_argument("--store", choices=STORES, default="single")
parser.add_argument("--rate", type=int, default=400, help="records a second on the recall topic")
parser.add_argument("--only", nargs="+", choices=FAULTS, metavar="FAULT", help=f"of: {', '.join(FAULTS)}")
options = parser.parse_args()
if unfit := [name for name in options.only or () if options.store not in FAULTS[name].stores]:
    parser.error(f"{unfit[0]} needs --store {' or '.join(FAULTS[unfit[0]].stores)}")

signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended too
say, folder = partial(print, flush=True), Path(tempfile.mkdtemp(prefix="pool-stream-chaos-"))
say(f"Testing {Path(pool_stream.__file__).parent}. The workers' logs are in {folder}, and are kept if it fails.")
episodes = deal(options.seed, options.store, options.faults, options.only)
try:
    totals = run_campaign(folder, options.seed, options.store, episodes, options.rate, say)
except AssertionError as failure:
    sys.exit(f"FAILED with seed {options.seed} on {options.store}: {failure}")
shutil.rmtree(folder)
say(json.dumps(totals))
