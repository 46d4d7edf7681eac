"""What has been released keeps working. Adding to it breaks nothing here.

The releases themselves wrote the JSON files: ebe20a6 those in tests/released, and c8ac8d5 those in
its own folder. Never edit them to make a test pass.
"""

import inspect
import json
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from enum import Enum
from pathlib import Path
from typing import get_args, get_type_hints

import jsonschema
import pytest

import validator
from tests.reports import samples
from tests.support.running import run
from validator.cli.main import main
from validator.cli.parser import parse
from validator.core.deployment import Deployment
from validator.core.options import Options
from validator.reports.json_report import to_dict
from validator.settings.config import with_config
from validator.settings.table import filled

STORED = Path(__file__).with_name("released")
RELEASED = json.loads((STORED / "interface.json").read_text())
SCHEMA = json.loads((Path(validator.__file__).parent / "reports" / "report.schema.json").read_text())


REMOVED = {"--pod-template=1", "pod_template"}  # each has its upgrade step in CHANGELOG.md


def missing(released, present):
    return set(released.split()) - set(present) - REMOVED


@pytest.mark.parametrize("command", RELEASED["options"])
def test_every_option_is_accepted(command):
    for option in missing(RELEASED["options"][command], ()):
        with suppress(SystemExit):  # --help and --version; an unknown option raises UsageError
            name, given = parse([command, option])
            assert name == command and given, option


def test_every_check_id_is_listed(capsys):
    assert main(["--list-checks"]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert not missing(RELEASED["check_ids"], listed)


def test_the_stored_configuration_has_every_key():
    lines = (STORED / "project.toml").read_text().splitlines()
    assert not missing(RELEASED["configuration_keys"], (line.partition(" = ")[0] for line in lines))


def without_additions(today, released):
    """Tables of the user's own, such as `env`, are compared whole."""
    if not isinstance(released, dict):
        return today
    return {
        key: today[key] if key in ("env", "ignore") else without_additions(today[key], value)
        for key, value in released.items()
    }


@pytest.mark.parametrize("name", ["project", "own"])
def test_a_stored_configuration_gives_the_same_settings(name, monkeypatch):
    monkeypatch.setenv("INHERITED", "from outside")
    given = with_config(parse(["--config", str(STORED / f"{name}.toml")])[1])
    settings = {
        "deployment": asdict(filled(Deployment, given)),
        "options": asdict(filled(Options, given)),
        "others": given,
    }
    today = json.loads(json.dumps(settings, default=str, ensure_ascii=False).replace(str(STORED), "FOLDER"))
    released = json.loads((STORED / f"{name}.settings.json").read_text())
    if manifest := released["deployment"]["cluster"].pop("pod_template"):
        assert manifest in today["deployment"]["deployment_files"]
    assert without_additions(today, released) == released


@pytest.mark.parametrize("name", ["deployed", "running"])
def test_a_stored_configuration_gives_the_same_values(name):
    folder = STORED / "c8ac8d5"
    given = with_config(parse(["--config", str(folder / f"{name}.toml")])[1])
    today = json.loads(json.dumps(given, default=str).replace(str(folder), "FOLDER"))
    released = json.loads((folder / f"{name}.settings.json").read_text())
    assert without_additions(today, released) == released


@pytest.mark.engine
@pytest.mark.parametrize(
    ("model", "name", "signatures"), [("affine", "expected.json", 1), ("dtypes", "expected.jsonl", 17)]
)
def test_stored_expected_answers_are_all_compared(image, model, name, signatures):
    report = run(model, image, expect=STORED / "c8ac8d5" / name)
    compared = [check.status for check in report.checks if check.id == "parity.expected"]
    assert (report.exit_code, compared) == (0, ["pass"] * signatures)


@pytest.mark.parametrize("name", ["report", "comparison", "c8ac8d5/report", "c8ac8d5/models"])
def test_a_stored_report_fits_the_schema(name):
    jsonschema.validate(json.loads((STORED / f"{name}.json").read_text()), SCHEMA)


def objects_in(data):
    if isinstance(data, dict):
        yield data
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from objects_in(item)


@pytest.mark.parametrize("kind", RELEASED["schema_fields"])
def test_every_json_field_is_described_and_written(kind):
    fields = RELEASED["schema_fields"][kind]
    assert not missing(fields, SCHEMA["$defs"][kind]["properties"])
    written = objects_in([to_dict(result) for result in samples.ALL])
    assert any(not missing(fields, each) for each in written)


@pytest.mark.parametrize("result", [samples.FAILING, samples.COMPARED])
def test_every_report_has_the_same_head(result):
    data = to_dict(result)
    assert data["schema"] == 1
    assert not missing("tool_version verdict exit_code", data)


def classes_in(hint, path=()):
    """Each class that a value of this type can hold, with the fields that lead to it."""
    if is_dataclass(hint):
        yield ".".join(path), hint
        for name, inner in get_type_hints(hint).items():
            yield from classes_in(inner, (*path, name))
    elif get_args(hint):
        for inner in get_args(hint):
            yield from classes_in(inner, path)
    elif isinstance(hint, type) and issubclass(hint, Enum):
        yield ".".join(path), hint


@pytest.mark.parametrize("field", RELEASED["enum_values"])
def test_every_enum_value_is_kept(field):
    kind = dict(classes_in(validator.Report))[field]
    assert not missing(RELEASED["enum_values"][field], (member.value for member in kind))


def test_every_name_is_exported():
    assert not missing(RELEASED["exported"], validator.__all__)
    assert not missing(RELEASED["exported"], vars(validator))


@pytest.mark.parametrize("name", RELEASED["attributes"])
def test_every_public_attribute_is_kept(name):
    owners = {kind.__name__: kind for _, kind in classes_in(validator.Report)}
    owners["UsageError"] = validator.UsageError("A message.")
    owner = owners[name]
    fields = getattr(owner, "__dataclass_fields__", ())
    assert all(hasattr(owner, each) for each in missing(RELEASED["attributes"][name], fields))


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_every_argument_keeps_its_name_place_and_default(name):
    released = RELEASED["functions"][name]
    parameters = inspect.signature(getattr(validator, name)).parameters
    assert not missing(released["arguments"], parameters)
    positional = [key for key, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert positional[: len(released["positional"].split())] == released["positional"].split()
    kept = {key: default for key, default in released["defaults"].items() if key not in REMOVED}
    assert json.loads(json.dumps({key: parameters[key].default for key in kept})) == kept
