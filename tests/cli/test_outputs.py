"""No output replaces an input or another output."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.running import copy_of
from validator import UsageError, validate
from validator.cli.main import main
from validator.core.files import write_whole

NO_ENGINE = "--image any:image --runtime docker"
ANSWERS = '{"instances": [[1, 2, 3]], "predictions": [[1, 2, 3]]}'
COMPOSE = """
services:
  server:
    image: any:image
    env_file: server.env
    volumes: ["./config:/config"]
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The engine cannot be reached, so a run that is allowed ends with exit 3."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-daemon.sock")
    copy_of("affine", Path("models/m"))
    copy_of("affine", Path("old"))
    shutil.make_archive("m", "zip", "old")
    Path("config").mkdir()
    files = {
        "a.json": ANSWERS,
        "a.new.json": ANSWERS,
        "compose.yaml": COMPOSE,
        "outer.yaml": "include: [compose.yaml]",
        "server.env": "A=1",
        ".env": "B=1",
        "own.toml": 'json = "own.toml"',
        "pyproject.toml": "[tool.validate-serving]",
        "config/batching": "max_batch_size { value: 8 }",
        "models.config": f'model_config_list {{ config {{ name: "m" base_path: "{tmp_path}/old" }} }}',
        "Dockerfile": "FROM any:image",
        "server.log": "Killed",
        "base.sif": "image",
        "vocab.txt": "word",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    Path("soft").symlink_to("a.json")
    Path("version").symlink_to("models/m/1")
    Path("models/m/1/vocab.txt").symlink_to(tmp_path / "vocab.txt")
    os.link("a.json", "hard")
    os.link("models/m/1/saved_model.pb", "hard.pb")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("--model models --expect a.json --json a.json", "replace --expect a.json"),
        ("--model models --inputs a.json --html soft", "replace --inputs a.json"),
        ("--model models --expect a.json --junit hard", "replace --expect a.json"),
        ("--model models --expect a.json --expect a.new.json --write-expected a.json", "a.new.json"),
        ("--model models --json models/m/1/saved_model.pb", "never write"),
        ("--model models/m/1/saved_model.pb --json models/m/1/variables/new", "never write"),
        ("--model models --json version/report.json", "never write"),
        ("--model models --json hard.pb", "replace a file of --model"),
        ("--model models --json vocab.txt", "replace a file of --model"),
        ("--model m.zip --markdown m.zip", "replace --model m.zip"),
        ("--model models --baseline old --json old/1/saved_model.pb", "--baseline old"),
        ("--model models --config own.toml", "replace --config own.toml"),
        ("--model models --json pyproject.toml", "pyproject.toml"),
        ("--model models --env-file server.env --json server.env", "replace --env-file"),
        ("--model models -v config:/config --json config/batching", "replace a file of --mount"),
        ("--model models --json config/batching -- --batching_parameters_file=config/batching", "--batching"),
        ("--json old/1/saved_model.pb -- --model_config_file=models.config", "the base path"),
        ("--deployment compose.yaml --write-expected compose.yaml", "replace --deployment"),
        ("--deployment compose.yaml --json server.env", "server.env"),
        ("--deployment compose.yaml --json .env", ".env"),
        ("--deployment outer.yaml --json compose.yaml", "compose.yaml"),
        ("--deployment outer.yaml --json server.env", "server.env"),
        ("--definition Dockerfile --json vocab.txt", "the build context"),
        ("--model models --json out --write-expected ./out", "same place"),
        ("--model models --json out --write-warmup out", "same place"),
        ("--model models --json a.json --html hard", "same place"),
        ("inspect --model models --json models/m/1/saved_model.pb", "never write"),
        ("explain server.log --json server.log", "replace the log"),
        ("render --image any:image --template Dockerfile --json Dockerfile", "replace --template"),
        ("build --image base.sif --output base.sif", "replace --image"),
        ("build --image any:image --output new.sif --json new.sif", "same place"),
        ("backends --image base.sif --json base.sif", "replace --image"),
    ],
)
def test_an_output_that_would_destroy_a_file_is_misuse(command, reason, capsys):
    before = contents()
    assert main(command.split()) == 2
    assert reason in capsys.readouterr().err
    assert contents() == before


def test_a_compose_files_mount_is_an_input(compose, capsys):
    assert main(["--deployment", "compose.yaml", "--json", "config/batching"]) == 2
    assert "replace a file of the mount" in capsys.readouterr().err


@pytest.mark.parametrize(
    "named",
    [
        "${FROM_SHELL}.env",
        "${FROM_DOT_ENV}.env",
        "${UNSET:-server}.env",
        "${PLACE}/server.env",
        "~/server.env",
        "[{path: $FROM_SHELL.env, required: false}]",
    ],
)
def test_a_compose_file_may_name_its_input_by_a_variable(compose, named, tmp_path, monkeypatch, capsys):
    for name, value in {"FROM_SHELL": "server", "PLACE": tmp_path, "HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    Path(".env").write_text("FROM_DOT_ENV=server")
    Path("compose.yaml").write_text(COMPOSE.replace("server.env", named))
    for file in ("compose.yaml", "outer.yaml"):
        assert main(["--deployment", file, "--json", "server.env"]) == 2
        assert "would replace the Compose project's file" in capsys.readouterr().err
    assert Path("server.env").read_text() == "A=1"
    assert main(["--deployment", "compose.yaml", "--json", "other.env", "--runtime", "docker"]) == 3


def test_a_further_compose_file_names_inputs_from_the_projects_folder(capsys):
    Path("config/more.yaml").write_text("services: {server: {env_file: vocab.txt}}")
    assert (
        main(["--deployment", "compose.yaml", "--deployment", "config/more.yaml", "--json", "vocab.txt"]) == 2
    )
    assert "would replace the Compose project's file" in capsys.readouterr().err


def test_the_python_api_refuses_it_too():
    with pytest.raises(UsageError, match="replace --deployment"):
        validate(deployment="compose.yaml", write_expected="compose.yaml")
    with pytest.raises(UsageError, match=r"server\.env"):
        validate(deployment="compose.yaml", write_expected="server.env")


@pytest.mark.parametrize(
    "options",
    [
        "--model models -v .:/project --json r.json --junit r.xml --markdown r.md --html r.html",
        "--model models --json models/report.json",
        "--model m.zip --write-expected new.json --write-warmup .",
        "--model models --expect a.json --write-expected a.json",
    ],
)
def test_an_output_beside_the_inputs_is_allowed_run_after_run(options):
    assert [main(f"{options} {NO_ENGINE}".split()) for _ in range(2)] == [3, 3]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_is_replaced_in_one_rename_and_keeps_its_mode_and_its_symbolic_link(mode):
    Path("a.json").chmod(mode)
    with Path("a.json").open() as reader:
        write_whole(Path("soft"), b"new")
        assert reader.read() == ANSWERS
    assert (Path("a.json").read_text(), Path("a.json").stat().st_mode & 0o777) == ("new", mode)
    assert Path("soft").is_symlink()
