import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import replay
from validator.diagnosis.diagnosis import Kind
from validator.diagnosis.match import describe, diagnose
from validator.diagnosis.pattern import Pattern, words_of
from validator.diagnosis.rulebook import rulebook

RULES = rulebook().rules
EXAMPLES = [
    (rule, message.replace("\\n", "\n"))
    for line in Path(__file__).with_name("examples.txt").read_text().splitlines()[1:]
    for rule, message in [line.split(" | ", 1)]
]
HOLE = r"<([a-z_]+)(?:\.\.\.)?>"


@pytest.mark.parametrize(("rule", "message"), EXAMPLES, ids=[example[0] for example in EXAMPLES])
def test_a_message_gets_its_rule_however_it_is_quoted(rule, message):
    logged = f"2026-01-05 10:00:00.1: E external/org_tensorflow/a.cc:1] {message}"
    for text in (message, logged, json.dumps({"error": message}), json.dumps({"log": logged + "\n"})):
        diagnosis = diagnose(text)
        assert diagnosis.rule + "!" * diagnosis.fatal_at_start == rule
        assert diagnosis.details == diagnose(message).details or "reason" in diagnosis.details


def test_every_rule_has_an_example():
    assert {rule.rstrip("!") for rule, _ in EXAMPLES} == {r.reported_as or r.name for r in RULES.values()}


@pytest.mark.parametrize("line", Path(__file__).with_name("harmless.txt").read_text().splitlines())
def test_a_line_that_sound_servers_log_is_harmless(line):
    assert diagnose(line).kind is Kind.HARMLESS


@pytest.mark.parametrize(("server", "at_least"), [(replay.CPU, 50), (replay.OLDER, 50), (replay.CUDA, 10)])
def test_every_recorded_error_reply_is_known(recordings, server, at_least):
    recorded = replay.load_all(recordings, server).values()
    calls = [call for recording in recorded for call in recording["calls"]]
    errors = {call["response"] for call in calls if call["status"] not in (200, "OK", None)}
    assert len(errors) > at_least
    for error in errors:
        diagnosis = diagnose(error)
        assert diagnosis and diagnosis.kind is not Kind.HARMLESS and not diagnosis.fatal_at_start, error


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_wording_can_win_and_fills_in_its_sentences(rule):
    assert set(rule.follows + rule.matters_with + rule.excused_by) <= {*RULES, "*"}
    assert bool(rule.fix) == (rule.kind is not Kind.HARMLESS or rule.warns)
    assert bool(rule.matters) == bool(rule.matters_with)
    for source in rule.match:
        text = re.sub(HOLE, "7", source)
        best, details = rulebook().matches(text, words_of(text))[0]
        assert best is rule, source
        for variant in (vars(rule), *rule.case):
            sentences = " ".join(variant.get(part) or "" for part in ("summary", "cause", "fix"))
            assert set(re.findall(HOLE, sentences)) <= {*details, *rule.details}, source
        assert "7" in describe(rule, details, False).details.values() or not details


@pytest.mark.parametrize(
    ("message", "details"),
    [
        ("Could not find compiler for platform CUDA: NOT_FOUND: x", {"platform": "CUDA"}),
        (
            "Could not find compiler for platform CUDA: x.  Falling back to TF function call.",
            {"platform": "CUDA"},
        ),
        ("Unable to find OpDef for Conv2D\n\tWhile importing", {"op": "Conv2D"}),
        ("unknown argument: --port=a,b", {"flag": "--port=a,b"}),
        ("unknown argument: --", {"flag": "--"}),
        (
            "Couldn't interpret value =yes for flag enable_batching.",
            {"flag": "enable_batching", "value": "yes"},
        ),
        ("Couldn't interpret value  for flag port.", {"flag": "port", "value": ""}),
        ("Unknown flag in XLA_FLAGS: --xla_nope=1", {"variable": "XLA_FLAGS", "flag": "--xla_nope=1"}),
        (
            "Couldn't interpret value x for flag tf_xla_a.",
            {"variable": "TF_XLA_FLAGS", "flag": "tf_xla_a", "value": "x"},
        ),
        ("Could not load dynamic library 'libcudnn.so.9'; dlerror: x", {"library": "libcudnn.so.9"}),
        (
            "with Cuda compute capability 3.0. The minimum required Cuda capability is 3.5.",
            {"capability": "3.0", "minimum": "3.5"},
        ),
        ("Flag --ssl_config_file is not implemented by this server.", {"flag": "--ssl_config_file"}),
        ("Failed to start server. Error: UNKNOWN: full moon", {"reason": "UNKNOWN: full moon"}),
    ],
)
def test_the_variable_parts(message, details):
    assert diagnose(message).details == details


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("Could not find compiler for platform CUDA: x", "2.18.0-gpu"),
        ("Could not find compiler for platform Host: x", "2.5 or later"),
        ("Op type not registered 'TFText>RoundRobinTrim' in binary", "2.20"),
        ("Op type not registered 'SimpleMLCreateModelResource' in binary", "2.11"),
        ("unknown argument: false", "--name=false"),
        ("Malformed request: GET /v1/models/team/model", "each slash in the model's name as %2F"),
        ("Malformed request: POST /v1/models/team/model:predict", "each slash in the model's name as %2F"),
        ("Malformed request: GET /v1/models/model/", "Remove the slash"),
        ("Malformed request: POST /v1/models/model/predict", "Correct the method or the path"),
        ("Malformed request: POST /v1/models/model/versions/1", "Correct the method or the path"),
        ("Malformed request: POST /v1/models/model/1:predict", "Correct the method or the path"),
        ("Could not find any versions of model team%2Fmodel", "as %2F, encoded once"),
        ("Could not find any versions of model team", "Successfully loaded"),
        ("JSON Value: 1 Type: Number is not of expected type: string", "tf.train.Example"),
        ("JSON Value: 1.5 Type: Number is not of expected type: int32", "Send int32 values"),
        ("Task size 64 is larger than maximum input batch size 32", "raise max_batch_size to 64"),
        ("XlaCallModuleOp with version 10 is not supported by this build. Must be <= 9", "a JAX release"),
        ("Couldn't interpret value yes for flag xla_cpu_compilation_enabled.", "_enabled=true"),
        ("/models/m/1/assets/vocab.txt; No such file or directory", "assets/ included"),
    ],
)
def test_the_fix_fits_the_case(message, advice):
    assert advice in diagnose(message).fix


@pytest.mark.parametrize(
    "message", ["", "Successfully loaded servable version {name: m version: 1}", "INTERNAL: the moon is full"]
)
def test_other_text_has_no_diagnosis(message):
    assert diagnose(message) is None


def test_a_hole_does_not_span_unrelated_text():
    pattern = Pattern.parse("Task size <size> is larger")
    assert pattern.match("Task size 5 is larger") == {"size": "5"}
    assert pattern.match(f"Task size {'x ' * 1000} is larger") is None


PIECES = [piece for rule in RULES.values() for source in rule.match for piece in re.split(HOLE, source)]


@settings(max_examples=50, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "\\", "\\ud800", '"', "\x1b[", "\n"]) | st.text(max_size=5)))
def test_any_jumble_of_messages_gives_a_short_answer_or_none(pieces):
    diagnosis = diagnose("".join(pieces))
    assert diagnosis is None or len(diagnosis.summary) < 1000
