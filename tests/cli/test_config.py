from pathlib import Path

import pytest

from validator.cli.parser import parse
from validator.core.deployment import Deployment, Mount
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.settings.config import with_config
from validator.settings.table import filled

TABLE = """
model = "models/fraud"
image = "serving:1"
flags = ["--enable_batching"]
memory = "2g"
mount = ["a:b:/etc/c:rw"]
strict = true
no_reference = true
allow-unverified = ["platform"]
env = { A = "1", B = 2 }
ignore = { probe.repeat = "dropout is meant", "xla" = "" }
"""


def settings(*arguments):
    given = with_config(parse(arguments)[1])
    return filled(Deployment, given), filled(Options, given)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(f"[tool.validate-serving]\n{TABLE}")
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")


def test_the_nearest_pyproject_is_read_with_paths_relative_to_it(tmp_path):
    deployment, options = settings()
    assert (deployment.model, deployment.image, deployment.flags) == (
        tmp_path / "models/fraud",
        "serving:1",
        ("--enable_batching",),
    )
    assert (deployment.resources.memory, deployment.env) == (2 << 30, {"A": "1", "B": "2"})
    assert deployment.mounts == (Mount(tmp_path / "a:b", "/etc/c", read_only=False),)
    assert (options.strict, options.reference, options.allow_unverified) == (True, False, ("platform",))
    assert options.ignore == {"probe.repeat": "dropout is meant", "xla": ""}


def test_options_override_the_file():
    deployment, options = settings(
        "--server-binary", "s", "--env", "B=3", "--no-strict", "--reference", "--ignore", "log", "--"
    )
    assert (deployment.image, deployment.server_binary, deployment.flags) == (None, Path("s"), ())
    assert deployment.env == {"A": "1", "B": "3"}
    assert (options.strict, options.reference, options.ignore) == (False, True, {"log": ""})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("header", ["", "[tool.validate-serving]"])
def test_a_file_of_its_own_as_people_save_it(tmp_path, encoding, header):
    (tmp_path / "own.toml").write_bytes((header + TABLE).replace("\n", "\r\n").encode(encoding))
    assert settings("--config", str(tmp_path / "own.toml")) == settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("imgae = 'x'", "Did you mean image?"),
        ("strict = 'yes'", "true or false"),
        ("flags = '--a --b'", "list of strings"),
        ("pull = 'sometimes'", "missing, always, never"),
        ("timeout = [1]", "text or a number"),
        ("model = ", "not valid TOML"),
        ("[tool.other]", "no [tool.validate-serving]"),
    ],
)
def test_mistakes_are_named(text, message):
    Path("bad.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        settings("--config", "bad.toml")
    assert message in f"{raised.value.message} {raised.value.fix}"


def test_a_broken_pyproject_that_is_not_about_us_is_left_alone():
    Path("pyproject.toml").write_text("[oops")
    assert settings("--model", "m")[0].image is None
