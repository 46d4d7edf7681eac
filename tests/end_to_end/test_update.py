"""A new version, on a server."""

import shutil

from tests.support.models import model_path
from tests.support.running import (
    assert_passes,
    copy_of,
    finding,
    run,
    the_failure,
    words,
    write_models_config,
)
from tests.support.runtimes import on_engine


def test_a_retrained_model_replaces_its_baseline_with_no_warning(image, tmp_path):
    inputs = tmp_path / "rows.json"
    inputs.write_text('{"instances": [[1, 2, 3], [3, 1, 0], [0, 0, 1]]}')
    report = run("scorer_retrained", image, baseline=model_path("scorer"), inputs=inputs, max_drift=0.5)
    assert_passes(report)
    assert "lost none" in finding(report, "update.live").summary
    for signature in ("serving_default", "serve"):
        assert "3 real rows: drift 0." in finding(report, "update.drift", f"model/1/{signature}").summary
    assert "for a second version" in report.performance.suggested_memory_parts


def test_a_feature_that_old_clients_need_not_send_is_named(image):
    remote = on_engine("remote-docker", image)  # it has a copy of our folder, as Kubernetes does
    with remote.environment():
        report = run("reads_required_tenure", remote.image, baseline=model_path("reads_optional_tenure"))
    assert finding(report, "update.live").status == "pass"
    assert "tenure" in the_failure(report, "update.clients").cause


def test_a_new_feature_with_a_default_is_no_fault_and_a_lower_number_warns(tmp_path):
    baseline = tmp_path / "1700000000"
    shutil.copytree(model_path("reads_age") / "1", baseline)
    report = run("reads_optional_tenure", baseline=baseline)
    assert_passes(report, ["update.version"])
    assert finding(report, "update.drift").summary.startswith("The same answers")
    assert list(tmp_path.iterdir()) == [baseline]


def test_a_limit_that_holds_one_version_fails_the_update(image):
    report = run("large_table", image, memory="840m", live_update=True)
    assert "both are in memory" in words(the_failure(report, "update.live"))
    assert report.performance.suggested_memory_limit_bytes > 900 << 20


def test_a_pinned_version_is_compared_and_not_updated(image, tmp_path):
    pin = "model_version_policy { specific { versions: 1 } }"
    flag = write_models_config(tmp_path / "models.config", {"scorer": "/models/scorer"}, pin)
    model = copy_of("scorer_retrained", tmp_path / "scorer")
    report = run(model, image, baseline=model_path("scorer"), flags=[flag], max_drift=0)
    assert "invented rows" in report.failures[0].summary
    the_failure(report, "update.drift")
    assert "pins" in finding(report, "update.live").summary
    assert "for a second version" not in report.performance.suggested_memory_parts
