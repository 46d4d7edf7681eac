"""What in a manifest brings a Pod its traffic, and whether a cluster would take the manifest at all."""

import re
from collections.abc import Iterator

from validator.core.declared import RemovedApi, Scrape, StrayService
from validator.deployments.kinds import pods_in
from validator.deployments.manifest_objects import Pod
from validator.deployments.nodes import Node

# From Kubernetes' "Deprecated API Migration Guide": the release that removed each, and what replaced it.
_REMOVED_APIS = {
    r"(extensions|apps)/v1beta[12] (Deployment|StatefulSet|DaemonSet|ReplicaSet)": ("1.16", "apps/v1"),
    r"extensions/v1beta1 NetworkPolicy": ("1.16", "networking.k8s.io/v1"),
    r"(extensions|networking.k8s.io)/v1beta1 Ingress(Class)?": ("1.22", "networking.k8s.io/v1"),
    r"rbac.authorization.k8s.io/v1beta1 \w+": ("1.22", "rbac.authorization.k8s.io/v1"),
    r"policy/v1beta1 PodDisruptionBudget": ("1.25", "policy/v1"),
    r"batch/v1beta1 CronJob": ("1.25", "batch/v1"),
    r"autoscaling/v2beta1 \w+": ("1.25", "autoscaling/v2"),
    r"autoscaling/v2beta2 \w+": ("1.26", "autoscaling/v2"),
}
_LABELS_OF_CONTROLLERS = re.compile(r"statefulset\.kubernetes\.io/|apps\.kubernetes\.io/|.*-hash$")
_OPERATORS = re.compile("kserve|kubeflow|seldon|knative")  # they add labels and Services of their own


def services_of(pod: Pod) -> list[Node]:
    """Those that select the Pod, or are meant to."""
    return [service for service in _selecting(pod) if _fits(service, pod) or _is_stray(service, pod)]


def stray_services(pod: Pod) -> Iterator[StrayService]:
    for service in _selecting(pod):
        if _is_stray(service, pod):
            selector, name = service.get("spec", "selector"), service.get("metadata", "name").text()
            yield StrayService(name, selector.place, _texts(selector), _labels(pod))


def scrapes(pod: Pod) -> Iterator[Scrape]:
    for annotations in (one.get("metadata", "annotations") for one in (pod.template, *services_of(pod))):
        scrape, port, path = (annotations.get(f"prometheus.io/{key}") for key in ("scrape", "port", "path"))
        if scrape.text() == "true":
            number = int(port.text()) if port.text().isdecimal() else None
            yield Scrape(number, path.text("/metrics"), scrape.place)


def removed_apis(pod: Pod) -> Iterator[RemovedApi]:
    for one in pod.objects:
        version, kind = one.get("apiVersion"), one.get("kind").text()
        for pattern, (release, successor) in _REMOVED_APIS.items():
            if re.fullmatch(pattern, f"{version.text()} {kind}"):
                yield RemovedApi(kind, version.text(), version.place, release, successor)


def _selecting(pod: Pod) -> list[Node]:
    services = (one for one in pod.neighbours("Service") if one.get("apiVersion").text("v1") == "v1")
    return [one for one in services if one.get("spec", "selector").entries()]


def _is_stray(service: Node, pod: Pod) -> bool:
    """Whether it is meant for this Pod, and does not select it."""
    if _fits(service, pod) or _OPERATORS.search(pod.owner.get("apiVersion").text()):
        return False
    if service.get("metadata", "name").text() == pod.name:
        return True
    # Beside a Service that does reach the Pod, one for other ports belongs to a workload in another file.
    reached = {port for one in _selecting(pod) if _fits(one, pod) for port in _targets(one)}
    declared = (port for one in pod.containers for port in one.get("ports").items())
    own = {"8500", "8501", *(port.get(key).text() for port in declared for key in ("containerPort", "name"))}
    if reached and not _targets(service) & (reached | own):
        return False
    return not any(_fits(service, other) for other in pods_in(pod.objects))


def _targets(service: Node) -> set[str]:
    return {(one.get("targetPort") or one.get("port")).text() for one in service.get("spec", "ports").items()}


def _fits(service: Node, pod: Pod) -> bool:
    labels, selector = _labels(pod), _texts(service.get("spec", "selector"))
    unmatched = (key for key, value in selector.items() if labels.get(key) != value)
    return all(key not in labels and _LABELS_OF_CONTROLLERS.match(key) for key in unmatched)


def _labels(pod: Pod) -> dict[str, str]:
    return _texts(pod.template.get("metadata", "labels"))


def _texts(mapping: Node) -> dict[str, str]:
    return {key: node.text() for key, node in mapping.entries().items()}
