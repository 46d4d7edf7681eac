"""Getting an image, and reading how it starts."""

import re
import time
from collections.abc import Iterator
from typing import Any

from docker.errors import APIError, NotFound

from validator.core.deadline import Deadline
from validator.core.errors import (
    ArchitectureError,
    DeadlineError,
    UnavailableError,
    UsageError,
    ValidatorError,
)
from validator.core.progress import Progress
from validator.core.text import shorten, size
from validator.runtimes.docker.engine import DockerEngine, error_in, reason, with_refusal_as_event
from validator.runtimes.interface import ImageInfo

_STALL_SECONDS = 600  # the deadline does not count during a pull, so a dead one needs its own limit
_PULL_FIXES = {
    r"no space left on device|disk quota exceeded": "Free some space where the engine keeps its images.",
    r"toomanyrequests|too many requests|rate limit": (
        "The registry limits pulls. Log in to it, use a mirror, or try again later."
    ),
    r"insufficient UIDs or GIDs|(lchown|lsetxattr) .*: (invalid argument|operation not)": (
        "Use --runtime apptainer, if it is installed. To unpack an image, a rootless engine needs "
        "ids in /etc/subuid and /etc/subgid, and storage that is not on NFS."
    ),
}


def get_image(
    engine: DockerEngine, image: str, pull: str, progress: Progress, deadline: Deadline
) -> ImageInfo:
    found = None if pull == "always" else _inspect(engine, image, deadline)
    if found is None and pull != "never":
        with deadline.paused():
            _pull(engine, image, progress, deadline)
        found = _inspect(engine, image, deadline)
    if found is None:
        raise UnavailableError(
            f"{engine.name.capitalize()} has no image {image}, and --pull is {pull}.",
            "Pull or build it first, or use --pull missing.",
        )
    config = found.get("Config") or {}
    return ImageInfo(
        digest=found["Id"],
        entrypoint=tuple(config.get("Entrypoint") or ()),
        cmd=tuple(config.get("Cmd") or ()),
        env=dict(pair.partition("=")[::2] for pair in config.get("Env") or ()),
        workdir=config.get("WorkingDir") or "/",
        user=config.get("User") or None,
        architecture=found.get("Architecture") or None,
        host_architecture=engine.architecture,
    )


def _inspect(engine: DockerEngine, image: str, deadline: Deadline) -> dict[str, Any] | None:
    def request() -> dict[str, Any] | None:
        try:
            return dict(engine.api.inspect_image(image))
        except NotFound:
            return None
        except APIError as error:
            if _is_bad_name(reason(error)):
                raise _refusal(image, reason(error)) from error
            raise

    return engine.call(f"inspect {image}", request, deadline)


def _pull(engine: DockerEngine, image: str, progress: Progress, deadline: Deadline) -> None:
    progress(f"Pulling {image}")
    layers: dict[str, tuple[int, int]] = {}
    shown = time.monotonic()
    for event in _pull_events(engine, image, deadline):
        if problem := error_in(event):
            raise _refusal(image, shorten(problem, 600))
        detail = event.get("progressDetail") or {}
        if event.get("status") == "Downloading" and detail.get("total"):
            layers[event.get("id", "")] = (detail.get("current", 0), detail["total"])
        elif event.get("status") == "Download complete" and event.get("id") in layers:
            layers[event["id"]] = (layers[event["id"]][1],) * 2
        if layers and time.monotonic() - shown > 1:
            done, total = map(sum, zip(*layers.values(), strict=True))
            state = f"{size(done)} of {size(total)}" if done < total else "unpacking"
            progress(f"Pulling {image}: {state}")
            shown = time.monotonic()


def _pull_events(engine: DockerEngine, image: str, deadline: Deadline) -> Iterator[dict[str, Any]]:
    """The SDK reads a pull with no time limit, so each event is awaited as a call of its own."""
    events = with_refusal_as_event(lambda: engine.api.pull(image, stream=True, decode=True))
    try:
        while True:
            stall = Deadline(_STALL_SECONDS, deadline.cancelled)
            event = engine.call(f"pull {image}", lambda: next(events, None), stall)
            if event is None:
                return
            yield event
    except DeadlineError:
        deadline.remaining()  # raises if the run was cancelled
        raise UnavailableError(f"Pulling {image} made no progress for {_STALL_SECONDS} s.") from None


def _is_bad_name(why: str) -> bool:
    signs = ("invalid reference", "must be lowercase", "Invalid index name", "cannot contain a scheme")
    return any(sign in why for sign in signs)


def _refusal(image: str, why: str) -> ValidatorError:
    if _is_bad_name(why):
        return UsageError(f"{image!r} is not an image reference: {why}", "Write NAME[:TAG] or NAME@DIGEST.")
    if "no matching manifest" in why or "no image found in" in why:
        return ArchitectureError(f"{image} is not built for this architecture", cause=why)
    fixes = (fix for sign, fix in _PULL_FIXES.items() if re.search(sign, why, re.IGNORECASE))
    fix = next(fixes, "Check the name and tag, and log in if it is private.")
    return UnavailableError(f"Cannot pull {image}", fix, cause=why)
