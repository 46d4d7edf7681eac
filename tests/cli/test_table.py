"""One table of options feeds the command line, the configuration and the Python API."""

import inspect
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

import validator
from validator.cli.parser import COMMANDS, Command, parse
from validator.commands.build import Destination
from validator.core.deployment import Cluster, Deployment, Mount, Resources
from validator.core.options import Load, Options
from validator.definitions.spec import Spec
from validator.settings import table
from validator.settings.config import with_config
from validator.settings.setting import Setting
from validator.settings.table import VALIDATION, filled

PARAMETERS = inspect.signature(validator.validate).parameters
# By metavar: a value that differs from every default. Any other option takes "x".
TEXTS = {
    "K=V": "A=1",
    "SRC:DST": "/a:/b",
    "SIZE": "1g",
    "N": "2",
    "SECONDS": "2",
    "X": "2",
    "MS": "2",
    "GPU": "t4",
    "URL": "grpc://host/model",
    "'NAME: VALUE'": "A: b",
}


@pytest.fixture
def through_api(monkeypatch):
    """What `validator.validate` would go on to validate."""
    monkeypatch.setattr("validator.commands.validate.run", lambda *given, **_: given[:2])
    return validator.validate


def settings(given):
    return filled(Deployment, given), filled(Options, given)


def test_the_api_has_an_argument_for_each_row():
    assert set(PARAMETERS) == {"progress", "config", *(setting.argument_name for setting in VALIDATION)}


def test_the_api_has_the_defaults_and_the_choices_of_the_options(through_api):
    assert through_api() == (Deployment(), Options())
    for setting in VALIDATION:
        annotation = PARAMETERS[setting.argument_name].annotation
        if setting.choices and annotation is not str:
            literal = get_args(annotation)[0] if type(None) in get_args(annotation) else annotation
            assert get_args(literal) == tuple(setting.choices)


def test_each_row_fills_one_field():
    names = [field.name for kind in (Deployment, Resources, Cluster, Options, Load) for field in fields(kind)]
    for setting in table.SETTINGS.values():
        assert names.count(setting.field_name) == (setting in VALIDATION), setting.name


@pytest.mark.parametrize("setting", VALIDATION, ids=lambda setting: setting.name)
def test_the_three_ways_to_give_an_option_agree(setting, through_api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if setting is table.FLAGS:
        value, words, toml = ["--a"], ["--", "--a"], '["--a"]'
    elif setting.is_switch:
        value = not PARAMETERS[setting.argument_name].default
        words, toml = [f"--{setting.name}" if value else f"--no-{setting.name}"], str(value).lower()
    else:
        value = setting.choices[-1] if setting.choices else TEXTS.get(setting.metavar, "x")
        words, toml = [f"--{setting.name}", value], f'"{value}"'
    with_url = {"url": TEXTS["URL"]} if setting in table.RUNNING[1:] else {}  # or a file's value is dropped
    words += [f"--url={url}" for url in with_url.values()]
    Path("own.toml").write_text(
        "".join(f'url = "{url}"\n' for url in with_url.values()) + f"{setting.name} = {toml}"
    )
    expected = settings(parse(words)[1])
    assert expected != (Deployment(), Options())
    assert settings(with_config({"config": Path("own.toml")})) == expected
    assert through_api(**{setting.argument_name: value}, **with_url) == expected
    assert through_api(config="own.toml") == expected


def test_an_argument_replaces_the_files_value_even_with_its_default(through_api, tmp_path):
    file = tmp_path / "own.toml"
    file.write_text('model = "m"\nstrict = true\nreference = false\njson = "report.json"')
    deployment, options = through_api(None, "image", config=file, strict=False)
    assert (deployment, options) == (Deployment(tmp_path / "m", "image"), Options(reference=False))


def test_the_api_takes_python_values(through_api):
    deployment, options = through_api(
        Path("m"), Path("i.sif"), env={"A": 1}, memory=1024, inputs=[Path("a"), "b"], ignore={"log": "why"}
    )
    assert deployment == Deployment(Path("m"), "i.sif", env={"A": "1"}, resources=Resources(memory=1024))
    assert options == Options(inputs=(Path("a"), Path("b")), ignore={"log": "why"})


@pytest.mark.parametrize("argument", ["platform", "pull", "runtime", "memory", "mounts", "timeout"])
def test_the_api_names_a_bad_argument(through_api, argument):
    with pytest.raises(validator.UsageError, match=f"Bad {argument}: 'nonsense' is not"):
        through_api(**{argument: "nonsense"})


@pytest.mark.parametrize(
    ("words", "cuda_tools"),
    [("", False), ("--cuda-tools", True), ("--cuda-version 12.2 --no-cuda-tools", "12.2")],
)
def test_the_options_of_build_fill_the_spec(words, cuda_tools):
    line = f"build --model m --model-name n --env A=1 --file a:/b --apt c,d --apt e --tag t {words} -- --f"
    given = parse(line.split())[1]
    files = (Mount(Path("a"), "/b"),)
    expected = Spec("base", Path("m"), "n", {"A": "1"}, ("--f",), files, ("c", "d", "e"), cuda_tools)
    assert filled(Spec, given, base="base") == expected
    assert filled(Destination, given) == Destination(tag="t")


def test_a_row_may_have_a_short_spelling(monkeypatch):
    row = Setting("label", "NAME", "a label", collect=tuple, short="-l")
    monkeypatch.setitem(table.GROUPS, "labels", (row,))
    monkeypatch.setitem(COMMANDS, "labels", Command("", "", (row,)))
    assert parse(["labels", "-l", "a", "--label", "b"])[1] == {"label": ["a", "b"]}
