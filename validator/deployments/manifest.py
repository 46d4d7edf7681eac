"""One container of a Kubernetes manifest."""

import json
from collections.abc import Iterator, Sequence

from validator.core.declared import Declared, Place, Syntax
from validator.core.deployment import ManifestPod, Resources
from validator.core.errors import UsageError
from validator.core.text import listing, nearest
from validator.deployments import slots
from validator.deployments.manifest_env import Environment, amount, environment_of
from validator.deployments.manifest_mounts import mounts_of
from validator.deployments.manifest_objects import Pod, name_of, pods_in, string
from validator.deployments.manifest_wiring import wiring_of
from validator.deployments.mounts import Mounts
from validator.deployments.nodes import Node, YamlFile, error_at
from validator.deployments.secrets import SecretSources
from validator.deployments.workload import Candidate, Overrides, Workload, choose
from validator.runtimes.kubernetes.spec import GPU, resources_of, secret_mounts, secret_variables

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_APPLIED = frozenset(
    """name image command args env envFrom volumeMounts resources securityContext ports readinessProbe
    livenessProbe startupProbe""".split()  # noqa: SIM905
)
_APPLIED_OF_POD = ("containers", "initContainers", "volumes", "securityContext")
_IDENTITY = ("runAsUser", "runAsGroup")


def read_manifest(files: Sequence[YamlFile], overrides: Overrides, where: str) -> Workload:
    pod, container = _choose(list(pods_in(files)), overrides, where)
    if not overrides.has_server and not container.get("image").text():
        raise error_at(container.place, f"the container {name_of(container)} has no image", "Give --image.")
    _refuse_misspelt_keys(container)
    env = environment_of(pod, container, overrides.env)
    mounts = Mounts() if overrides.on_cluster else mounts_of(pod, container, env)
    wiring = wiring_of(pod, container)
    # On a cluster the kubelet expands them, with variables that only it knows.
    word = string if overrides.on_cluster else env.word
    command, args = (tuple(map(word, container.get(key).items())) for key in ("command", "args"))
    notes = [] if overrides.on_cluster else [*_left_out(pod, container), *_unset(env), *mounts.notes]
    written = container.get("command") if command and not args else container.get("args")
    declared = Declared(
        name=f"container {name_of(container)} of {pod.kind} {pod.name}".rstrip(),
        place=container.place,
        flags=slots.for_flags(container, written),
        env=slots.for_env(container, container.get("env"), Syntax.NAME_AND_VALUE, env.places),
        non_root=None if overrides.on_cluster else _non_root(pod, container),
        ports=tuple(wiring.ports),
        health_probes=tuple(wiring.health_probes),
        volumes=tuple(mounts.volumes),
        unreachable=mounts.unreachable,
        unknown_env=() if overrides.on_cluster else (*env.unknown, *(["*"] if env.lacks_config_map else [])),
        workdir=None if overrides.on_cluster else container.get("workingDir").text() or None,
        sidecars=tuple(map(name_of, pod.sidecars(container))),
        not_applied=(*notes, *wiring.notes),
    )
    return Workload(
        declared,
        image=string(container.get("image")) or None,
        entrypoint=command or None,
        command=args,
        env=env.values,
        resources=_resources(pod, container),
        pod=_template(pod, container) if overrides.on_cluster else None,
        secrets=_secrets(pod, container),
    )


def _secrets(pod: Pod, container: Node) -> SecretSources:
    secrets = SecretSources()
    template = json.dumps(pod.template.as_json())
    for name in (one.get("metadata", "name").text() for one in pod.neighbours("Secret")):
        if json.dumps(name) in template:
            data = pod.data("Secret", name) or {}
            secrets.values += [(key, value.decode(errors="replace")) for key, (value, _) in data.items()]
    secrets.variables = secret_variables(container.as_json())
    secrets.targets = secret_mounts(pod.spec.as_json(), container.as_json())
    references = [source.get("secretRef") for source in container.get("envFrom").items()]
    secrets.has_unknown_variables = any(
        one and pod.data("Secret", name_of(one)) is None for one in references
    )
    return secrets


def _choose(pods: Sequence[Pod], overrides: Overrides, where: str) -> tuple[Pod, Node]:
    candidates = [_candidate(pod, container, len(pods) > 1) for pod in pods for container in pod.containers]
    if not candidates:
        raise UsageError(
            f"Cannot use {where}: it contains no Pod, Deployment or StatefulSet with a container, "
            "and no Compose `services`.",
            "For a Helm chart or a kustomization, give what `helm template` or `kubectl kustomize` prints.",
        )
    return choose(candidates, overrides, where, "container")


def _candidate(pod: Pod, container: Node, among_other_pods: bool) -> Candidate[tuple[Pod, Node]]:
    name = name_of(container)
    full_name = f"{pod.name}/{name}"
    is_default = pod.template.get("metadata", "annotations", _DEFAULT_CONTAINER).text() == name
    return Candidate(
        (pod, container),
        (
            name,
            pod.name,
            f"{pod.kind.lower()}/{pod.name}",
            full_name,
            full_name if among_other_pods else name,
        ),
        image=container.get("image").text(),
        command=json.dumps([container.get(key).as_json() for key in ("command", "args")]),
        ports=json.dumps(container.get("ports").as_json()),
        preferred=is_default,
    )


def _refuse_misspelt_keys(container: Node) -> None:
    for key, node in container.entries().items():
        if key not in (*_APPLIED, "volumeDevices") and (meant := nearest(key, _APPLIED, 0.8)):
            raise error_at(node.key_place, f"a container has no key {key}", f"Did you mean {meant}?")


def _resources(pod: Pod, container: Node) -> Resources:
    container.get("resources", "requests").entries()
    for limit in container.get("resources", "limits").entries().values():
        amount(limit)
    for context in (pod.spec.get("securityContext"), container.get("securityContext")):
        for key in _IDENTITY:
            context.get(key).integer()
    return resources_of(
        {"securityContext": pod.spec.get("securityContext").as_json() or {}}, container.as_json()
    )


def _security(pod: Pod, container: Node) -> dict[str, Node]:
    both = (pod.spec.get("securityContext"), container.get("securityContext"))
    return {key: node for context in both for key, node in context.entries().items() if node}


def _non_root(pod: Pod, container: Node) -> Place | None:
    security = _security(pod, container)
    required = security.get("runAsNonRoot")
    has_user = "runAsUser" in security and security["runAsUser"].integer()
    return required.key_place if required and required.boolean() and not has_user else None


def _template(pod: Pod, container: Node) -> ManifestPod:
    """Reads each part that the Kubernetes runtime changes, so that a fault in one is reported by line."""
    for one in (*pod.containers, *pod.spec.get("initContainers").items()):
        _resources(pod, one)
        for mount in one.get("volumeMounts").items():
            string(mount.required("mountPath"))
    for volume in pod.spec.get("volumes").items():
        name_of(volume)
    pod.spec.get("affinity").entries()
    claims = [
        name_of(claim.get("metadata")) for claim in pod.owner.get("spec", "volumeClaimTemplates").items()
    ]
    return ManifestPod(container.source.file, pod.template.as_json(), name_of(container), tuple(claims))


def _left_out(pod: Pod, container: Node) -> Iterator[str]:
    """What a run without a cluster does not have."""
    keys = [key for key, node in container.entries().items() if key not in _APPLIED and node.value]
    keys += [key for key, node in pod.spec.entries().items() if key not in _APPLIED_OF_POD and node.value]
    security = _security(pod, container)
    applied = ("runAsNonRoot", *(_IDENTITY if "runAsUser" in security else ()))
    keys += [key for key in security if key not in applied]
    if container.get("resources", "requests").value:
        keys.append("resource requests")
    for name in container.get("resources", "limits").entries():
        if name not in ("cpu", "memory") and not name.startswith((GPU, "nvidia.com/mig-")):
            keys.append(f"the limit on {name}")
    if keys:
        yield f"These settings of the Pod are not applied: {listing(keys, 100)}."
    if others := [*pod.init_containers, *pod.sidecars(container)]:
        yield f"The Pod's other containers are not started: {listing(map(name_of, others), 20)}."


def _unset(env: Environment) -> Iterator[str]:
    if env.unknown:
        names = listing((f"{name} (from {source})" for name, source in env.unknown.items()), 20)
        yield f"These variables are not set, because their values are not in the manifest: {names}."
    if env.unknown_sources:
        sources = listing(env.unknown_sources, 20)
        yield f"The variables of {sources} are not set, because they are not in the manifest."
