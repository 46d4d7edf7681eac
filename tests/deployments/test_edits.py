"""Each edit is made to the file as it is worded, and the file is read again."""

from pathlib import Path

import pytest

from validator.core.deployment import Change
from validator.deployments.edits import describe, edits

FLAG = "--xla_cpu_compilation_enabled=true"
SERVICE = "services:\n  s:\n    image: x\n{}\n    user: a\n"
CONTAINER = "spec:\n  containers:\n  - name: a\n    image: x\n{}\n    tty: true\n"


def indented(template, lines):
    return template.format("\n".join(f"    {line}" for line in lines.split("\n")))


def edited(read, text, change):
    declared = read(text).declared
    lines = Path("f.yaml").read_text().split("\n")
    for edit in edits(change, declared):
        lines[edit.place.line - edit.replaces : edit.place.line] = [edit.text]
    return read("\n".join(lines))


@pytest.mark.parametrize(
    ("template", "lines"),
    [
        (SERVICE, ""),
        (SERVICE, "command: []"),
        (SERVICE, "command: ['--é', \"--b\"] # note"),
        (SERVICE, "command: [\n  --a,\n  --b,\n]"),
        (SERVICE, "command:\n  - --a\n  - >-\n    --b\n# note"),
        (SERVICE, "command: --a --b # note"),
        (SERVICE, 'command: "--a\n  --b"'),
        (SERVICE, "command: >\n  --a\n  --b\n"),
        (SERVICE, "x-flags: &flags\n- --a\ncommand: *flags"),
        (SERVICE, "entrypoint: tensorflow_model_server --a"),
        (CONTAINER, ""),
        (CONTAINER, "args:\n- --a"),
        (CONTAINER, "command: [tensorflow_model_server, --a]"),
    ],
)
def test_flags_are_added_however_the_command_is_written(read, template, lines):
    text = indented(template, lines)
    before, after = read(text), edited(read, text, Change(add_flags=(FLAG, "--c=1")))
    assert (*(after.entrypoint or ()), *after.command) == (
        *(before.entrypoint or ()),
        *before.command,
        FLAG,
        "--c=1",
    )


@pytest.mark.parametrize(
    ("template", "lines"),
    [
        (SERVICE, "command: sh -c 'tensorflow_model_server --a; echo done'"),
        (
            CONTAINER,
            "command: [sh, -c]\nargs:\n- |\n  echo start\n  tensorflow_model_server --a\n  echo done",
        ),
        (CONTAINER, 'command: [sh, -c]\nargs: ["tensorflow_model_server --a"]'),
    ],
)
def test_in_a_script_the_flag_goes_to_the_server(read, template, lines):
    after = edited(read, indented(template, lines), Change(add_flags=(FLAG,)))
    assert f"tensorflow_model_server {FLAG} --a" in after.command[-1]


@pytest.mark.parametrize(
    ("template", "lines"),
    [
        (SERVICE, ""),
        (SERVICE, "environment:\n  KEY: hunter"),
        (SERVICE, "environment:\n  - KEY=hunter"),
        (CONTAINER, ""),
        (CONTAINER, "env:\n  - name: KEY\n    value: hunter"),
    ],
)
def test_a_variable_is_added_however_the_environment_is_written(read, template, lines):
    text, change = indented(template, lines), Change(add_flags=(FLAG,), set_env={"XLA_FLAGS": "--a=$b c"})
    before = read(text)
    assert "hunter" not in describe(change, before.declared)
    after = edited(read, text, change)
    assert (after.env, after.command) == ({**before.env, **change.set_env}, (FLAG,))


@pytest.mark.parametrize(
    ("text", "change", "expected"),
    [
        (
            indented(SERVICE, "command:\n- --a\n- --b=1"),
            Change(add_flags=("--b=true",), drop_flags=("--b=1",)),
            "On line 6 of f.yaml, change --b=1 to --b=true.",
        ),
        (
            indented(SERVICE, "environment: {KEY: hunter, A: b}"),
            Change(set_env={"A": "c", "B": "d"}),
            'On line 4 of f.yaml, set A to "c". Add B=d to `environment`, at line 4 of f.yaml.',
        ),
        (
            "services: {s: {image: x, command: [--a], environment: [KEY=hunter]}}",
            Change(add_flags=("--b",)),
            "Add --b to `command`, at line 1 of f.yaml.",
        ),
    ],
)
def test_other_edits_name_the_line_and_show_no_other_value(read, text, change, expected):
    assert describe(change, read(text).declared) == expected


def test_a_backslash_that_ends_a_line_is_what_to_remove(read):
    workload = read(indented(SERVICE, "command: >\n  --a \\\n  --b=1"))
    change = Change(("--b=1",), workload.command[1:])
    assert (
        describe(change, workload.declared)
        == "Remove the \\ or the space before the flag on line 6 of f.yaml."
    )
