"""Ordinary mistakes of export scripts: who is at fault, and that sound models like them pass."""

import json
import re
from importlib.util import find_spec

import numpy as np
import pytest

from tests.support.models import model_path
from tests.support.models.editing import read
from tests.support.running import finding, run, the_failure, words, write_models_config
from validator import format_report
from validator.core.deadline import Deadline
from validator.features.reference.process import start_reference
from validator.inputs.request import Origin, Request

# Model -> the status, the check, words that the finding must have, and words that it must not.
TROUBLE = {
    "item_ranker_one_row_short": ("fail", "probe.edges", "embedding of item is too small", "client"),
    "records_without_row_for_unknown": ("fail", "probe.edges", "embedding of word is too small", "client"),
    "price_buckets_one_row_short": ("fail", "probe.edges", "embedding of price is too small", "client"),
    "sparse_tags_one_row_short": ("fail", "probe.edges", "embedding of tags is too small", "client"),
    "characters_one_row_short": ("fail", "probe.edges", "embedding of text is too small", "client"),
    "hashes_beyond_embedding": ("fail", "probe.edges", "embedding of word is too small", "client"),
    "item_ranker_without_unknown_id": ("warn", "probe.edges", "num_oov_indices", "too small"),
    "unknown_user_is_minus_one": ("warn", "probe.edges", "unknown key in user", "too small"),
    "records_with_required_label": ("warn", "model.features", "take label out of the parse spec", "key"),
    "boosted_trees_bucketize": ("fail", "image.ops", "older server", "GPU"),
    "sigmoid_always_one": ("warn", "probe.varies", "saturated", "ReLU"),
    "regress_declared_as_float": ("warn", "model.signatures", "declares float32", "--inputs"),
    "text_declared_as_float": ("fail", "model.signatures", "Export with a string input", "--inputs"),
    "padded_to_the_longest": ("warn", "probe.rows", "mask the padding", "axis=-1"),
    "centred_on_the_batch": ("warn", "probe.rows", "Mean (node", "padding"),
}
SOUND = [
    "item_ranker",
    "records_with_optional_label",
    "unknown_user_is_zero",
    "price_buckets",
    "sparse_tags",
    "tf1_records",
    "refuses_empty_text",
    "keras2_optimizer_slots",
    "sigmoid_one_for_large_values",
    "sigmoid_of_values_near_a_million",
    "sequence_of_one_step",
    "padded_to_a_fixed_length",
]


def together(names, image, tmp_path, **options):
    config = write_models_config(tmp_path / "models.config", {name: model_path(name) for name in names})
    return run(None, image, flags=[config], **options)


def trouble_in(report):
    """All but the warning that the server is older than the exporter, which depends on the image."""
    return [c for c in report.checks if c.status not in ("pass", "skip") and c.id != "model.exporter"]


def test_each_mistake_gets_its_own_cause(image, tmp_path):
    report = together(TROUBLE, image, tmp_path)
    found = {(check.scope.model, check.status, check.id): words(check) for check in trouble_in(report)}
    assert sorted(found) == sorted((name, *expected[:2]) for name, expected in TROUBLE.items())
    for (name, *_), text in found.items():
        assert TROUBLE[name][2] in text and TROUBLE[name][3] not in text
    assert finding(report, "probe.api", "regress_declared_as_float/1/serving_default").status == "pass"


def test_sound_models_pass_and_are_compared(image, tmp_path):
    report = together(SOUND, image, tmp_path, reference=True)
    assert trouble_in(report) == []
    compared = {check.scope.model: check for check in report.checks if check.id == "parity.reference"}
    assert {name: check.status for name, check in compared.items()} == dict.fromkeys(SOUND, "pass")
    assert [name for name in SOUND if "graph Session" in words(compared[name])] == ["keras2_optimizer_slots"]


def test_failed_type_inference_is_harmless(image):
    report = run("branches_of_different_types", image)
    assert trouble_in(report) == [] and any("Type inference failed" in note.line for note in report.log)


@pytest.mark.parametrize(
    ("model", "body", "fix"),
    [
        (
            "item_ranker_one_row_short",
            {"instances": [{"item": ["item499"], "age": [1]}]},
            "a row for every id",
        ),
        ("records_with_required_label", {"examples": [{"word": "a", "key": 1}]}, "take label out"),
        ("unknown_user_is_minus_one", {"instances": [5]}, "give unknown keys an id"),
    ],
)
def test_a_valid_request_is_not_blamed(image, tmp_path, model, body, fix):
    (tmp_path / "request.json").write_text(json.dumps(body))
    check = "probe.edges" if model == "item_ranker_one_row_short" else "probe.answer"
    failure = the_failure(run(model, image, inputs=tmp_path / "request.json"), check)
    assert failure.fix.startswith("In the export script") and fix in failure.fix


def test_twin_signatures_and_unused_waivers_are_reported_once(image):
    request = {"item": np.array([["item1"]]), "age": np.array([[30]])}
    report = run("item_ranker_without_unknown_id", image, inputs=request, ignore=["probe.rows"])
    assert report.models[0].inputs == 1
    twin = finding(report, "probe.edges", "model/1/serve")
    assert (twin.status, twin.same_as) == ("warn", "model/1/serving_default")
    text = format_report(report)
    assert "model/1/serving_default" in text and not re.search(r"model/1/serve\b", text)
    assert text.count("--ignore probe.rows matched nothing") == 1

    alone = run("item_ranker_without_unknown_id", image, signatures=["serve"], ignore=["probe"])
    assert finding(alone, "probe.edges").same_as is None
    assert "model/1/serve" in format_report(alone) and "matched nothing" not in format_report(alone)


def test_the_reference_imports_the_package_that_owns_an_op():
    request = Request("serving_default", {"text": np.array([b"A"], object)}, Origin.GIVEN, "")
    with start_reference() as reference:
        reference.load(read("folds_case_with_tf_text"))
        answer = reference.collect(reference.submit(request), 200, Deadline(300))
    if find_spec("tensorflow_text"):
        assert answer.outputs["output_0"].tolist() == [b"a"]
    else:
        assert "No module named 'tensorflow_text'" in answer.unavailable
