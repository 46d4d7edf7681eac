"""The deployment without some of its settings."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace

from validator.core.deployment import Deployment
from validator.core.report import Source
from validator.features.facts import Facts
from validator.features.flags.observing import Observed
from validator.image.facts import ImageFacts
from validator.serving.flag_table import Kind, Row

NO_FLAGS_OF_OURS = "the entrypoint may not pass on the flags for a launch without it"


def cores_of(facts: Facts) -> int:
    """The server's, or else this machine's."""
    observed = facts.get(Observed)
    return (observed.cores if observed else None) or os.cpu_count() or 1


def default_of(row: Row, cores: int) -> str:
    if row.per_core:
        return str(row.per_core * cores)
    return row.default or {"bool": "false", "string": ""}.get(row.type, "0")


def without(facts: Facts, rows: Collection[Row]) -> tuple[ImageFacts, Deployment]:
    """The user's flags are left out, and the image's get their defaults."""
    assert facts.image
    image = facts.image
    given = [each for each in image.command_line.arguments if each.name in {row.name for row in rows}]
    flags = [flag for flag in image.command.flags if flag not in {each.text for each in given}]
    for row in (row for row in rows if row.kind is not Kind.VARIABLE):
        from_image = any(each.name == row.name and each.source is Source.IMAGE for each in given)
        flags += row.off or ([f"--{row.name}={default_of(row, cores_of(facts))}"] if from_image else [])
    env = {row.name: _undone(row, facts.env) for row in rows if row.kind is Kind.VARIABLE}
    command = replace(image.command, flags=tuple(flags), env={**image.command.env, **env})
    return replace(image, command=command), replace(facts.deployment, env={**facts.deployment.env, **env})


def _undone(variable: Row, env: Mapping[str, str]) -> str:
    return " ".join([env.get(variable.name, ""), *variable.off]) if variable.off else ""
