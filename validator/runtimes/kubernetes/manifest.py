"""The Pods that we ask for. Nothing here talks to a cluster."""

import copy
import json
import posixpath
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from validator.core import shell
from validator.core.deployment import Resources, Restriction, Restricts
from validator.runtimes.interface import Launch
from validator.runtimes.kubernetes.spec import Json, escape, identity_for, limits_for, secret_variables
from validator.runtimes.kubernetes.template import PodTemplate
from validator.runtimes.restrictions import applied, capability

CAN_RESTRICT = frozenset(Restricts) - {
    Restricts.PIDS_LIMIT,
    Restricts.ULIMIT,
    Restricts.TMPFS,
    Restricts.SHM_SIZE,
}
LABEL = ("app.kubernetes.io/managed-by", "validate-serving")
OWNER = "validate-serving/owner"

RECEIVER = "validate-serving-files"  # the init container that takes the mounts, and their volume
FILES_FOLDER = "/validate-serving-files"
RECEIVED = f"{FILES_FOLDER}/received"

# The API does not show an image's ENTRYPOINT and CMD, so two containers start the image, one with its CMD and
# one with MARKER in its place, and a third reads their command lines. The dynamic loader holds each of them
# before its first instruction: it waits to read a library from a standard input that stays silent.
WITH_CMD = "validate-serving-cmd"
WITH_MARKER = "validate-serving-entrypoint"
MARKER = "validate-serving-marker"
HELD = "VALIDATE_SERVING_HELD"  # a variable that names the container
SECRET = "VALIDATE_SERVING_SECRET_"

_PULL_POLICIES = {"missing": "IfNotPresent", "always": "Always", "never": "Never"}
_NO_MESH = {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}
# A namespace with a quota admits only containers that state their size.
_WORKING_SIZE = {"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
_HELD_SIZE = {"requests": {"cpu": "5m", "memory": "16Mi"}, "limits": {"cpu": "250m", "memory": "64Mi"}}


@dataclass(frozen=True)
class PodFactory:
    """Makes Pod specs for one image."""

    template: PodTemplate
    image: str
    pull: str = "missing"

    @property
    def container(self) -> str:
        """The name of the container that runs the program."""
        return str(self.template.container["name"])

    def serving(self, launch: Launch) -> Json:
        """The launch as `docker run` would start it, laid over the template."""
        pod, container = self._base()
        if launch.entrypoint is not None:
            container["command"], container["args"] = [escape(word) for word in launch.entrypoint], []
        if launch.args:
            container["args"] = [*container.get("args", []), *map(escape, launch.args)]
        # Ours come first, because a variable can refer only to those before it.
        kept = [one for one in container.get("env", []) if one["name"] not in launch.env]
        container["env"] = [
            *({"name": name, "value": escape(text)} for name, text in launch.env.items()),
            *kept,
        ]
        self._limit(container, launch.resources)
        for restriction in applied(launch.restrictions, CAN_RESTRICT):
            _restrict(container, restriction)
        _mount(pod, container, launch)
        if launch.mounts:
            pod.setdefault("initContainers", []).append(_receiver(container))
        return pod

    def idle(self, launch: Launch, seconds: int) -> Json:
        """The launch's surroundings with nothing running, for commands to be run in."""
        return self.serving(replace(launch, entrypoint=_sleep(seconds), args=None))

    def inspection(self, seconds: int, hold: bool, user: str | None = None) -> Json:
        """A small idle Pod that sees what the server will. With `hold`, it shows how the image starts."""
        pod = self.idle(Launch(resources=Resources(user=user)), seconds)
        reader = pod["containers"][0]
        pod["enableServiceLinks"] = False
        for key in ("resources", "resourceClaims"):
            pod.pop(key, None)
        for init_container in pod.get("initContainers", []):
            _take_no_devices(init_container)
        reader |= {"resources": _WORKING_SIZE, "terminationMessagePolicy": "FallbackToLogsOnError"}
        _mark_secrets(reader)
        if hold:
            pod["containers"] += [_held(reader, WITH_CMD, []), _held(reader, WITH_MARKER, [MARKER])]
            pod["shareProcessNamespace"] = True
        return pod

    def manifest(self, spec: Json, name: str, owner: str, seconds: int) -> Json:
        """A whole Pod, which the cluster ends after `seconds` even if we are no longer there to."""
        annotations = {**self.template.annotations, **_NO_MESH, OWNER: owner}
        ending = {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": seconds,
            "terminationGracePeriodSeconds": 1,
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": dict([LABEL]), "annotations": annotations},
            "spec": {**spec, **ending},
        }

    def command_line(self, launch: Launch, kubectl: tuple[str, ...]) -> str:
        """A `kubectl run`, with a comment for this machine's files.

        With a template it is only a comment, on what to add: applying the file would deploy it.
        """
        bare = replace(self, template=PodTemplate(container={"name": self.container}))
        pod = bare.serving(replace(launch, mounts=()))
        comments = [f"{json.dumps(one.target)} holds {json.dumps(str(one.source))}" for one in launch.mounts]
        if launch.env_by_name:
            comments.append(f"set {', '.join(map(json.dumps, launch.env_by_name))} from a Secret")
        if self.template.path:
            added = {key: value for key, value in pod["containers"][0].items() if value and key != "name"}
            del added["imagePullPolicy"]
            place = f"container {self.container!r} of {str(self.template.path)!r}"
            return "# " + "; ".join([f"{place} with {json.dumps(added)}", *comments])
        line = shell.join([*kubectl, *_run_arguments(pod, launch)])
        return f"{line}  # {'; '.join(comments)}" if comments else line

    def _base(self) -> tuple[Json, Json]:
        pod, container = copy.deepcopy(self.template.pod), copy.deepcopy(self.template.container)
        for init_container in pod.get("initContainers", []):
            init_container["terminationMessagePolicy"] = "FallbackToLogsOnError"
        container |= {"image": self.image, "imagePullPolicy": _PULL_POLICIES[self.pull]}
        pod["containers"] = [container]
        return pod, container

    def _limit(self, container: Json, resources: Resources) -> None:
        own = limits_for(self.template.resources)
        for name, limit in limits_for(resources).items():
            if limit != own.get(name):
                sizes = container.setdefault("resources", {})
                sizes.setdefault("limits", {})[name] = limit
                sizes.get("requests", {}).pop(name, None)  # it then equals the limit, which it may not exceed
        if resources.user is not None:
            container.setdefault("securityContext", {}).update(identity_for(resources.user))


def _mark_secrets(container: Json) -> None:
    """Start the name of each variable that comes from a Secret with SECRET."""
    names = secret_variables(container)
    for variable in container["env"]:
        if variable["name"] in names:
            variable["name"] = SECRET + variable["name"]
    for source in container.get("envFrom", []):
        if "secretRef" in source:
            source["prefix"] = SECRET + source.get("prefix", "")


def with_default_sizes(spec: Json) -> Json:
    """The same Pod with our own containers left to the namespace's LimitRange."""
    spec = copy.deepcopy(spec)
    for container in (*spec.get("initContainers", []), *spec["containers"]):
        if container.get("resources") in (_WORKING_SIZE, _HELD_SIZE):
            del container["resources"]
    return spec


def _restrict(container: Json, restriction: Restriction) -> None:
    security = container.setdefault("securityContext", {})
    match restriction.kind:
        case Restricts.WORKDIR:
            container["workingDir"] = restriction.value
        case Restricts.READ_ONLY_ROOT:
            security["readOnlyRootFilesystem"] = True
        case Restricts.SECURITY_OPT:
            security["allowPrivilegeEscalation"] = False
        case Restricts.CAP_DROP | Restricts.CAP_ADD:
            key = "drop" if restriction.kind is Restricts.CAP_DROP else "add"
            security.setdefault("capabilities", {}).setdefault(key, []).append(capability(restriction.value))


def _sleep(seconds: int) -> tuple[str, ...]:
    return ("sh", "-c", f"trap 'exit 0' TERM; sleep {seconds} & wait $!")


def _mount(pod: Json, container: Json, launch: Launch) -> None:
    volumes: dict[str, Json] = {}
    mounts: dict[str, Json] = {}
    for claim in launch.claims:
        name = f"validate-serving-claim-{[one.name for one in launch.claims].index(claim.name)}"
        volumes[name] = {"persistentVolumeClaim": {"claimName": claim.name, "readOnly": True}}
        subpath = {"subPath": claim.subpath.strip("/")} if claim.subpath else {}
        mounts[posixpath.normpath(claim.target)] = {"name": name, "readOnly": True, **subpath}
    for index, mount in enumerate(launch.mounts):
        volumes[RECEIVER] = {"emptyDir": {}}
        mounts[posixpath.normpath(mount.target)] = {
            "name": RECEIVER,
            "subPath": str(index),
            "readOnly": mount.read_only,
        }
    visible = [
        one
        for one in container.get("volumeMounts", [])
        if not any(PurePosixPath(one["mountPath"]).is_relative_to(target) for target in mounts)
    ]
    container["volumeMounts"] = [*visible, *({"mountPath": path, **mount} for path, mount in mounts.items())]
    pod["volumes"] = [
        *pod.get("volumes", []),
        *({"name": name, **source} for name, source in volumes.items()),
    ]


def _receiver(server: Json) -> Json:
    """Holds the server back until the files are there. It is the server's user, so it can do no more."""
    wait = f"trap 'exit 1' TERM; until [ -e {RECEIVED} ]; do sleep 0.1 2>/dev/null || sleep 1 || exit; done"
    return {
        **{key: server[key] for key in ("image", "imagePullPolicy", "securityContext") if key in server},
        "name": RECEIVER,
        "command": ["sh", "-c", wait],
        "resources": _WORKING_SIZE,
        "volumeMounts": [{"name": RECEIVER, "mountPath": FILES_FOLDER}],
    }


def _held(reader: Json, name: str, args: list[str]) -> Json:
    env = [one for one in reader["env"] if one["name"] != "LD_PRELOAD"]
    env += [{"name": "LD_PRELOAD", "value": "/dev/stdin"}, {"name": HELD, "value": name}]
    return {
        **reader,
        "name": name,
        "command": [],
        "args": args,
        "env": env,
        "stdin": True,
        "resources": _HELD_SIZE,
    }


def _take_no_devices(container: Json) -> None:
    sizes = container.get("resources", {})
    sizes.pop("claims", None)
    for kind in ("limits", "requests"):
        if kind in sizes:
            sizes[kind] = {name: amount for name, amount in sizes[kind].items() if "/" not in name}


def _run_arguments(pod: Json, launch: Launch) -> list[str]:
    container = pod["containers"][0]
    words = ["run", container["name"], f"--image={container['image']}", "--restart=Never"]
    words += [f"--env={one['name']}={one['value']}" for one in container["env"]]
    keys = ("resources", "securityContext", "volumeMounts", "workingDir")
    extras = {key: container[key] for key in keys if container.get(key)}
    if extras:
        volumes = {"volumes": pod["volumes"]} if launch.claims else {}
        overrides = {"spec": {"containers": [{"name": container["name"], **extras}], **volumes}}
        words += ["--override-type=strategic", f"--overrides={json.dumps(overrides, separators=(',', ':'))}"]
    program = [*container.get("command", []), *container.get("args", [])]
    if container.get("command"):
        words.append("--command")
    return [*words, "--", *program] if program else words
