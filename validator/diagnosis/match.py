"""One message to its cause and fix."""

from validator.core.text import shorten
from validator.diagnosis.diagnosis import Diagnosis, Kind
from validator.diagnosis.lines import decode
from validator.diagnosis.pattern import fill, words_of
from validator.diagnosis.rulebook import Found, Rule, rulebook


def diagnose(message: str) -> Diagnosis | None:
    """The meaning of one log line or one error reply, or None if no rule knows it."""
    text = decode(message)
    found = rulebook().matches(text, words_of(text))
    return describe(*choose(found)) if found else None


def diagnose_failed_load(reason: str) -> Diagnosis:
    """The meaning of the reason that the status API gives for a version that did not load."""
    text = decode(reason)
    found = [*rulebook().matches(text, words_of(text)), (rulebook().rules["load-failed"], {"reason": text})]
    return describe(*choose(sorted(found, key=lambda each: each[0].precedence)))


def diagnose_missing_op(op: str) -> Diagnosis:
    """What it would mean for a server to lack this op."""
    return describe(rulebook().rules["op-not-registered"], {"op": op}, fatal=False)


def choose(found: list[Found]) -> tuple[Rule, dict[str, str], bool]:
    """The root cause among the rules that one message matches, and whether the message is fatal."""
    rule, details = found[0]
    fatal = next(((each, held) for each, held in found if each.fatal), None)
    if fatal is None or rule.kind is not Kind.REQUEST:
        return rule, details, fatal is not None
    fatal_rule, fatal_details = fatal
    if fatal_rule.name == "load-failed":  # the only requests that a loading server runs are the warmup's
        return rulebook().rules["warmup-refused"], fatal_details, True
    return fatal_rule, fatal_details, True


def describe(rule: Rule, details: dict[str, str], fatal: bool) -> Diagnosis:
    rule = rule.fitted_to(details)
    known = {**rule.details, **{name: shorten(value) for name, value in details.items()}}
    return Diagnosis(
        rule=rule.reported_as or rule.name,
        kind=rule.kind,
        check=rule.check,
        summary=fill(rule.summary, known),
        cause=fill(rule.cause, known),
        fix=rule.fix and fill(rule.fix, known),
        fatal_at_start=fatal,
        details=known,
        simulated=rulebook().rules[rule.reported_as or rule.name].simulated,
        if_batching=rule.if_batching,
        caused_by=rule.caused_by,
    )
