"""A fix, as a change to a deployment and as what to edit in its file."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from validator.core.declared import Declared
from validator.core.deployment import Change, Deployment
from validator.core.text import listing
from validator.deployments.workload import SERVER_PROGRAM, script_in


def apply_change(change: Change, deployment: Deployment) -> Deployment:
    """Where the command holds a script that starts the server, the flags go into that script."""
    script = script_in((*(deployment.entrypoint or ()), *deployment.flags))
    if script is None or not (change.add_flags or change.drop_flags):
        return change.apply(deployment)
    edited = _with_flags(script, change)

    def swapped(words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(edited if word == script else word for word in words)

    entrypoint = deployment.entrypoint and swapped(deployment.entrypoint)
    deployment = replace(deployment, entrypoint=entrypoint, flags=swapped(deployment.flags))
    return replace(change, add_flags=(), drop_flags=()).apply(deployment)


def _with_flags(script: str, change: Change) -> str:
    for flag in (*change.drop_flags, *change.add_flags):
        name = re.escape(flag.partition("=")[0])
        script = re.sub(rf"(?<=\s){name}(=[^\s;&|]*)?(?![^\s;&|])", "", script)
    # A script may also name the server in a message, or ask for its version.
    calls = list(re.finditer(rf"{SERVER_PROGRAM}(?=\s)", script))
    with_flags = [call for call in calls if re.match(r"[\s\\]+-(?!-version)", script[call.end() :])]
    end = (with_flags[-1] if with_flags else calls[0]).end()
    return f"{script[:end]} {shlex.join(change.add_flags)}{script[end:]}"


def describe(change: Change, declared: Declared) -> str:
    return " ".join(_edits(change, declared))


def _edits(change: Change, declared: Declared) -> Iterator[str]:
    steps = [f"remove {flag}" for flag in change.drop_flags]
    if change.add_flags:
        added = " ".join((*declared.image_cmd, *change.add_flags))  # a command in the file replaces the CMD
        steps.append(f"add {added} to the server's flags" if declared.has_script else f"add {added}")
    if any(flag[:1].isspace() for flag in change.drop_flags):  # Compose joins a \ and a line break to a word
        steps = ["remove the \\ or the space before the flag"]
    variables = [f"set {name} to {value}" for name, value in change.set_env.items()]
    for key, todo in ((declared.flags, steps), (declared.env, variables)):
        if todo:
            yield f"In `{key.name}` of {declared.name} ({key.place}), {listing(todo, 20)}."
    if change.memory or change.cpus:
        yield f"The limit belongs to {declared.name} ({declared.place})."
