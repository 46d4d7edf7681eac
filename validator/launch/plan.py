"""From a deployment and an image to a launch: what we mount, and the few flags that we add."""

import posixpath
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from validator.core.deployment import Deployment, Mount
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.core.report import Effect, Source
from validator.core.text import listing
from validator.facts.facts import StageError
from validator.image.facts import ImageFacts
from validator.image.view import MAX_TEXT_BYTES
from validator.launch import placement as placing
from validator.launch.placement import Placement
from validator.launch.server import Ports
from validator.pipeline.stage import Stage, open_to_all
from validator.runtimes.interface import Claim, Launch
from validator.savedmodel.model import ModelError
from validator.serving import configs, metrics
from validator.serving.configs import ModelEntry
from validator.serving.flags import FILE_FLAGS, Argument, CommandLine, parse

_DEFAULT_NAME, _DEFAULT_BASE = "model", "/models/model"


@dataclass(frozen=True)
class Survey:
    """What the deployment's own command line asks the server to read."""

    line: CommandLine  # without our flags
    config_texts: Mapping[str, str]
    config_mounts: tuple[Mount, ...]
    entries: tuple[ModelEntry, ...]
    placements: tuple[Placement, ...]
    obstacles: tuple[StageError, ...]


@dataclass(frozen=True)
class Plan:
    launch: Launch
    line: CommandLine  # with our flags
    added: tuple[str, ...]
    passed: tuple[str, ...]  # the arguments that the entrypoint should hand on to the server
    ports: Ports
    entries: tuple[ModelEntry, ...]  # with their base paths as the server sees them


def command_line(image: ImageFacts, added: Sequence[str] = ()) -> CommandLine:
    command = image.command
    passed = [*((word, Source.VALIDATOR) for word in added), *((word, Source.USER) for word in command.flags)]
    words = [
        *((word, Source.IMAGE) for word in command.before),
        *(passed if command.forwards else ()),
        *((word, Source.IMAGE) for word in command.after),
    ]
    reason = "the image's entrypoint does not pass its arguments on to the server"
    lost = () if command.forwards else command.flags
    dropped = (
        Argument(word, Source.USER, mistake=Effect.IGNORED, reason=reason, words=(word,)) for word in lost
    )
    return CommandLine((*parse(words, image.server.known_flags).arguments, *dropped))


def take_survey(stage: Stage, image: ImageFacts, deployment: Deployment) -> Survey:
    """Find the config files and the models."""
    line = command_line(image)
    texts, mounts = _config_files(stage, line, deployment.model)
    listed = bool(line.text("model_config_file"))
    if listed:
        entries = configs.model_entries(texts.get("model_config_file", ""))
    else:
        base = line.text("model_base_path")
        name = line.text("model_name") if base or line.last("model_name") else _DEFAULT_NAME
        entries = [ModelEntry(name, base or _DEFAULT_BASE)]
        _check_base(stage, base, deployment.model)
    placements: list[Placement] = []
    obstacles: list[StageError] = []
    for entry in entries:
        try:
            if listed:
                placements.append(
                    placing.place_listed(stage, entry, deployment.model, alone=len(entries) == 1)
                )
            else:
                placements.append(placing.place_one(stage, entry, deployment.model))
            obstacles += _absent_versions(placements[-1])
        except (ModelError, UnavailableError) as error:
            obstacles.append(StageError(getattr(error, "check", "model.layout"), error, entry.name))
    if (
        listed
        and entries
        and deployment.model
        and not (obstacles or placing.is_placed(deployment.model, placements))
    ):
        raise UsageError(
            f"--model {deployment.model} is none of the models in the config file: "
            f"{listing(entry.name for entry in entries)}.",
            "Name its folder like one of them, or give the folder that holds them all.",
        )
    return Survey(line, texts, mounts, tuple(entries), tuple(placements), tuple(obstacles))


def _check_base(stage: Stage, base: str, model: Path | None) -> None:
    if model is None:
        return
    placing.require_local(base, model)
    if base and stage.runtime.shares_files and not model.resolve().is_relative_to(Path(base).resolve()):
        raise UsageError(
            f"--model_base_path={base} and --model {model} name different models.", "Give only one of them."
        )


def _absent_versions(placement: Placement) -> Iterator[StageError]:
    entry = placement.entry
    if absent := sorted({*entry.specific, *entry.labels.values()} - placement.versions.keys()):
        message = (
            f"The config names version {absent[0]} of {entry.name}, which is not served. "
            f"It is not in {entry.base_path}, or the version policy leaves it out."
        )
        yield StageError(
            "flags.config", BrokenError(message, "Add that version, or correct the config."), entry.name
        )


def _config_files(
    stage: Stage, line: CommandLine, model: Path | None
) -> tuple[dict[str, str], tuple[Mount, ...]]:
    """A file of this machine that a flag names is mounted where the flag, unchanged, finds it."""
    texts, mounts = {}, {}
    for flag in FILE_FLAGS:
        argument, value = line.last(flag), line.text(flag)
        if argument is None or not value or "://" in value:
            continue
        inside = posixpath.normpath(posixpath.join(stage.info.workdir, value))
        if beside := _beside_the_versions(inside, line.text("model_base_path"), model):
            text: str | None = _read(beside)
        elif stage.view.stat(inside):
            text = stage.view.text(inside)
        elif argument.source is Source.USER and Path(value).is_file():
            mounts[inside] = Mount(Path(value).resolve(), inside)
            text = _read(Path(value))
        else:
            continue  # the server will say so
        if text is not None:
            texts[flag] = text
    return texts, tuple(mounts.values())


def _beside_the_versions(inside: str, base: str, model: Path | None) -> Path | None:
    """The file, if mounting `--model` at the base path is what puts it there."""
    if model is None or not base or not PurePosixPath(inside).is_relative_to(base):
        return None
    path = model / PurePosixPath(inside).relative_to(base)
    return path if path.is_file() else None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(MAX_TEXT_BYTES).decode(errors="surrogateescape")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def make_plan(
    stage: Stage,
    image: ImageFacts,
    deployment: Deployment,
    survey: Survey,
    warmups: Mapping[Path, Path] | None = None,
) -> Plan:
    warmups = warmups or {}
    mounts, claims, moved = [*deployment.mounts, *survey.config_mounts], [], {}
    for placement in survey.placements:
        base = placement.entry.base_path
        if (claim := deployment.cluster.model_claim) and placement.supplied and not warmups:
            name, _, subpath = claim.partition(":")
            claims.append(Claim(name, base, subpath or None))
        elif (placement.supplied or warmups) and base.startswith("/"):
            folder, ours = placing.expose(stage, placement, warmups)
            if stage.runtime.shares_files:
                moved[base] = str(folder)
            else:
                mounts = [
                    *(mount for mount in mounts if not _holds_a_model(mount, base)),
                    *ours,
                ]
    entries = tuple(
        replace(entry, base_path=moved.get(entry.base_path, entry.base_path)) for entry in survey.entries
    )
    added = tuple(_additions(stage, survey, entries)) if image.command.forwards else ()
    flags = _redirected(stage, image.command.flags, survey, moved)
    line = command_line(image, added)
    ports = _ports(line, survey.config_texts)
    if not stage.runtime.shares_files:
        mounts.append(Mount(stage.support, stage.support_inside))
    passed = (*added, *flags)
    keeps_cmd = not passed and image.command.lead == stage.info.cmd
    launch = Launch(
        args=None if keeps_cmd else (*image.command.lead, *passed),
        env=deployment.env,
        mounts=tuple(sorted(mounts, key=lambda mount: mount.target.count("/"))),
        claims=tuple(claims),
        ports=tuple(port for port in (ports.grpc, ports.rest) if port),
        resources=deployment.resources,
    )
    return Plan(launch, line, added, passed, ports, entries)


def _holds_a_model(mount: Mount, base: str) -> bool:
    target = PurePosixPath(mount.target)
    return target == PurePosixPath(base) or (target.name.isdigit() and target.parent == PurePosixPath(base))


def _additions(stage: Stage, survey: Survey, entries: Sequence[ModelEntry]) -> Iterator[str]:
    """Only what the deployment leaves unset, but for an image's ports on a network that others share."""
    line, bare = survey.line, stage.runtime.shares_files
    rest = bool(line.number("rest_api_port")) or (bare and not line.last("rest_api_port"))
    if stage.runtime.shares_network:
        wanted = {"port": line.number("port") != 0, "rest_api_port": rest}
        for (flag, on), port in zip(wanted.items(), _free_ports(2), strict=True):
            if on and not ((given := line.last(flag)) and given.source is Source.USER):
                yield f"--{flag}={port}"
        if not line.last(
            "grpc_channel_arguments"
        ):  # or two servers could share one port, and split its calls
            yield "--grpc_channel_arguments=grpc.so_reuseport=0"
    if not line.text("model_config_file") and not line.text("model_base_path"):
        if not line.last("model_name"):
            yield f"--model_name={entries[0].name}"
        yield f"--model_base_path={entries[0].base_path}"
    if not line.last("max_num_load_retries"):
        yield "--max_num_load_retries=0"
    if rest and not line.last("monitoring_config_file"):
        yield f"--monitoring_config_file={stage.support_inside}/monitoring"


def _redirected(
    stage: Stage, flags: Sequence[str], survey: Survey, moved: Mapping[str, str]
) -> tuple[str, ...]:
    """With no mounts to be had, the flag that names the models has to name our folders instead."""
    config, base = survey.line.last("model_config_file"), survey.line.last("model_base_path")
    if moved and config and config.value:
        copy = stage.new_folder() / "models.config"
        text = configs.with_base_paths(survey.config_texts["model_config_file"], moved)
        copy.write_text(text, errors="surrogateescape")
        return tuple(f"--model_config_file={copy}" if flag == config.text else flag for flag in flags)
    if base and base.value and base.value in moved:
        return tuple(
            f"--model_base_path={moved[base.value]}" if flag == base.text else flag for flag in flags
        )
    return tuple(flags)


def _ports(line: CommandLine, texts: Mapping[str, str]) -> Ports:
    secured = line.text("ssl_config_file") or line.on("use_alts_credentials")
    monitoring = line.last("monitoring_config_file")
    ours = monitoring is not None and monitoring.source is Source.VALIDATOR
    path = metrics.DEFAULT_PATH if ours else configs.metrics_path(texts.get("monitoring_config_file", ""))
    grpc, rest = (
        port if 0 < port < 1 << 16 else None for port in (line.number("port"), line.number("rest_api_port"))
    )
    return Ports(None if secured else grpc, rest, path)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [int(listener.getsockname()[1]) for listener in sockets]


def write_support(stage: Stage) -> None:
    """Call it once the canaries are in the folder: a remote engine takes a copy at launch."""
    stage.support.mkdir(exist_ok=True)
    (stage.support / "monitoring").write_text(metrics.CONFIG)
    open_to_all(stage.support)


def typed_launch(stage: Stage, image: ImageFacts, deployment: Deployment, survey: Survey) -> Launch:
    """The deployment as a person would start it: with its model and ports, and nothing of ours."""
    line, words = survey.line, list(image.command.flags)
    mounts = [mount for p in survey.placements if p.supplied for mount in placing.plain_mounts(p)]
    if survey.placements and not line.text("model_config_file") and not line.text("model_base_path"):
        entry, found = survey.placements[0].entry, survey.placements[0].layout
        on_host = (found.base or next(iter(found.versions.values())).parent).resolve()
        base = on_host if stage.runtime.shares_files else entry.base_path
        words = [f"--model_name={entry.name}", f"--model_base_path={base}", *words]
    keeps_cmd = not words and image.command.lead == stage.info.cmd
    return Launch(
        args=None if keeps_cmd else (*image.command.lead, *words),
        env=deployment.env,
        mounts=() if stage.runtime.shares_files else (*deployment.mounts, *survey.config_mounts, *mounts),
        ports=tuple(filter(None, (line.number("port"), line.number("rest_api_port")))),
        resources=deployment.resources,
    )
