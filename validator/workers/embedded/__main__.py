"""The command line. `--help` and `--version` are answered before anything heavy is loaded."""

import os
import signal
import sys
import threading

from . import flags, installation
from .log import log
from .status import ServingError

_FAILURE = 255


def main(arguments: list[str]) -> int:
    try:
        options = flags.parse(arguments)
    except flags.FlagError as error:
        for complaint in error.args:
            log.error("%s", complaint)
        print(flags.usage(), end="")
        return _FAILURE
    if options["version"]:
        version = installation.version()
        print(f"TensorFlow ModelServer: {version}\nTensorFlow Library: {version}")
        return 0
    if options.unknown:
        print(f"unknown argument: {options.unknown[0]}\n{flags.usage()}", end="", flush=True)
    for name in options.unimplemented():
        print(f"Flag --{name} is not implemented by this server.", file=sys.stderr, flush=True)
    return _serve(options)


def _serve(options: flags.ServerOptions) -> int:
    try:
        installation.expose_messages()
        from .server import serving

        with serving(options):
            threading.Event().wait()
    except ServingError as error:
        print(f"Failed to start server. Error: {error}")
    return _FAILURE


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    exit_code = main(sys.argv[1:])
    sys.stdout.flush()
    os._exit(exit_code)  # An orderly exit would wait for TensorFlow's and gRPC's threads.
