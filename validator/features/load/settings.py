"""The deployment's settings that bound what a server can take."""

import os

from validator.calls.trial import Trial
from validator.core.deployment import Resources
from validator.features.facts import Facts
from validator.serving.configs import Batching

THREAD_FLAGS = {"grpc": "grpc_max_threads", "rest": "rest_api_num_threads"}
CORES = os.cpu_count() or 1
DEFAULT_THREADS = 4 * CORES  # for either protocol, if the server's machine is like this one


def threads(facts: Facts, protocol: str) -> int:
    given = facts.command_line.number(THREAD_FLAGS[protocol]) if facts.command_line else 0
    return given if given > 0 else DEFAULT_THREADS


def limits(facts: Facts) -> Resources:
    """The user's, or else those of a Pod template."""
    given, own = facts.deployment.resources, facts.image.info.resources if facts.image else Resources()
    return Resources(memory=given.memory or own.memory, cpus=given.cpus or own.cpus)


def batching_of(facts: Facts, trial: Trial) -> Batching | None:
    return next((served.batching for served in facts.models if served.model is trial.model), None)
