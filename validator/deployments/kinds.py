"""The Pods that each kind of object makes. The defaults are those that each project installs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from validator.core.declared import Role
from validator.deployments.manifest_objects import Pod, name_of
from validator.deployments.nodes import Node

_RUNTIME_KINDS = ("ServingRuntime", "ClusterServingRuntime")
_KSERVE_CONTAINER = {
    "name": "kserve-container",
    "image": "tensorflow/serving:2.6.2",
    "command": ["/usr/bin/tensorflow_model_server"],
    "args": [
        *("--model_name={{.Name}}", "--port=9000", "--rest_api_port=8080"),
        *("--model_base_path=/mnt/models", "--rest_api_timeout_in_ms=60000"),
    ],
    "securityContext": {
        "runAsUser": 1000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    },
    "resources": {"limits": {"cpu": "1", "memory": "2Gi"}},
}
# The keys that these kinds have beside those of a Pod or a container. None changes the container.
_OF_MODEL = ("modelFormat", "runtime", "runtimeVersion", "protocolVersion", "storage", "storageUri")
_OF_KSERVE = """model tensorflow name labels annotations minReplicas maxReplicas scaleTarget scaleMetric
    scaleMetricType autoScaling containerConcurrency timeout canaryTrafficPercent deploymentStrategy logger
    batcher storageUris storageContainerName supportedModelFormats protocolVersions disabled""".split()  # noqa: SIM905
_OF_KNATIVE = ("containerConcurrency", "timeoutSeconds", "responseStartTimeoutSeconds", "idleTimeoutSeconds")
_SERVERLESS_PORT = 8080


def pods_in(objects: Sequence[Node]) -> Iterator[Pod]:
    kinds = [one.get("kind").text() for one in objects]
    for one, kind in zip(objects, kinds, strict=True):
        pod = Pod(one, one, tuple(objects))
        if kind == "InferenceService":
            yield from _inference_service(pod)
        elif kind in _RUNTIME_KINDS:
            if "InferenceService" not in kinds and one.get("spec", "containers").items():
                yield _served_by_kserve(pod, one.get("spec"), "model", has_storage=True)
        elif kind == "SeldonDeployment":
            for predictor in one.get("spec", "predictors").items():
                yield from _seldon(pod, predictor)
        elif one.get("apiVersion").text().startswith("serving.knative.dev/"):
            yield _knative(pod)
        else:
            for path in ((), ("spec", "template"), ("spec", "jobTemplate", "spec", "template")):
                if one.find(*path, "spec", "containers"):
                    yield replace(pod, template=one.find(*path))


def _inference_service(pod: Pod) -> Iterator[Pod]:
    predictor = pod.owner.get("spec", "predictor")
    model = predictor.get("model") or predictor.get("tensorflow")
    has_storage = bool(model.get("storageUri") or model.get("storage") or predictor.get("storageUris"))
    if not model:
        for container in predictor.get("containers").items()[:1]:
            has_storage |= "STORAGE_URI" in map(name_of, container.get("env").items())
            yield _served_by_kserve(pod, predictor, pod.name, has_storage)
    elif (runtime := _runtime_for(model, pod)) and (containers := runtime.get("containers").items()):
        container = containers[0].under(model.without("name", *_OF_MODEL))
        image = container.get("image").text()
        if model.get("runtimeVersion") and "@" not in image:
            image = f"{re.sub(r':[^:/]*$', '', image)}:{model.get('runtimeVersion').text()}"
        elif image == _KSERVE_CONTAINER["image"] and container.get("resources", "limits", "nvidia.com/gpu"):
            image += "-gpu"
        containers = [
            container.under({"image": image}),
            *containers[1:],
            *predictor.get("containers").items(),
        ]
        spec = runtime.under(predictor).under({"containers": containers})
        yield _served_by_kserve(pod, spec, pod.name, has_storage)


def _runtime_for(model: Node, pod: Pod) -> Node | None:
    """The spec of the runtime that the model names, or that takes its format."""
    wanted = model.get("runtime").text()
    is_tensorflow = model.get("modelFormat", "name").text("tensorflow").lower() == "tensorflow"
    for runtime in (one for kind in _RUNTIME_KINDS for one in pod.neighbours(kind)):
        formats = runtime.get("spec", "supportedModelFormats").items()
        automatic = [one.get("name").text() for one in formats if one.get("autoSelect").boolean()]
        is_chosen = not wanted and is_tensorflow and "tensorflow" in automatic
        if is_chosen or wanted == name_of(runtime.get("metadata")):
            return runtime.get("spec")
    if is_tensorflow and wanted in ("", "kserve-tensorflow-serving"):
        return model.holding({"containers": [_KSERVE_CONTAINER]})
    return None


def _served_by_kserve(pod: Pod, spec: Node, name: str, has_storage: bool) -> Pod:
    def named(node: Node) -> Node:
        if isinstance(node.value, str):
            return replace(node, value=re.sub(r"\{\{ *\.Name *\}\}", lambda _: name, node.value))
        if node.is_list:
            return node.holding(list(map(named, node.items())))
        return node and node.holding({key: named(each) for key, each in node.entries().items()})

    first, *others = spec.get("containers").items()
    server = _with_port(named(first).under({"name": first.get("name").text("kserve-container")}))
    metadata = {key: spec.get(key) for key in ("labels", "annotations")}
    spec = spec.without(*_OF_KSERVE).under({"containers": [server, *others]})
    template = pod.owner.holding({"metadata": metadata, "spec": spec})
    return replace(pod, template=template, fetched_by="KServe" if has_storage else None)


def _knative(pod: Pod) -> Pod:
    template = pod.owner.get("spec", "template")
    listed = template.get("spec", "containers").items()
    containers = []
    for index, container in enumerate(listed):
        container = container.under({"name": container.get("name").text(f"user-container-{index}")})
        if len(listed) == 1 or container.get("ports").value:
            container = _with_port(container)
            port = container.get("ports").items()[0].get("containerPort")
            container = container.under({"env": [{"name": "PORT", "value": port.text()}]})
        containers.append(container)
    spec = template.get("spec").without(*_OF_KNATIVE).under({"containers": containers})
    return replace(pod, template=template.without("spec").under({"spec": spec}))


def _with_port(container: Node) -> Node:
    """Requests go to a container's first port, and so does a probe that names none."""
    first, *others = container.get("ports").items() or [container.holding({})]
    port = first.get("containerPort").integer(_SERVERLESS_PORT)
    container = container.without("ports").under({"ports": [first.under({"containerPort": port}), *others]})
    for probe, handler in product(Role, ("httpGet", "tcpSocket", "grpc")):
        if (action := container.get(probe.value, handler)) and action.get("port").text("0") == "0":
            container = container.under({probe.value: {handler: {"port": port}}})
    return container


def _seldon(pod: Pod, predictor: Node) -> Iterator[Pod]:
    specs = [one.get("spec") for one in predictor.get("componentSpecs").items()]
    speaks_tensorflow = pod.owner.get("spec", "protocol").text() == "tensorflow"
    units = [predictor.get("graph")]
    for unit in units:
        units += unit.get("children").items()
        name = name_of(unit)
        spec = next(
            (one for one in specs if name in map(name_of, one.get("containers").items())), unit.holding({})
        )
        containers = {name_of(one): one for one in spec.get("containers").items()}
        if unit.get("implementation").text() == "TENSORFLOW_SERVER":
            server = _seldon_container(unit, speaks_tensorflow)
            name = name_of(server)
            containers[name] = server.holding({**server.entries(), **containers.get(name, server).entries()})
        if name in containers:
            user = spec.get("securityContext") or {"runAsUser": 8888}
            spec = spec.under({"containers": list(containers.values()), "securityContext": user})
            fetched_by = "Seldon Core" if unit.get("modelUri") else None
            title = f"{pod.name}-{predictor.get('name').text()}-{name_of(unit)}"
            owner = pod.owner.under({"metadata": {"name": title}})
            yield Pod(owner, unit.holding({"spec": spec}), pod.objects, fetched_by)


def _seldon_container(unit: Node, speaks_tensorflow: bool) -> Node:
    """With any other protocol, it stands behind a proxy."""
    name, grpc, rest = "tfserving", 2000, 2001
    if speaks_tensorflow:
        endpoint = unit.get("endpoint")
        name, grpc, rest = (
            name_of(unit),
            endpoint.get("grpcPort").integer(9500),
            endpoint.get("httpPort").integer(9000),
        )
    args = [f"--port={grpc}", f"--rest_api_port={rest}", f"--model_name={name_of(unit)}"]
    return unit.holding(
        {
            "name": name,
            "image": "tensorflow/serving:2.1.0",
            "args": [*args, "--model_base_path=/mnt/models"],
            "ports": [{"containerPort": grpc}, {"containerPort": rest}],
        }
    )
