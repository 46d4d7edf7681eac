"""The stages for `--url`. With nothing to launch, only the probes and the comparisons are left."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from validator.core.deadline import Deadline
from validator.core.errors import BrokenError
from validator.core.findings import Basis, Subject
from validator.core.progress import Progress
from validator.core.url import ModelUrl
from validator.facts.errors import StageError
from validator.facts.facts import Facts
from validator.facts.models import ServedModel, not_dense
from validator.facts.run import Ports, Run
from validator.facts.running import RunningModel, may_write, why_not_called
from validator.facts.trial import Trial
from validator.launch.file_access import HostAccess
from validator.launch.placement import Placement
from validator.pipeline.models import ModelReader
from validator.pipeline.probing import sound_warmup
from validator.pipeline.reference import ReferenceRunner
from validator.pipeline.stages import output_stages
from validator.pipeline.weights import reading_weights
from validator.probes.prober import Prober, Sampling
from validator.probes.running import RunningServer
from validator.savedmodel.layout import find_layout
from validator.savedmodel.model import Layout
from validator.savedmodel.reader import from_signatures
from validator.serving.configs import ModelEntry
from validator.serving.flags import CommandLine
from validator.serving.metadata import Metadata

_SAMPLING = Sampling(count=2, seconds=2, sparing=True)
_LATENCY_GATE = Sampling(count=20, seconds=5, at_least=3, sparing=True)
_ONCE = Sampling(count=0, sparing=True)


def running_stages(facts: Facts, reader: ModelReader, progress: Progress) -> Iterator[Facts]:
    """`facts` are those of the model's files, if `--model` was given."""
    deployment, deadline = facts.deployment, Deadline(facts.options.timeout)
    url = deployment.url
    assert url
    facts = replace(facts, models=tuple(replace(served, name=url.model) for served in facts.models))
    yield facts
    progress(f"Connecting to {url}")
    with closing(RunningServer(url, deployment.headers, deployment.ca_file, deadline)) as server:
        try:
            facts = _with_model(facts, url, server.metadata(required=not facts.models), reader)
            yield facts
            # Of another model, we do not know which signatures write.
            if facts.errors or (facts.running and any(facts.running.differences())):
                return
            trials = []
            for trial in _trials(server, facts, progress):
                trials.append(trial)
                yield replace(facts, run=Run(True, Ports(None, None), trials=tuple(trials)))
        except BrokenError as error:
            yield replace(facts, errors=(StageError("server.ready", error, Subject(url.model), Basis.LIVE),))
            return
    facts = replace(facts, run=Run(True, Ports(None, None), trials=tuple(trials)))
    yield facts
    if deployment.model:
        progress("Comparing with TensorFlow in Python")
        with (
            ReferenceRunner(facts.options, deadline) as reference,
            reading_weights(facts.models, deadline) as weights_of,
        ):
            facts = replace(facts, references=reference.collect(trials), weights=weights_of(facts.models))
        yield facts
    yield from output_stages(facts)


def _with_model(facts: Facts, url: ModelUrl, metadata: Metadata | None, reader: ModelReader) -> Facts:
    """The facts with the version that answers at the URL: from `--model`, or else as its metadata has it."""
    declared = from_signatures(metadata.signatures) if metadata else None
    if facts.deployment.model is None:
        assert metadata and declared
        models = reader.with_requests([ServedModel(url.model, metadata.version, declared)])
        return replace(facts, models=models, running=RunningModel(declared.signatures))
    layout = find_layout(facts.deployment.model)
    newest = max(layout.versions)
    version = metadata.version if metadata else url.version or newest
    folder = layout.versions.get(version, layout.versions[newest])
    placement = Placement(ModelEntry(url.model, ""), Layout(None, {version: folder}), supplied=True)
    models, errors = reader.read([placement], CommandLine(), {}, HostAccess())
    is_behind = newest > version and url.version is None and url.label is None
    running = RunningModel(
        declared.signatures if declared else None,
        from_signatures(models[0].model.meta_graph.signature_def).signatures if models else None,
        newest if is_behind and layout.versions[newest].name.isdigit() else None,
    )
    return replace(facts, models=models, errors=errors, running=running)


def _trials(server: RunningServer, facts: Facts, progress: Progress) -> Iterator[Trial]:
    for subject, served, signature in sorted(facts.signatures(), key=lambda each: bool(each[2].needs.writes)):
        if not_dense(signature) or why_not_called(served.model, signature, facts.options):
            continue
        progress(f"Calling {subject}")
        sampling = _SAMPLING if facts.options.max_latency_ms is None else _LATENCY_GATE
        if may_write(served.model, signature):
            sampling = _ONCE
        prober = Prober(server, Trial(subject, server.address, served.model, signature), sampling)
        prober.probe(served, sound_warmup(served.model))
        yield prober.trial
