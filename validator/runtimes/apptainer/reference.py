"""The ways of naming an image to Apptainer."""

import os
from pathlib import Path

REGISTRIES = ("docker://", "oras://", "library://", "shub://")
DAEMON = "docker-daemon:"
ARCHIVES = ("docker-archive:", "oci-archive:")
TRANSPORTS = (*REGISTRIES, DAEMON, *ARCHIVES)


def is_apptainer_form(image: str) -> bool:
    return image.startswith(TRANSPORTS) or is_path(image)


def is_path(image: str) -> bool:
    """A folder that merely shares a name with an image, such as tensorflow/serving, does not count."""
    if image.startswith(TRANSPORTS):
        return False
    if image.startswith(("/", "./", "../")) or image.endswith((".sif", ".simg", "/")):
        return True
    return is_sandbox(image)


def is_sandbox(path: str) -> bool:
    return os.path.isdir(Path(path, ".singularity.d"))  # noqa: PTH112 (never raises)


def with_tag(name: str) -> str:
    """Apptainer insists on a tag for an image in the Docker daemon."""
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"
