import gzip
import io
import json
import tracemalloc

import pytest

from validator.commands.explain import explain
from validator.core.errors import UsageError

MESSAGE = "NOT_FOUND: Op type not registered 'TFText>Trim' in binary running on \"a\""
LINE = f"2026-01-05 10:00:00.123456: E external/org_tensorflow/loader.cc:12] {MESSAGE}"
HEALTHY = "2026-01-05 10:00:00.123456: I tensorflow_serving/server.cc:122] Using InsecureServerCredentials"
LOG = f"{HEALTHY}\n{LINE}\n"


def run(data):
    return explain(io.BytesIO(data.encode() if isinstance(data, str) else data), "server.log")


def outline(data):
    return [(finding.id, finding.subject, finding.status) for finding in run(data).checks]


@pytest.mark.parametrize("line", [LINE, MESSAGE], ids=["logged", "bare"])
@pytest.mark.parametrize(
    "carry",
    [
        lambda line: line,
        lambda line: f"2026-01-05T10:00:00.123456789Z {line}",
        lambda line: f"serving-1  | {line}",
        lambda line: f"\x1b[36mserving-1  |\x1b[0m 2026-01-05T10:00:00.1Z {line}",
        lambda line: f"[pod/serving-7d9f/tfs] {line}",
        lambda line: f"Jan  5 10:00:00 node1 docker[812]: {line}",
        lambda line: f"2026-01-05T10:00:00+0100 node1 tfs[812]: {line}",
        lambda line: f"2026-01-05T10:00:00.1+01:00 stderr F {line}",
        lambda line: json.dumps({"log": line + "\n", "stream": "stderr"}).replace(">", "\\u003e"),
        lambda line: json.dumps({"error": line}),
        lambda line: json.dumps({"error": line}, indent=4),
        lambda line: line.replace("not", "\x1b[1;31mnot\x1b[0m"),
    ],
)
def test_prefixes_escapes_and_colours_are_taken_off(carry, line):
    (finding,) = run(carry(line)).checks
    assert (finding.id, finding.status, finding.evidence) == ("image.ops", "fail", (MESSAGE,))
    assert "TFText>Trim" in finding.summary


@pytest.mark.parametrize(
    "data",
    [
        LOG.encode(),
        LOG.encode("utf-8-sig"),
        LOG.replace("\n", "\r\n").encode("utf-16"),
        LOG.encode("utf-16-le"),
        LOG.encode("utf-16-be"),
        LOG.replace("\n", "\r").encode(),
        LOG.replace("server.cc", "caf\xe9.cc").encode("latin-1"),
        gzip.compress(LOG.encode("utf-16")),
        gzip.compress(LOG[:150].encode()) + gzip.compress(LOG[150:].encode()),
    ],
    ids=range(9),
)
def test_any_encoding_gives_the_same_findings(data):
    assert outline(data) == [("image.ops", "line 2", "fail"), ("log.errors", "line 1", "pass")]


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ("XLA compilation disabled", ("xla.enabled", "line 6", "fail")),
        ("full moon", ("log.errors", "line 6", "unverified")),
    ],
)
def test_a_python_grpc_traceback_is_one_finding(details, expected):
    traceback = f"""Traceback (most recent call last):
  File "grpc/_channel.py", line 1006, in _end_unary_response_blocking
    raise _InactiveRpcError(state)
grpc._channel._InactiveRpcError: <_InactiveRpcError of RPC that terminated with:
\tstatus = StatusCode.INTERNAL
\tdetails = "{details}
\t [[{{{{node PartitionedCall}}}}]]"
\tdebug_error_string = "UNKNOWN:Error received from peer {{grpc_message:"{details}\\n", grpc_status:13}}"
>"""
    assert outline(traceback) == [expected]


@pytest.mark.parametrize(
    ("text", "exit_code"),
    [
        (HEALTHY, 0),
        (f"{HEALTHY}\nE a.cc:1] the moon is full", 3),
        ("Incompatible shapes: [1] vs. [2]", 1),
        ("curl: (52) Empty reply from server", 3),
        ("entrypoint.sh: line 3:     6 Aborted     tensorflow_model_server", 1),
        ("", 3),
        ("\n \n", 3),
        ("a shopping list", 3),
        (bytes(range(256)), 3),
    ],
    ids=range(9),
)
def test_the_exit_code(text, exit_code):
    report = run(text)
    assert (report.command, report.exit_code, report.verdict.exit_code) == ("explain", exit_code, exit_code)


def test_a_consequence_is_blocked_by_the_root_cause():
    report = run("ABORTED: Stopping remaining executors.\nXLA compilation disabled\nXLA compilation disabled")
    fault, consequence = report.checks
    assert fault.evidence == ("XLA compilation disabled", "2 such lines")
    assert (consequence.status, consequence.blocked_by) == ("skip", "xla.enabled")


def test_a_password_in_a_url_does_not_reach_the_report():
    assert "hunter2" not in repr(run("Could not find base path https://me:hunter2@host/m for servable m"))


def test_a_harmless_line_that_matters_warns():
    assert outline("No warmup data file found at /m\nDeadline Exceeded")[1] == (
        "log.errors",
        "line 1",
        "warn",
    )


def test_a_gzip_file_that_is_cut_short_is_read_as_far_as_it_goes_and_never_passes():
    assert outline(gzip.compress(LOG.encode())[:-6])[0] == ("image.ops", "line 2", "fail")
    assert run(gzip.compress(f"{HEALTHY}\n".encode())[:-6]).exit_code == 3


@pytest.mark.parametrize("data", [b"\x1f\x8bnot really gzip", b"PK\x03\x04rest", b"\x28\xb5\x2f\xfdrest"])
def test_an_unreadable_archive_is_misuse(data):
    with pytest.raises(UsageError, match=r"Cannot read server\.log"):
        run(data)


def test_a_long_log_keeps_its_line_numbers_and_counts():
    flood = "".join(f"{number} XLA compilation disabled\r\n" for number in range(80_000))
    first, second = run(f"{flood}{LINE}\r\n{flood}").checks
    assert (first.subject, first.evidence[1], second.subject) == (
        "line 1",
        "160,000 such lines",
        "line 80001",
    )


def test_an_endless_line_is_streamed_and_a_message_across_two_blocks_is_found():
    filler = b"-" * ((2 << 20) - 10)
    stream = io.BytesIO(
        filler + b"Table not initialized" + filler * 12 + b" Attempting to use uninitialized value w"
    )
    tracemalloc.start()
    report = explain(stream, "server.log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [finding.id for finding in report.checks] == ["model.tables", "model.variables"]
    assert peak < 20 << 20


def test_every_recording_is_explained_with_unique_findings(recordings):
    for path in recordings.glob("*/*.json"):
        recording = json.loads(path.read_text())
        replies = [call["response"] for call in recording["calls"] if call["status"] not in (200, "OK", None)]
        report = run("\n".join(recording["stdout"] + recording["stderr"] + replies))
        assert len({(finding.id, finding.subject) for finding in report.checks}) == len(report.checks)
        if path.parent.name == "2.19.1" and path.stem not in ("help", "version"):
            assert "unverified" not in {finding.status for finding in report.checks}, path.stem
        if replies:
            assert report.exit_code == 1, path.stem


@pytest.mark.parametrize(
    "pasted",
    [
        LOG.replace(" ", "\u00a0"),
        LOG.replace(" ", "\u202f"),
        LOG.replace("type not", "type\u200b not"),
        LOG.replace("'TFText>Trim'", "\u2018TFText>Trim\u2019"),
        "\n".join(json.dumps({"log": line}) for line in LOG.replace(" ", "\u00a0").splitlines()),
    ],
    ids=["non-breaking", "narrow", "zero-width", "quotes", "escaped"],
)
def test_text_pasted_from_a_web_page_gives_the_same_findings(pasted):
    assert run(pasted).checks == run(LOG).checks


@pytest.mark.parametrize(
    ("text", "check", "right", "wrong"),
    [
        ('details="keys:0 is both fed and fetched."', "model.signatures", "tf.identity", "release"),
        (
            "GetNext() failed because the iterator has not been initialized.",
            "model.tables",
            "iterator",
            "--inputs",
        ),
        ("Op type not registered 'SentencepieceEncodeDense'", "image.ops", "custom op", "TensorFlow Text"),
        ("JSON Value: 7 Type: Number is not of expected type: string", "probe.answer", '{"b64"', "Classify"),
        ("Malformed request: GET /v1/models/shop/ranker", "probe.rest", "%2F", "Remove the slash"),
        ("ConcatOp : Dimension 0 in both shapes must be equal", "probe.answer", "--enable_batching", "shape"),
        (
            "Task size 9 is larger than maximum input batch size 8",
            "server.batching",
            "max_batch_size",
            "splitting",
        ),
        ("Cannot deserialize computation", "xla.module", "a JAX release", "CONVENTION"),
        (
            'Error parsing text-format tensorflow.SavedModel: 9:2: Message type "A" has no field named "b".\n'
            "SavedModel load for tags { serve }; Status: fail. Took 5 microseconds.\n"
            "Loading servable: {name: m version: 1} failed: Can't parse /m/1/saved_model.pbtxt as text proto",
            "model.exporter",
            "not damaged",
            "LFS",
        ),
        (
            "OP_REQUIRES failed at lookup_table_init_op.cc:148 : Read less bytes than requested\n"
            "Loading servable: {name: m version: 1} failed: OUT_OF_RANGE: Read less bytes than requested",
            "model.assets",
            "assets folder",
            "weights",
        ),
    ],
)
def test_an_error_whose_words_mislead_gets_the_real_cause(text, check, right, wrong):
    (failure,) = run(text).failures
    advice = f"{failure.cause} {failure.fix}"
    assert (failure.id, right in advice, wrong in advice) == (check, True, False)
