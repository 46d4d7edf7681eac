"""Recorded answers, selections, many versions and memory, against a server."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.running import (
    assert_passes,
    copy_of,
    finding,
    run,
    the_failure,
    words,
    write_models_config,
)
from validator import UsageError

pytestmark = pytest.mark.engine


def test_answers_are_written_then_expected_and_a_changed_label_fails(image):
    x = np.eye(3)[[0, 1, 2, 2]]
    np.savez("train.npz", x=x, label=[0, 1, 2, 0], score=[2.0] * 4)
    first = run("scores_and_noise", image, inputs="train.npz", write_expected="e.json")
    assert (first.exit_code, first.outputs) == (0, ("e.json",))
    notes = " ".join(first.target.notes)
    assert "--inputs ignores the answers in train.npz" in notes and "noise of model/1" in notes
    (document,) = json.loads(Path("e.json").read_text())
    names = ["ant", "bee", "cat", "cat"]
    assert document["outputs"] == {"label": [0, 1, 2, 2], "name": names, "score": [2] * 4}
    failure = the_failure(run("scores_and_noise", image, expect=["e.json", "train.npz"]), "parity.expected")
    assert "1 of 8 rows" in failure.summary and "train.npz: label[3] is 2, not 0" in words(failure)


def test_every_dtype_is_written_and_read_back(image):
    assert run("dtypes", image, write_expected="e.jsonl").exit_code == 0
    report = run("dtypes", image, expect="e.jsonl")
    compared = [check.status for check in report.checks if check.id == "parity.expected"]
    assert (report.exit_code, compared) == (0, ["pass"] * len(Path("e.jsonl").read_text().splitlines()))
    assert len(compared) == 17
    with pytest.raises(UsageError, match="is not among those being checked"):
        run("dtypes", image, expect="e.jsonl", signatures=["bool"])


def test_a_recorded_regression_is_compared_with_its_output(image):
    Path("e.json").write_text(
        '{"examples": [{"x": [1.0, 1.0, 4.0]}, {"x": [2.0, 0.0, 0.0]}], "results": [1, 2.5]}'
    )
    failure = the_failure(run("tf1_regress", image, expect="e.json"), "parity.expected")
    assert "1 of 2 rows" in failure.summary and "outputs[1] is 2.0, not 2.5" in words(failure)


def test_a_failure_that_keeps_a_selected_check_from_one_signature_counts(image):
    report = run("plain_and_compiled", image, select=["parity"])
    assert (report.exit_code, [failure.id for failure in report.failures]) == (1, ["xla.enabled"])


def versions(tmp_path, model, count):
    base = copy_of(model, tmp_path / "m")
    for number in range(2, count + 1):
        shutil.copytree(base / "1", base / str(number))
    return base, [write_models_config(tmp_path / "c", {"m": "/models/m"}, "model_version_policy { all {} }")]


def test_thirty_versions_are_all_loaded_before_any_is_called(image, tmp_path):
    base, flags = versions(tmp_path, "affine", 30)
    Path("in.json").write_text('{"instances": [[1, 2, 3]]}')
    report = run(base, image, flags=flags, inputs="in.json")
    assert_passes(report)
    assert sum(check.id == "probe.answer" and check.status == "pass" for check in report.checks) == 30


def test_one_version_that_cannot_load_is_one_failure(image, tmp_path):
    base, flags = versions(tmp_path, "affine", 12)
    next((base / "1" / "variables").glob("*.data-*")).unlink()
    assert the_failure(run(base, image, flags=flags), "model.variables").subject == "m/1"


def test_one_sample_request_is_left_for_each_distinct_signature(image, tmp_path):
    base, flags = versions(tmp_path, "refuses_invented", 3)
    report = run(base, image, flags=flags)
    left = sorted(tmp_path.rglob("request-*"))
    assert [str(path.relative_to(tmp_path)) for path in left] == [
        "validate-serving-requests/request-m-1-other.json",
        "validate-serving-requests/request-m-1-serving_default.json",
    ]
    assert (report.exit_code, sorted(report.outputs)) == (3, list(map(str, left)))
    assert str(left[0]) in finding(report, "probe.answer", "m/3/other").fix


def test_memory_is_what_the_container_is_charged(image):
    report = run("affine", image, memory="2g")
    performance = report.performance
    if performance.memory_measure == "resident":
        pytest.skip("this kernel keeps no peak for a control group")
    assert 10 << 20 < performance.peak_memory_bytes <= 2 << 30
    assert (
        performance.suggested_memory_limit_bytes
        > performance.peak_memory_bytes - performance.page_cache_bytes
    )
    assert "charged to the container" in finding(report, "server.memory").summary
