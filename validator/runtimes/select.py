"""Which runtime a deployment gets. Engines are imported only once chosen."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from validator.core.deployment import Cluster, Deployment
from validator.core.errors import UsageError
from validator.core.text import did_you_mean, listing
from validator.runtimes.apptainer.program import is_installed as apptainer_is_installed
from validator.runtimes.apptainer.reference import is_apptainer_form
from validator.runtimes.docker.endpoints import docker_is_installed, podman_is_installed
from validator.runtimes.interface import Runtime

if TYPE_CHECKING:
    from validator.runtimes.docker.engine import DockerEngine

RUNTIMES = ("auto", "docker", "podman", "apptainer", "singularity", "kubernetes", "process", "embedded")


def select_runtime(deployment: Deployment) -> Runtime:
    """Looks at paths, PATH and the environment, and at nothing else. Build a definition first."""
    _refuse_contradictions(deployment)
    name, image = deployment.runtime, deployment.image
    if name == "kubernetes":
        from validator.runtimes.kubernetes.runtime import KubernetesRuntime

        return KubernetesRuntime(image and image.removeprefix("docker://"), deployment.cluster)
    if image is None:
        from validator.runtimes.process import ProcessRuntime

        return ProcessRuntime(_program(deployment.server_binary) if deployment.server_binary else None)
    notes: tuple[str, ...] = ()
    if name == "auto":
        name, reason = choose_engine(image)
        notes = (f"Picked the {name} runtime: {reason}.",)
    if name in ("apptainer", "singularity"):
        from validator.runtimes.apptainer.runtime import ApptainerRuntime

        return ApptainerRuntime(image, prefer=name, notes=notes)
    from validator.runtimes.docker.runtime import DockerRuntime

    return DockerRuntime(image.removeprefix("docker://"), name, notes)


def choose_engine(image: str | None = None) -> tuple[str, str]:
    """What `auto` means for this image, and why."""
    if image and (_needs_apptainer(image) or (is_apptainer_form(image) and apptainer_is_installed())):
        return "apptainer", "the image is in one of Apptainer's forms"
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

    if runtime not in ("auto", "docker", "podman"):
        raise UsageError(f"This needs Docker or Podman, not --runtime {runtime}.")
    name = choose_engine()[0] if runtime == "auto" else runtime
    return connect("podman" if name == "podman" else "docker")


def _refuse_contradictions(deployment: Deployment) -> None:
    name, image = deployment.runtime, deployment.image
    if name not in RUNTIMES:
        fix = did_you_mean(name, RUNTIMES) or f"The runtimes are {listing(RUNTIMES, len(RUNTIMES))}."
        raise UsageError(f"There is no runtime {name!r}.", fix)
    if image is not None and not image.strip():
        raise UsageError("--image is empty.", "Name an image, or leave --image out for the embedded server.")
    if deployment.cluster != Cluster() and name != "kubernetes":
        raise UsageError("The cluster options apply only to Kubernetes.", "Add --runtime kubernetes.")
    if deployment.server_binary:
        if image is not None or deployment.definition:
            raise UsageError("--server-binary runs a program in place of an image.", "Give only one of them.")
        if name not in ("auto", "process"):
            raise UsageError(f"--server-binary cannot be used with --runtime {name}.", "Leave --runtime out.")
    elif name == "process":
        raise UsageError("--runtime process needs a program to run.", "Give --server-binary.")
    elif image is None:
        if name not in ("auto", "embedded", "kubernetes"):  # a Pod template may name the image
            raise UsageError(f"--runtime {name} needs an image.", "Give --image.")
    elif name == "embedded":
        raise UsageError("The embedded server uses no image.", "Leave out --image or --runtime.")
    elif name in ("docker", "podman", "kubernetes") and _needs_apptainer(image):
        raise UsageError(f"The {name} runtime cannot run {image}.", "Use --runtime apptainer.")


def _needs_apptainer(image: str) -> bool:
    """Any engine can pull what docker:// names."""
    return is_apptainer_form(image) and not image.startswith("docker://")


def _program(path: Path) -> str:
    """A path, or a bare name to look for on PATH."""
    if not path.exists() and len(path.parts) == 1 and (found := shutil.which(path)):
        path = Path(found)
    if not path.is_file():
        raise UsageError(f"--server-binary {path} {'is no file' if path.exists() else 'does not exist'}.")
    if not os.access(path, os.X_OK):
        raise UsageError(f"--server-binary {path} is not executable.", "Run chmod +x on it.")
    return str(path.absolute())
