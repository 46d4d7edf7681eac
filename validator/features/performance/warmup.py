"""`--write-warmup`: writing a warmup file, and whether the server loads it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from validator.calls.served import ServedModel
from validator.core.errors import UsageError
from validator.core.files import is_inside, open_to_all, write_whole
from validator.core.findings import SERVER, Finding
from validator.core.text import listing
from validator.features.check import Check, failure, passed, unverified
from validator.features.facts import Facts
from validator.features.step import Step, When
from validator.image.facts import ImageFacts
from validator.inputs.given.files import warmup_file
from validator.inputs.request import Request
from validator.launch.config import ServerConfig
from validator.launch.record import LaunchRecord
from validator.launch.start import start_server
from validator.launch.workspace import Workspace
from validator.savedmodel.warmup import WARMUP_FILE
from validator.serving.markers import Marker

_MAX_RECORDS = 1000  # the server refuses a file with more


@dataclass(frozen=True)
class Warmup:
    """The warmup files that we wrote, and the launch that was to load them."""

    paths: tuple[Path, ...]
    records: int
    launch: LaunchRecord


@Step(When.AFTERWARDS, in_retry=False)
def write(facts: Facts, image: ImageFacts, config: ServerConfig, workspace: Workspace) -> Warmup | None:
    """Write the requests that worked, and start the server again with that file in the model."""
    if (folder := facts.options.write_warmup) is None:
        return None
    paths, copies, records = [], {}, 0
    for served in facts.models:
        requests = list(_replayable(facts, served))[:_MAX_RECORDS]
        if not requests:
            continue
        content = warmup_file(requests, served.model.signatures, served.name)
        own_folder = folder if len(facts.models) == 1 else folder / served.name / str(served.version)
        path = own_folder / WARMUP_FILE.name
        if is_inside(path, served.model.path):  # the models' names are not known before the run
            raise UsageError(
                f"{path} is inside the model, which we never write to.", "Choose another folder."
            )
        try:
            write_whole(path, content)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        copy = workspace.new_folder() / WARMUP_FILE.name
        copy.write_bytes(content)
        open_to_all(copy.parent)
        copies[served.model.path] = copy
        paths.append(path)
        records += len(requests)
    if not paths:
        return None
    workspace.progress("Starting the server with the new warmup file")
    with start_server(workspace, image, facts.deployment, config, copies) as started:
        return Warmup(tuple(paths), records, started.snapshot())


def _replayable(facts: Facts, served: ServedModel) -> Iterator[Request]:
    """Replaying a request that writes would change the model at every start."""
    for trial in facts.trials:
        if trial.subject.overlaps(served.subject) and not trial.signature.needs.writes:
            yield from (exchange.request for exchange in trial.answered if exchange.good)


@Check("performance.warmup", "The server loads the warmup file that --write-warmup wrote.", ("probe.answer",))
def warmup(written: Warmup) -> Iterator[Finding]:
    launch = written.launch
    proof = launch.markers.get(Marker.WARMUP_READ)
    if launch.ready and proof:
        yield passed(
            SERVER,
            f"The server replays the {written.records} records in {listing(map(str, written.paths))}",
            evidence=[proof],
        )
    elif launch.ready:
        yield unverified(
            SERVER,
            "Nothing shows that the server read the new warmup file",
            cause="Warmup is off, or the server's log level hides the line that reports it.",
            fix="Leave --enable_model_warmup on, and TF_CPP_MIN_LOG_LEVEL at 0.",
        )
    else:
        yield failure(
            SERVER,
            "The server does not start with the new warmup file",
            cause="A request that worked on a running server fails during loading.",
            fix="Do not deploy this warmup file.",
            evidence=[entry.line for entry in launch.log[:2]],
        )
