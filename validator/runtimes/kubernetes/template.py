"""A team's own manifest, cut down to a Pod that serves as theirs does and that nothing else will talk to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from validator.core.deployment import ManifestPod, Resources
from validator.core.text import listing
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


@dataclass(frozen=True)
class PodTemplate:
    """What every Pod of a run starts from. The default stands for no manifest at all."""

    path: Path | None = None
    pod: Json = field(default_factory=lambda: {"automountServiceAccountToken": False})  # less `containers`
    container: Json = field(default_factory=lambda: {"name": "server"})
    annotations: Mapping[str, str] = field(default_factory=dict)
    resources: Resources = field(default_factory=Resources)
    notes: tuple[str, ...] = ()


def cut_down(manifest: ManifestPod) -> PodTemplate:
    path, pod, claims = manifest.path, manifest.pod, manifest.claims
    container = next(one for one in pod["spec"]["containers"] if one["name"] == manifest.container)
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
    spec["volumes"] = [*spec.get("volumes", []), *({"name": name, "emptyDir": {}} for name in claims)]

    notes = []
    if sidecars:
        notes.append(
            f"The Pod's other containers are not started: {listing(one['name'] for one in sidecars)}."
        )
    if claims:
        notes.append(f"Empty folders are used in place of the volume claim templates: {listing(claims)}.")
    annotations = pod.get("metadata", {}).get("annotations", {})
    kept = {key: value for key, value in annotations.items() if key.startswith(_KEPT_ANNOTATIONS)}
    server = _without(container, _DROPPED_FROM_CONTAINER)
    return PodTemplate(path, spec, server, kept, resources_of(spec, server), tuple(notes))


def _without(mapping: Json, keys: set[str]) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}
