"""One service of a Compose project."""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from validator.core import values
from validator.core.declared import Declared, Place, Section, Syntax
from validator.core.deployment import Resources
from validator.core.errors import UsageError
from validator.core.text import listing, nearest
from validator.deployments import compose_wiring, slots
from validator.deployments.compose_mounts import mounts_of
from validator.deployments.compose_project import Element, Merged, Project, load_project
from validator.deployments.env_files import Variable, read_compose_env_file, read_docker_env_file
from validator.deployments.nodes import Node, YamlFile, error_at
from validator.deployments.workload import Candidate, Overrides, Workload, choose

_APPLIED = frozenset(
    """image build entrypoint command environment env_file volumes tmpfs configs secrets user mem_limit cpus
    gpus deploy devices runtime ports expose healthcheck extends profiles""".split()  # noqa: SIM905
)
# Real keys that are spelled much like one of those, and so are no slip of the hand.
_LOOK_ALIKES = ("cpuset", "memswap_limit", "volumes_from", "volume_driver", "label_file")
_WORD = re.compile(
    r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\$\([^()]*\)|[^ \t\r\n\\'"`();&|<>])+""", re.DOTALL
)
_ESCAPES = {"n": "\n", "t": "\t"}
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)"|`[^`]*`|\$\([^()]*\)""", re.DOTALL)


def read_compose(files: Sequence[YamlFile], overrides: Overrides) -> Workload:
    project = load_project(files)
    name = _choose(project, overrides, str(files[0].documents[0].source.file))
    definition = project["services"][name]
    service = definition.merged
    entrypoint, command = service.get("entrypoint"), service.get("command")
    env, env_places, unset = _environment(definition, overrides)
    gpus = _gpus(service, env)
    image, dockerfile, context = (None, None, None) if overrides.has_server else _image(service)
    mounts = mounts_of(service, project)
    ports, probes = compose_wiring.ports_of(service), compose_wiring.health_probes_of(service)
    notes = [
        *_left_out(service, project, name, has_image=image is not None),
        *(
            [f"These variables are listed with no value, and are not set here: {listing(unset, 20)}."]
            if unset
            else []
        ),
        *mounts.notes,
    ]
    written = command or entrypoint
    declared = Declared(
        name=f"service {name}",
        place=service.last.key_place,
        flags=slots.for_flags(service.last, written.last if written else service.last.get("command")),
        env=_env_section(service, env_places),
        ports=tuple(ports),
        health_probes=tuple(probes),
        volumes=tuple(mounts.volumes),
        unreachable=mounts.unreachable,
        unknown_env=tuple(unset),
        made_read_only=tuple(mounts.made_read_only),
        workdir=_as_far_as_known(service.get("working_dir")) or None,
        sidecars=tuple(_sharing_ports(project, name)),
        not_applied=tuple(notes),
    )
    return Workload(
        declared,
        image,
        dockerfile,
        context,
        entrypoint=_words(entrypoint.last) if entrypoint else None,
        command=_words(command.last) if command else (),
        env=env,
        mounts=tuple(mounts.binds),
        resources=Resources(gpus, _memory(service), _cpus(service), service.get("user").text() or None),
        secrets=mounts.secrets,
    )


def split_command(text: str) -> tuple[tuple[str, ...], str]:
    """The words of a command written as one string, and the rest that Compose could not make words of."""
    words, rest = [], text.lstrip(" \t\r\n")
    while found := _WORD.match(rest):
        words.append(_QUOTING.sub(_unquote, found[0]))
        rest = rest[found.end() :].lstrip(" \t\r\n")
    return tuple(words), rest


def _unquote(found: re.Match[str]) -> str:
    escaped, single, double = found.groups()
    if escaped is not None:
        return _ESCAPES.get(escaped, escaped)
    if double is not None:
        return re.sub(r"\\(.)", lambda pair: _ESCAPES.get(pair[1], pair[1]), double, flags=re.DOTALL)
    return found[0] if single is None else single


def _words(node: Node) -> tuple[str, ...]:
    if not node.is_text:
        return tuple(item.text() for item in node.items())
    words, rest = split_command(node.text())
    if rest and rest[0] in ";&|<>":
        fix = "Compose uses no shell. Remove that part, or put the whole command inside sh -c '...'."
        raise node.error(f"has an unquoted {rest[0]}, and Compose ignores everything after it", fix)
    if rest:
        raise node.error("has a quote that is never closed, an unquoted bracket, or a \\ at its end")
    return words


def _choose(project: Project, overrides: Overrides, where: str) -> str:
    services = {name: one for name, one in project["services"].items() if one.merged}
    if not services:
        raise UsageError(f"Cannot use {where}: it has no service.")
    candidates = [
        Candidate(
            name,
            (name,),
            image=_as_far_as_known(one.merged.get("image")),
            command=" ".join(_as_far_as_known(one.merged.get(key)) for key in ("entrypoint", "command")),
            ports=" ".join(_as_far_as_known(one.merged.get(key)) for key in ("ports", "expose")),
            preferred=_is_enabled(one),
        )
        for name, one in services.items()
    ]
    return choose(candidates, overrides, where, "service")


def _as_far_as_known(merged: Merged) -> str:
    """Text by which to recognise a service. Another service's variables need not be set."""

    def text(node: Node) -> str:
        if not node.is_text:
            return " ".join(map(text, node.items() if node.is_list else node.entries().values()))
        try:
            return node.text()
        except UsageError:
            return re.sub(r"\$\{[^}]*\}", "", str(node.value))

    return text(merged.last) if merged else ""


def _is_enabled(service: Element) -> bool:
    profiles = {item.text() for item in service.merged.get("profiles").items()}
    active = {name.strip() for name in (service.lookup("COMPOSE_PROFILES") or "").split(",")}
    return not profiles or "*" in active or bool(profiles & active)


def _image(service: Merged) -> tuple[str | None, Path | None, Path | None]:
    """The image, or else the Dockerfile and its context."""
    build = service.get("build")
    if image := service.get("image").text():
        return image, None, None
    if not build:
        raise error_at(service.last.key_place, "the service has neither image nor build", "Give --image.")
    options = Merged(tuple(node for node in build.nodes if node.is_mapping))
    contexts = Merged().plus(*(node if node.is_text else node.get("context") for node in build.nodes))
    others = [key for key in options.names() if key not in ("context", "dockerfile", "labels", "tags")]
    if others or re.search("://|^git@", contexts.text()):
        fix = "Run docker compose build, and name the image that it makes with --image."
        raise build.last.error(
            f"uses {listing(others) or 'a remote context'}, which only Compose can build", fix
        )
    context = contexts.last.path() if contexts else build.last.source.folder
    return None, context / options.get("dockerfile").text("Dockerfile"), context


def _environment(
    service: Element, overrides: Overrides
) -> tuple[dict[str, str], dict[str, Place], list[str]]:
    """The variables, where each is set, and the bare names that have no value here."""
    own = _own_variables(service)

    def lookup(name: str) -> str | None:
        value = service.lookup(name)
        return own[name].value if value is None and name in own else value

    from_files: dict[str, Variable] = {}
    for entry in service.merged.get("env_file").texts_or_items():
        path = (entry.required("path") if entry.is_mapping else entry).path()
        if entry.is_mapping and not entry.get("required").boolean(True) and not path.exists():
            continue
        if entry.is_mapping and entry.get("format").text() == "raw":
            from_files |= read_docker_env_file(path, lookup)
        else:
            from_files = read_compose_env_file(path, lookup, from_files)
    unset = [name for name in _named(service.merged) if name not in own and name not in overrides.env]
    variables = {
        name: one for name, one in (from_files | own).items() if name not in (*unset, *overrides.env)
    }
    places = {name: one.place for name, one in variables.items()}
    return {name: one.value for name, one in variables.items()}, places, unset


def _named(service: Merged) -> dict[str, tuple[Node, bool]]:
    """Each variable of `environment`, with its node and whether that is an item `NAME=value`."""
    named: dict[str, tuple[Node, bool]] = {}
    for node in service.get("environment").nodes:
        if node.is_mapping:
            named |= {name: (value, False) for name, value in node.entries().items()}
            continue
        for item in node.items():
            if item.is_mapping:
                raise item.error("is written as NAME: value", "In a list, write - NAME=value.")
            written = str(item.value or "").partition("=")[0]
            name = item.text().partition("=")[0] if "$" in written else written
            if not name or name != name.strip():
                raise item.error("has no name, or a space beside it", "Write - NAME=value.")
            named[name] = item, True
    return {name: pair for name, pair in named.items() if pair[0].tag != "!reset"}


def _own_variables(service: Element) -> dict[str, Variable]:
    variables = {}
    for name, (node, is_item) in _named(service.merged).items():
        try:
            if is_item:
                value = node.text().partition("=")[2] if "=" in node.text() else service.lookup(name)
            else:
                value = _as_compose_prints(node) if node else service.lookup(name)
        except UsageError as error:
            variables[name] = Variable(node.key_place, error)
        else:
            if value is not None:
                variables[name] = Variable(node.key_place, value)
    return variables


def _as_compose_prints(node: Node) -> str:
    """Unquoted, `1.10` reaches the container as 1.1, `010` as 8 and `True` as true."""
    value = node.typed(yes_and_no=False)
    if not isinstance(value, float):
        return str(value).lower() if isinstance(value, bool) else str(value)
    number = Decimal(repr(value)).normalize()
    if -4 <= number.adjusted() < 6:
        return f"{number:f}"
    return f"{number.scaleb(-number.adjusted()):f}e{number.adjusted():+03}"


def _env_section(service: Merged, places: Mapping[str, Place]) -> Section:
    written = service.get("environment")
    node = written.last if written else service.last.get("environment")
    syntax = Syntax.NAME_EQUALS_VALUE if node.is_list else Syntax.NAME_COLON_VALUE
    return slots.for_env(service.last, node, syntax, places)


def _memory(service: Merged) -> int | None:
    limit = service.get("deploy", "resources", "limits", "memory") or service.get("mem_limit")
    text = limit.text("0")
    try:
        return None if text in ("0", "-1") else values.memory(text)
    except ValueError:
        raise limit.last.error("must be a size such as 512m or 4g") from None


def _cpus(service: Merged) -> float | None:
    limit = service.get("deploy", "resources", "limits", "cpus") or service.get("cpus")
    try:
        return values.number(limit.text("0")) or None
    except ValueError:
        raise limit.last.error("must be a number such as 0.5") from None


def _gpus(service: Merged, env: Mapping[str, str]) -> str | None:
    """As a value of `--gpus`."""
    reserved = service.get("deploy", "resources", "reservations", "devices").items()
    for device in (*service.get("gpus").texts_or_items(), *filter(_is_gpu, reserved)):
        if device.is_text:
            return "all"
        if ids := [item.text().removeprefix("nvidia.com/gpu=") for item in device.get("device_ids").items()]:
            return _gpus_named(ids)
        count = device.get("count")
        if count.text("all") in ("all", "-1"):
            return "all"
        if count.integer():
            return str(count.integer())
    if ids := _cdi_gpus(service):
        return _gpus_named(ids)
    visible = env.get("NVIDIA_VISIBLE_DEVICES", "all")
    if service.get("runtime").text() == "nvidia" and visible not in ("", "void", "none"):
        return _gpus_named(visible.split(","))
    return None


def _is_gpu(device: Node) -> bool:
    capabilities = [item.text() for item in device.get("capabilities").items()]
    return "gpu" in capabilities or device.get("driver").text() == "nvidia"


def _cdi_gpus(service: Merged) -> list[str]:
    names = [item.text() for item in service.get("devices").items() if item.is_text]
    return [name.partition("=")[2] for name in names if name.startswith("nvidia.com/gpu=")]


def _gpus_named(ids: Sequence[str]) -> str:
    if "all" in ids:
        return "all"
    return f"device={ids[0]}" if len(ids) == 1 else f'"device={",".join(ids)}"'


def _sharing_ports(project: Project, name: str) -> Iterator[str]:
    modes = {
        other: _as_far_as_known(one.merged.get("network_mode")) for other, one in project["services"].items()
    }
    for other, mode in modes.items():
        if mode == f"service:{name}" or modes[name] == f"service:{other}":
            yield other


def _left_out(service: Merged, project: Project, name: str, has_image: bool) -> Iterator[str]:
    keys = [key for key in service.names() if key not in _APPLIED and not key.startswith("x-")]
    for key in keys:
        if key not in _LOOK_ALIKES and (meant := nearest(key, _APPLIED, 0.8)):
            place = service.get(key).last.key_place
            raise error_at(place, f"a service has no key {key}", f"Did you mean {meant}?")
    deploy, limits = service.get("deploy"), service.get("deploy", "resources", "limits")
    reservations = service.get("deploy", "resources", "reservations")
    keys += [f"deploy.{key}" for key in deploy.names() if key != "resources"]
    keys += [f"the limit on {key}" for key in limits.names() if key not in ("cpus", "memory")]
    keys += [f"the reservation of {key}" for key in reservations.names() if key != "devices"]
    if not all(map(_is_gpu, reservations.get("devices").items())):
        keys.append("reserved devices other than GPUs")
    if len(service.get("devices").items()) > len(_cdi_gpus(service)):
        keys.append("devices")
    if service.get("runtime").text("nvidia") != "nvidia":
        keys.append("runtime")
    if keys:
        yield f"These settings of the service are not applied: {listing(keys, 100)}."
    if has_image and service.get("build"):
        yield "The service's image is used as it is, and is not built again."
    if others := [other for other, one in project["services"].items() if other != name and one.merged]:
        yield f"The other services are not started: {listing(others, 20)}."
    yield from compose_wiring.not_checked(service)
