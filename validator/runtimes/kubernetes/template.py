"""A team's own manifest, cut down to a Pod that serves as theirs does and that nothing else will talk to."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from validator.core.deployment import Resources
from validator.core.errors import UsageError
from validator.core.text import listing, read_text, shorten
from validator.runtimes.kubernetes.spec import Json, resources_of

_DROPPED_FROM_POD = {
    # These would bring traffic, or show us the node's processes.
    *("hostNetwork", "hostPID", "hostIPC", "hostname", "subdomain", "setHostnameAsFQDN"),
    # These would evict other Pods, or wait for a controller that does not know ours.
    *("priority", "priorityClassName", "preemptionPolicy", "readinessGates", "schedulingGates"),
    # These are about the other replicas, or are filled in by the cluster.
    *("topologySpreadConstraints", "ephemeralContainers", "overhead", "containers"),
}
_DROPPED_FROM_CONTAINER = {
    *("ports", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle"),
    *("restartPolicy", "restartPolicyRules", "stdin", "stdinOnce", "tty"),
}
# Annotations that storage and credentials depend on. Others may register the Pod somewhere.
_KEPT_ANNOTATIONS = ("gke-gcsfuse/", "iam.amazonaws.com/")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"

# The parts that we read. The API server judges the rest.
_CONTAINER_SHAPE = {
    "name": str,
    "image": str,
    "command": [str],
    "args": [str],
    "env": [{"name": str, "value": str, "valueFrom": {}}],
    "envFrom": [{}],
    "resources": {"limits": {}, "requests": {}},
    "securityContext": {"runAsUser": int, "runAsGroup": int},
    "volumeMounts": [{"name": str, "mountPath": str}],
}
_POD_SHAPE = {
    "metadata": {"annotations": {}},
    "spec": {
        "containers": [_CONTAINER_SHAPE],
        "initContainers": [_CONTAINER_SHAPE],
        "securityContext": _CONTAINER_SHAPE["securityContext"],
        "affinity": {},
        "volumes": [{"name": str}],
    },
    "claims": [{"metadata": {"name": str}}],
}
_KINDS = {str: "text: put it in quotes", int: "a whole number", list: "a list", dict: "a mapping"}


@dataclass(frozen=True)
class PodTemplate:
    """What every Pod of a run starts from. The default stands for no manifest at all."""

    path: Path | None = None
    pod: Json = field(default_factory=lambda: {"automountServiceAccountToken": False})  # less `containers`
    container: Json = field(default_factory=lambda: {"name": "server"})
    annotations: Mapping[str, str] = field(default_factory=dict)
    resources: Resources = field(default_factory=Resources)
    notes: tuple[str, ...] = ()


def read_template(path: Path, image: str | None = None, signs: Sequence[str] = ()) -> PodTemplate:
    """The serving container of a YAML or JSON manifest.

    `image`, and the patterns `signs` in its JSON, tell it from the others.
    """
    text = read_text(path, "the Pod template")
    try:
        pods = [pod for document in _documents(text) for pod in _pods(document)]
        for pod in pods:
            _check_shape(pod, _POD_SHAPE, "")
        return _cut_down(path, *_serving_container(pods, image, signs))
    except RecursionError as error:
        raise UsageError(f"Cannot use the Pod template {path}: it is nested too deeply.") from error
    except ValueError as error:
        fix = "If it is a Helm chart, render it with `helm template` first." if "{{" in text else None
        raise UsageError(f"Cannot use the Pod template {path}: {error}.", fix) from error


def _documents(text: str) -> list[Any]:
    with suppress(ValueError):  # JSON first: YAML refuses the tabs that it may be indented with
        return [json.loads(text)]
    try:
        return list(yaml.safe_load_all(text))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from error
    except yaml.YAMLError as error:
        raise ValueError(shorten(str(error))) from error


def _pods(document: Any) -> Iterator[Json]:
    """Each Pod that a document is, or that it describes as Deployments, StatefulSets and their kind do."""
    items = document.get("items") if isinstance(document, dict) else document
    if isinstance(items, list):
        for item in items:
            yield from _pods(item)
    elif isinstance(document, dict) and isinstance(spec := document.get("spec"), dict):
        pod = document if "containers" in spec else spec.get("template")
        if isinstance(pod, dict):
            yield _plain({**pod, "claims": spec.get("volumeClaimTemplates")})


def _plain(value: Any) -> Any:
    """As the API server would see it: no nulls, and dates as the text that they were."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _check_shape(value: Any, shape: Any, where: str) -> None:
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, kind):
        raise ValueError(f"{where} is {shorten(json.dumps(value), 60)}, but must be {_KINDS[kind]}")
    if isinstance(shape, list):
        for index, item in enumerate(value):
            _check_shape(item, shape[0], f"{where}[{index}]")
    elif isinstance(shape, dict):
        for key, inner in shape.items():
            if key in value:
                _check_shape(value[key], inner, f"{where}.{key}".lstrip("."))
            elif key in ("name", "mountPath"):
                raise ValueError(f"{where} has no {key}")


def _serving_container(pods: list[Json], image: str | None, signs: Sequence[str]) -> tuple[Json, Json]:
    def likelihood(pod: Json, container: Json) -> tuple[bool, int, bool]:
        return (
            image is not None and _repository(image) == _repository(container.get("image", "")),
            sum(bool(re.search(sign, json.dumps(container))) for sign in signs),
            _annotations(pod).get(_DEFAULT_CONTAINER) == container["name"],
        )

    found = [(pod, container) for pod in pods for container in pod.get("spec", {}).get("containers", [])]
    if not found:
        raise ValueError("it holds no Pod, Deployment or StatefulSet with a container")
    best = max(likelihood(*pair) for pair in found)
    likeliest = [pair for pair in found if likelihood(*pair) == best]
    if len(likeliest) > 1:
        names = listing(container["name"] for _, container in likeliest)
        raise ValueError(
            f"any of the containers {names} could be the server. Leave only one in the file, "
            f"or name it in the Pod's annotation {_DEFAULT_CONTAINER}"
        )
    return likeliest[0]


def _repository(image: str) -> str:
    """An image's name without its tag and digest."""
    return re.sub(r"(:[^:/@]*)?(@.*)?$", "", image, count=1)


def _annotations(pod: Json) -> Json:
    return dict(pod.get("metadata", {}).get("annotations", {}))


def _cut_down(path: Path, pod: Json, container: Json) -> PodTemplate:
    spec = _without(pod["spec"], _DROPPED_FROM_POD)
    if "uid" in pod.get("metadata", {}):  # saved from a running Pod, so the scheduler wrote this
        spec.pop("nodeName", None)
    if "affinity" in spec:
        spec["affinity"] = _without(spec["affinity"], {"podAffinity", "podAntiAffinity"})

    starters = spec.get("initContainers", [])
    sidecars = [other for other in pod["spec"]["containers"] if other is not container]
    sidecars += [other for other in starters if other.get("restartPolicy") == "Always"]
    spec["initContainers"] = [
        _without(one, _DROPPED_FROM_CONTAINER) for one in starters if one not in sidecars
    ]
    claims = [claim["metadata"]["name"] for claim in pod.get("claims", []) if "metadata" in claim]
    spec["volumes"] = [*spec.get("volumes", []), *({"name": name, "emptyDir": {}} for name in claims)]

    notes = [f"Container {container['name']} of the Pod template {path} is validated."]
    if sidecars:
        notes.append(f"Its other containers are not started: {listing(one['name'] for one in sidecars)}.")
    if claims:
        notes.append(f"Empty folders stand in for its volume claim templates: {listing(claims)}.")
    kept = {key: value for key, value in _annotations(pod).items() if key.startswith(_KEPT_ANNOTATIONS)}
    server = _without(container, _DROPPED_FROM_CONTAINER)
    return PodTemplate(path, spec, server, kept, resources_of(spec, server), tuple(notes))


def _without(mapping: Json, keys: set[str]) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}
