"""Models that answer every request and are wrong, and sound models that resemble them."""

import json

import pytest

from tests.support.models import model_path
from tests.support.running import finding, run, words, write_models_config
from validator.calls.caller import Caller

pytestmark = pytest.mark.engine

REFUSED, IGNORED, MIXED = "and refuses", "answer for only one", "along the first axis"
STATE, ZEROS = "take the state as an input", "Every weight is zero in zero"
WRONG = {
    "wrong_rows": {
        "serving_default": ("warn", "probe.rows", "takes one row, and refuses 2 rows"),
        "batch_of_four": ("warn", "probe.rows", "takes 4 rows, and refuses one row"),
        **dict.fromkeys(("one_of_each", "one_with_a_key", "one_picture"), ("warn", "probe.rows", REFUSED)),
        **dict.fromkeys(
            ("first_row", "last_row", "first_label", "first_picture"), ("warn", "probe.rows", IGNORED)
        ),
        "first_row_for_all": ("warn", "probe.rows", "combines values from different rows"),
        **dict.fromkeys(("softmax_down", "centred", "running_sum"), ("warn", "probe.rows", MIXED)),
        **dict.fromkeys(("one_input_mixed", "mixed_records", "mixed_ids"), ("warn", "probe.rows", MIXED)),
        "fused_training": ("fail", "probe.rows", "training mode"),
        **dict.fromkeys(("squeezed", "named_sequence", "named_audio"), ("warn", "probe.rows", MIXED)),
    },
    "wrong_values": {
        **dict.fromkeys(
            ("serving_default", "zero_head", "zero_fixed_batch"), ("warn", "probe.varies", ZEROS)
        ),
        "zero_behind_label": ("warn", "probe.varies", ZEROS),
        "augmented": ("warn", "probe.repeat", "training=False"),
        "dead_layer": ("warn", "probe.varies", "ReLU"),
        "softmax_of_one": ("warn", "probe.varies", "sigmoid"),
        "captured_sample": ("warn", "probe.varies", "No output depends on an input"),
        **dict.fromkeys(
            ("counter", "running_total", "table", "last_request"), ("warn", "probe.repeat", STATE)
        ),
        "state_behind_label": ("warn", "probe.repeat", STATE),
        "dropout_behind_label": ("warn", "probe.repeat", "training=False"),
        "nan_later": ("fail", "probe.finite", "first answer had none"),
    },
    "batchnorm_training": {"serving_default": ("fail", "probe.rows", "training mode")},
    "batchnorm_training_on_one_image": {"serving_default": ("warn", "probe.rows", "training mode")},
    "stateful_lstm": {"serving_default": ("warn", "probe.repeat", STATE)},
    "nan_scores": {"serving_default": ("fail", "model.weights", "kernel")},
    "init_resets_to_a_constant": {"serving_default": ("fail", "model.init", "start")},
}


def together(names, image, tmp_path, flags=(), **options):
    config = write_models_config(tmp_path / "models.config", {name: model_path(name) for name in names})
    return run(None, image, flags=[config, *flags], **options)


def trouble(report):
    """Without the warnings about an older server, and about REST's row form for answers with no rows."""
    ours = [check for check in report.checks if check.id not in ("probe.rest", "model.exporter")]
    return [check for check in ours if check.status not in ("pass", "skip")]


def test_each_wrong_model_gets_one_finding_with_its_cause(image, tmp_path):
    report = together(WRONG, image, tmp_path)
    expected = {f"{model}/1/{name}": result for model in WRONG for name, result in WRONG[model].items()}
    assert sorted((check.subject, check.status, check.id) for check in trouble(report)) == sorted(
        (subject, status, check) for subject, (status, check, _) in expected.items()
    )
    for check in trouble(report):
        assert expected[check.subject][2] in words(check), check


def test_sound_models_that_resemble_them_get_no_warning(image, tmp_path):
    names = ("sound_rows", "sound_values", "batchnorm_inference", "init_changes_nothing", "policy")
    report = together(names, image, tmp_path)
    assert [(check.subject, words(check)) for check in trouble(report)] == []
    for name in (
        "serving_default",
        "layer_norm",
        "squeezed",
        "shared_setting",
        "shared_query",
        "shared_history",
        "padded",
    ):
        assert finding(report, "probe.rows", f"sound_rows/1/{name}").status == "pass", name
    assert finding(report, "model.signatures", "policy/1/get_initial_state").status == "skip"
    assert finding(report, "probe.rest", "sound_rows/1/loudness").status == "pass"
    assert finding(report, "probe.varies", "sound_values/1/large_values_only").status == "pass"
    for name in ("counts", "counts_silently", "scratch", "dropout_off"):
        protocols = finding(report, "parity.protocols", f"sound_values/1/{name}")
        assert (protocols.status, protocols.partial) == ("pass", name == "counts")


def test_training_mode_can_be_waived(image):
    report = run("batchnorm_training", image, ignore=["probe.rows"])
    assert (report.exit_code, finding(report, "probe.rows").status) == (0, "fail")


def test_a_model_that_only_copies_its_seed_is_compared(image):
    report = run("lstm_dropout", image, reference=True)
    assert trouble(report) == []
    assert {check.status for check in report.checks if check.family == "parity"} == {"pass"}
    assert finding(report, "parity.reference").partial is False


def test_with_batching_on_trouble_with_rows_fails(image, tmp_path):
    names = ("serving_default", "first_row", "softmax_down", "fused_training")
    report = run("wrong_rows", image, flags=["--enable_batching"], signatures=names)
    assert sorted((check.id, check.subject) for check in trouble(report)) == sorted(
        ("server.batching", f"model/1/{name}") for name in names
    )
    assert "training mode" in finding(report, "server.batching", "model/1/fused_training").cause


def test_the_users_own_rows_are_taken_apart(image, tmp_path):
    rows = {"x": [[1, 2, 3], [0, 1, 0], [3, 1, -2]]}
    names = ("centred", "first_row", "running_sum")
    bodies = (json.dumps({"signature_name": name, "inputs": rows}) for name in names)
    (tmp_path / "rows.jsonl").write_text("\n".join(bodies))
    report = run("wrong_rows", image, inputs=tmp_path / "rows.jsonl", signatures=names)
    assert [check.id for check in trouble(report)] == ["probe.rows"] * 3


def test_a_slow_signature_is_called_as_few_times_as_possible(image, tmp_path, monkeypatch):
    calls, record = {}, Caller.record

    def counted(caller, transport, request, reply):
        calls.setdefault(caller.address.model, []).append(str(transport))
        return record(caller, transport, request, reply)

    monkeypatch.setattr(Caller, "record", counted)
    monkeypatch.setattr("validator.features.answers.prober._QUICK", 0)
    monkeypatch.setattr("validator.features.answers.probing._SAMPLING_SECONDS", 0)
    report = together(("affine", "lstm_dropout", "batchnorm_training", "stateful_lstm"), image, tmp_path)
    assert (calls["affine"], calls["lstm_dropout"]) == (["gRPC", "REST", "gRPC"], ["gRPC", "REST"])
    for check in ("probe.rows", "probe.rest", "parity.protocols"):
        assert finding(report, check, "affine/1/serving_default").status == "pass"
    assert [(check.id, check.basis) for check in trouble(report)] == [
        ("probe.repeat", "live"),
        ("probe.rows", "live"),
    ]
