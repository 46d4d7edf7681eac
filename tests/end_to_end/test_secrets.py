"""A value is secret because of where it came from."""

from pathlib import Path

import pytest

from tests.support.models import model_path
from tests.support.running import cli

FORMATS = ("json", "junit", "markdown", "html")
COMPOSE = """
services:
  server:
    entrypoint: [bash, -xc, "A=`cat /run/secrets/a`; B=`cat /run/secrets/b`; exec tf_serving_entrypoint.sh"]
    image: serving
    secrets: [a, b]
secrets: {a: {environment: STORE_LOGIN}, b: {file: login.txt}}
"""
MANIFEST = """
{kind: Secret, metadata: {name: s}, data: {a: NzM5MjA0ODE=}}
---
kind: Pod
spec:
  volumes: [{name: s, secret: {secretName: s}}, {name: t, secret: {secretName: elsewhere}}]
  containers:
    - name: server
      command: [bash, -xc, "A=`cat /s/a`; B=`cat /t/b`; exec tf_serving_entrypoint.sh"]
      volumeMounts: [{name: s, mountPath: /s}, {name: t, mountPath: /t}]
"""


@pytest.mark.parametrize(
    ("text", "options"),
    [(COMPOSE, []), (MANIFEST, ["--mount", "login.txt:/t/b"])],
    ids=["compose", "manifest"],
)
def test_a_secret_that_the_start_script_logs_is_in_no_report(compose, image, text, options):
    Path("serving.yaml").write_text(text)
    Path("login.txt").write_text("/srv/walnut\n")
    outcome = cli(
        *(
            "--deployment",
            "serving.yaml",
            "--image",
            image,
            "--pull",
            "never",
            "--model",
            model_path("affine"),
        ),
        *("--no-reference", "--verbose", *options, *(f"--{kind}={kind}" for kind in FORMATS)),
        env={"STORE_LOGIN": "73920481"},
    )
    assert outcome.code == 0
    assert "+ A=***" in Path("json").read_text() and "+ B=***" in Path("json").read_text()
    shown = "".join([outcome.stdout, outcome.stderr, *(Path(kind).read_text() for kind in FORMATS)])
    assert "73920481" not in shown and "walnut" not in shown


@pytest.mark.parametrize(
    "line", ['env = {PIN = ["walnut"]}', 'header = {A = {b = "walnut"}}', 'env = ["PIN:walnut"]']
)
def test_a_wrongly_typed_value_in_the_configuration_is_not_shown(line):
    Path("settings.toml").write_text(line)
    outcome = cli("--config", "settings.toml")
    assert outcome.code == 2 and line.split()[0] in outcome.stderr and "walnut" not in outcome.stderr
