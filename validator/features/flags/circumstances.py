"""What the table's rules need to know beyond the settings themselves."""

from collections.abc import Iterator
from dataclasses import replace

from validator.core.findings import Platform
from validator.core.text import nearest
from validator.features.facts import Facts
from validator.serving.flag_table import number
from validator.serving.settings import Settings

_LIKENESS = 0.9  # of a misspelt name to the right one. A newer gRPC may have names that we lack


def settings_of(facts: Facts) -> Settings:
    settings = facts.settings
    found = dict((*_of_models(facts), *_misspelt(settings), *_of_batching(facts, settings)))
    if facts.platform:
        found["target.gpu"] = str(facts.platform is Platform.CUDA)
    return replace(settings, circumstances={**settings.circumstances, **found})


def lone_request_seconds(facts: Facts) -> float | None:
    """The time of the quickest request that was sent alone, and that did not fill a batch."""
    times = [
        call.reply.seconds
        for trial in facts.trials
        if trial.batching
        for call in (*trial.repeats, *trial.batching.alone)
        if call.reply.ok
        if all(
            x.ndim and len(x) < trial.batching.settings.max_batch_size for x in call.request.inputs.values()
        )
    ]
    return min(times, default=None)


def _of_models(facts: Facts) -> Iterator[tuple[str, str]]:
    if models := [served.model for served in facts.models]:
        yield "model.warmup", str(any(model.has_warmup for model in models))
        yield "model.stray_warmup", next((model.stray_warmup for model in models if model.stray_warmup), "")
        yield "model.tflite", str(any(model.has_tflite for model in models))
        yield "model.batched", str(any(served.batching for served in facts.models))


def _misspelt(settings: Settings) -> Iterator[tuple[str, str]]:
    for setting in (setting for setting in settings if setting.row.names):
        for name in (item.partition("=")[0] for item in setting.value.split(",")):
            spelt = "grpc." + name.strip().lower().removeprefix("grpc_arg_").removeprefix("grpc.")
            if (meant := nearest(spelt, setting.row.names, _LIKENESS)) and meant != name:
                yield from (("misspelt.name", name), ("misspelt.meant", meant))


def _of_batching(facts: Facts, settings: Settings) -> Iterator[tuple[str, str]]:
    wait = (number(settings.value("batching.batch_timeout_micros")) or 0) / 1e6
    if (seconds := lone_request_seconds(facts)) and seconds >= wait:
        yield "batch.wait_share", str(wait / seconds)
        yield "batch.latency", f"{seconds * 1000:.0f} ms"
