"""Real frameworks. For PyTorch and torch-xla, name an interpreter in VALIDATE_SERVING_TEST_TORCH_PYTHON."""

import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.engines import need
from tests.support.runtimes import on_engine, tiny_image
from validator.commands.backends import backends
from validator.core.deployment import Deployment, Resources
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.report import BackendRow


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "PJRT_DEVICE", "CUDA_VISIBLE_DEVICES", "XLA_FLAGS"):
        monkeypatch.delenv(name, raising=False)


def new_environment(folder):
    venv.create(folder, symlinks=True)
    return next(folder.glob("lib/python*/site-packages"))


@pytest.fixture(scope="module")
def jax_only(tmp_path_factory):
    """This environment without its other frameworks, which are slow to import."""
    spec = importlib.util.find_spec("jax")
    need(spec, "JAX is not installed")
    folder = tmp_path_factory.mktemp("jax env")
    packages = new_environment(folder)
    for entry in Path(spec.origin).parent.parent.iterdir():
        if not entry.name.startswith(("tensorflow", "torch", "libtpu")) and entry.suffix != ".pth":
            (packages / entry.name).symlink_to(entry)
    return folder


@pytest.fixture
def torch_python():
    if not (python := os.environ.get("VALIDATE_SERVING_TEST_TORCH_PYTHON")):
        pytest.skip("VALIDATE_SERVING_TEST_TORCH_PYTHON is not set")
    return Path(python)


def finding(report, check, subject):
    [found] = [f for f in report.checks if (f.id, f.subject) == (f"backends.{check}", subject)]
    return found


def test_one_frameworks_failure_leaves_the_others_alone(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    report = backends(Deployment(), Options())
    rows = {row.framework: row for row in report.backends}
    assert (report.command, report.verdict, report.exit_code) == ("backends", "fail", 1)
    assert (rows["TensorFlow"].registered, rows["TensorFlow"].ran_on) == (("cpu",), "cpu:0")
    assert (rows["JAX"].requested, rows["JAX"].ran_on) == ("JAX_PLATFORMS=cuda", None)
    assert finding(report, "device", "tensorflow").status == "pass"
    failed = finding(report, "device", "jax")
    assert failed.cause.startswith("JAX_PLATFORMS=cuda asks for a backend")
    assert (failed.change.set_env, failed.fix_verified) == ({"JAX_PLATFORMS": "cpu"}, True)


def test_backends_that_nobody_wants_are_harmless(jax_only):
    report = backends(Deployment(), Options(), python=jax_only)
    assert report.exit_code == 0
    assert report.backends == (BackendRow("JAX", importlib.metadata.version("jax"), ("cpu",), None, "cpu:0"),)
    absent = finding(report, "absent", "jax")
    assert any(line.startswith("Unable to initialize backend 'tpu'") for line in absent.evidence)
    assert (absent.status, absent.change.set_env, absent.fix_verified) == (
        "pass",
        {"JAX_PLATFORMS": "cpu"},
        True,
    )


def test_the_same_line_is_a_fault_if_that_backend_is_wanted(jax_only, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    report = backends(Deployment(env={"JAX_PLATFORMS": "tpu"}), Options(verify_fix=False), python=jax_only)
    failed = finding(report, "device", "jax")
    assert (failed.status, failed.fix_verified) == ("fail", None)
    assert "Unable to initialize backend 'tpu'" in failed.cause
    assert "backends.absent" not in [f.id for f in report.checks]


def test_a_silent_fallback_warns(jax_only):
    report = backends(Deployment(env={"CUDA_VISIBLE_DEVICES": "0"}), Options(), python=jax_only)
    fallback = finding(report, "device", "jax")
    assert (fallback.status, report.exit_code) == ("warn", 0)
    assert "on cpu:0, in spite of CUDA_VISIBLE_DEVICES=0" in fallback.summary


def test_an_abort_on_the_hosts_own_xla_flags(jax_only, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XLA_FLAGS", "--no_such_flag=hunter2hunter2")
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    report = backends(Deployment(), Options(), python=jax_only / "bin/python")
    [failed] = [f for f in report.checks if f.status == "fail"]
    assert "--no_such_flag=***" in failed.cause
    assert (failed.change.set_env, failed.fix_verified) == ({"XLA_FLAGS": ""}, True)
    assert list(tmp_path.iterdir()) == []  # no core file


def test_no_framework(tmp_path, monkeypatch):
    (new_environment(tmp_path) / "torch").mkdir()  # as an uninstall leaves it
    (tmp_path / "jax.py").touch()
    monkeypatch.chdir(tmp_path)
    report = backends(Deployment(), Options(), python=Path("bin/python"))
    assert (report.verdict, report.exit_code, report.backends) == ("unverified", 3, ())
    assert "has none of TensorFlow, JAX" in report.checks[0].summary


def test_broken_installations(tmp_path):
    packages = new_environment(tmp_path)
    check = "import os; assert os.environ['NO_GCE_CHECK'] == 'true' and os.environ['TPU_SKIP_MDS_QUERY']\n"
    (packages / "tensorflow.py").write_text(check + "import absent_dependency")
    (packages / "jax.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGILL)")
    report = backends(Deployment(env={"NO_GCE_CHECK": "false"}), Options(), python=tmp_path)
    assert "No module named 'absent_dependency'" in finding(report, "import", "tensorflow").cause
    assert "killed by SIGILL" in finding(report, "import", "jax").cause
    assert finding(report, "device", "jax").blocked_by == "backends.import"


def test_a_framework_that_hangs(tmp_path):
    (new_environment(tmp_path) / "torch.py").write_text("import time; time.sleep(1000)")
    report = backends(Deployment(), Options(timeout=1), python=tmp_path)
    assert (report.exit_code, report.checks[-1].fix) == (3, "Raise --timeout.")


@pytest.mark.parametrize(
    ("deployment", "python", "message"),
    [
        (Deployment(), "no/such/python", "does not exist"),
        (Deployment(), __file__, "is not a program"),
        (Deployment(runtime="docker"), None, "needs an image"),
        (Deployment(image=""), None, "--image is empty"),
        (Deployment(resources=Resources(memory=1 << 30)), sys.executable, "cannot apply --memory"),
    ],
)
def test_misuse(deployment, python, message):
    with pytest.raises(UsageError, match=message):
        backends(deployment, Options(), python=python and Path(python))


@pytest.mark.engine
@pytest.mark.parametrize("runtime", ["docker", "apptainer"])
def test_an_image_without_python(docker_client, runtime):
    target = on_engine(runtime, tiny_image("no-python"))
    report = backends(replace(target.deployment, pull="never"), Options())
    [found] = report.checks
    assert (found.status, report.exit_code, report.target.runtime) == ("unverified", 3, runtime)
    assert found.summary.startswith("No Python"), found


@pytest.mark.engine
def test_an_image_with_tensorflow(image):
    look = ["docker", "run", "--rm", "--entrypoint=/bin/sh", image, "-c", "command -v python3"]
    if subprocess.run(look, capture_output=True).returncode:
        pytest.skip(f"{image} has no Python")
    report = backends(Deployment(image=image, pull="never", env={"CUDA_VISIBLE_DEVICES": "0"}), Options())
    assert report.backends[0].ran_on == "cpu:0"
    assert report.backends[0].requested == "CUDA_VISIBLE_DEVICES=0"
    assert report.target.digest.startswith("sha256:")


def test_torch_xla_with_a_device_that_the_build_lacks(torch_python):
    report = backends(Deployment(env={"PJRT_DEVICE": "CUDA"}), Options(), python=torch_python)
    failed = finding(report, "device", "torch_xla")
    assert (
        "Unknown PJRT_DEVICE 'CUDA'" in failed.cause or "No PjRtPlugin registered for: CUDA" in failed.cause
    )
    assert (failed.status, failed.change.set_env, failed.fix_verified) == (
        "fail",
        {"PJRT_DEVICE": "CPU"},
        True,
    )
    assert finding(report, "device", "torch").status == "pass"


def test_the_tensor_is_believed(torch_python, tmp_path):
    report = backends(Deployment(), Options(), python=torch_python)
    assert [row.ran_on for row in report.backends[-2:]] == ["cpu", "cpu:0"]
    wrong_in_blocks = tuple(map(int, report.backends[-2].version.split(".")[:2])) < (2, 8)
    assert bool(finding(report, "default_device", "torch").evidence) == wrong_in_blocks
    (tmp_path / "sitecustomize.py").write_text(
        "import torch; block = torch.device('meta'); block.__enter__()"
    )
    report = backends(
        Deployment(env={"PYTHONPATH": str(tmp_path)}), Options(verify_fix=False), python=torch_python
    )
    default = finding(report, "default_device", "torch")
    assert default.summary.startswith("Tensors are created on meta")
    assert default.status == ("warn" if wrong_in_blocks else "pass")
