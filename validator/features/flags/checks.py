"""Whether the server's flags, and the files that they name, do what their author meant."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from validator.core.deployment import Change
from validator.core.findings import SERVER, Basis, Finding, Status
from validator.core.report import Compiler, Effect, Source
from validator.core.text import size
from validator.features.check import (
    Check,
    failed_load,
    failure,
    once_answered,
    passed,
    problem,
    skipped,
    unverified,
    warning,
)
from validator.features.facts import Facts
from validator.features.faults import Fault
from validator.features.flags.judging import Judged, flag_named_in, judged_settings
from validator.features.flags.observing import Observed
from validator.features.gpu.platform_table import platform_table
from validator.image.command import ServerCommand
from validator.image.facts import ImageFacts
from validator.image.view import MAX_TEXT_BYTES
from validator.launch.config import is_filled_later
from validator.serving import configs
from validator.serving.flag_table import Kind, is_on, rows_of
from validator.serving.flags import XLA_FLAGS, Argument

_SUMMARIES = {
    Effect.IGNORED: "The server ignores {}",
    Effect.MISPARSED: "The server reads {} as its opposite",
    Effect.REJECTED: "The server does not work with {}",
    Effect.INERT: "{} has no effect",
    Effect.OVERRIDDEN: "{} is overridden",
}
_ALLOW_LABELS = "allow_version_labels_for_unavailable_models"


def _rejected_flag(fault: Fault, facts: Facts) -> bool:
    """The server reports some flags that it will not start with as a fault in their file, or in general."""
    fits = fault.at_start and fault.diagnosis.check in ("flags.config", "server.ready", "log.errors")
    return fits and any(judged.effect is Effect.REJECTED for judged in judged_settings(facts))


def _is_variable(judged: Judged) -> bool:
    return judged.argument.name in {row.name for row in rows_of(Kind.VARIABLE)}


@Check(
    "flags.effect",
    "Every flag, and each field of the files that flags name, takes effect. The image's count too.",
    ("image.server", "image.entrypoint"),
    explains=_rejected_flag,
)
def effect(facts: Facts) -> Iterator[Finding]:
    own = (judged for judged in judged_settings(facts) if judged.argument.source is not Source.VALIDATOR)
    table = [judged for judged in own if not _is_variable(judged)]
    problems = {f.subject: f for judged in table if (f := _problem(judged, facts))}
    for entry in facts.launch.entries("flag-not-implemented") if facts.launch else ():
        name = flag_named_in(entry)
        for text in (judged.argument.text for judged in table if judged.argument.name == name):
            problems[text] = unverified(
                text,
                f"This server does not implement {text}",
                cause="A real TF Serving would act on the flag, so this run says nothing of its effect.",
                fix="Validate on the image that you deploy, with --image.",
                evidence=[entry.line],
            )
    yield from problems.values()
    if table and not problems:
        yield passed(SERVER, "The server accepts every flag", Basis.LIVE if facts.launches else Basis.BINARY)


@Check("env.effect", "Each variable that the server reads takes effect.", silence_passes=once_answered)
def variables(facts: Facts) -> Iterator[Finding]:
    for judged in filter(_is_variable, judged_settings(facts)):
        if finding := _problem(judged, facts):
            yield replace(finding, subject=judged.argument.name or "")


def _sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:]}." if not reason.startswith("gRPC") else f"{reason}."


def _problem(judged: Judged, facts: Facts) -> Finding | None:
    argument = judged.argument
    if harm := judged.harm:
        summary = f"{argument.text} slows the server down"
        return warning(argument.text, summary, cause=_sentence(harm.why), fix=harm.fix)
    broken = judged.effect in (Effect.IGNORED, Effect.MISPARSED, Effect.REJECTED)
    # The stock entrypoint always names a model, so a config file cancelling that is nobody's slip.
    stock = argument.source is Source.IMAGE and argument.name in ("model_name", "model_base_path")
    if not (broken or judged.repeat_of_own or (judged.effect is Effect.INERT and not stock)):
        return None
    if argument.mistake and not argument.words:  # the second word of a mistake that is already reported
        return None
    command = facts.image.command if facts.image else ServerCommand()
    if command.repeats_server and argument.text == command.second_command[0]:  # image.entrypoint warns
        return None
    text = " ".join(argument.words) or argument.text
    if argument.name in XLA_FLAGS and not broken and _compiler_is_the_finding(facts):
        return skipped(
            text, f"{text} has no effect, because the server lacks the XLA compiler", "xla.compiler"
        )
    reason, *seen = judged.evidence
    fix = _unset_variable(argument, facts.image) if broken and facts.image else None
    fix = fix or judged.fix or "Correct or remove it; `tensorflow_model_server --help` lists the flags."
    if argument.source is Source.IMAGE:
        fix += (
            " The image sets it." if _is_variable(judged) else " It comes from the image's entrypoint or CMD."
        )
    predicted_from = Basis.BINARY if facts.image and facts.image.server.flags else Basis.RELEASE
    return problem(
        Status.FAIL if broken else Status.WARN,
        text,
        _SUMMARIES[judged.effect].format(text),
        Basis.LIVE if seen else predicted_from,
        cause=_sentence(reason)
        + (" This does not stop the server from starting." if judged.effect is Effect.IGNORED else ""),
        fix=fix,
        evidence=seen,
        change=judged.change,
    )


def _unset_variable(argument: Argument, image: ImageFacts) -> str | None:
    """A fix for a flag whose value was to come from a variable."""
    written = (argument.text, *image.info.entrypoint, *image.command.lead, *image.command.scripts)
    flag = re.escape(argument.text.partition("=")[0])
    found = re.search(rf"""{flag}=["']?\$[{{(]?([A-Za-z_]\w*)""", "\n".join(written))
    if found is None or image.command.env.get(found[1]):
        return None
    fix = f"Its value is the variable {found[1]}, which is not set. Set it, as with --env {found[1]}=VALUE."
    if "$" in argument.text:
        fix += f" Without a shell, only Kubernetes' $({found[1]}) is replaced."
    return fix


def _compiler_is_the_finding(facts: Facts) -> bool:
    if facts.platform is None or platform_table(facts)[facts.platform].compiler is not Compiler.MISSING:
        return False
    return any(signature.needs.xla for _, _, signature in facts.signatures())


@Check("flags.threads", "Under a CPU limit, the thread pools that run the model are sized to fit it.")
def threads(facts: Facts, observed: Observed) -> Iterator[Finding]:
    limit = facts.limits.cpus
    if not limit:
        return
    settings = facts.settings
    sized = {
        pool
        for each in settings
        if not settings.rule_for(each) and is_on(each.value)
        for pool in each.row.pools
    }
    pools = [pool for pool in ("intra-op", "inter-op") if pool not in sized]
    if not pools or (
        settings.value("session.intra_op_parallelism_threads") and settings.value("platform_config_file")
    ):
        yield passed(SERVER, "The deployment sets the size of its thread pools")
        return
    fitting = math.ceil(limit)
    flags = tuple(f"--tensorflow_{pool.replace('-', '_')}_parallelism={fitting}" for pool in pools)
    summary = f"Thread pools are sized by the host's cores, and not by the CPU limit of {limit:g}"
    if observed.cores is None or observed.cores <= fitting:
        advice = f"on a host with more cores, add {' '.join(flags)}"
        yield passed(SERVER, f"{summary}: {advice}")
        return
    yield warning(
        SERVER,
        summary,
        cause=f"This host has {observed.cores} cores, so each pool gets {observed.cores} threads. "
        "They can use up the limit early in each 100 ms, and requests then wait for the rest of it.",
        fix=f"Add {' '.join(flags)}.",
        change=Change(flags),
    )


@Check("flags.config", "The server accepts the files that its flags name.", explains=failed_load)
def config(facts: Facts) -> Iterator[Finding]:
    if facts.command_line is None:
        return
    started = facts.launch is not None and facts.launch.ready
    texts = dict(facts.config.texts)
    is_filled = facts.image and is_filled_later(facts.deployment.declared, facts.image, texts)
    if started and facts.command_line.text("model_config_file") and not (facts.models or facts.errors):
        text = texts.pop("model_config_file", None)
        yield _waits_for_reload(Status.UNVERIFIED) if is_filled else _no_models(text)
    elif started and is_filled and facts.models:
        yield _waits_for_reload(Status.WARN)
        del texts["model_config_file"]
    for flag, text in texts.items():
        subject = f"--{flag}"
        labels = flag == "model_config_file" and any(served.labels for served in facts.models)
        if text.startswith(("\N{BYTE ORDER MARK}", "\udcff\udcfe", "\udcfe\udcff")) or "\0" in text[:8]:
            yield failure(
                subject,
                f"The server cannot parse the file of {subject}",
                Basis.MODEL,
                cause="The file is UTF-16 or starts with a byte-order mark, "
                "which the server's parser rejects.",
                fix="Save it as UTF-8 without a byte-order mark.",
            )
        elif labels and not facts.command_line.on(_ALLOW_LABELS) and not started:
            yield failure(
                subject,
                "Version labels stop the server from starting",
                Basis.MODEL,
                cause="Labels are assigned before any version has loaded, "
                "so a config that a running server accepts fails at the next start.",
                fix=f"Add --{_ALLOW_LABELS}=true.",
                change=Change((f"--{_ALLOW_LABELS}=true",)),
            )
        elif started:
            yield passed(subject, "The server started with this file")


def _waits_for_reload(status: Status) -> Finding:
    was_loaded = status is Status.WARN
    return problem(
        status,
        "--model_config_file",
        "The model config lists no model" + (", so ReloadConfig loaded --model" if was_loaded else ""),
        cause="After each start, the server refuses every request until another program names its models.",
        fix="Make sure that a sidecar or a client does so, or list the models in that file."
        if was_loaded
        else "Give --model, which is loaded through ReloadConfig. If the file is polled or gRPC is off, "
        "pass a config that lists the models, as -- --model_config_file=FILE.",
    )


def _no_models(text: str | None) -> Finding:
    """The server has started with a model config in which we found no model."""
    if text is not None and not configs.names_a_model(text):
        return failure(
            "--model_config_file",
            "The model config lists no model",
            cause="The server still starts and opens its ports, and then refuses every request.",
            fix="In that file, add a model_config_list with a config for each model.",
        )
    return unverified(
        "--model_config_file",
        "The model config could not be read, so no model was called",
        None,
        cause=f"It is remote, made when the container starts, or larger than {size(MAX_TEXT_BYTES)}.",
        fix="Pass a local copy, with the models to validate, as -- --model_config_file=FILE.",
    )
