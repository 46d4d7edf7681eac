"""What the watchdog runs when the validator has died: `reaper RUNTIME RUN` removes that run's containers."""

import sys
import time
from contextlib import suppress

from validator.core.errors import UnavailableError
from validator.runtimes.docker.containers import remove_run
from validator.runtimes.docker.engine import connect


def reap(runtime: str, run: str) -> None:
    # More than once: the daemon may have been in the middle of a create.
    for pause in (0, 2, 5):
        time.sleep(pause)
        with suppress(UnavailableError), connect(runtime) as engine, engine.errors("clean up"):
            remove_run(engine, run)


if __name__ == "__main__":
    reap(*sys.argv[1:])
