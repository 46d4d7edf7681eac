"""Compose files, manifests and Docker's own options, on a real engine."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.deployments.test_kinds import KSERVE
from tests.support.models import model_path
from tests.support.running import XLA, assert_passes, cli, finding, found, run, the_failure, words
from validator.core.deployment import Deployment
from validator.core.errors import UsageError
from validator.deployments.resolve import with_files_read

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("compose")]

EXAMPLES = Path(__file__).parents[2] / "examples"
SERVE = "tensorflow_model_server --port=8500 --rest_api_port=8501"


def write(text, name="deployment.yaml"):
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize(
    ("example", "model"), [("compose/compose.yaml", None), ("kubernetes/deployment.yaml", "xla_model")]
)
def test_an_example_fails_without_its_flag_and_the_fix_says_where_it_goes(image, example, model):
    shutil.copytree(EXAMPLES, "examples")
    path, model = Path("examples", example), model and Path("examples", model)
    original = path.read_text()
    path.write_text("\n".join(line for line in original.split("\n") if XLA not in line))
    failure = the_failure(run(model, image, deployment=path), "xla.enabled")
    assert re.search(rf"In `(command|args)` of .*ranker \(line \d+ of {path}\), add {XLA}", failure.fix)

    path.write_text(original)
    report = run(model, image, deployment=path)
    assert not found(report, "fail") and report.exit_code == 0
    assert {"wiring.ports", "wiring.health"} <= set(found(report, "pass"))


def test_wiring_faults_of_a_manifest(image):
    manifest = write(f"""
kind: ConfigMap
metadata: {{name: c}}
data:
  models: 'model_config_list {{ config {{ name: "m" base_path: "/srv/m" model_platform: "tensorflow" }} }}'
---
kind: Pod
spec:
  securityContext: {{runAsNonRoot: true}}
  volumes: [{{name: c, configMap: {{name: c}}}}, {{name: v, persistentVolumeClaim: {{claimName: store}}}}]
  containers:
    - name: server
      image: {image}
      args: [--model_config_file=/config/models]
      volumeMounts: [{{name: c, mountPath: /config}}, {{name: v, mountPath: /mnt/models}}]
      ports: [{{containerPort: 8501}}, {{containerPort: 9000}}]
      readinessProbe: {{httpGet: {{path: /healthz, port: 8501}}}}
      livenessProbe: {{httpGet: {{path: /monitoring/prometheus/metrics, port: 8501}}}}
      startupProbe: {{grpc: {{port: 8500}}}}
""")
    report = run("affine", deployment=manifest)
    assert found(report, "fail") == ["wiring.health", "wiring.model", "wiring.ports", "wiring.user"]
    readiness = finding(report, "wiring.health", "readinessProbe")
    assert "HTTP 404" in words(readiness) and "line 17" in readiness.fix and "/v1/models/m`" in readiness.fix
    assert "--monitoring_config_file" in finding(report, "wiring.health", "livenessProbe").cause
    assert "UNIMPLEMENTED" in words(finding(report, "wiring.health", "startupProbe"))
    assert "line 16" in finding(report, "wiring.ports", "port 9000").fix
    assert "store is at /mnt/models" in words(finding(report, "wiring.model"))


def test_a_script_in_the_file_gets_its_fix_and_a_healthcheck_needs_its_program(image):
    compose = write(f"""
services:
  s:
    image: {image}
    entrypoint: [sh, -c]
    command:
      - {SERVE} --model_name=m --model_base_path=/m
    volumes: ["{EXAMPLES}/xla_model:/m:ro"]
    healthcheck: {{test: "no-such-curl -f localhost:8501/v1/models/m || exit 1"}}
""")
    report = run(None, deployment=compose, verify_fix=True)
    assert found(report, "fail") == ["wiring.health", "xla.enabled"]
    assert "lacks a program" in finding(report, "wiring.health").cause
    xla = finding(report, "xla.enabled")
    assert f"(line 6 of {compose}), add {XLA} to the server's flags" in xla.fix
    assert xla.fix_verified
    assert shlex.split(xla.fix_command)[-5:-1] == ["--entrypoint", "sh", image, "-c"]


def test_a_model_on_a_volume_is_unverified_until_it_is_supplied(image):
    compose = write(
        f"services: {{s: {{image: '{image}', volumes: ['store:/models']}}}}\nvolumes: {{store: }}"
    )
    report = run(None, deployment=compose)
    layout = finding(report, "model.layout")
    assert (report.exit_code, layout.status) == (3, "unverified")
    assert "the volume store" in layout.cause and "--model" in layout.fix
    assert_passes(run("affine", deployment=compose))


def test_a_service_is_built_if_its_image_cannot_be_had(image):
    Path("docker").mkdir()
    shutil.copytree(model_path("affine"), "model")
    write(f"FROM {image}\nCOPY model /models/model\n", "docker/Dockerfile")
    service = "services: {s: {image: '%s', build: {dockerfile: docker/Dockerfile}}}"
    assert_passes(run(None, deployment=write(service % "validate-serving-absent"), pull="never"))
    present = with_files_read(Deployment(deployment_files=(Path(write(service % image)),), pull="never"))
    assert (present.image, present.definition) == (image, None)


def test_a_piped_inference_service_with_a_setting_that_is_not_applied(image):
    manifest = KSERVE.replace("minReplicas: 1", "hostNetwork: true").replace("512Mi", "2Gi")
    options = ("--image", image, "--model", model_path("affine"), "--no-reference", "--json", "-")
    outcome = cli("--deployment", "-", *options, input=manifest)
    open_ = [
        (one["id"], one["subject"])
        for one in outcome.report["checks"]
        if one["status"] in ("fail", "unverified")
    ]
    assert (outcome.code, open_) == (3, [("wiring.settings", "hostNetwork")])
    assert "ranker/1/serving_default" in outcome.stdout


def test_without_compose_the_report_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    report = run(None, deployment=write("services: {s: {image: x}}"))
    assert report.exit_code == 3 and "docs.docker.com/compose/install" in report.checks[0].fix


def test_the_run_line_is_taken_back_as_options(image):
    write("MODEL_NAME=wrong\nMODEL_BASE_PATH=/srv\n", "env")
    start = [
        "--entrypoint",
        "/usr/bin/tf_serving_entrypoint.sh",
        "--no-reference",
        "--no-verify-fix",
        "--json",
        "-",
    ]
    given = ["--env-file", "env", "-e", "MODEL_NAME=m", "-v", f"{EXAMPLES}/xla_model:/srv/m:z"]
    outcome = cli("--image", image, *given, *start)
    assert outcome.failed == ["xla.enabled"]

    command = next(check["fix_command"] for check in outcome.report["checks"] if check["fix_command"])
    options, flags = re.sub(r"^docker run --rm( -p \S+)*", "", command).split(f" {image} ")
    assert "--entrypoint" in options and "type=bind" in options
    again = cli("--image", image, *shlex.split(options), *start[2:], "--", *shlex.split(flags))
    assert again.code == 0, json.dumps(again.report["checks"])


def test_an_entrypoint_needs_an_image():
    with pytest.raises(UsageError, match="--entrypoint applies only to an image"):
        run("affine", entrypoint="sh")


@pytest.mark.parametrize(
    ("settings", "exit_code", "said"),
    [
        ("entrypoint: /scripts/start, volumes: ['store:/scripts']", 3, "the volume store"),
        ("entrypoint: bash -uc 'echo $$BUCKET', environment: [BUCKET]", 3, "BUCKET, which has no value"),
        ("entrypoint: touch /conf/a, volumes: ['.:/conf']", 3, "not marked rw"),
        ("entrypoint: touch /conf/a, volumes: ['.:/conf:ro']", 1, "Read-only"),
        ("entrypoint: /start, volumes: ['store:/scripts']", 1, "/start"),
    ],
)
def test_a_start_that_fails_for_what_only_production_has_is_unverified(image, settings, exit_code, said):
    compose = write(f"services: {{s: {{image: '{image}', {settings}}}}}\nvolumes: {{store: }}")
    report = run("affine", deployment=compose)
    assert report.exit_code == exit_code and said in " ".join(map(words, report.checks))


def test_a_script_that_wants_its_model_on_a_claim_gets_it_there(image):
    script = f"test -d /opt/ml/model/1 && exec {SERVE} --model_name=m --model_base_path=$(echo /opt/ml/model)"
    manifest = write(f"""
kind: Pod
spec:
  volumes: [{{name: v, persistentVolumeClaim: {{claimName: store}}}}]
  containers:
    - name: server
      image: {image}
      command: [sh, -c, '{script}']
      volumeMounts: [{{name: v, mountPath: /opt/ml}}]
""")
    assert_passes(run("affine", deployment=manifest))


def test_a_command_that_the_fix_adds_keeps_the_cmd_of_the_image(derive):
    image = derive('CMD ["--enable_batching=true"]')
    report = run("jit", deployment=write(f"services:\n  s:\n    image: {image}\n"))
    assert f"add --enable_batching=true {XLA}." in finding(report, "xla.enabled").fix


def test_a_failure_that_no_restriction_causes_keeps_its_own_name(image):
    settings = "read_only: true, entrypoint: [/no/such/program], cap_add: [SYS_ADMIN]"
    path = write(f"services: {{s: {{image: '{image}', {settings}}}}}")
    assert found(run("affine", deployment=path, pull="never"), "fail") == ["image.server"]


def test_an_empty_model_config_is_filled_through_reload_config(image):
    flags = [f"--model_config_file={write('model_config_list {}', 'models.config')}"]
    report = run("affine", image, flags=flags)
    assert (report.exit_code, found(report, "warn")) == (0, ["flags.config"])
    without_model = run(None, image, flags=flags)
    assert (without_model.exit_code, found(without_model, "unverified")) == (3, ["flags.config"])


def test_a_flag_whose_variable_is_not_set_names_it(derive):
    image = derive("ENTRYPOINT tensorflow_model_server --rest_api_port=$PORT --model_base_path=/models/model")
    assert "variable PORT, which is not set" in the_failure(run("affine", image), "flags.effect").fix


def test_a_tmpfs_that_is_not_applied_is_unverified_and_fails_nothing(image):
    start = "entrypoint: [sh, -c, 'touch /stage/pid && exec /usr/bin/tf_serving_entrypoint.sh']"
    settings = (
        f"read_only: true, tmpfs: ['/stage:dev'], {start}, volumes: ['{model_path('affine')}:/models/model']"
    )
    report = run(None, deployment=write(f"services: {{s: {{image: '{image}', {settings}}}}}"), pull="never")
    assert (report.exit_code, found(report, "unverified")) == (3, ["wiring.restrictions"])
    assert finding(report, "wiring.restrictions").subject == "tmpfs: /stage:dev"
