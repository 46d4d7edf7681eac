"""Each file is run by `docker compose up` and by the validator. They must agree on whether it serves."""

import subprocess
import time
import uuid
from pathlib import Path

import pytest
import requests

from tests.support.models import model_path
from tests.support.running import run, words
from validator.core.errors import UsageError

START = "/usr/bin/tf_serving_entrypoint.sh"
SERVE = "tensorflow_model_server --rest_api_port=8501 --model_name=model"
WRITES = f"entrypoint: [sh, -c, 'touch /tmp/pid && exec {START}']"
STAGES = f"entrypoint: [sh, -c, 'cp {START} /stage/start && exec /stage/start']"
COPIES = f"cp -r /models/model /dev/shm/model && exec {SERVE} --model_base_path=/dev/shm/model"
# Each has its settings, and what the validator must name if it does not serve.
CASES = {
    "built_and_restricted": (
        f"{STAGES}, tmpfs: ['/stage:exec', /tmp], read_only: true, working_dir: /srv, cap_drop: [ALL], "
        "pids_limit: 500, security_opt: [no-new-privileges], "
        "build: {context: ., dockerfile: docker/Dockerfile, target: good, args: [BASE]}",
        None,
    ),
    "copies_to_shm": (f"entrypoint: [sh, -c, '{COPIES}']", None),
    "repeats_server": ("command: tensorflow_model_server --model_name=model", None),
    "read_only": (f"{WRITES}, read_only: true, cap_drop: [ALL]", "under `read_only: true` "),
    "pids_limit": ("pids_limit: 3", "`pids_limit: 3`"),
    "working_dir": (f"working_dir: /srv, entrypoint: [{START[1:]}]", "`working_dir: /srv`"),
    "tmpfs_noexec": (f"{STAGES}, tmpfs: [/stage], read_only: true", "under `tmpfs: /stage` "),
    "misspelt_key": ("restrat: always", "restrat"),
    "depends_on_nothing": ("depends_on: [db]", "db"),
    "utf16_env_file": ("env_file: utf16.env", "utf16.env"),
}


def serves_under_compose(compose, path):
    def call(*arguments):
        command = [*compose, f"--file={path}", f"--project-name={project}", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    project = f"validate-serving-test-{uuid.uuid4().hex[:12]}"
    try:
        call("up", "--detach", "--pull=never")
        for _ in range(600):
            if not (address := call("port", "s", "8501").stdout.strip()):  # it has ended, or never started
                return False
            try:
                return requests.get(f"http://{address}/v1/models/model", timeout=30).ok
            except requests.ConnectionError:
                time.sleep(0.5)
        pytest.fail("The service neither answered nor ended.")
    finally:
        call("down", "--timeout=0", "--rmi=local")


@pytest.mark.parametrize("case", CASES)
def test_compose_and_the_validator_agree(compose, image, monkeypatch, case):
    settings, named = CASES[case]
    monkeypatch.setenv("BASE", image)
    Path("utf16.env").write_text("A=1\n", encoding="utf-16")
    Path("docker").mkdir()
    Path("docker/Dockerfile").write_text(
        "ARG BASE\nFROM $BASE AS good\nENV A=1\nFROM good\nENTRYPOINT false\n"
    )
    mount = f"{model_path('affine')}:/models/model:ro"
    common = f"ports: ['127.0.0.1::8501'], network_mode: bridge, volumes: ['{mount}']"
    source = "" if "build" in settings else f"image: '{image}', "
    Path("compose.yaml").write_text(f"services: {{s: {{{source}{common}, {settings}}}}}")

    assert serves_under_compose(compose, "compose.yaml") is (named is None)
    try:
        report = run(None, deployment="compose.yaml", pull="never")
        code, said = report.exit_code, " ".join(words(one) for one in report.checks if one.status != "pass")
    except UsageError as error:
        code, said = 2, error.message
    assert code == 0 if named is None else code in (1, 2) and named in said, said
