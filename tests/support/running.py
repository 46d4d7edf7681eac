"""Running the validator as its users do, and reading what it found."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.models import model_path
from validator import validate

COMMAND = (sys.executable, "-m", "validator")
XLA = "--xla_cpu_compilation_enabled=true"


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def report(self):
        return json.loads(self.stdout)

    @property
    def failed(self):
        return [check["id"] for check in self.report["checks"] if check["status"] == "fail"]


def cli(*args, env=None, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, args)], env=os.environ | (env or {}), capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr + done.stdout
    return Outcome(done.returncode, done.stdout, done.stderr)


def run(model, image=None, **options):
    """Validate a test model by name, or a path. The slow extras are off unless they are asked for."""
    options = {"reference": False, "verify_fix": False} | options
    report = validate(model_path(model) if isinstance(model, str) else model, image, **options)
    assert not [
        check for check in report.checks if "has a bug" in check.summary or "A bug" in (check.cause or "")
    ]
    return report


def found(report, status):
    checks = getattr(report, "checks", report)
    return sorted({check.id for check in checks if check.status == status})


def finding(report, check_id, subject=None):
    checks = getattr(report, "checks", report)
    matches = [check for check in checks if check.id == check_id and subject in (None, check.subject)]
    assert len(matches) == 1, [(check.id, check.subject, check.status, check.summary) for check in checks]
    return matches[0]


def the_failure(report, check_id):
    """One cause, one failure."""
    assert found(report, "fail") == [check_id], [
        (c.id, c.status, c.summary, c.evidence) for c in report.checks
    ]
    assert (report.verdict, report.exit_code) == ("fail", 1)
    failure = report.failures[0]
    assert failure.cause and failure.fix
    return failure


def assert_passes(report, warnings=()):
    trouble = [(c.id, c.summary, c.evidence) for c in report.checks if c.status not in ("pass", "skip")]
    assert (report.verdict, report.exit_code, found(report, "warn")) == ("pass", 0, sorted(warnings)), trouble


def words(check):
    return " ".join([check.summary, check.cause or "", check.fix or "", *check.evidence])


def copy_of(name, destination):
    """A base folder that the test may change."""
    return Path(shutil.copytree(model_path(name), destination))


def write_models_config(path, models, extra=""):
    entries = (
        f'config {{ name: "{name}" base_path: "{base}" model_platform: "tensorflow" {extra} }}'
        for name, base in models.items()
    )
    path.write_text(f"model_config_list {{ {' '.join(entries)} }}")
    return f"--model_config_file={path}"


def is_excerpt(shown, printed):
    """Whether `printed` holds the passages of `shown`, in order, however its lines are wrapped."""
    passages = (re.escape(" ".join(passage.split())) for passage in shown.split("..."))
    return bool(re.search(".*".join(passages), " ".join(printed.split())))
