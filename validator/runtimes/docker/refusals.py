"""Whose fault it is when the daemon will not create or start a container."""

import re

from validator.core.errors import ArchitectureError, BrokenError, UnavailableError, UsageError, ValidatorError

_RULES: tuple[tuple[str, type[ValidatorError], str, str | None], ...] = (
    (
        r"unsatisfied condition: cuda>=",
        UnavailableError,
        "This machine's NVIDIA driver is too old for the image's CUDA version",
        "Update the driver until nvidia-smi shows that CUDA version, or use an image with an older CUDA.",
    ),
    (
        r"could not select device driver|nvidia-container|CDI devices|no known GPU vendor",
        UnavailableError,
        "The engine cannot provide a GPU",
        "Install the NVIDIA driver and Container Toolkit, or leave --gpus out.",
    ),
    (
        r"pids ?limit.* discarded|error setting rlimit|setrlimit",
        UnavailableError,
        "The engine cannot apply the deployment file's pids_limit or ulimits on this machine",
        "Validate on a machine that allows them.",
    ),
    (
        r"unknown capability|invalid tmpfs|working directory .* is invalid|wrong rlimit value",
        BrokenError,
        "The engine refuses a setting of the deployment file",
        "Correct that setting.",
    ),
    (
        r"Minimum memory limit|range of CPUs|CPU cfs quota|NanoCPUs can not|limitation discarded",
        UsageError,
        "The engine cannot apply this limit",
        "Change --memory or --cpus.",
    ),
    (
        r"OOM-killed|memory limit too low|unable to set memory limit",
        BrokenError,
        "The container ran out of memory before its program started",
        "Raise --memory.",
    ),
    (
        r"unable to find (user|group)|no matching entries in (passwd|group)|uids and gids must be",
        BrokenError,
        "The container's user does not exist in the image",
        "Give --user a number, or a name from the image's /etc/passwd.",
    ),
    (
        r"exec format error",
        ArchitectureError,
        "This machine cannot run the image's program",
        "Use an image built for this architecture.",
    ),
    (
        r'executable file .*not found|exec: \\*"|command that was not found|no command specified',
        BrokenError,
        "The image's entrypoint cannot be run",
        "Check the image's ENTRYPOINT and CMD.",
    ),
    (
        r"mount a directory onto a file|not a directory|cannot mount volume over existing file",
        BrokenError,
        "A folder is mounted on a file of the image, or a file on a folder",
        "Mount a folder on a folder, and a file on a file.",
    ),
)


def refusal(why: str) -> ValidatorError:
    for pattern, kind, summary, fix in _RULES:
        if re.search(pattern, why, re.IGNORECASE):
            return kind(summary, fix, cause=why)
    return UnavailableError("The engine could not start the container", cause=why)
