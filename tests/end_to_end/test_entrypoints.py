"""Entrypoints that do more than start the server."""

import json

import pytest

from tests.support.models import model_path
from tests.support.running import XLA, assert_passes, finding, run, the_failure, words, write_models_config

pytestmark = pytest.mark.engine

STOCK = "tensorflow_model_server --rest_api_port=8501 --model_name=model --model_base_path=/models/model"

# As in Bitnami's image: the entrypoint sets up and runs its CMD, and no path is spelt out in one piece.
SETTINGS = 'ROOT=/srv\nexport DATA="$ROOT/model-data" CONFIG=/tmp/made.conf NAME="${SERVED_NAME:-scorer}"\n'
SETUP = """#!/bin/bash
set -eu
. /settings.sh
if [[ "$*" = *run.sh* ]]; then
  echo "model_config_list { config { name: '$NAME' base_path: '$DATA'
    model_platform: 'tensorflow' } }" >"$CONFIG"
fi
exec "$@"
"""
RUN = """#!/bin/bash
. /settings.sh
command=("${PREFIX:-/usr}/bin/tensorflow_model_server" "--rest_api_port=8501" "--model_config_file=$CONFIG"
  --file_system_poll_wait_seconds=5)
exec "${command[@]}"
"""

# As in SageMaker's: a parent that wants the model first, lists its versions, and restarts the server.
PARENT = """#!/bin/bash
[ "$1" = serve ] || exit 2
for folder in /opt/ml/model/[0-9]*; do versions+="versions: ${folder##*/} "; done
[ -d "$folder" ] || { echo "found no SavedModel" >&2; exit 1; }
cd /tmp
echo "model_config_list { config { name: 'made' base_path: '${folder%/*}' model_platform: 'tensorflow'
  model_version_policy { specific { $versions } } } }" >models.conf
program=tensorflow_model_server
while true; do
  $program --port=9000 --rest_api_port=9001 --model_config_file=models.conf --max_num_load_retries=0
done
"""


@pytest.fixture
def started_by(derive):
    def build(script, *lines):
        files = {"start": script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"}
        return derive("COPY start /start", 'ENTRYPOINT ["/start"]', *lines, files=files)

    return build


def test_an_entrypoint_that_joins_its_arguments_gets_none_of_ours(started_by):
    image = started_by(f'exec {STOCK} "$*"')
    report = run("affine", image)
    assert_passes(report)
    assert report.target.added == ()
    two = run("affine", image, flags=["--enable_batching=true", XLA], fail_fast=True)
    assert "joins its arguments" in the_failure(two, "flags.effect").cause


def test_an_entrypoint_that_needs_an_argument_gets_none_of_ours(started_by):
    image = started_by('set -u\necho "starting with $1"\nexec /usr/bin/tf_serving_entrypoint.sh "$@"')
    assert "unbound variable" in words(the_failure(run("affine", image), "image.entrypoint"))
    assert_passes(run("jit", image, flags=[XLA]), warnings=[])


def test_a_config_that_is_written_at_start_up(derive):
    image = derive(
        "COPY settings.sh setup.sh run.sh /",
        "USER 1001",
        'ENTRYPOINT ["/setup.sh"]',
        'CMD ["/run.sh"]',
        files={"settings.sh": SETTINGS, "setup.sh": SETUP, "run.sh": RUN},
    )
    report = run("affine", image, env={"SERVED_NAME": "chosen"})
    assert_passes(report)
    assert finding(report, "probe.answer").subject == "chosen/1/serving_default"
    assert report.target.server_version and report.platforms["cpu"].basis == "live"
    assert "/srv/model-data" in words(the_failure(run(None, image), "model.layout"))


def test_a_parent_that_wants_the_model_first_and_serves_on_other_ports(started_by):
    image = started_by(PARENT)
    report = run("affine", image, flags=["serve"])
    assert_passes(report)
    assert finding(report, "parity.protocols", "made/1/serving_default").status == "pass"
    assert ("--port=9000", "effective") in {(row.flag, row.effect) for row in report.flags}
    refused = run(None, image, flags=["serve"])
    assert "found no SavedModel" in words(the_failure(refused, "image.entrypoint"))


def test_a_server_that_dies_of_a_request_is_not_saved_by_its_parent(started_by):
    image = started_by(f"while true; do {STOCK} {XLA}; done")
    report = run("jit", image, env={"TF_XLA_FLAGS": "--tf_xla_no_such_flag"}, fail_fast=True)
    the_failure(report, "env.xla_flags")
    assert "pass" not in [check.status for check in report.checks if check.id == "server.alive"]


def test_a_server_that_is_restarted_for_ever_is_not_waited_for(started_by):
    dies_silently = "(exec -a tensorflow_model_server bash <<<'sleep 1; exit')"
    image = started_by(f"while true; do {dies_silently}; done")
    assert "unknown exit code" in words(the_failure(run("affine", image), "server.ready"))


def test_an_entrypoint_that_copies_the_model_to_where_it_is_served(started_by):
    image = started_by(
        "set -e\ncp -r /mnt/model /tmp/served\n"
        "exec tensorflow_model_server --model_name=copy --model_base_path=/tmp/served"
    )
    given = run("affine", image)
    assert_passes(given)
    assert any("mounted at /mnt/model" in note for note in given.target.notes)
    mounted = run(None, image, mounts=[f"{model_path('affine')}:/mnt/model"])
    assert finding(mounted, "probe.answer").subject == "copy/1/serving_default"


@pytest.mark.parametrize("cmd", [json.dumps(["/app/start.sh"]), "/app/start.sh --now"])
def test_a_script_as_cmd_never_runs(derive, cmd):
    image = derive("COPY start /app/start.sh", f"CMD {cmd}", files={"start": f"#!/bin/sh\nexec {STOCK}\n"})
    assert "ENTRYPOINT" in the_failure(run("affine", image, fail_fast=True), "image.entrypoint").fix


def test_a_variable_that_nothing_reads(derive):
    report = run("affine", derive("ENV MODEL_CONFIG_FILE=/models/models.config"))
    assert_passes(report, warnings=["env.unread"])
    assert "--model_config_file=/models/models.config" in finding(report, "env.unread").fix


def test_a_config_that_names_the_source_of_a_mount(image, tmp_path):
    model = model_path("affine")
    flags = [write_models_config(tmp_path / "models.config", {"m": model})]
    for given in (None, model):
        report = run(given, image, flags=flags, mounts=[f"{model}:/models/m"])
        assert 'base_path: "/models/m"' in the_failure(report, "model.layout").fix
    supplied = run(None, image, flags=flags)
    assert_passes(supplied)
    assert any(f"We mounted {model}" in note for note in supplied.target.notes)
