"""What a refusal, a Pod's status and its events mean.

A cluster that cannot give us a Pod is an UnavailableError, and a deployment that could not work on any
cluster is a BrokenError.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from validator.core.errors import ArchitectureError, BrokenError, UnavailableError, UsageError, ValidatorError
from validator.core.text import shorten
from validator.runtimes.interface import Exit
from validator.runtimes.kubernetes.spec import GPU, Json

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "RegistryUnavailable"}
_START_FAILURES = {"StartError", "ContainerCannotRun", "CreateContainerError", "RunContainerError"}
_NORMAL_WAITS = {"ContainerCreating", "PodInitializing", ""}
_STUCK_EVENTS = {"FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox"}
_NODE_IS_COMING = {"TriggeredScaleUp", "Nominated"}  # Cluster Autoscaler and Karpenter
_IMAGE_AT_FAULT = re.compile(
    r"no command specified|executable file not found|exec: |exec format error|OOM-killed|memory limit"
    r"|unable to find user|no users found|chdir to cwd|not a directory"
)


class LimitRangeError(UnavailableError):
    """A Pod was refused for the size of its containers."""


class TemporaryError(UnavailableError):
    """A refusal that may be over in a moment: quotas trail deleted Pods, and accounts new namespaces."""


class RootUserError(BrokenError):
    """The Pod has runAsNonRoot and names no user, and the image's own user will not do."""


@dataclass(frozen=True)
class StartProblem:
    """Why a Pod does not start. The cluster gets `grace_seconds` to clear it by itself."""

    error: ValidatorError
    grace_seconds: float = 0


def refusal(stderr: str, templated: bool = False) -> ValidatorError:
    """The error for a `kubectl` command that failed."""
    lines = [
        line for line in stderr.splitlines() if line.strip() and not re.match(r"[EWI]\d{4} |Warning", line)
    ]
    said = shorten(
        re.sub(r'Error from server \(\w+\): |^error: |error when creating "STDIN": ', "", " ".join(lines)),
        900,
    )
    unavailable = _kind_of_refusal(said)
    if "violates PodSecurity" in said:
        if templated:
            return BrokenError(
                "The namespace does not admit the template's Pod",
                "In the Pod's manifest, set the fields that the error names.",
                cause=said,
            )
        return unavailable(
            "The namespace does not admit a Pod with default settings",
            "Give a --deployment manifest whose securityContext meets the PodSecurity level in the error.",
            cause=said,
        )
    if re.search(r"cannot \w+ resource", said):
        return unavailable(
            "A permission is missing",
            "Ask the cluster's administrator for the Role in examples/kubernetes/role.yaml.",
            cause=said,
        )
    if "quota" in said and "forbidden" in said:
        return unavailable(
            "The namespace's quota does not allow the Pod",
            "Set --memory and --cpus within the quota, or use another --namespace.",
            cause=said,
        )
    if re.search(r'Pod "[^"]*" is invalid|cannot be handled as a Pod', said):
        return BrokenError("Kubernetes rejects the Pod", cause=said)
    if "forbidden" in said or "denied the request" in said:
        return unavailable("The cluster refuses the request", cause=said)
    return unavailable(
        "kubectl failed", "Check KUBECONFIG, --context and --namespace.", cause=said or "it gave no reason"
    )


def _kind_of_refusal(said: str) -> type[UnavailableError]:
    if re.search(r"(usage|ratio) per (Container|Pod)", said):
        return LimitRangeError
    if re.search(r'exceeded quota|resourcequotas|quota: \S+, resources|serviceaccount "default"', said):
        return TemporaryError
    return UnavailableError


def container_status(pod: Json, name: str) -> Json:
    return next((one for one in _statuses(pod) if one["name"] == name), {})


def state_of(pod: Json, name: str) -> Json:
    return dict(container_status(pod, name).get("state", {}))


def has_started(pod: Json, name: str) -> bool:
    """Whether the container's program runs, or ran."""
    state = state_of(pod, name)
    return "running" in state or ("terminated" in state and start_failure(pod, name) is None)


def start_failure(pod: Json, name: str) -> str | None:
    """What the container engine said, if it could not start the container's program."""
    state = state_of(pod, name)
    detail = state.get("terminated") or state.get("waiting") or {}
    if detail.get("reason") in _START_FAILURES:
        return str(detail.get("message", detail["reason"])).rpartition("container process: ")[2]
    return None


def exit_of(pod: Json, name: str) -> Exit | None:
    """How the container ended. Raises UnavailableError if that was the cluster's doing."""
    if error := _taken_away(pod):
        raise error
    ended = state_of(pod, name).get("terminated")
    return Exit(ended["exitCode"], ended.get("reason") == "OOMKilled") if ended else None


def start_problem(pod: Json, events: Sequence[Json], name: str) -> StartProblem | None:
    """What keeps container `name`, or an init container before it, from starting."""
    if error := _taken_away(pod):
        return StartProblem(error)
    init_containers = [one["name"] for one in pod["spec"].get("initContainers", [])]
    for container in (*init_containers, name):
        if found := _container_problem(pod, container):
            return found
        ended = state_of(pod, container).get("terminated")
        if ended and ended["exitCode"] and container != name:
            return StartProblem(_init_failure(container, ended))
    return _scheduling_problem(pod, events) or _node_problem(events)


def latest(events: Sequence[Json]) -> str:
    return shorten(events[-1].get("message", "")) if events else ""


def is_pulling(events: Sequence[Json]) -> bool:
    reasons = [event["reason"] for event in events if event.get("reason") in ("Pulling", "Pulled")]
    return reasons[-1:] == ["Pulling"]


def _statuses(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _condition(pod: Json, kind: str) -> Json:
    return next((one for one in pod.get("status", {}).get("conditions", []) if one["type"] == kind), {})


def _taken_away(pod: Json) -> UnavailableError | None:
    status, disruption = pod.get("status", {}), _condition(pod, "DisruptionTarget")
    if disruption.get("status") == "True":
        why = f"{disruption.get('reason')}: {disruption.get('message')}"
    elif status.get("phase") == "Failed" and status.get("reason"):
        why = f"{status['reason']}: {status.get('message')}"
    elif pod["metadata"].get("deletionTimestamp"):
        why = "something else deleted it"
    else:
        return None
    return UnavailableError(
        f"The cluster ended Pod {pod['metadata']['name']}", "Run again.", cause=shorten(why)
    )


def fault_in(message: str) -> type[BrokenError]:
    """The kind of fault for which a node cannot start a container."""
    return ArchitectureError if "exec format error" in message.lower() else BrokenError


def _init_failure(container: str, ended: Json) -> BrokenError:
    how = "ran out of memory" if ended.get("reason") == "OOMKilled" else f"exited with {ended['exitCode']}"
    summary = f"The Pod's init container {container} {how}"
    if said := ended.get("message"):
        return BrokenError(summary, cause=shorten(said[-600:], 600))
    return BrokenError(f"{summary}.")


def _container_problem(pod: Json, name: str) -> StartProblem | None:
    kind: type[ValidatorError]
    if failure := start_failure(pod, name):
        kind = fault_in(failure) if _IMAGE_AT_FAULT.search(failure) else UnavailableError
        return StartProblem(kind("The container cannot start", cause=shorten(failure, 600)))
    waiting = state_of(pod, name).get("waiting", {})
    reason, said = waiting.get("reason", ""), shorten(waiting.get("message", ""), 600)
    if reason in _NORMAL_WAITS:
        return None
    if reason == "InvalidImageName":
        return StartProblem(UsageError(f"That is not the name of an image: {said}"))
    if reason in _PULL_FAILURES:
        fix = "Push the image where the cluster can pull it; a manifest can name imagePullSecrets."
        return StartProblem(UnavailableError(f"The node cannot get the image ({reason})", fix, cause=said))
    if "runAsNonRoot" in said or "non-root policy" in said:
        fix = "Set runAsUser in the securityContext, or USER in the image, to a number other than 0."
        kind = RootUserError if "runAsNonRoot" in said else BrokenError
        return StartProblem(kind("The Pod may not run this image", fix, cause=said))
    if "not found" in said or "couldn't find key" in said:
        fix = "Create it in this namespace, or use the --namespace that has it."
        return StartProblem(
            UnavailableError("The Pod refers to something that does not exist", fix, cause=said)
        )
    return StartProblem(UnavailableError(f"The Pod stays Pending ({reason})", cause=said), grace_seconds=10)


def _scheduling_problem(pod: Json, events: Sequence[Json]) -> StartProblem | None:
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") != "False" or any(event.get("reason") in _NODE_IS_COMING for event in events):
        return None
    said = shorten(re.split(r" (?:no new claims|preemption:)", scheduled.get("message", ""))[0], 600)
    fix = "Check the Pod's limits, node selector, tolerations and volume claims against the cluster."
    what = "can take the Pod"
    if GPU in said:
        what = "has a free GPU for the Pod"
        fix = "Use a cluster with a free GPU; a manifest can add the tolerations of its GPU nodes."
    error = UnavailableError(f"No node {what} ({scheduled.get('reason')})", fix, cause=said)
    # An autoscaler looks for such Pods every ten seconds, and then says that it is adding a node.
    return StartProblem(error, grace_seconds=0 if "not found" in said else 15)


def _node_problem(events: Sequence[Json]) -> StartProblem | None:
    if not events or events[-1].get("reason") not in _STUCK_EVENTS:
        return None
    said = shorten(events[-1].get("message", ""), 600)
    error = UnavailableError(f"The node cannot set the Pod up ({events[-1]['reason']})", cause=said)
    return StartProblem(
        error, grace_seconds=0 if re.search(r'(configmap|secret) "[^"]*" not found', said) else 30
    )
