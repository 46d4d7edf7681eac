"""The deployment's settings that bound what a server can take."""

import os

from validator.features.facts import Facts

THREAD_FLAGS = {"grpc": "grpc_max_threads", "rest": "rest_api_num_threads"}
CORES = os.cpu_count() or 1
DEFAULT_THREADS = 4 * CORES  # for either protocol, if the server's machine is like this one


def threads(facts: Facts, protocol: str) -> int:
    given = facts.command_line.number(THREAD_FLAGS[protocol]) if facts.command_line else 0
    return given if given > 0 else DEFAULT_THREADS
