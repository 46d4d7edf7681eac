"""The installed project needs nothing from the checkout. `.ci/install-matrix` tries other versions."""

import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]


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
