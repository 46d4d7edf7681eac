"""The same verdicts on every runtime, each on its real engine."""

import os
import shlex
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.runtimes.support import eventually
from tests.support.cluster import administer, cluster_options, load_image
from tests.support.models import model_path
from tests.support.running import COMMAND, XLA, cli, copy_of
from tests.support.runtimes import ENGINES, on_engine

pytestmark = pytest.mark.engine


class Runtime:
    def __init__(self, name, request, tmp_path):
        self.name, self.env = name, {}
        if name == "embedded":
            self.args = []
        elif name == "process":
            self.args = [
                "--server-binary",
                os.environ.get("VALIDATE_SERVING_TEST_BINARY") or wrapper(tmp_path),
            ]
        elif name == "kubernetes":
            administer("version")
            options, self.env = cluster_options()
            self.args = [*options, "--image", load_image(request.getfixturevalue("image"))]
        else:
            target = on_engine(name, request.getfixturevalue("image"))
            self.args, self.env = target.args, target.env

    def arguments(self, model, *more):
        return ["--model", str(model), *map(str, self.args), "--no-reference", "--json", "-", *more]

    def validate(self, model, *more, env=None):
        return cli(*self.arguments(model, *more), env=self.env | (env or {}))


def wrapper(folder):
    script = folder / "model-server"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m validator.workers.embedded "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture(params=[*ENGINES, "process", "embedded", "kubernetes"])
def runtime(request, tmp_path):
    return Runtime(request.param, request, tmp_path)


def on(*names):
    return pytest.mark.parametrize("runtime", names, indirect=True)


def test_a_sound_model_passes_from_an_awkward_path(runtime, tmp_path):
    model = copy_of("lookup", tmp_path / "a b:c,é猫") / "1"
    outcome = runtime.validate(model, env={"TF_XLA_FLAGS": "--would_abort_the_server"})
    assert outcome.code == 0, outcome.stderr
    statuses = {check["id"]: check["status"] for check in outcome.report["checks"]}
    assert statuses["parity.protocols"] == "pass"
    inherits = runtime.name in ("apptainer", "singularityce", "process", "embedded")
    assert statuses.get("env.leak") == ("warn" if inherits else None)
    if runtime.name not in ("process", "embedded"):
        cuda = outcome.report["platforms"]["cuda"]
        assert (cuda["compiler"], cuda["basis"]) == ("missing", "binary")


@on("docker", "remote-docker", "podman", "apptainer", "embedded", "kubernetes")
def test_a_model_that_needs_xla_fails_with_a_verified_fix(runtime):
    outcome = runtime.validate(model_path("jit"))
    assert (outcome.code, outcome.failed) == (1, ["xla.enabled"]), outcome.stderr
    failure = next(check for check in outcome.report["checks"] if check["status"] == "fail")
    assert failure["fix_verified"] is True and XLA in failure["fix_command"]
    cpu = outcome.report["platforms"]["cpu"]
    assert (cpu["compiler"], cpu["basis"], cpu["enabled"]) == ("registered", "live", False)


@on("remote-docker", "podman", "apptainer", "process", "kubernetes")
def test_a_model_that_cannot_load_is_not_waited_for(runtime, tmp_path):
    model = copy_of("lookup", tmp_path / "m")
    next((model / "1" / "assets").iterdir()).unlink()
    outcome = runtime.validate(model, "--timeout", "120", "--", "--max_num_load_retries=5")
    assert (outcome.code, outcome.failed) == (1, ["model.assets"]), outcome.stderr
    assert "server.finished" not in outcome.stdout


@on("docker", "apptainer")
def test_eight_at_once_each_hear_their_own_server(runtime):
    models = ["affine", "lookup", "not_finite", "embedding"] * 2
    runtime.validate(model_path("jit"), "--fail-fast")
    with ThreadPoolExecutor(len(models)) as pool:
        outcomes = list(pool.map(lambda name: runtime.validate(model_path(name)), models))
    assert [(outcome.code, outcome.failed) for outcome in outcomes] == [
        (1, ["probe.finite"]) if name == "not_finite" else (0, []) for name in models
    ]


def processes_with(mark):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = file.read_bytes()
        except OSError:
            continue
        if mark.encode() in words and b"--no-reference" not in words:
            found.append(words)
    return found


@on("docker", "apptainer")
@pytest.mark.parametrize(
    ("ending", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_nothing_outlives_a_signal(runtime, docker_client, tmp_path, ending, code):
    mark, scratch = f"m{uuid.uuid4().hex}", tmp_path / "scratch"
    scratch.mkdir()
    arguments = runtime.arguments(model_path("affine"), "--", f"--model_name={mark}")
    env = os.environ | runtime.env | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        [*COMMAND, *arguments], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        assert eventually(lambda: any(b"--model_base_path" in words for words in processes_with(mark)))
        run.send_signal(ending)
        assert b"Traceback" not in run.communicate()[1]
    assert run.returncode == code

    def leftovers():
        containers = [c["Id"] for c in docker_client.api.containers(all=True) if mark in c["Command"]]
        return [*containers, *processes_with(mark), *scratch.iterdir()]

    if ending is signal.SIGKILL:
        eventually(lambda: not leftovers())
    assert leftovers() == []
