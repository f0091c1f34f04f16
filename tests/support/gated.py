"""`pool-stream`, whose backfills read nothing until the file BACKFILL_AFTER exists."""

import os
import time
from pathlib import Path

from pool_stream.cli.app import main
from pool_stream.worker.recovery.backfill import Backfill

if __name__ == "__main__":
    ungated = Backfill.run

    def gated(backfill):
        while not Path(os.environ["BACKFILL_AFTER"]).exists():
            time.sleep(0.05)
        ungated(backfill)

    Backfill.run = gated
    main()
