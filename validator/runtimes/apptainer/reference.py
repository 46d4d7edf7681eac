"""The ways of naming an image to Apptainer."""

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
    try:
        return (Path(image) / ".singularity.d").is_dir()
    except OSError:
        return False
