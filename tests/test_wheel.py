"""The installed project needs nothing from the checkout. `.ci/install-matrix` tries other versions."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
IMPORT_STAND_INS = "from pathlib import Path; from validator.launch.simulated_gpu import stand_ins"


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def test_a_wheel_runs_the_main_job_and_render_outside_the_checkout(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    venv.create(home := tmp_path / "env")
    python = home / "bin" / "python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    )
    # The dependencies are borrowed. A folder named in a .pth file does not have its own .pth files read.
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert run(python, "-c", "import validator; print(validator.__file__)").startswith(str(home))
    command = home / "bin" / "validate-serving"
    assert "PASS" in run(
        command, "--model", ROOT / "examples" / "model", "--no-reference", "--html", "report.html"
    )
    assert "FROM base:1" in run(command, "render", "--image", "base:1")
    assert (packages / "validator" / "reports" / "report.schema.json").is_file()
    run(python, "-c", f"{IMPORT_STAND_INS}; stand_ins.lay_out(Path('gpu'), stand_ins.SONAMES)")
    assert (tmp_path / "gpu" / "libcuda.so.1").read_bytes().startswith(b"\x7fELF")
    assert not list(tmp_path.glob("*-any.whl"))


def test_a_wheel_is_built_without_a_working_compiler_and_says_why_it_cannot_simulate(tmp_path):
    (tmp_path / "ziglang.py").write_text("raise SystemExit('no compiler for this machine')")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, env={**os.environ, "PYTHONPATH": str(tmp_path)}, check=True)
    (wheel,) = tmp_path.glob("*-any.whl")
    shutil.unpack_archive(wheel, tmp_path, "zip")
    ask = [sys.executable, "-c", f"{IMPORT_STAND_INS}; stand_ins.require_built()"]
    said = subprocess.run(ask, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "UnavailableError: This installation cannot simulate a GPU." in said
    assert "no compiler for this machine" in said
