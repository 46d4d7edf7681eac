"""Bad input gets one clear message and the right exit code, with no engine."""

import json
import subprocess
import sys
import zipfile

import pytest

from tests.support.models import model_path
from tests.support.running import copy_of
from validator.cli.main import main


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main([str(model_path("affine")) if word == "MODEL" else str(word) for word in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--model"),
        (["--model", "absent"], "absent does not exist"),
        (["--model", ""], "empty"),
        (["--model", "MODEL", "--image", ""], "empty"),
        (["--model", "MODEL", "--imgae", "x"], "Did you mean --image?"),
        (["--model", "MODEL", "--enable_batching"], "after --"),
        (["--model", "MODEL", "--jsno", "x"], "Did you mean --json?"),
        (["--model", "MODEL", "--mem", "1g"], "Did you mean --memory?"),
        (["--model", "MODEL", "--no-refrence"], "Did you mean --no-reference?"),
        (["--model", "MODEL", "--model-name=m"], "-- --model_name=m"),
        (["--model", "MODEL", "--rm"], "See validate-serving --help."),
        (["--model", "MODEL", "--tag", "x"], "See validate-serving --help."),
        (["--model", "MODEL", "--flags", "x"], "See validate-serving --help."),
        (["backends", "--entrypoint", "x"], "See validate-serving backends --help."),
        (["inspcet"], "Did you mean inspect?"),
        (["--model", "MODEL", "--memory", "lots"], "not a size"),
        (["--model", "MODEL", "--memory", "1g"], "cannot apply --memory"),
        (["--model", "MODEL", "--build-arg", "A=1"], "nothing is built"),
        (["--model", "MODEL", "--pull", "always"], "no image to pull"),
        (["--model", "MODEL", "--timeout", "nan"], "not finite"),
        (["--model", "MODEL", "--mount", "here"], "SRC:DST"),
        (["--model", "MODEL", "--mount", "absent:/x"], "does not exist"),
        (["--model", "MODEL", "--signature", "serving"], "serving_default"),
        (["--model", "MODEL", "--inputs", "absent.json"], "does not exist"),
        (["--model", "MODEL", "--ignore", "probe.repaet"], "Did you mean probe.repeat?"),
        (["--model", "MODEL", "--json", "-", "--junit", "-"], "same place"),
        (["--model", "MODEL", "--json", "/proc/report.json"], "Cannot write"),
        (["--model", "MODEL", "--write-warmup", "MODEL"], "never write"),
        (["--model", "MODEL", "--baseline", "."], "--baseline"),
        (["inspect"], "either --model or --image"),
        (["explain", "absent.log"], "absent.log"),
        (["render"], "--image"),
        (["build", "--image", "x"], "--tag"),
    ],
)
def test_misuse_is_exit_2(call, arguments, message):
    code, out, err = call(*arguments)
    assert (code, out) == (2, "")
    assert message in err and len(err.splitlines()) <= 2


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda _: b"", "empty"),
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
    ],
)
def test_a_damaged_graph_is_exit_1_before_any_engine(call, tmp_path, damage, phrase):
    graph = copy_of("affine", tmp_path / "m") / "1" / "saved_model.pb"
    graph.write_bytes(damage(graph.read_bytes()))
    code, out, _ = call("--model", "m", "--image", "never-looked-for", "--json", "-")
    (failure,) = (check for check in json.loads(out)["checks"] if check["status"] != "skip")
    assert (code, failure["id"]) == (1, "model.format")
    assert phrase in failure["summary"] + failure["cause"] and failure["fix"]


def test_a_keras_file_is_named_as_one_in_every_report(call, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        for name in ("config.json", "metadata.json", "model.weights.h5"):
            archive.writestr(name, "{}")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    formats = ("json", "junit", "markdown", "html")
    code, out, _ = call(
        "--model", "m.keras", *(word for name in formats for word in (f"--{name}", f"out/{name}"))
    )
    assert code == 1 and "::error" in out
    assert all(
        "Keras" in path.read_text() for path in (tmp_path / "summary.md", *(tmp_path / "out").iterdir())
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(formats)


def test_a_report_that_cannot_be_written_late_does_not_pass(call):
    code, out, err = call("inspect", "--model", "MODEL", "--json", "/dev/full")
    assert code == 3 and "serving_default" in out and "No space left" in err


@pytest.mark.parametrize("order", ["validator, tensorflow", "tensorflow, validator"])
def test_the_api_lives_beside_tensorflow_and_leaves_the_process_alone(order):
    first, second = order.split(", ")
    steps = {
        "tensorflow": "import tensorflow as tf; assert tf.make_ndarray(tf.make_tensor_proto([1.0])) == 1",
        "validator": f"""
import logging, os, signal, sys
def state():
    handlers = signal.getsignal(2), signal.getsignal(15), list(logging.root.handlers)
    return handlers, dict(os.environ), "tensorflow" in sys.modules
before = state()
import validator
report = validator.validate({str(model_path("py_function"))!r}, fail_fast=True)
assert [failure.id for failure in report.failures] == ["model.python"]
assert "FAIL" in validator.format_report(report)
assert state() == before""",
    }
    done = subprocess.run(
        [sys.executable, "-c", f"{steps[first]}\n{steps[second]}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
