"""A fix as the lines to change in the team's file."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from validator.core.declared import Declared, Place, Section, Slot, Syntax
from validator.core.deployment import Change, Deployment
from validator.core.text import listing
from validator.deployments.workload import SERVER_PROGRAM, script_in

_PLAIN = re.compile(r"[\w=./+-]+", re.ASCII)  # means the same in any kind of YAML text, and to a shell


@dataclass(frozen=True)
class Edit:
    place: Place
    text: str  # whole lines
    replaces: bool

    def __str__(self) -> str:
        lines = listing((f"`{line.strip()}`" for line in self.text.split("\n")), 20)
        if self.replaces:
            return f"Change {self.place} to {lines}."
        indent = len(self.text) - len(self.text.lstrip())
        return f"After {self.place}, add {lines}, indented by {indent} spaces."


def apply_change(change: Change, deployment: Deployment) -> Deployment:
    """Where the command holds a script that starts the server, the flags go into that script."""
    script = script_in((*(deployment.entrypoint or ()), *deployment.flags))
    if script is None:
        return change.apply(deployment)
    edited = _with_flags(script, change)

    def swapped(words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(edited if word == script else word for word in words)

    entrypoint = deployment.entrypoint and swapped(deployment.entrypoint)
    deployment = replace(deployment, entrypoint=entrypoint, flags=swapped(deployment.flags))
    return Change(set_env=change.set_env).apply(deployment)


def _with_flags(script: str, change: Change) -> str:
    for flag in (*change.drop_flags, *change.add_flags):
        name = re.escape(flag.partition("=")[0])
        script = re.sub(rf"(?<=\s){name}(=[^\s;&|]*)?(?![^\s;&|])", "", script)
    *_, call = re.finditer(rf"{SERVER_PROGRAM}(?=\s)", script)
    return f"{script[: call.end()]} {shlex.join(change.add_flags)}{script[call.end() :]}"


def describe(change: Change, declared: Declared) -> str:
    return " ".join(map(str, edits(change, declared)))


def edits(change: Change, declared: Declared) -> Iterator[Edit | str]:
    """Sentences first, and lines from the last up, so that no edit moves the line of one still to do."""
    steps = [*_flag_edits(change, declared), *_env_edits(change.set_env, declared.env)]
    yield from (step for step in steps if isinstance(step, str))
    yield from sorted((step for step in steps if isinstance(step, Edit)), key=lambda edit: -edit.place.line)


def _flag_edits(change: Change, declared: Declared) -> Iterator[Edit | str]:
    flags, added = declared.flags, list(change.add_flags)
    for flag in change.drop_flags:
        place = flags.places.get(flag.strip().partition("=")[0])
        if place and flag[0].isspace():  # Compose makes a \ and the line break a part of the next word
            yield f"Remove the \\ or the space before the flag on {place}."
            return
        if place and len(change.drop_flags) == 1 and added:
            yield f"On {place}, change {flag} to {' '.join(added)}."
            return
        yield f"Remove {flag} from {place}." if place else f"Remove {flag}."
    for flag in list(added):
        name = flag.partition("=")[0]
        if name in flags.places:
            yield f"On {flags.places[name]}, replace {name} and its value with {flag}."
            added.remove(flag)
    if added:
        added[:0] = declared.image_cmd  # which a command in the file replaces
        spelled = [_flag(flag, flags.slot) for flag in added]
        yield _addition(flags, spelled) or f"Add {' '.join(added)} to `{flags.key}`, at {flags.place}."


def _env_edits(variables: Mapping[str, str], env: Section) -> Iterator[Edit | str]:
    new = {name: value for name, value in variables.items() if name not in env.places}
    for name, value in variables.items():
        if name not in new:
            yield f"On {env.places[name]}, set {name} to {_quoted(value)}."
    if new:
        spelled = [_variable(name, value, env.slot) for name, value in new.items()]
        pairs = listing(f"{name}={value}" for name, value in new.items())
        yield _addition(env, spelled) or f"Add {pairs} to `{env.key}`, at {env.place}."


def _addition(section: Section, spelled: Sequence[str | None]) -> Edit | None:
    slot = section.slot
    if slot is None or None in spelled:
        return None
    text = slot.before + slot.separator.join(filter(None, spelled)) + slot.after
    return Edit(slot.place, text, slot.replaces)


def _flag(flag: str, slot: Slot | None) -> str | None:
    if _PLAIN.fullmatch(flag) and flag.startswith("--"):
        return flag
    return _quoted(flag) if slot and slot.syntax is Syntax.LIST_ITEM else None


def _variable(name: str, value: str, slot: Slot | None) -> str:
    if slot and slot.syntax is Syntax.NAME_AND_VALUE:
        return f"{{name: {name}, value: {_quoted(value)}}}"
    if slot and slot.syntax is Syntax.NAME_EQUALS_VALUE:
        return _quoted(f"{name}={value}")
    return f"{name}: {_quoted(value)}"


def _quoted(text: str) -> str:
    """Compose and Kubernetes both read $$ as a dollar sign."""
    return json.dumps(text.replace("$", "$$"))
