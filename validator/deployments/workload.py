"""What either reader returns, and how it tells the server from the other containers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from validator.core.declared import Declared
from validator.core.deployment import ManifestPod, Mount, Resources, Restriction, Restricts
from validator.core.errors import UsageError
from validator.core.text import did_you_mean, listing
from validator.deployments.nodes import Node
from validator.deployments.secrets import SecretSources

T = TypeVar("T")

SERVER_PROGRAM = r"(?:tensorflow_model_server|tf_serving_entrypoint\.sh)"
_SIGNS_OF_A_SERVER = (
    rf"{SERVER_PROGRAM}|--model_(base_path|config_file)",
    r"serving|tfs",
    r"\b850[01]\b",
)


@dataclass(frozen=True)
class Overrides:
    """What the options say. A value that they override is not read, so it need not be readable here."""

    service: str | None = None
    image: str | None = None
    has_server: bool = False  # an image, a definition or a program is given
    env: Mapping[str, str] = field(default_factory=dict)
    on_cluster: bool = False  # so the cluster supplies a manifest's variables and volumes


@dataclass(frozen=True)
class Build:
    dockerfile: Path
    context: Path
    args: Mapping[str, str] = field(repr=False)
    target: str | None


@dataclass(frozen=True)
class Workload:
    """One service of a Compose file, or one container of a manifest, in the terms of `docker run`."""

    declared: Declared
    image: str | None = None
    build: Build | None = None  # for when there is no image
    entrypoint: tuple[str, ...] | None = None  # None keeps the image's
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    mounts: tuple[Mount, ...] = ()
    resources: Resources = field(default_factory=Resources)
    restrictions: tuple[Restriction, ...] = ()
    pod: ManifestPod | None = None
    secrets: SecretSources = field(default_factory=SecretSources)


@dataclass(frozen=True)
class Candidate(Generic[T]):
    item: T
    names: tuple[str, ...]  # that --service may give; the last tells it from every other
    image: str
    command: str
    ports: str
    preferred: bool = False  # it decides between equals


def restriction(kind: Restricts, node: Node, value: str | None = None) -> Restriction:
    return Restriction(kind, node.text() if value is None else value, node.name, node.place)


def script_in(words: Sequence[str]) -> str | None:
    """The word of a command that is a script for a shell, if that starts the server."""
    return next((word for word in words if re.search(rf"{SERVER_PROGRAM}\s", word)), None)


def choose(candidates: Sequence[Candidate[T]], overrides: Overrides, where: str, noun: str) -> T:
    """The one that `--service` names, or else the one that looks most like TF Serving."""
    if overrides.service is not None:
        named = [one for one in candidates if overrides.service == one.names[-1]]
        named = named or [one for one in candidates if overrides.service in one.names]
        if not named:
            names = [one.names[-1] for one in candidates]
            hint = did_you_mean(overrides.service, [name for one in candidates for name in one.names])
            raise UsageError(
                f"There is no {noun} {overrides.service} in {where}.", hint or f"It has {listing(names, 12)}."
            )
        candidates = named
    # Two servers are two candidates, however much more one of them looks the part.
    likely = [
        one
        for one in candidates
        if overrides.image and _repository(overrides.image) == _repository(one.image)
    ]
    likely = likely or [one for one in candidates if _is_server(one)]
    if not likely:
        most = max(map(_signs, candidates))
        likely = [one for one in candidates if _signs(one) == most]
    likely = [one for one in likely if one.preferred] or likely
    if len(likely) > 1:
        names = [one.names[-1] for one in likely]
        raise UsageError(
            f"In {where}, any of the {noun}s {listing(names, 12)} could be the server.",
            f"Pick one, as in --service {names[0]}.",
        )
    return likely[0].item


def _is_server(candidate: Candidate[T]) -> bool:
    known_image = re.search(r"(tensorflow|tf)[/_-]?(serving|inference)$", _repository(candidate.image))
    return bool(known_image or re.search(_SIGNS_OF_A_SERVER[0], candidate.command))


def _signs(candidate: Candidate[T]) -> int:
    places = (candidate.command, f"{candidate.names[0]} {candidate.image}", candidate.ports)
    return sum(bool(re.search(sign, text)) for sign, text in zip(_SIGNS_OF_A_SERVER, places, strict=True))


def _repository(image: str) -> str:
    """An image's name without its tag and digest."""
    return re.sub(r"(:[^:/@]*)?(@.*)?$", "", image, count=1)
