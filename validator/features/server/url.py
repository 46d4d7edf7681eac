"""For `--url`: reaching a server that is already running, and whether it has the right model."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace

from validator.calls.running import RunningServer
from validator.calls.served import ServedModel
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.findings import Finding
from validator.core.progress import Progress
from validator.features.check import Check, Uses, failure, passed, skipped, warning
from validator.features.facts import Facts, Models
from validator.features.model.reader import ModelReader
from validator.features.step import Halt, Step, When
from validator.launch.file_access import HostAccess
from validator.launch.placement import Placement
from validator.savedmodel.layout import find_layout
from validator.savedmodel.model import Layout, Signature
from validator.savedmodel.reader import from_signatures
from validator.serving.configs import ModelEntry
from validator.serving.flags import CommandLine
from validator.serving.reply import Metadata


@dataclass(frozen=True)
class RunningModel:
    signatures: Mapping[str, Signature] | None  # from its metadata, if it gives that
    given: Mapping[str, Signature]  # as the SavedModel of --model declares them
    awaited_version: int | None = None  # the newest of --model, if the server answers with an older one

    def differences(self) -> Iterator[str]:
        """Between the server's signatures and those of --model, where both are known."""
        served, given = self.signatures, self.given
        if served is None:
            return
        for name in sorted(served.keys() ^ given.keys()):
            yield f"signature {name} is only {'on the server' if name in served else 'in --model'}"
        for name in sorted(served.keys() & given.keys()):
            theirs, ours = _tensors(served[name]), _tensors(given[name])
            for tensor in sorted(theirs.keys() | ours.keys()):
                there, here = theirs.get(tensor, "absent"), ours.get(tensor, "absent")
                if there != here:
                    yield f"{name}: {tensor} is {there} on the server, and {here} in --model"


def _tensors(signature: Signature) -> dict[str, str]:
    sides = (("input", signature.inputs), ("output", signature.outputs))
    return {f"{side} {name}": str(spec) for side, specs in sides for name, spec in specs.items()}


@Step(When.BEFORE_LAUNCH, after_failure=True)
def name_models(deployment: Deployment, models: Models) -> Models | None:
    if (url := deployment.url) is None:
        return None
    return Models(tuple(replace(served, name=url.model) for served in models.versions))


@Step(When.BEFORE_LAUNCH, after_failure=True, check="server.reachable")
def connect(
    deployment: Deployment, deadline: Deadline, progress: Progress
) -> AbstractContextManager[RunningServer] | None:
    if deployment.url is None:
        return None
    progress(f"Connecting to {deployment.url}")
    return closing(RunningServer(deployment.url, deployment.headers, deployment.ca_file, deadline))


@Step(When.BEFORE_LAUNCH, after_failure=True, check="server.reachable")
def read_metadata(facts: Facts, server: RunningServer) -> Metadata | None:
    return server.metadata(required=not facts.models)


@Step(When.BEFORE_LAUNCH, after_failure=True, check="server.reachable")
def read_version(
    deployment: Deployment, metadata: Metadata | None, server: RunningServer, reader: ModelReader
) -> Models:
    """The version that answers at the URL: from `--model`, or else as the server's metadata has it."""
    name = server.address.model
    if deployment.model is None:
        assert metadata
        declared = ServedModel(name, metadata.version, from_signatures(metadata.signatures))
        return Models(reader.with_requests([declared]))
    versions = find_layout(deployment.model).versions
    version = metadata.version if metadata else server.address.version or max(versions)
    folder = versions.get(version, versions[max(versions)])
    placement = Placement(ModelEntry(name, ""), Layout(None, {version: folder}), supplied=True)
    models = Models(*reader.read([placement], CommandLine(), {}, HostAccess()))
    if models.errors:
        raise Halt(models)
    return models


@Step(When.BEFORE_LAUNCH, after_failure=True, check="server.reachable")
def compare_signatures(facts: Facts, metadata: Metadata | None, server: RunningServer) -> RunningModel | None:
    if facts.deployment.model is None:
        return None
    served, versions = facts.models[0], find_layout(facts.deployment.model).versions
    newest, address = max(versions), server.address
    is_behind = newest > served.version and address.version is None and address.label is None
    running = RunningModel(
        from_signatures(metadata.signatures).signatures if metadata else None,
        from_signatures(served.model.meta_graph.signature_def).signatures,
        newest if is_behind and versions[newest].name.isdigit() else None,
    )
    if any(running.differences()):  # it is another model, so any of its signatures might change its state
        raise Halt(running)
    return running


reachable = Check(
    "server.reachable",
    "The server of --url can be reached, accepts the credentials, and has the model.",
    uses=Uses.REQUESTS,
)


@Check(
    "server.model",
    "The server of --url has the signatures and the version of --model.",
    uses=Uses.MODEL_FILES,
)
def model(facts: Facts, running: RunningModel) -> Iterator[Finding]:
    subject = facts.models[0].subject
    if running.signatures is None:
        yield skipped(subject, "Not compared: the server does not give its metadata")
    elif differences := list(running.differences()):
        yield failure(
            subject,
            "The server's model differs from --model",
            cause="Their signatures differ.",
            fix="Deploy the model of --model, or pass the deployed model with --model.",
            evidence=differences[:5],
        )
    elif running.awaited_version is not None:
        yield warning(
            subject,
            f"The server answers with version {subject.version}, and --model has {running.awaited_version}",
            cause="That version has not reached the server, is still loading, or failed to load.",
            fix=f"To require it, end the URL with /versions/{running.awaited_version}.",
        )
    else:
        yield passed(subject, "The server has the signatures of --model")
