"""The objects of a Kubernetes manifest: Pods, and the ConfigMaps and Secrets that they read."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass

from validator.deployments.nodes import Node


@dataclass(frozen=True)
class Pod:
    owner: Node  # the object that is this Pod, or makes it
    template: Node  # has its `metadata` and `spec`
    objects: tuple[Node, ...]  # all those of the manifest
    fetched_by: str | None = None  # the operator that puts the model in /mnt/models

    @property
    def kind(self) -> str:
        return self.owner.get("kind").text("Pod")

    @property
    def name(self) -> str:
        return self.owner.get("metadata", "name").text()

    @property
    def spec(self) -> Node:
        return self.template.get("spec")

    @property
    def containers(self) -> list[Node]:
        return self.spec.get("containers").items()

    @property
    def init_containers(self) -> list[Node]:
        return [one for one in self.spec.get("initContainers").items() if not _keeps_running(one)]

    def sidecars(self, server: Node) -> list[Node]:
        starters = filter(_keeps_running, self.spec.get("initContainers").items())
        return [one for one in (*self.containers, *starters) if name_of(one) != name_of(server)]

    def neighbours(self, kind: str) -> Iterator[Node]:
        """The objects of one kind in this Pod's namespace. One that names none may be in any."""
        namespace = self.owner.get("metadata", "namespace").text()
        for one in self.objects:
            if one.get("kind").text() == kind:
                its_namespace = one.get("metadata", "namespace").text()
                if not namespace or its_namespace in ("", namespace):
                    yield one

    def data(self, kind: str, name: str) -> dict[str, tuple[bytes, Node]] | None:
        """A ConfigMap's or Secret's values by key; None if the manifest does not have it."""
        found = [one for one in self.neighbours(kind) if one.get("metadata", "name").text() == name]
        if not found:
            return None
        encoded, plain = ("data", "stringData") if kind == "Secret" else ("binaryData", "data")
        return {
            **{key: (_decoded(node), node) for key, node in found[-1].get(encoded).entries().items()},
            **{key: (string(node).encode(), node) for key, node in found[-1].get(plain).entries().items()},
        }


def name_of(node: Node) -> str:
    return string(node.required("name"))


def string(node: Node) -> str:
    """Text, where the API server takes nothing else."""
    if node and not isinstance(node.as_json(), str | list | dict):
        raise node.error(
            "must be text, and Kubernetes reads it as a number or as true or false", "Put it in quotes."
        )
    return node.text()


def _keeps_running(container: Node) -> bool:
    return container.get("restartPolicy").text() == "Always"


def objects_in(document: Node) -> Iterator[Node]:
    items = document.get("items") if document.is_mapping else document
    if items.is_list:
        for item in items.items():
            yield from objects_in(item)
    elif document.is_mapping:
        yield document


def _decoded(node: Node) -> bytes:
    try:
        return base64.b64decode(node.text().replace("\n", ""), validate=True)
    except ValueError:
        raise node.error("must be base64", "Plain text goes under a Secret's stringData.") from None
