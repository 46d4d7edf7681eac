import csv
from pathlib import Path

import pytest

from tests.support.replay import server_facts
from validator.core.report import Source
from validator.serving import configs, releases
from validator.serving.flags import parse

KNOWN = releases.flags_of((2, 19))


def line(*words):
    return parse([(word, Source.USER) for word in words], KNOWN)


@pytest.mark.parametrize(
    ("words", "mistake", "correction"),
    [
        (["--port=9000"], None, None),
        (["--port", "9000"], "ignored", "--port=9000"),
        (["--port="], "rejected", None),
        (["--port=9000.0"], "rejected", None),
        (["--enable_batching", "false"], "misparsed", "--enable_batching=false"),
        (["--enable_batching", "true"], "ignored", "--enable_batching=true"),
        (["--enable_batching=on"], "rejected", "--enable_batching=true"),
        (["--enable_batching='true'"], "rejected", "--enable_batching=true"),
        (["--noenable_batching"], "ignored", "--enable_batching=false"),
        (["--enable-batching"], "ignored", "--enable_batching"),
        (["\N{EM DASH}enable_batching"], "ignored", "--enable_batching"),
        (["--rest_port", "9"], "ignored", "--rest_api_port=9"),
        (["--wholly_unlike"], "ignored", None),
        ([""], "ignored", None),
    ],
)
def test_mistakes_and_their_corrections(words, mistake, correction):
    first = line(*words).arguments[0]
    assert (first.mistake, first.correction) == (mistake, correction)


def test_the_last_wins_and_either_xla_flag_is_enough():
    assert line("--port=1", "--port=2").number("port") == 2
    assert line("--xla_gpu_compilation_enabled", "--xla_cpu_compilation_enabled=false").xla
    assert not line("--", "--xla_cpu_compilation_enabled").xla


@pytest.mark.parametrize(
    ("flag", "other", "cancelled"),
    [
        ("enable_batching", "--platform_config_file=p", True),
        ("model_name", "--model_config_file=m", True),
        ("model_name", "--model_config_file=", False),
        ("monitoring_config_file", "--port=1", True),
        ("monitoring_config_file", "--rest_api_port=1", False),
        ("monitoring_config_file", "--rest_api_port=8500", True),
        ("tensorflow_session_parallelism", "--tensorflow_intra_op_parallelism=2", True),
        ("enable_per_model_batching_parameters", "--enable_batching", False),
    ],
)
def test_one_setting_cancels_another(flag, other, cancelled):
    assert bool(line(other).cancelled(flag)) is cancelled


@pytest.mark.parametrize(
    ("tag", "release", "tensorflow"), [("2.19.1", (2, 19), "2.19.1"), ("2.15.1", (2, 15), "2.15.0")]
)
def test_the_release_table_matches_a_real_help_text(recordings, tag, release, tensorflow):
    server = server_facts(recordings, tag)
    assert (server.release, server.tensorflow) == (release, tensorflow)
    assert server.flags == releases.flags_of(release)


def test_the_release_table_matches_every_tag():
    """Each row was read from a tag of TF Serving: version.h, main.cc and BUILD in model_servers/."""
    table = Path(__file__).parents[1] / "fixtures" / "releases.csv"
    tags = list(csv.DictReader(table.read_text().splitlines()))
    assert len(tags) > 40
    for tag in tags:
        release = releases.release_of(tag["reported_version"])
        assert len(releases.flags_of(release)) == int(tag["flag_count"])
        assert (release >= releases.CPU_COMPILER_SINCE) == ("cpu" in tag["compilers"])
        assert (release >= releases.CUDA_COMPILER_SINCE) == ("cuda" in tag["compilers"])


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", [9]),
        ("latest { num_versions: 2 }", [3, 9]),
        ("all {}", [1, 3, 9]),
        ("specific { versions: 3 versions: 4 }", [3]),
    ],
)
def test_version_policies(policy, served):
    text = (
        "# a comment\r\nmodel_config_list "
        f'{{ config {{ name: "a" base_path: "/a" newer_field: 1 model_version_policy {{ {policy} }} }} }}'
    )
    (entry,) = configs.model_entries(text)
    assert entry.served([9, 1, 3]) == served
    assert configs.model_entries(str(configs.model_config([entry]))) == [entry]


def test_the_users_own_metrics_page():
    assert configs.metrics_path('prometheus_config { enable: true, path: "/m" }') == "/m"
    assert configs.metrics_path("prometheus_config { enable: true }") == "/monitoring/prometheus/metrics"
    assert configs.metrics_path('prometheus_config { path: "/m" }  # enable: true') is None


def test_batching_parameters():
    text = "# max_batch_size { value: 2 }\nmax_batch_size: {\n value: 8 }\npad_variable_length_inputs: true"
    assert configs.batching(text) == configs.Batching(8, True)
    assert configs.batching("") == configs.Batching(1000, False)
