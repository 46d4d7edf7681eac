"""The table of runtimes, and which one a deployment gets. An engine is imported only once it is chosen.

This is the one module of the package that knows of TF Serving: it tells each runtime what that needs.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from validator.core.deployment import Cluster, Deployment
from validator.core.errors import UsageError
from validator.core.text import did_you_mean, listing
from validator.runtimes.apptainer.engine import is_installed as apptainer_is_installed
from validator.runtimes.apptainer.reference import is_apptainer_form
from validator.runtimes.docker.endpoints import docker_is_installed, podman_is_installed
from validator.runtimes.interface import Runtime
from validator.serving.hosting import EMBEDDED_SERVER, HOST_ENV, leaked_variables

if TYPE_CHECKING:
    from validator.runtimes.docker.engine import DockerEngine


class Runs(Enum):
    """What a deployment gives a runtime to run."""

    IMAGE = auto()  # one that any engine can pull
    APPTAINER_IMAGE = auto()  # a SIF, a sandbox or one of Apptainer's transports
    SERVER_BINARY = auto()
    NOTHING = auto()


class Builder(Enum):
    DOCKER = auto()
    APPTAINER = auto()


@dataclass(frozen=True)
class RuntimeEntry:
    make: Callable[[Deployment, tuple[str, ...]], Runtime]  # given the notes for the report
    accepts: tuple[Runs, ...]
    builder: Builder | None = None
    takes_cluster: bool = False


def _automatic(deployment: Deployment, notes: tuple[str, ...]) -> Runtime:
    if deployment.image is None:
        name = "process" if deployment.server_binary else "embedded"
    else:
        name, reason = choose_engine(deployment.image)
        notes = (f"Picked the {name} runtime: {reason}.",)
    return RUNTIMES[name].make(replace(deployment, runtime=name), notes)


def _docker(deployment: Deployment, notes: tuple[str, ...]) -> Runtime:
    from validator.runtimes.docker.runtime import DockerRuntime

    assert deployment.image
    return DockerRuntime(deployment.image.removeprefix("docker://"), deployment.runtime, notes)


def _apptainer(deployment: Deployment, notes: tuple[str, ...]) -> Runtime:
    from validator.runtimes.apptainer.runtime import ApptainerRuntime

    assert deployment.image
    return ApptainerRuntime(deployment.image, deployment.runtime, leaked_variables, notes)


def _kubernetes(deployment: Deployment, _notes: tuple[str, ...]) -> Runtime:
    from validator.runtimes.kubernetes.runtime import KubernetesRuntime

    image = deployment.image and deployment.image.removeprefix("docker://")
    return KubernetesRuntime(image, deployment.cluster)


def _host(deployment: Deployment, _notes: tuple[str, ...]) -> Runtime:
    from validator.runtimes.host.runtime import HostRuntime

    program = _program(deployment.server_binary) if deployment.server_binary else EMBEDDED_SERVER
    return HostRuntime(deployment.runtime, program, leaked_variables, HOST_ENV)


RUNTIMES: Mapping[str, RuntimeEntry] = {
    "auto": RuntimeEntry(_automatic, tuple(Runs)),
    "docker": RuntimeEntry(_docker, (Runs.IMAGE,), Builder.DOCKER),
    "podman": RuntimeEntry(_docker, (Runs.IMAGE,), Builder.DOCKER),
    "apptainer": RuntimeEntry(_apptainer, (Runs.IMAGE, Runs.APPTAINER_IMAGE), Builder.APPTAINER),
    "singularity": RuntimeEntry(_apptainer, (Runs.IMAGE, Runs.APPTAINER_IMAGE), Builder.APPTAINER),
    # A Pod template may name the image.
    "kubernetes": RuntimeEntry(_kubernetes, (Runs.IMAGE, Runs.NOTHING), takes_cluster=True),
    "process": RuntimeEntry(_host, (Runs.SERVER_BINARY,)),
    "embedded": RuntimeEntry(_host, (Runs.NOTHING,)),
}


def select_runtime(deployment: Deployment) -> Runtime:
    """Looks at paths, PATH and the environment, and at nothing else. Build a definition first."""
    _refuse_contradictions(deployment)
    return RUNTIMES[deployment.runtime].make(deployment, ())


def builder_of(runtime: str) -> Builder | None:
    return RUNTIMES[runtime].builder if runtime in RUNTIMES else None


def choose_engine(image: str | None = None) -> tuple[str, str]:
    """What `auto` means for this image, and why."""
    if image and (_needs_apptainer(image) or (is_apptainer_form(image) and apptainer_is_installed())):
        return "apptainer", "the image is a file or a reference in Apptainer's format"
    if docker_is_installed():
        return "docker", "Docker is installed"
    if podman_is_installed():
        return "podman", "Podman is installed, and Docker is not"
    if apptainer_is_installed():
        return "apptainer", "Apptainer is installed, and neither Docker nor Podman is"
    return "docker", "no container engine was found"


def select_engine(runtime: str = "auto") -> "DockerEngine":
    """A connection to Docker or Podman, to use in a `with` block. Raises UnavailableError."""
    from validator.runtimes.docker.engine import connect

    if runtime == "auto":
        return connect(choose_engine()[0])
    if builder_of(runtime) is not Builder.DOCKER:
        raise UsageError(f"This needs Docker or Podman, not --runtime {runtime}.")
    return connect(runtime)


def _refuse_contradictions(deployment: Deployment) -> None:
    name, image = deployment.runtime, deployment.image
    if name not in RUNTIMES:
        fix = did_you_mean(name, RUNTIMES) or f"The runtimes are {listing(RUNTIMES, len(RUNTIMES))}."
        raise UsageError(f"There is no runtime {name!r}.", fix)
    entry = RUNTIMES[name]
    if image is not None and not image.strip():
        raise UsageError("--image is empty.", "Name an image, or leave --image out for the embedded server.")
    if deployment.cluster != Cluster() and not entry.takes_cluster:
        raise UsageError(
            "--namespace, --context and --model-claim apply only to Kubernetes.",
            "Add --runtime kubernetes.",
        )
    if deployment.server_binary and (image is not None or deployment.definition):
        raise UsageError(
            "--server-binary runs a program in place of an image.", "Leave out --server-binary, or the image."
        )
    given = _what_runs(deployment)
    if deployment.pull == "always" and image is None and not entry.takes_cluster:
        raise UsageError("--pull always has no effect: there is no image to pull.", "Leave --pull out.")
    if given in entry.accepts:
        return
    if given is Runs.SERVER_BINARY:
        raise UsageError(f"--server-binary cannot be used with --runtime {name}.", "Leave --runtime out.")
    if Runs.SERVER_BINARY in entry.accepts:
        raise UsageError(f"--runtime {name} needs a program to run.", "Give --server-binary.")
    if given is Runs.NOTHING:
        raise UsageError(f"--runtime {name} needs an image.", "Give --image.")
    if Runs.IMAGE in entry.accepts:
        raise UsageError(f"The {name} runtime cannot run {image}.", "Use --runtime apptainer.")
    raise UsageError(f"The {name} server uses no image.", "Leave out --image or --runtime.")


def _what_runs(deployment: Deployment) -> Runs:
    if deployment.server_binary:
        return Runs.SERVER_BINARY
    if deployment.image is None:
        return Runs.NOTHING
    return Runs.APPTAINER_IMAGE if _needs_apptainer(deployment.image) else Runs.IMAGE


def _needs_apptainer(image: str) -> bool:
    """Any engine can pull what docker:// names."""
    return is_apptainer_form(image) and not image.startswith("docker://")


def _program(path: Path) -> Path:
    """A path, or a bare name to look for on PATH."""
    if not path.exists() and len(path.parts) == 1 and (found := shutil.which(path)):
        path = Path(found)
    if not path.is_file():
        raise UsageError(f"--server-binary {path} {'is not a file' if path.exists() else 'does not exist'}.")
    if not os.access(path, os.X_OK):
        raise UsageError(f"--server-binary {path} is not executable.", "Run chmod +x on it.")
    return path.absolute()
