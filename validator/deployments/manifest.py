"""One container of a Kubernetes manifest."""

import json
import re
from collections.abc import Iterator, Sequence

from validator.core.declared import Declared, Key, Place
from validator.core.deployment import ManifestPod, Resources, Restriction, Restricts
from validator.core.errors import UsageError
from validator.core.text import listing, nearest
from validator.deployments.keys import CONTAINER, POD, SECURITY_CONTEXT
from validator.deployments.kinds import pods_in
from validator.deployments.manifest_env import Environment, amount, environment_of
from validator.deployments.manifest_mounts import mounts_of
from validator.deployments.manifest_objects import Pod, name_of, objects_in, string
from validator.deployments.manifest_traffic import removed_apis, scrapes, stray_services
from validator.deployments.manifest_wiring import wiring_of
from validator.deployments.mounts import Mounts
from validator.deployments.nodes import Node, error_at
from validator.deployments.secrets import SecretSources
from validator.deployments.workload import Candidate, Overrides, Workload, choose, restriction
from validator.runtimes.kubernetes.spec import resources_of, secret_mounts, secret_variables

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
# What the Kubernetes runtime takes out of a Pod, though it may matter.
_DROPPED_ON_CLUSTER = ("hostNetwork", "hostPID", "hostIPC", "lifecycle.postStart")
_IDENTITY = ("runAsUser", "runAsGroup")


def read_manifest(documents: Sequence[Node], overrides: Overrides, where: str) -> Workload:
    pod, container = _choose([one for each in documents for one in objects_in(each)], overrides, where)
    if not overrides.has_server and not container.get("image").text():
        raise error_at(container.place, f"the container {name_of(container)} has no image", "Give --image.")
    _refuse_misspelt_keys(container)
    env = environment_of(pod, container, overrides.env)
    mounts = Mounts() if overrides.on_cluster else mounts_of(pod, container, env)
    wiring = wiring_of(pod, container)
    # On a cluster the kubelet expands them, with variables that only it knows.
    word = string if overrides.on_cluster else env.word
    command, args = (tuple(map(word, container.get(key).items())) for key in ("command", "args"))
    notes = [] if overrides.on_cluster else [*_left_out(pod, container, env), *mounts.notes]
    written = container.get("command") if command and not args else container.get("args")
    declared = Declared(
        name=f"container {name_of(container)} of {pod.kind} {pod.name}".rstrip(),
        place=container.place,
        flags=Key(written.name, written.place),
        env=Key("env", container.get("env").place),
        non_root=None if overrides.on_cluster else _non_root(pod, container),
        ports=tuple(wiring.ports),
        health_probes=tuple(wiring.health_probes),
        stray_services=tuple(stray_services(pod)),
        scrapes=tuple(scrapes(pod)),
        removed_apis=tuple(removed_apis(pod)),
        memory_request=int(amount(container.get("resources", "requests", "memory"))),
        volumes=tuple(mounts.volumes),
        unreachable=mounts.unreachable,
        unknown_env=() if overrides.on_cluster else (*env.unknown, *(["*"] if env.lacks_config_map else [])),
        sidecars=tuple(map(name_of, pod.sidecars(container))),
        unapplied=tuple(_unapplied(pod, container, overrides.on_cluster)),
        notes=(*notes, *wiring.notes),
    )
    return Workload(
        declared,
        image=string(container.get("image")) or None,
        entrypoint=command or None,
        command=args,
        env=env.values,
        resources=_resources(pod, container),
        restrictions=(*_restrictions(pod, container), *mounts.restrictions),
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


def _choose(objects: Sequence[Node], overrides: Overrides, where: str) -> tuple[Pod, Node]:
    pods = list(pods_in(objects))
    candidates = [_candidate(pod, container, len(pods) > 1) for pod in pods for container in pod.containers]
    if not candidates:
        kinds = listing(dict.fromkeys(one.get("kind").text("an object with no kind") for one in objects), 12)
        cause = f"It has only {kinds or 'text'}."
        if "InferenceService" in kinds:
            cause += " An InferenceService needs the format tensorflow, and any runtime that it names."
        raise UsageError(
            f"Cannot use {where}: it has no container that validate-serving can read.",
            "Give the container's settings as options: validate-serving --image IMAGE --model PATH -- FLAGS",
            cause=cause,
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
    real = {re.split("[.=]", key)[0] for key in CONTAINER.applied.split()}
    for key in CONTAINER.others_in(container):
        if key.name != "volumeDevices" and "." not in key.name and (meant := nearest(key.name, real, 0.8)):
            raise error_at(key.place, f"a container has no key {key.name}", f"Did you mean {meant}?")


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


def _security(pod: Pod, container: Node) -> Node:
    return pod.spec.get("securityContext").under(container.get("securityContext"))


def _non_root(pod: Pod, container: Node) -> Place | None:
    required, user = (_security(pod, container).get(key) for key in ("runAsNonRoot", "runAsUser"))
    return required.place if required.boolean() and not user.integer() else None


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
    return ManifestPod(container.place.file, pod.template.as_json(), name_of(container), tuple(claims))


def _unapplied(pod: Pod, container: Node, on_cluster: bool) -> Iterator[Key]:
    security = _security(pod, container)
    keys = [*CONTAINER.others_in(container), *POD.others_in(pod.spec), *SECURITY_CONTEXT.others_in(security)]
    if security.get("runAsGroup") and not security.get("runAsUser"):
        keys.append(Key("runAsGroup", security.get("runAsGroup").place))
    mounted = set(map(name_of, container.get("volumeMounts").items()))
    for volume in pod.spec.get("volumes").items():
        limit = volume.get("emptyDir", "sizeLimit")
        if limit and name_of(volume) in mounted and volume.get("emptyDir", "medium").text() != "Memory":
            keys.append(Key("emptyDir.sizeLimit", limit.place))
    return (key for key in keys if not on_cluster or key.name in _DROPPED_ON_CLUSTER)


def _restrictions(pod: Pod, container: Node) -> Iterator[Restriction]:
    security = _security(pod, container)
    if (read_only := security.get("readOnlyRootFilesystem")).boolean():
        yield restriction(Restricts.READ_ONLY_ROOT, read_only, "")
    if (workdir := container.get("workingDir")).text():
        yield restriction(Restricts.WORKDIR, workdir)
    if not (escalation := security.get("allowPrivilegeEscalation")).boolean(True):
        yield restriction(Restricts.SECURITY_OPT, escalation, "no-new-privileges")
    for key, kind in (("drop", Restricts.CAP_DROP), ("add", Restricts.CAP_ADD)):
        for item in security.get("capabilities", key).items():
            yield Restriction(kind, item.text(), f"capabilities.{key}", item.place)


def _left_out(pod: Pod, container: Node, env: Environment) -> Iterator[str]:
    if others := [*pod.init_containers, *pod.sidecars(container)]:
        yield f"The Pod's other containers are not started: {listing(map(name_of, others), 20)}."
    if env.unknown:
        names = listing((f"{name} (from {source})" for name, source in env.unknown.items()), 20)
        yield f"These variables are not set, because their values are not in the manifest: {names}."
    if env.unknown_sources:
        sources = listing(env.unknown_sources, 20)
        yield f"The variables of {sources} are not set, because they are not in the manifest."
