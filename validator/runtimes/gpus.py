"""The value of `--gpus`, as `docker run` reads it."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field

from validator.core.devices import hides_gpus
from validator.core.errors import UnavailableError, UsageError

ALL = -1


@dataclass(frozen=True)
class Gpus:
    count: int = 0  # ALL, a number, or 0 when `devices` names them
    devices: tuple[str, ...] = ()
    driver: str = ""
    capabilities: tuple[str, ...] = ()
    options: Mapping[str, str] = field(default_factory=dict)


def parse_selection(text: str, who: str) -> Gpus:
    """For `who`, which can only choose among the devices."""
    gpus = parse_gpus(text)
    if gpus.driver or gpus.capabilities or gpus.options:
        raise UsageError(f"{who} does not support --gpus {text}.", "Write all, a number or device=ID.")
    return gpus


def parse_gpus(text: str) -> Gpus:
    try:
        return _parse(text)
    except (ValueError, csv.Error) as error:
        raise UsageError(
            f"Cannot read --gpus {text!r}.", "Write all, a number, device=0 or '\"device=0,1\"'."
        ) from error


def visible_devices(text: str, runtime: str, allowed: str | None) -> str | None:
    """The selection as CUDA_VISIBLE_DEVICES, within the `allowed` value of it. None leaves that alone."""
    if allowed is not None and hides_gpus({"CUDA_VISIBLE_DEVICES": allowed}):
        raise UnavailableError(
            "This job has no GPU.",
            "Request a GPU from the job scheduler, or leave --gpus out.",
            cause=f"Its environment has CUDA_VISIBLE_DEVICES={allowed}.",
        )
    gpus = parse_selection(text, f"The {runtime} runtime")
    if gpus.count == ALL:
        return None
    if allowed is None:
        return ",".join(gpus.devices or map(str, range(gpus.count)))
    ours = [device for device in allowed.split(",") if device]
    if gpus.count > len(ours) or not set(gpus.devices) <= set(ours):
        raise UsageError(f"--gpus {text} asks for more than CUDA_VISIBLE_DEVICES={allowed} allows.")
    return ",".join(gpus.devices or ours[: gpus.count])


def _parse(text: str) -> Gpus:
    pairs = [part.split("=", 1) if "=" in part else ["count", part] for part in next(csv.reader([text]))]
    settings = dict(pairs)
    known = settings.keys() <= {"count", "device", "driver", "capabilities", "options"}
    if not pairs or len(settings) < len(pairs) or not known or not all(settings.values()):
        raise ValueError(text)
    lists = {key: tuple(value.split(",")) for key, value in settings.items()}
    count = 0
    if "device" not in settings:
        wanted = settings.get("count", "1")
        count = ALL if wanted == "all" else int(wanted)
        if wanted != "all" and not 0 < count <= 1024:
            raise ValueError(text)
    elif "count" in settings:
        raise ValueError(text)
    options = dict(option.split("=", 1) for option in lists.get("options", ()))
    return Gpus(
        count, lists.get("device", ()), settings.get("driver", ""), lists.get("capabilities", ()), options
    )
