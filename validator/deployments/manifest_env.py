"""A container's environment, as the kubelet makes it, so far as the manifest tells."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from validator.deployments.manifest_objects import Pod, name_of, string
from validator.deployments.nodes import Node
from validator.runtimes.kubernetes.spec import expand, quantity

_MAX_LENGTH = 1 << 20  # each variable can double a value


@dataclass
class Environment:
    values: dict[str, str] = field(default_factory=dict, repr=False)
    unknown: dict[str, str] = field(default_factory=dict)  # name -> where production gets it
    unknown_sources: list[str] = field(default_factory=list)  # of `envFrom`, whose names are unknown too
    lacks_config_map: bool = False

    def set(self, name: str, value: str) -> None:
        self.values[name] = value
        self.unknown.pop(name, None)

    def lacking(self, text: str) -> str | None:
        """A variable that `text` refers to, and that production may have but we do not."""
        names = (name for name in re.findall(r"\$\$|\$\(([^)]*)\)", text) if name not in self.values)
        possible = (
            re.compile(r"[A-Z_][A-Z0-9_]*") if self.unknown_sources else None
        )  # `$(nproc)` is the shell's
        return next(
            (name for name in names if name in self.unknown or (possible and possible.fullmatch(name))), None
        )

    def word(self, node: Node) -> str:
        """An item of `command` or `args`."""
        if name := self.lacking(string(node)):
            source = self.unknown.get(name) or self.unknown_sources[0]
            raise node.error(f"needs {name}, from {source}", f"Give its value with --env {name}=VALUE.")
        return expand(string(node), self.values)


def environment_of(pod: Pod, container: Node, given: Mapping[str, str]) -> Environment:
    """`given` holds the variables of the options, which override the manifest's."""
    env = Environment()
    for source in container.get("envFrom").items():
        _add_all(env, pod, source)
    env.values |= given
    for entry in container.get("env").items():
        name, text = name_of(entry), string(entry.get("value"))
        if name in given:
            continue
        if not text and entry.get("valueFrom"):
            _add_referenced(env, name, entry.get("valueFrom"), pod, container)
        elif lacking := env.lacking(text):
            _add_unknown(env, name, f"the variable {lacking}")
        else:
            env.set(name, expand(text, env.values))
            if len(env.values[name]) > _MAX_LENGTH:
                raise entry.error("is longer than 1 MiB")
    return env


def amount(node: Node) -> Decimal:
    try:
        return quantity(node.text("0"))
    except ValueError:
        raise node.error("must be a quantity such as 500m or 2Gi") from None


def field_of(pod: Pod, path: str) -> str | None:
    """A field of the downward API, if it is known before the Pod is scheduled."""
    if found := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        node = pod.template.get("metadata", found[1], found[2])
    elif path == "metadata.namespace" or (path == "metadata.name" and pod.kind == "Pod"):
        node = pod.owner.get(*path.split("."))
    else:
        return None
    return node.text() if node else None


def _add_all(env: Environment, pod: Pod, source: Node) -> None:
    kind = "Secret" if source.get("secretRef") else "ConfigMap"
    name = name_of(source.get("secretRef") or source.required("configMapRef"))
    data = pod.data(kind, name)
    if data is None:
        env.unknown_sources.append(f"the {kind} {name}")
        env.lacks_config_map |= kind == "ConfigMap"
    for key, (value, _) in (data or {}).items():
        env.set(source.get("prefix").text() + key, value.decode(errors="surrogateescape"))


def _add_unknown(env: Environment, name: str, source: str) -> None:
    env.values.pop(name, None)
    env.unknown[name] = source


def _add_referenced(env: Environment, name: str, source: Node, pod: Pod, container: Node) -> None:
    if reference := source.get("secretKeyRef") or source.get("configMapKeyRef"):
        kind, key = "Secret" if source.get("secretKeyRef") else "ConfigMap", reference.required("key").text()
        data = pod.data(kind, name_of(reference))
        if data is None:
            _add_unknown(env, name, f"the {kind} {name_of(reference)}")
        elif key in data:
            env.set(name, data[key][0].decode(errors="surrogateescape"))
        elif not reference.get("optional").boolean():
            raise reference.error(f"names the key {key}, which the {kind} {name_of(reference)} does not have")
        return
    if reference := source.get("resourceFieldRef"):
        value = _resource(reference, pod, container)
    else:
        value = field_of(pod, source.get("fieldRef", "fieldPath").text())
    if value is None:
        _add_unknown(env, name, "the cluster")
    else:
        env.set(name, value)


def _resource(reference: Node, pod: Pod, container: Node) -> str | None:
    """None for a limit that is not set, which stands for the size of the node."""
    name = reference.get("containerName").text(name_of(container))
    sizes = next((one for one in pod.containers if name_of(one) == name), container).get("resources")
    kind, _, resource = reference.required("resource").text().partition(".")
    size = sizes.get(kind, resource) or sizes.get("limits", resource)
    if not size:
        return None if kind == "limits" else "0"
    return str(math.ceil(amount(size) / (amount(reference.get("divisor")) or 1)))
