"""The effect of each word on the server's command line, and of each field and variable, with the evidence."""

from dataclasses import dataclass

from validator.core.deployment import Change
from validator.core.findings import Basis, Platform
from validator.core.report import Compiler, Effect, FlagRow, Source
from validator.diagnosis.diagnosis import Entry
from validator.features.facts import Facts
from validator.features.flags.circumstances import settings_of
from validator.features.flags.experiments import Experiments, is_default, under_test, why_too_slow
from validator.features.flags.proofs import EXPERIMENTS, Result, signs
from validator.features.flags.undoing import NO_FLAGS_OF_OURS, cores_of, default_of
from validator.features.gpu.platform_table import platform_table
from validator.features.xla.steps import WithoutXlaFlags
from validator.serving.flag_table import Kind, Outcome, Rule
from validator.serving.flags import CPU_XLA, GPU_XLA, XLA_FLAGS, Argument, CommandLine
from validator.serving.settings import Setting, Settings


@dataclass(frozen=True)
class Judged:
    argument: Argument  # for a field or a variable, one that stands for it
    effect: Effect
    evidence: tuple[str, ...]
    fix: str | None = None
    change: Change | None = None
    repeat_of_own: bool = False  # the user overrode it with another value
    harm: Rule | None = None  # that it does by working

    @property
    def row(self) -> FlagRow:
        return FlagRow(self.argument.text, self.argument.source, self.effect, self.evidence)


def judged_settings(facts: Facts) -> list[Judged]:
    """A field or a variable that another check judges is left out."""
    line, settings = facts.command_line, settings_of(facts)
    if line is None:
        return []
    flags = {each.row.name: each for each in settings if each.row.kind is Kind.FLAG}
    others = [each for each in settings if each.row.kind is not Kind.FLAG and not each.row.checked_by]
    found = []
    rest = [_by_the_table(_as_argument(each), each, settings, facts) for each in others]
    at_work = [
        each.argument for each, judged in zip(others, rest, strict=True) if judged.effect is Effect.EFFECTIVE
    ]
    for argument in line.arguments:
        judged = _mistaken(argument, facts) or _refused(argument, line, facts) or _overridden(argument, line)
        judged = judged or _xla(argument, line, facts)
        if not judged and (setting := flags.get(argument.name or "")):
            judged = _by_the_table(argument, setting, settings, facts)
        if judged and judged.effect is Effect.ACCEPTED and argument in at_work:
            judged = Judged(argument, Effect.EFFECTIVE, ("a field of its file is effective",))
        found.append(
            judged or Judged(argument, Effect.ACCEPTED, ("validate-serving does not know what it does",))
        )
    return found + rest


def _as_argument(setting: Setting) -> Argument:
    return Argument(setting.text, setting.source, setting.row.name, setting.value)


def _by_the_table(argument: Argument, setting: Setting, settings: Settings, facts: Facts) -> Judged:
    rule = settings.rule_for(setting)
    if rule is None or rule.kind is Outcome.HARMS:
        proof = _proof(setting, facts)
        return Judged(
            argument, Effect.EFFECTIVE if proof.proves else Effect.ACCEPTED, (proof.text,), harm=rule
        )
    logged = (settings.value(name) or "" for name in rule.when if name.startswith("log."))
    evidence = (rule.why, *logged)
    if rule.kind is Outcome.UNSEEN:
        return Judged(argument, Effect.ACCEPTED, evidence)
    if rule.kind is Outcome.BREAKS:
        fix = rule.fix or f"Remove {setting.text}."
        return Judged(argument, Effect.REJECTED, evidence, fix, _change(rule, setting, facts))
    fix = rule.fix or "Remove it, or change the setting that makes the server ignore it."
    return Judged(argument, Effect.INERT, evidence, fix)


def _change(rule: Rule, setting: Setting, facts: Facts) -> Change | None:
    flag = setting.argument
    if rule.add or flag is None:
        return Change(tuple(rule.add)) if rule.add else None
    if flag.source is Source.USER:
        return Change((f"--{flag.name}={rule.set}",) if rule.set else (), (flag.text,))
    return Change((f"--{flag.name}={rule.set or default_of(setting.row, cores_of(facts))}",))


def _proof(setting: Setting, facts: Facts) -> Result:
    """What was seen of the setting, or else why nothing was."""
    row, launch = setting.row, next(iter(facts.launches), None)
    if launch and _logged(facts, "flag-not-implemented", row.name):
        return Result(False, "this server does not implement it")
    if launch and (seen := list(dict.fromkeys(signs(setting, facts, launch)))):
        return Result(True, "; ".join(seen))
    if setting.source is Source.VALIDATOR:
        return Result(False, "validate-serving added it, and does not test it")
    if is_default(setting, cores_of(facts)):
        return Result(False, f"it is the default{' on this machine' if row.per_core else ''}")
    if not (facts.launch and facts.launch.ready):
        return Result(False, "no server with a model was running")
    if row.experiment is None or setting not in under_test(facts):
        return Result(False, why_too_slow(setting, facts) or row.unseen)
    if (experiments := facts.get(Experiments)) is None:
        takes_flags = facts.image and facts.image.command.takes_our_flags
        return Result(False, "its test did not run" if takes_flags else NO_FLAGS_OF_OURS)
    result = EXPERIMENTS[row.experiment](setting, facts, experiments)
    return result or Result(False, "its test with a test model could not be measured on this runtime")


def _logged(facts: Facts, rule: str, *names: str | None) -> tuple[str, ...]:
    """The lines of this kind in which the server names one of these flags."""
    wanted = {name.lstrip("-") for name in names if name}
    entries = [entry for launch in facts.launches for entry in launch.entries(rule)]
    return tuple(dict.fromkeys(entry.line for entry in entries if flag_named_in(entry) in wanted))


def flag_named_in(entry: Entry) -> str:
    return entry.diagnosis.details.get("flag", "").lstrip("-") if entry.diagnosis else ""


def _mistaken(argument: Argument, facts: Facts) -> Judged | None:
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
    return None


def _overridden(argument: Argument, line: CommandLine) -> Judged | None:
    winner = line.last(argument.name or "")
    if winner is None or winner is argument:
        return None
    conflict = argument.source is Source.USER and winner.value != argument.value
    why = f"{winner.text} comes later, and the server uses the last value"
    if conflict and winner.source is Source.IMAGE:
        why += ", and the image adds it after yours"
    return Judged(argument, Effect.OVERRIDDEN, (why,), "Give the flag once.", repeat_of_own=conflict)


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
    if any(canary.reply.rule == "xla-disabled" for canary in control):
        return Judged(argument, Effect.EFFECTIVE, (*evidence, "without it: XLA compilation disabled"))
    if any(canary.works for canary in control):
        evidence.append("a test model compiles without it too")
    return Judged(argument, Effect.ACCEPTED, tuple(evidence))
