"""A stand-in for the validator that the tests can kill: `owner_process RUNTIME IMAGE WORD`."""

import sys
import time

from tests.runtimes.support import await_line, shell
from tests.support.runtimes import Target
from validator.core.deadline import Deadline
from validator.runtimes.host import owner

if __name__ == "__main__":
    name, image, word = sys.argv[1:]
    with Target(name, image).prepared() as (runtime, _):
        launch = shell(runtime, "echo up; while :; do busybox sleep 1; done", f"server-{word}")
        with runtime.start(launch, Deadline(120)) as instance:
            await_line(instance, "up")
            print(owner.mark(), flush=True)
            time.sleep(120)
