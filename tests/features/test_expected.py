"""parity.expected and --select, from facts to the exit code."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.support.replay import facts_of
from tests.support.running import finding, words
from validator.calls.trial import Call, Exchange, Transport
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.tensors import to_proto
from validator.features.expected import writing
from validator.features.facts import Models
from validator.features.model.given import GivenFiles
from validator.features.step import Failures, Halt
from validator.inputs.request import Expectation, Origin, Request
from validator.run.assemble import assemble
from validator.run.judge import judge
from validator.savedmodel import warmup
from validator.serving.reply import OK, Reply

REFUSED = Reply("INVALID_ARGUMENT", error="no")


@pytest.fixture(scope="module")
def sound(recordings):
    return facts_of(recordings, "protocol")


def answered(facts, *pairs, **options):
    """Each pair is an answer (a Reply if it was refused, None if not sent), and the expected one."""
    (trial,), (served,) = facts.trials, facts.models
    expectations, exchanges = [], [trial.exchanges[0]]
    for number, (got, expected) in enumerate(pairs, 1):
        request = Request(
            trial.signature.name, trial.exchanges[0].request.inputs, Origin.GIVEN, f"line {number}"
        )
        expectations.append(Expectation(request, expected))
        if got is not None:
            reply = got if isinstance(got, Reply) else Reply(OK, got)
            exchanges.append(Exchange(Call(Transport.GRPC, request, reply)))
    return facts.including(
        Options(expect=("file",), **options),
        Models((replace(served, expectations=tuple(expectations)),)),
        replace(facts.launch, trials=(replace(trial, exchanges=tuple(exchanges)),)),
    )


def y(*rows):
    return {"y": np.float32([[row] * 3 for row in rows])}


def report_of(facts):
    return assemble(facts, judge(facts))


def test_rounding_is_no_difference(sound):
    report = report_of(answered(sound, (y(1, 2), y(1.0001, 2)), (y(3), y(3))))
    assert report.exit_code == 0 and "in 3 rows" in finding(report, "parity.expected").summary


def test_very_small_values_that_differ_are_no_pass(sound):
    pair = y(1e-9, 2e-9), y(5e-9, 7e-9)
    warning = finding(report_of(answered(sound, pair)), "parity.expected")
    assert warning.status == "warn" and "--atol" in warning.fix
    assert report_of(answered(sound, pair, atol=7e-12)).exit_code == 1
    assert finding(report_of(answered(sound, pair, atol=1e-5)), "parity.expected").status == "pass"


@pytest.mark.parametrize(
    "pairs",
    [
        [(y(1e-9, 2e-9), y(1.0001e-9, 2e-9))],
        [(y(1e-9), y(0))],
        [(y(1e-9), y(5e-9)), (y(0.9), y(0.9))],  # a probability that is nearly zero for one request
    ],
)
def test_rounding_in_very_small_values_is_no_difference(sound, pairs):
    assert finding(report_of(answered(sound, *pairs)), "parity.expected").status == "pass"


def test_the_rows_that_differ_are_counted_and_the_worst_is_shown(sound):
    pairs = (y(1, 2, 3), y(1.1, 2, 3)), (y(4), y(4)), (y(5, 6), y(5.1, 6.5))
    report = report_of(answered(sound, *pairs))
    failure = finding(report, "parity.expected")
    assert report.exit_code == 1 and "3 of 6 rows" in failure.summary
    assert "line 3: y[1, 0] is 6.0, not 6.5" in words(failure) and "tol" not in failure.fix


def test_a_tolerance_is_offered_for_what_may_be_rounding(sound):
    pair = y(1, 2), y(1, 2.01)
    assert "--rtol 0.0052" in finding(report_of(answered(sound, pair)), "parity.expected").fix
    assert report_of(answered(sound, pair, rtol=0.0052)).exit_code == 0


@pytest.mark.parametrize(
    ("got", "expected", "options", "status"),
    [
        ([420, 510, 640, 700, 0.48], [420, 510, 640, 700, 0.93], {}, "fail"),
        ([420, 510, 640, 700, 0.927], [420, 510, 640, 700, 0.93], {}, "warn"),
        ([100], [100.09], {"rtol": 0}, "fail"),
        ([0.001], [0.998], {}, "fail"),
    ],
)
def test_a_wrong_number_is_no_pass(sound, got, expected, options, status):
    pair = {"y": np.float32([got])}, {"y": np.float32([expected])}
    result = finding(report_of(answered(sound, pair, **options)), "parity.expected")
    assert result.status == status and not re.search(r"--atol \d", result.fix)


@pytest.mark.parametrize(
    ("got", "expected", "said"),
    [
        ({"id": np.int64([100_000, 2])}, {"id": np.int64([100_001, 2])}, "1 of 2 rows"),
        ({"tag": np.array([b"cat"], object)}, {"tag": np.array([b"dog"], object)}, "1 of 1 row"),
        ({}, {"id": np.int64([1, 2])}, "id is missing"),
        ({"z": np.float32([[1], [2]])}, {"z": np.float32([1, 2])}, "has shape [2, 1], not [2]"),
        ({"z": np.float32(1)}, {"z": np.float32(np.nan)}, "1 of 1 row"),
        ({"z": np.float32([1])}, {"z": np.float32([])}, "has shape [1], not [0]"),
    ],
)
def test_a_different_label_shape_or_output_fails_whatever_the_tolerance(sound, got, expected, said):
    report = report_of(answered(sound, ({**y(1), **got}, expected), rtol=1, atol=10))
    failure = finding(report, "parity.expected")
    assert failure.status == "fail" and said in words(failure) and "--atol" not in failure.fix


@pytest.mark.parametrize(
    ("got", "options", "code"),
    [
        (REFUSED, {}, 1),
        (REFUSED, {"select": ("parity.expected",)}, 1),
        (REFUSED, {"ignore": {"probe": ""}}, 3),
        (None, {}, 3),
        (None, {"allow_unverified": ("probe",)}, 3),
        (None, {"allow_unverified": ("parity.expected",)}, 0),
    ],
)
def test_an_expectation_that_was_not_compared_is_no_pass(sound, got, options, code):
    assert report_of(answered(sound, (y(1), y(1)), (got, y(1)), **options)).exit_code == code


def test_a_file_that_reached_no_signature_is_no_pass(sound):
    assert report_of(answered(sound)).exit_code == 3


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (Options(select=("probe",)), 0),
        (Options(select=("model.python",)), 0),  # it ran, and says nothing when all is well
        (Options(select=("performance.latency",)), 3),
        (Options(select=("backends",)), 3),
        (Options(select=("probe", "parity.reference")), 3),
        (Options(select=("parity",)), 3),
        (Options(select=("parity",), reference=False), 0),
        (Options(select=("parity.reference",), reference=False), 3),
        (Options(select=("parity",), allow_unverified=("parity.reference",)), 0),
    ],
)
def test_a_selected_check_must_run(sound, options, code):
    report = report_of(sound.including(options))  # these facts hold no answer from the reference
    assert (report.exit_code, bool(report.checks)) == (code, True)
    assert code == 0 or any(check.status == "unverified" and check.fix for check in report.checks)


def write_expected(facts, path):
    facts = facts.including(replace(facts.options, write_expected=path))
    return writing.write.gather(facts, facts.launch, Failures(lambda: judge(facts), facts.options))


def written(facts, path):
    result = write_expected(facts, path)
    return result.path, " ".join(result.notes)


def test_a_failed_run_writes_nothing(sound, tmp_path):
    path, notes = written(answered(sound, (y(np.nan), y(1)), (REFUSED, y(1))), tmp_path / "e.json")
    assert path is None and "probe.answer" in notes and not list(tmp_path.iterdir())


def test_other_answers_never_replace_the_expected_ones(sound, tmp_path):
    old = tmp_path / "e.json"
    old.write_text("kept")
    facts = answered(sound, (y(1), y(2))).including(Options(expect=(old,)))
    path, notes = written(facts, old)
    assert (old.read_text(), path.name) == ("kept", "e.new.json")
    assert "in which parity.expected failed" in notes and "rename" in notes


def test_a_file_that_cannot_be_written_is_an_error(sound, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Halt) as halt:
        write_expected(sound, tmp_path / "file" / "e.json")
    assert halt.value.found.path is None and "Cannot write" in halt.value.errors[0].error.summary


def routed(sound, path, served, **options):
    models = [replace(sound.models[0], name=name[:-2], version=int(name[-1])) for name in served]
    return GivenFiles(Options(expect=(path,), **options)).add_expected(models)


def recorded(path, keys=""):
    path.write_text(f'{{{keys} "instances": [[1, 2, 3]], "predictions": [[1, 2, 3]]}}')
    return path


def takers(models):
    return [str(each.subject) for each in models if each.expectations]


@pytest.mark.parametrize(
    ("keys", "served", "goes_to"),
    [
        ("", ["a/1", "a/2"], "a/2"),
        ('"model_version": 1,', ["a/1", "a/2"], "a/1"),
        ('"model_name": "a",', ["a/1", "b/1"], "a/1"),
        ('"model_name": "folder",', ["model/1"], "model/1"),
        ('"model_name": "model",', ["a/1"], "a/1"),
    ],
)
def test_a_recording_goes_to_one_version_of_one_model(sound, tmp_path, keys, served, goes_to):
    assert takers(routed(sound, recorded(tmp_path / "e", keys), served, given_name="folder")) == [goes_to]


def test_a_file_that_fits_several_models_needs_the_name_of_one(sound, tmp_path):
    with pytest.raises(UsageError, match="fits several models"):
        routed(sound, recorded(tmp_path / "e.json"), ["a/1", "b/1"])
    assert takers(routed(sound, recorded(tmp_path / "b.json"), ["a/1", "b/1"])) == ["b/1"]


@pytest.mark.parametrize(
    ("keys", "served", "named"),
    [
        ('"model_name": "c",', ["model/1"], "model c"),
        ('"model_name": "c",', ["a/1", "b/1"], "model c"),
        ('"model_version": 7,', ["model/1", "model/2"], "version 7"),
        ('"model_name": "a", "model_version": 0,', ["a/1"], "model a, version 0"),
    ],
)
def test_an_answer_for_what_is_not_served_is_compared_with_no_other(sound, tmp_path, keys, served, named):
    models = routed(sound, recorded(tmp_path / "e", keys), served)
    assert takers(models) == []
    facts = answered(sound, (y(1), y(1)))
    report = report_of(facts.including(Models((replace(facts.models[0], unserved=models[0].unserved),))))
    assert report.exit_code == 3 and f"has 1 for {named}" in words(
        finding(report, "parity.expected", "server")
    )


@pytest.mark.parametrize(
    ("names", "served", "goes_to"),
    [
        (["ranker"], "model/1", ["model/1"]),
        (["ranker"], "ranker/8", ["ranker/8"]),
        (["ranker"], "churn/7", []),
        (["ranker", "churn"], "model/7", []),
    ],
)
def test_a_log_from_production_goes_to_the_successor(sound, tmp_path, names, served, goes_to):
    logs = [warmup.prediction_log() for _ in names]
    for name, log in zip(names, logs, strict=True):
        call = log.predict_log
        call.request.model_spec.name, call.request.model_spec.version.value = name, 7
        call.request.inputs["x"].CopyFrom(to_proto(y(1)["y"]))
        call.response.outputs["y"].CopyFrom(to_proto(y(1)["y"]))
    (tmp_path / "log").write_bytes(warmup.write_records([log.SerializeToString() for log in logs]))
    assert takers(routed(sound, tmp_path / "log", [served])) == goes_to


def test_a_model_that_lost_its_output_leaves_its_answers_to_no_other(sound, tmp_path):
    (served,) = sound.models
    signatures = {name: replace(each, outputs={}) for name, each in served.model.signatures.items()}
    changed = replace(served, name="b", model=replace(served.model, path=tmp_path, signatures=signatures))
    with pytest.raises(UsageError, match="not the similar model b"):
        GivenFiles(Options(expect=(recorded(tmp_path / "e"),))).add_expected([served, changed])


def test_a_file_that_is_replaced_keeps_its_mode_and_the_report_says_so(sound, tmp_path):
    path, notes = written(sound, tmp_path / "e.json")
    assert "replaced" not in notes
    path.chmod(0o600)
    assert "e.json existed, and was replaced" in written(sound, path)[1]
    assert path.stat().st_mode & 0o777 == 0o600
