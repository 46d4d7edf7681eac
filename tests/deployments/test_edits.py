"""A fix names the file, the container and the key."""

import pytest

from validator.core.deployment import Change
from validator.deployments.edits import describe

POD = "kind: Pod\nspec:\n  containers:\n  - name: a\n    image: x\n    {}\n"


@pytest.mark.parametrize(
    ("line", "change", "expected"),
    [
        ("", Change(("--a",)), "In `args` of container a of Pod (line 4 of f.yaml), add --a."),
        (
            "command: [tensorflow_model_server, --b=1]",
            Change(("--b=true",), ("--b=1",)),
            "In `command` of container a of Pod (line 6 of f.yaml), remove --b=1 and add --b=true.",
        ),
        (
            "env: [{name: KEY, value: hunter}]",
            Change(set_env={"A": "c"}),
            "In `env` of container a of Pod (line 6 of f.yaml), set A to c.",
        ),
    ],
)
def test_in_a_manifest(read, line, change, expected):
    assert describe(change, read(POD.format(line)).declared) == expected


def test_a_backslash_that_ends_a_line_is_what_to_remove(read, compose):
    workload = read("services:\n  s:\n    image: x\n    command: >\n      --a \\\n      --b=1")
    assert describe(Change(("--b=1",), workload.command[1:]), workload.declared) == (
        "In `command` of service s (line 4 of f.yaml), remove the \\ or the space before the flag."
    )
