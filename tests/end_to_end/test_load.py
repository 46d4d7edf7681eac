"""The burst and the load, on servers that we launch."""

import io
import json
from functools import partial

import jsonschema
import pytest

from tests.support.running import assert_passes, finding, run, the_failure, words
from tests.test_released import SCHEMA
from validator import UsageError, format_report
from validator.reports.terminal import print_report


def test_the_burst_finds_crossed_answers_and_names_the_variable():
    failure = the_failure(run("parks_its_input"), "load.answers")
    assert "last_input" in failure.cause


def test_an_output_that_changes_with_time_is_no_crossed_answer():
    report = run("counts_in_forties", concurrency=2, duration=0.5, ignore=["probe.repeat"])
    assert report.exit_code == 0
    assert "not compared: period" in words(finding(report, "load.answers"))


def test_a_load_in_a_container_is_measured_and_plotted(image):
    report = run("affine", image, pull="never", rate=40, duration=1, protocol="rest", max_latency=60_000)
    (row,) = report.performance.load
    assert (row.protocol, row.refused, row.wrong, row.p99_ms) == ("rest", {}, 0, None)
    assert 0 < row.requests <= 45 and row.peak_memory_bytes > 1 << 20 and row.server_cores is not None
    assert finding(report, "load.latency").status == "pass"
    assert format_report(report, "html").count("<polyline") == 3
    jsonschema.validate(json.loads(format_report(report, "json")), SCHEMA)
    print_report(report, verbose_text := io.StringIO(), verbose=True)
    assert all("answers a second" in text for text in (format_report(report), verbose_text.getvalue()))


def test_a_full_queue_fails_a_stated_load_and_the_fix_is_tried_on_a_copy(tmp_path):
    file = tmp_path / "batching.config"
    text = "max_batch_size { value: 2 } num_batch_threads { value: 1 } max_enqueued_batches { value: 1 }"
    file.write_text(text)
    flags = ["--enable_batching", f"--batching_parameters_file={file}", "--grpc_max_threads=32"]
    report = run("takes_a_while", flags=flags, concurrency=12, duration=0.5, verify_fix=True)
    failure = the_failure(report, "load.refusals")
    assert "max_enqueued_batches { value: 12 }" in failure.fix and failure.fix_verified
    assert list(report.performance.load[0].refused) == ["batching queue"]
    assert file.read_text() == text and str(file) in failure.fix_command


def test_a_table_that_keeps_growing_is_named_with_its_rate():
    report = run("remembers_every_user", concurrency=1, duration=0.2)
    assert_passes(report, ["load.memory"])
    growing = finding(report, "load.memory")
    assert 48 < float(growing.summary.split()[3]) < 96 and "LookupTableInsert" in growing.cause


def test_a_table_that_grows_to_the_limit_fails(image):
    limit = run("remembers_every_user", image, reference=False).performance.peak_memory_bytes + (96 << 20)
    report = run("remembers_every_user", image, memory=limit, concurrency=1, duration=8, reference=False)
    assert "killed at its limit" in the_failure(report, "load.memory").summary


def test_a_limit_for_one_request_fails_the_burst_unless_only_one_is_stated(image):
    one_client = partial(run, "wide_layer", image, concurrency=1, duration=0.2, reference=False)
    limit = one_client().performance.peak_memory_bytes + (96 << 20)
    assert one_client(memory=limit, live_update=False).exit_code == 0
    report = run("wide_layer", image, memory=limit, reference=False)
    assert "Each request in flight" in the_failure(report, "load.memory").cause


def test_a_table_that_fills_and_stops_is_no_fault():
    report = run("remembers_fifty_users", concurrency=1, duration=0.2)
    assert_passes(report)
    assert finding(report, "load.memory").status == "pass"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"concurrency": 0}, "whole number"),
        ({"concurrency": 2.5}, "whole number"),
        ({"rate": 1e9}, "at most"),
        ({"protocol": "http"}, "grpc, rest"),
        ({"duration": 60, "timeout": 30}, "--timeout"),
        ({"url": "http://127.0.0.1:1/v1/models/m", "protocol": "grpc"}, "--protocol"),
    ],
)
def test_misuse(options, said):
    with pytest.raises(UsageError, match=said):
        run("affine", **options)
