"""Building an image on Docker or Podman."""

import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from docker.errors import APIError

from validator.core.progress import Progress
from validator.runtimes.build_log import BuildLog, plain
from validator.runtimes.docker import buildkit, podman_build
from validator.runtimes.docker.build_context import DOCKERFILE, BuildContext, pack
from validator.runtimes.docker.engine import FAILURES, DockerEngine, error_in, with_refusal_as_event
from validator.runtimes.host import owner
from validator.runtimes.host.scratch import scratch_folder

_TEMPORARY = "localhost/validate-serving-build"
_STEP = re.compile(r"(?:\[\d+/\d+\] )?step \d+(?:/\d+)? ?: (?P<instruction>\w+)", re.IGNORECASE)
_NOTE = re.compile(
    r" ?-+> (?:Running in (?P<container>\w+)|(?P<cached>Using cache.*)|(?P<layer>[0-9a-f]{11,}))$"
)
_NEEDS_BUILDKIT = re.compile(
    r"requires BuildKit|^# ?syntax ?=|^ *(RUN|COPY) .*<<|^ *RUN +--|--link", re.I | re.M
)


def build_image(engine: DockerEngine, context: BuildContext, tag: str, progress: Progress) -> None:
    """Raises BrokenError if the build fails, and then leaves nothing."""
    with ExitStack() as layers:
        _build(engine, context, tag, progress, layers)
        layers.pop_all()


@contextmanager
def temporary_image(engine: DockerEngine, context: BuildContext, progress: Progress) -> Iterator[str]:
    """An image that lasts as long as the block. Its tag tells a later run whether it is abandoned."""
    _sweep(engine)
    tag = f"{_TEMPORARY}:{owner.mark()}.{uuid.uuid4().hex[:8]}"
    with ExitStack() as layers:
        try:
            _build(engine, context, tag, progress, layers)
            yield tag
        finally:
            with suppress(*FAILURES):
                engine.api.remove_image(tag)


def _sweep(engine: DockerEngine) -> None:
    with engine.errors("list its images"):
        images = engine.api.images(_TEMPORARY)
    for tag in (tag for image in images for tag in image.get("RepoTags") or ()):
        name, _, mark = tag.rpartition(":")
        if name == _TEMPORARY and owner.is_alive(mark.partition(".")[0]) is False:
            with suppress(APIError):
                engine.api.remove_image(tag)


def _build(
    engine: DockerEngine, context: BuildContext, tag: str, progress: Progress, layers: ExitStack
) -> None:
    """The removal of each layer that the build makes goes on `layers`."""
    log = BuildLog(progress)
    if not context.classic and (command := buildkit.find_command(engine)):
        buildkit.build(engine, command, context, tag, log)
        return
    progress("Building: sending the files")
    reader = _ClassicOutput(engine, log, layers)
    if podman := podman_build.find_program(engine):
        if not podman_build.build(podman, context, tag, lambda line: reader.feed(f"{line}\n")):
            raise log.failure()
        return
    with engine.errors("build the image"), _events(engine, context, tag) as events:
        for event in events:
            reader.feed(event.get("stream") or "")
            if problem := error_in(event):
                reader.feed(f"\n{problem}\n")
                raise log.failure(_buildkit_advice(engine, f"{problem}\n{context.text}"))


@contextmanager
def _events(engine: DockerEngine, context: BuildContext, tag: str) -> Iterator[Iterator[dict[str, Any]]]:
    """The daemon's account of the build. Leaving the block hangs up, which cancels it."""
    with scratch_folder() as scratch, ExitStack() as responses:
        pack(context, scratch / "context.tar")
        engine.api.hooks["response"].append(lambda response, **_: responses.enter_context(response))
        try:
            with (scratch / "context.tar").open("rb") as archive:
                options: dict[str, Any] = {
                    "dockerfile": DOCKERFILE,
                    "tag": tag,
                    "rm": True,
                    "forcerm": True,
                    "decode": True,
                }
                options |= {"buildargs": dict(context.arguments), "target": context.target}
                events = engine.api.build(fileobj=archive, custom_context=True, **options)
        finally:
            engine.api.hooks["response"].pop()
        yield with_refusal_as_event(lambda: events)  # as of a Dockerfile that does not parse


def _buildkit_advice(engine: DockerEngine, text: str) -> str | None:
    if engine.is_podman or not _NEEDS_BUILDKIT.search(text):
        return None
    return "This Dockerfile seems to need BuildKit: put a docker command with the buildx plugin on PATH."


class _ClassicOutput:
    """Reads the classic builder's output, noting what the build makes so that it can be removed."""

    def __init__(self, engine: DockerEngine, log: BuildLog, layers: ExitStack) -> None:
        self._engine, self._log, self._layers = engine, log, layers
        self._unfinished = ""
        self._makes_layer = False

    def feed(self, text: str) -> None:
        *lines, rest = (self._unfinished + text).split("\n")
        self._unfinished = rest[-2000:]
        for line in map(plain, lines):
            if step := _STEP.match(line):
                self._log.begin(line)
                self._makes_layer = step["instruction"].upper() != "FROM"
            elif note := _NOTE.match(line):
                self._note(note)
            elif not line.startswith("Removing intermediate container"):
                self._log.add(line)

    def _note(self, note: re.Match[str]) -> None:
        if note["cached"]:
            self._makes_layer = False
        elif note["container"]:
            self._layers.callback(self._await_removal, note["container"])
        elif self._makes_layer:
            self._layers.callback(self._remove_layer, note["layer"])

    def _await_removal(self, container: str) -> None:
        """The daemon removes a cancelled step's container in its own time, and it holds the layers."""
        with suppress(*FAILURES):
            self._engine.api.wait(container, timeout=10, condition="removed")

    def _remove_layer(self, layer: str) -> None:
        with suppress(*FAILURES):  # gone already, or another build has come to depend on it
            if not self._engine.api.inspect_image(layer).get("RepoTags"):
                self._engine.api.remove_image(layer, noprune=True)
