"""The effect of each word on the server's command line, with the evidence."""

from collections.abc import Iterator
from dataclasses import dataclass

from validator.core.deployment import Change
from validator.core.findings import Basis, Platform
from validator.core.report import Compiler, Effect, FlagRow, Source
from validator.diagnosis.diagnosis import Entry
from validator.features.facts import Facts
from validator.features.flags.effects import FlagEffects
from validator.features.gpu.platform_table import platform_table
from validator.features.xla.steps import WithoutXlaFlags
from validator.launch.record import LaunchRecord
from validator.serving.flags import CPU_XLA, GPU_XLA, XLA_FLAGS, Argument, CommandLine
from validator.serving.markers import FLAG_MARKERS
from validator.serving.reply import REST_TIMEOUT

_PARALLELISM = tuple(f"tensorflow_{kind}_parallelism" for kind in ("session", "intra_op", "inter_op"))


@dataclass(frozen=True)
class Judged:
    argument: Argument
    effect: Effect
    evidence: tuple[str, ...]
    fix: str | None = None
    change: Change | None = None
    repeat_of_own: bool = False  # the user overrode it with another value

    @property
    def row(self) -> FlagRow:
        return FlagRow(self.argument.text, self.argument.source, self.effect, self.evidence)


def flag_table(facts: Facts) -> list[Judged]:
    line = facts.command_line
    return [_judge(argument, line, facts) for argument in line.arguments] if line else []


def _judge(argument: Argument, line: CommandLine, facts: Facts) -> Judged:
    for rule in (_mistaken, _refused, _cancelled, _xla):
        if judged := rule(argument, line, facts):
            return judged
    proof = tuple(
        dict.fromkeys(
            proof
            for launch in facts.launches[:1]
            for proof in _proofs(argument, line, launch, facts.get(FlagEffects))
        )
    )
    return Judged(argument, Effect.EFFECTIVE if proof else Effect.ACCEPTED, proof)


def _logged(facts: Facts, rule: str, *names: str | None) -> tuple[str, ...]:
    """The lines of this kind in which the server names one of these flags."""
    wanted = {name.lstrip("-") for name in names if name}
    entries = [entry for launch in facts.launches for entry in launch.entries(rule)]
    return tuple(dict.fromkeys(entry.line for entry in entries if flag_named_in(entry) in wanted))


def flag_named_in(entry: Entry) -> str:
    return entry.diagnosis.details.get("flag", "").lstrip("-") if entry.diagnosis else ""


def _mistaken(argument: Argument, _line: CommandLine, facts: Facts) -> Judged | None:
    if argument.mistake is None:
        return None
    name = argument.text.partition("=")[0]
    rejections = _logged(facts, "bad-flag-value", name)
    complaints = _logged(facts, "unknown-argument", name, argument.text, *argument.words)
    guessed = facts.image and not facts.image.server.flags and argument.unknown
    if guessed and not (complaints or rejections or argument.correction):  # a custom build may have it
        return Judged(argument, Effect.ACCEPTED, ("the server's list of flags could not be read",))
    fix, change = _remedy(argument, facts)
    effect = Effect.REJECTED if rejections else argument.mistake
    return Judged(argument, effect, (argument.reason or "", *rejections, *complaints), fix, change)


def _remedy(argument: Argument, facts: Facts) -> tuple[str | None, Change | None]:
    correction = argument.correction
    gpu_flag_too_new = argument.text.startswith(f"--{GPU_XLA}") and CPU_XLA in (correction or "")
    if gpu_flag_too_new and facts.platform is Platform.CUDA:
        return f"Use a -gpu image of release 2.18 or later. --{CPU_XLA} cannot add a GPU compiler.", None
    if facts.image and not facts.image.command.forwards and argument.source is Source.USER:
        return 'Put it in the script that starts the server, or have that script pass on "$@".', None
    if correction is None:
        return None, None
    if argument.guess:
        return f"If you meant {correction}, write that; if not, remove it.", None
    change = Change((correction,) if correction else (), argument.words)
    fix = f"Write {correction}." if correction else f"Remove {argument.text}."
    return fix, change if argument.source is Source.USER else None


def _refused(argument: Argument, line: CommandLine, facts: Facts) -> Judged | None:
    """A flag that parses by our reading, and with which the server will not start."""
    name = argument.name or ""
    if line.last(name) is not argument:
        return None
    rejections = _logged(facts, "bad-flag-value", name)
    if rejections and not any(other.mistake is Effect.REJECTED for other in line.arguments):
        better = f"--{name}={argument.value}"  # older parsers take only lower-case true and false
        if better == argument.text:
            return Judged(argument, Effect.REJECTED, rejections)
        change = Change((better,), (argument.text,))
        return Judged(argument, Effect.REJECTED, rejections, f"Write {better}.", change)
    if line.given("platform_config_file"):
        return None
    if name == "batching_parameters_file" and argument.value and not line.on("enable_batching"):
        why = "the server does not start with it unless --enable_batching is on"
        return Judged(
            argument,
            Effect.REJECTED,
            (why,),
            "Add --enable_batching=true.",
            Change(("--enable_batching=true",)),
        )
    if name == _PARALLELISM[0] and all(int(line.given(flag) or 0) > 0 for flag in _PARALLELISM):
        why = "the server does not start with all three parallelism flags"
        return Judged(
            argument, Effect.REJECTED, (why,), f"Remove {argument.text}.", Change(drop_flags=(argument.text,))
        )
    return None


def _cancelled(argument: Argument, line: CommandLine, facts: Facts) -> Judged | None:
    winner = line.last(argument.name or "")
    if winner is not None and winner is not argument:
        conflict = argument.source is Source.USER and winner.value != argument.value
        why = f"{winner.text} comes later, and the server uses the last value"
        if conflict and winner.source is Source.IMAGE:
            why += ", and the image adds it after yours"
        return Judged(argument, Effect.OVERRIDDEN, (why,), "Give the flag once.", repeat_of_own=conflict)
    unbatched = (
        facts.models and line.on("enable_batching") and not any(served.batching for served in facts.models)
    )
    if unbatched and argument.name == "enable_per_model_batching_parameters":
        why = "no model has a batching_params.pbtxt, so with this flag nothing is batched at all"
        return Judged(
            argument, Effect.INERT, (why,), "Put that file in each version's folder, or remove the flag."
        )
    if why_not := line.cancelled(argument.name or ""):
        return Judged(
            argument,
            Effect.INERT,
            (why_not,),
            "Remove the flag, or change the setting that makes the server ignore it.",
        )
    return None


def _xla(argument: Argument, line: CommandLine, facts: Facts) -> Judged | None:
    if argument.name not in XLA_FLAGS:
        return None
    if argument.value == "false" and line.xla:
        why = "the other XLA flag is true, and either one turns XLA on for every device"
        return Judged(argument, Effect.INERT, (why,), "To turn XLA off, set both flags to false.")
    table = platform_table(facts)
    if argument.value == "true" and facts.platform and table[facts.platform].compiler is Compiler.MISSING:
        why = (
            "it only turns on XLA (TensorFlow's compiler), and the server has no XLA compiler for "
            f"{facts.platform.upper()}"
        )
        return Judged(
            argument, Effect.INERT, (why,), "Use an image that has that compiler, or remove the flag."
        )
    shown = [row.enabled for row in table.values() if row.basis is Basis.LIVE and row.enabled is not None]
    state = shown[0] if shown else None
    if argument.value == "false" and state is False:
        return Judged(argument, Effect.EFFECTIVE, ("a test model fails with: XLA compilation disabled",))
    if not state:
        return None
    evidence = ["with it, a test model compiles"]
    if table[Platform.CUDA].basis is Basis.SIMULATED and table[Platform.CUDA].enabled:
        evidence.append("XLA is on for the simulated GPU too")
    if argument.name != CPU_XLA and facts.platform is Platform.CPU:
        evidence.append("despite its name, it turns XLA on for the CPU too")
    without_flag = facts.get(WithoutXlaFlags)
    control = without_flag.canaries if without_flag else ()
    if any(canary.diagnosis and canary.diagnosis.rule == "xla-disabled" for canary in control):
        return Judged(argument, Effect.EFFECTIVE, (*evidence, "without it: XLA compilation disabled"))
    if any(canary.works for canary in control):
        evidence.append("a test model compiles without it too")
    return Judged(argument, Effect.ACCEPTED, tuple(evidence))


def _proofs(
    argument: Argument, line: CommandLine, launch: LaunchRecord, effects: FlagEffects | None
) -> Iterator[str]:
    name = argument.name or ""
    replies = (call.reply for trial in launch.trials for call in trial.calls())
    if (
        argument.value != "false"
        and name in FLAG_MARKERS
        and (logged := launch.markers.get(FLAG_MARKERS[name]))
    ):
        yield f"log: {logged}"
    if effects and (seen := effects.seen.get(name)):
        yield seen
    match name:
        case "model_name" | "model_base_path" | "model_config_file":
            yield from (f"it answers as {trial.address.model}" for trial in launch.trials if trial.answered)
        case "port" if launch.ready and launch.ports.grpc:
            yield "gRPC answered on this port"
        case "rest_api_port" if launch.has_rest:
            yield "REST answered on this port"
        case "enable_serialization_as_tensor_content" if any(reply.packed for reply in replies):
            yield "gRPC replies hold tensor_content"
        case "rest_api_timeout_in_ms" if any(reply.status == REST_TIMEOUT for reply in replies):
            yield "a slower request got HTTP 504"
        case "allow_version_labels_for_unavailable_models" if line.on(name):
            if any(trial.labels for trial in launch.trials):
                yield "the server started with version labels"
        case "enable_batching" | "batching_parameters_file":
            if any(trial.batching and trial.batching.merged for trial in launch.trials):
                yield "concurrent requests ran in fewer batches"
