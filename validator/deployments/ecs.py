"""An ECS task definition. Its containers are read as Compose services, since both map to `docker run`."""

import re
from collections.abc import Callable
from dataclasses import replace

from validator.deployments.compose import choose_service
from validator.deployments.compose_service import workload_of
from validator.deployments.keys import ECS_CONTAINER, ECS_TASK
from validator.deployments.nodes import Node
from validator.deployments.workload import Overrides, Workload

_MIB = 1 << 20
_SAME_VALUE = {
    "image": "image",
    "entrypoint": "entryPoint",
    "command": "command",
    "user": "user",
    "working_dir": "workingDirectory",
    "read_only": "readonlyRootFilesystem",
    "security_opt": "dockerSecurityOptions",
    "cap_add": "linuxParameters.capabilities.add",
    "cap_drop": "linuxParameters.capabilities.drop",
}


def task_in(document: Node) -> Node | None:
    """`aws ecs describe-task-definition` wraps it."""
    task = document.find("taskDefinition") or document
    return task if task.find("containerDefinitions") else None


def read_task(task: Node, overrides: Overrides, where: str) -> Workload:
    containers = {one.required("name").text(): one for one in task.get("containerDefinitions").items()}
    services = {name: replace(_service(one, task), name=name) for name, one in containers.items()}
    project = task.holding({"services": services})
    name = choose_service(project.get("services"), overrides, where)
    container = containers[name]
    if not overrides.has_server:
        container.required("image")
    unapplied = (*ECS_CONTAINER.others_in(container), *ECS_TASK.others_in(task))
    workload = workload_of(services[name], project, overrides, unapplied)
    workload.secrets.variables += [one.get("name").text() for one in container.get("secrets").items()]
    title = f"container {name} of task definition {task.get('family').text()}".rstrip()
    return replace(workload, declared=replace(workload.declared, name=title))


def _service(container: Node, task: Node) -> Node:
    linux, check = container.get("linuxParameters"), container.get("healthCheck")
    memory = int((container.get("memory").integer() or _size(task.get("memory"))) * _MIB)

    def each(key: str, convert: Callable[[Node], object], parent: Node = container) -> Node:
        return parent.get(key).holding([convert(item) for item in parent.get(key).items()])

    variables = (*container.get("environment").items(), *container.get("secrets").items())
    limits = {
        one.required("name").text(): {"soft": one.required("softLimit"), "hard": one.required("hardLimit")}
        for one in container.get("ulimits").items()
    }
    service = {key: container.get(*path.split(".")) for key, path in _SAME_VALUE.items()}
    return container.holding(
        {
            **{key: node for key, node in service.items() if node.value},
            "environment": {one.required("name").text(): one.get("value") for one in variables},
            "mem_limit": memory,
            "memswap_limit": memory + linux.get("maxSwap").integer() * _MIB,
            "cpus": _size(task.get("cpu")) / 1024,
            "shm_size": linux.get("sharedMemorySize").holding(linux.get("sharedMemorySize").integer() * _MIB),
            "ulimits": limits,
            "tmpfs": each("tmpfs", _tmpfs, linux),
            "volumes": each("mountPoints", _volume),
            "ports": each("portMappings", _port),
            "gpus": each("resourceRequirements", lambda one: {"count": one.get("value")}),
            "healthcheck": _healthcheck(check) if check else None,
        }
    )


def _size(node: Node) -> float:
    """A task's CPU units or MiB. It may also be written as `1 vCPU` or `2 GB`, each 1,024 of those."""
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(vcpu|gb)?", node.text("0").lower())
    if not found:
        raise node.error("must be a number, such as 1024")
    return float(found[1]) * (1024 if found[2] else 1)


def _tmpfs(entry: Node) -> str:
    options = (f"size={entry.required('size').integer()}m", *entry.get("mountOptions").texts())
    return f"{entry.required('containerPath').text()}:{','.join(options)}"


def _volume(entry: Node) -> object:
    source, target = entry.required("sourceVolume"), entry.required("containerPath")
    return {"type": "volume", "source": source, "target": target, "read_only": entry.get("readOnly")}


def _port(entry: Node) -> object:
    first_of_range = entry.get("containerPortRange").text().partition("-")[0]
    return {"target": first_of_range or entry.required("containerPort"), "protocol": entry.get("protocol")}


def _healthcheck(check: Node) -> object:
    return {
        "test": check.required("command"),
        "interval": f"{check.get('interval').integer()}s",
        "start_period": f"{check.get('startPeriod').integer()}s",
        "retries": check.get("retries"),
    }
