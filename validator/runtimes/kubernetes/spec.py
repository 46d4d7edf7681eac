"""How Kubernetes spells things: references to variables, quantities and resources."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from validator.core.deployment import Resources
from validator.core.errors import UsageError
from validator.runtimes.gpus import ALL, Gpus, parse_gpus

Json = dict[str, Any]

GPU = "nvidia.com/gpu"

_GPU_COUNT = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)")  # not gpumem or gpucores, which are shares
_QUANTITY = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)([KMGTPE]i|[numkMGTPE]?)")
_UNITS = {unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_UNITS |= {f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)}


def escape(text: str) -> str:
    """What to write in `command`, `args` or a variable's value so that the program gets `text`."""
    return text.replace("$", "$$")


def expand(text: str, env: Mapping[str, str]) -> str:
    """What the kubelet makes of `text`: `$(NAME)` is replaced if it is known, and `$$` is `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[1] is None else env.get(found[1], found[0]), text
    )


def quantity(value: object) -> Decimal:
    """The number that `500m` or `2Gi` stands for. Raises ValueError."""
    found = _QUANTITY.fullmatch(str(value))
    if not found:
        raise ValueError(f"{value!r} is not a quantity such as 500m or 2Gi")
    return Decimal(found[1]) * _UNITS[found[2]]


def resources_of(pod: Json, container: Json) -> Resources:
    """A container's limits and identity. Raises ValueError."""
    limits = {
        name: quantity(value) for name, value in container.get("resources", {}).get("limits", {}).items()
    }
    security = {**pod.get("securityContext", {}), **container.get("securityContext", {})}
    gpus = sum(count for name, count in limits.items() if _GPU_COUNT.fullmatch(name))
    group = f":{security['runAsGroup']}" if "runAsGroup" in security else ""
    return Resources(
        gpus=str(int(gpus)) if gpus else None,
        memory=math.ceil(limits.get("memory", 0)) or None,
        cpus=float(limits.get("cpu", 0)) or None,
        user=f"{security['runAsUser']}{group}" if "runAsUser" in security else None,
    )


def secret_variables(container: Json) -> list[str]:
    """The variables that a container takes from Secrets, as far as it names them."""
    return [one["name"] for one in container.get("env", []) if "secretKeyRef" in one.get("valueFrom", {})]


def secret_mounts(pod: Json, container: Json) -> list[str]:
    """Where a container sees the files of Secrets."""
    volumes = [
        volume["name"]
        for volume in pod.get("volumes", [])
        if any("secret" in source for source in (volume, *volume.get("projected", {}).get("sources", [])))
    ]
    return [mount["mountPath"] for mount in container.get("volumeMounts", []) if mount["name"] in volumes]


def limits_for(resources: Resources) -> dict[str, str]:
    limits = {}
    if resources.gpus is not None:
        limits[GPU] = _gpu_count(resources.gpus)
    if resources.memory is not None:
        limits["memory"] = str(resources.memory)
    if resources.cpus is not None:
        limits["cpu"] = f"{max(1, round(resources.cpus * 1000))}m"
    return limits


def identity_for(user: str) -> dict[str, int]:
    """The fields of a security context that stand for `UID[:GID]`."""
    if not re.fullmatch(r"[0-9]+(:[0-9]+)?", user):
        raise UsageError(f"A Pod's user must be a number, not {user!r}.", "Use --user UID or --user UID:GID.")
    return dict(zip(("runAsUser", "runAsGroup"), map(int, user.split(":")), strict=False))


def _gpu_count(text: str) -> str:
    gpus = parse_gpus(text)
    if gpus != Gpus(gpus.count):
        raise UsageError(
            f"A Pod can ask only for a number of GPUs, so --gpus {text} cannot be used.",
            "Give a number, such as --gpus 1, and choose the node in a --deployment manifest.",
        )
    # A Pod asks for a number of GPUs, and one is the number that every node with GPUs can give.
    return str(1 if gpus.count == ALL else gpus.count)
