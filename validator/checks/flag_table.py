"""The effect of each word on the server's command line, with the evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from validator.checks.platform_table import platform_table
from validator.core.deployment import Change
from validator.core.report import Compiler, Effect, FlagRow, Source
from validator.facts.facts import Facts, Run
from validator.serving.flags import CPU_XLA, GPU_XLA, NO_SUCH_FLAG, XLA_FLAGS, Argument, CommandLine

# flag -> the log line that shows it at work, if the flag is on
_MILESTONES = {
    "model_name": "Building single TensorFlow model",
    "model_base_path": "Building single TensorFlow model",
    "enable_batching": "Wrapping session to perform batch processing",
    "enable_model_warmup": "warmup records read",
    "num_request_iterations_for_warmup": "num_request_iterations",
    "saved_model_tags": "SavedModel load for tags",
    "mixed_precision": "bfloat16 auto mixed precision",
    "enable_profiler": "Profiler service is enabled",
    "ssl_config_file": "Using SSL credentials",
    "use_alts_credentials": "Using ALTS credentials",
    "grpc_socket_path": "at UNIX socket",
}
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
    judges: tuple[Callable[[Argument, CommandLine, Facts], Judged | None], ...] = (
        _mistaken,
        _refused,
        _outdone,
        _xla,
    )
    verdict = next(filter(None, (judge(argument, line, facts) for judge in judges)), None)
    if verdict:
        return verdict
    proof = tuple(dict.fromkeys(proof for run in facts.runs[:1] for proof in _proofs(argument, line, run)))
    return Judged(argument, Effect.EFFECTIVE if proof else Effect.ACCEPTED, proof)


def _logged(facts: Facts, rule: str, *names: str | None) -> tuple[str, ...]:
    """The lines of this kind in which the server names one of these flags."""
    entries = (entry for run in facts.runs for entry in run.entries(rule))
    wanted = {name.lstrip("-") for name in names if name}
    lines = (
        e.line for e in entries if e.diagnosis and e.diagnosis.details.get("flag", "").lstrip("-") in wanted
    )
    return tuple(dict.fromkeys(lines))


def _mistaken(argument: Argument, _line: CommandLine, facts: Facts) -> Judged | None:
    if argument.mistake is None:
        return None
    name = argument.text.partition("=")[0]
    rejections = _logged(facts, "bad-flag-value", name)
    complaints = _logged(facts, "unknown-argument", name, argument.text, *argument.words)
    guessed = facts.image and not facts.image.server.flags and argument.reason == NO_SUCH_FLAG
    if guessed and not (complaints or rejections or argument.correction):  # a custom build may have it
        return Judged(argument, Effect.ACCEPTED, ("the server's list of flags could not be read",))
    fix, change = _remedy(argument, facts)
    effect = Effect.REJECTED if rejections else argument.mistake
    return Judged(argument, effect, (argument.reason or "", *rejections, *complaints), fix, change)


def _remedy(argument: Argument, facts: Facts) -> tuple[str | None, Change | None]:
    correction = argument.correction
    if (
        argument.text.startswith(f"--{GPU_XLA}")
        and facts.platform == "cuda"
        and correction
        and CPU_XLA in correction
    ):
        return "Use a -gpu image of release 2.18 or later. The CPU flag is no substitute.", None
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
    if rejections := _logged(facts, "bad-flag-value", name) if line.last(name) is argument else ():
        others = [other for other in line.arguments if other.mistake is Effect.REJECTED]
        if not others:  # older parsers take only lower-case true and false
            better = f"--{name}={argument.value}"
            change = Change((better,), (argument.text,)) if better != argument.text else None
            return Judged(
                argument, Effect.REJECTED, rejections, f"Write {better}." if change else None, change
            )
    if line.last(name) is not argument or line.given("platform_config_file"):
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


def _outdone(argument: Argument, line: CommandLine, facts: Facts) -> Judged | None:
    winner = line.last(argument.name or "")
    if winner is not None and winner is not argument:
        conflict = argument.source is Source.USER and winner.value != argument.value
        why = f"the later {winner.text} wins" + (
            ", and the image adds it after yours" if conflict and winner.source is Source.IMAGE else ""
        )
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
        return Judged(argument, Effect.INERT, (why_not,), "Remove the flag, or the setting that cancels it.")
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
            "it cannot help: it only lets a compiler run, "
            f"and the server has none for {facts.platform.upper()}"
        )
        return Judged(argument, Effect.INERT, (why,), "Use an image that has the compiler.")
    state = next(
        (row.enabled for row in table.values() if row.basis == "live" and row.enabled is not None), None
    )
    if argument.value == "false" and state is False:
        return Judged(argument, Effect.EFFECTIVE, ("a canary fails with: XLA compilation disabled",))
    if not state:
        return None
    evidence = ["with it, a canary compiles"]
    if argument.name != CPU_XLA and facts.platform == "cpu":
        evidence.append("despite its name, it turns XLA on for the CPU too")
    control = facts.control_run.canaries if facts.control_run else ()
    if any(canary.diagnosis and canary.diagnosis.rule == "xla-disabled" for canary in control):
        return Judged(argument, Effect.EFFECTIVE, (*evidence, "without it: XLA compilation disabled"))
    if any(canary.reply.ok and canary.compiled for canary in control):
        evidence.append("a canary compiles without it too")
    return Judged(argument, Effect.ACCEPTED, tuple(evidence))


def _proofs(argument: Argument, line: CommandLine, run: Run) -> Iterator[str]:
    name = argument.name or ""
    if argument.value != "false" and (mark := _MILESTONES.get(name)) and (logged := run.saw(mark)):
        yield f"log: {logged}"
    if seen := run.observed.get(name):
        yield seen
    if name in ("model_name", "model_base_path", "model_config_file"):
        names = dict.fromkeys(trial.address.model for trial in run.trials if trial.answered)
        yield from (f"it answers as {model}" for model in names)
    if name == "port" and run.ready and run.ports.grpc:
        yield "gRPC answered on this port"
    if name == "rest_api_port" and run.has_rest:
        yield "REST answered on this port"
    calls = (call for trial in run.trials for call in trial.calls())
    if name == "enable_serialization_as_tensor_content" and any(call.reply.packed for call in calls):
        yield "gRPC replies hold tensor_content"
    if name == "rest_api_timeout_in_ms" and any(call.reply.status == "HTTP 504" for call in calls):
        yield "a slower request got HTTP 504"
    if (
        name == "allow_version_labels_for_unavailable_models"
        and line.on(name)
        and any(t.labels for t in run.trials)
    ):
        yield "the server started with version labels"
    if name in ("enable_batching", "batching_parameters_file") and any(
        t.crowd and t.crowd.merged for t in run.trials
    ):
        yield "concurrent requests ran in fewer batches"
