"""Errors whose words point at the wrong cause, and sound models that resemble the broken ones."""

import json

import pytest

from tests.support.models import model_path
from tests.support.running import copy_of, finding, run, the_failure, words, write_models_config

pytestmark = pytest.mark.engine

# Model -> the status, the check, and words that the finding must have.
TROUBLE = {
    "iterator_without_init": ("fail", "model.tables", "iterator that nothing initializes"),
    "input_as_output": ("fail", "model.signatures", "tf.identity"),
    "custom_sentencepiece_op": ("fail", "image.ops", "custom op"),
    "saves_to_missing_folder": ("fail", "model.files", "/proc/no-such-folder"),
    "writes_fixed_file": ("warn", "model.files", "writes to files outside its own folder: /tmp/last-request"),
    "prints_to_fixed_file": ("warn", "model.files", "/tmp/requests.log"),
}
SOUND = [
    "iterator_made_per_request",
    "input_copied_to_output",
    "saved_as_text",
    "vocabulary_of_one_word",
    "reads_empty_asset",
    "prints_to_the_log",
]


def trouble_in(report):
    """All but the warning that the server is older than the exporter, which depends on the image."""
    checks = [check for check in report.checks if check.status not in ("pass", "skip")]
    return [check for check in checks if (check.id, check.status) != ("model.exporter", "warn")]


def together(paths, image, tmp_path):
    return run(None, image, flags=[write_models_config(tmp_path / "models.config", paths)])


def batching(tmp_path, parameters):
    (tmp_path / "batching").write_text(parameters)
    return ["--enable_batching", f"--batching_parameters_file={tmp_path / 'batching'}"]


def test_models_that_load(image, tmp_path):
    report = together({name: model_path(name) for name in (*TROUBLE, *SOUND)}, image, tmp_path)
    found = [(check.subject.partition("/")[0], check) for check in trouble_in(report)]
    assert sorted((name, check.status, check.id) for name, check in found) == sorted(
        (name, status, check) for name, (status, check, _) in TROUBLE.items()
    )
    for name, check in found:
        assert TROUBLE[name][2] in words(check)
        assert "TensorFlow Text" not in words(check) and "tensorflow-text" not in words(check)


@pytest.mark.parametrize(
    ("model", "check", "phrase"),
    [
        ("saved_as_text_with_newer_field", "model.exporter", "not damaged"),
        ("vocabulary_empty", "model.assets", "colours.txt is empty"),
        ("vocabulary_with_repeated_word", "model.assets", "repeated word"),
    ],
)
def test_models_that_do_not_load(image, model, check, phrase):
    assert phrase in words(the_failure(run(model, image), check))


def test_each_finding_quotes_its_own_models_error(image, tmp_path):
    damaged = copy_of("affine", tmp_path / "damaged")
    next(damaged.glob("1/variables/*.data-*")).unlink()
    report = together({"damaged": damaged, "other": model_path("keras3_saved_directly")}, image, tmp_path)
    own = finding(report, "model.variables", "damaged/1")
    other = finding(report, "model.variables", "other/1/serving_default")
    assert (own.basis, other.basis) == ("live", "live")  # the other is served without the damaged one
    assert "No such file" in words(own) and "No such file" not in words(other)


@pytest.mark.parametrize(("reference", "status"), [(True, "fail"), (False, "unverified")])
def test_batching_is_named_when_it_adds_rows(image, tmp_path, reference, status):
    flags = batching(tmp_path, "max_batch_size { value: 2 } allowed_batch_sizes: 2")
    answer = finding(run("joins_one_fixed_row", image, flags=flags, reference=reference), "probe.answer")
    assert answer.status == status
    assert "Batching" in answer.cause and "--enable_batching" in answer.fix


def test_a_request_with_more_rows_than_a_batch(image, tmp_path):
    (tmp_path / "five.json").write_text(json.dumps({"instances": [[1, 2, 3]] * 5}))
    flags = batching(tmp_path, "max_batch_size { value: 2 }")
    failure = the_failure(run("affine", image, flags=flags, inputs=[tmp_path / "five.json"]), "probe.answer")
    assert "raise max_batch_size to 5" in failure.fix and "splitting" not in failure.fix


def test_a_slash_in_the_models_name(image):
    report = run("affine", image, env={"MODEL_NAME": "team/model"})
    assert (trouble_in(report), finding(report, "probe.rest").status) == ([], "pass")
