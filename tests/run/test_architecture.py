"""The example of docs/architecture.md, added to a copy of the package as that page says."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("limit", "status"), [("1 << 30", "pass"), ("1", "warn")])
def test_a_check_with_a_new_fact_takes_one_folder_and_one_list(tmp_path, limit, status):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    package = shutil.copytree(ROOT / "validator", tmp_path / "validator")
    with (package / "features/model/checks.py").open("a") as checks:
        checks.write(example.replace("1 << 30", limit))
    with (package / "run/steps.py").open("a") as steps:
        steps.write("from validator.features.model.checks import measure\nSTEPS += (measure,)\n")
    command = ["inspect", "--model", ROOT / "examples/model", "--select", "model.size", "--json", "-"]
    done = subprocess.run(
        [sys.executable, "-m", "validator", *command],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = [(check["id"], check["status"]) for check in json.loads(done.stdout)["checks"]]
    assert found == [("model.size", status)]
