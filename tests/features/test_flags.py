"""The table of settings, and its proofs, on what a real TF Serving 2.19.1 showed on two cores."""

from dataclasses import replace

import pytest

from tests.support import replay
from tests.support.running import finding, found
from validator.calls.trial import BatchingTrial
from validator.core.deployment import Deployment, Resources
from validator.core.findings import Platform
from validator.core.gpus import GpuModel
from validator.diagnosis.triage import Triage
from validator.features.facts import Models, PlatformChoice
from validator.features.flags.experiments import Experiments, under_test
from validator.features.flags.judging import judged_settings
from validator.features.flags.measuring import Measured
from validator.features.flags.observing import Observed
from validator.features.flags.proofs import EXPERIMENTS
from validator.features.gpu.simulation import Simulation
from validator.launch.config import ServerConfig
from validator.run.judge import judge
from validator.runtimes.host.procfs import threads_in
from validator.savedmodel.warmup import stray_warmup
from validator.serving import configs
from validator.serving.flag_table import Kind, rows, rows_of, rules, signs_in
from validator.serving.gpu_log import GpuLog
from validator.serving.markers import Marker
from validator.serving.reply import Reply

BATCHING = "--enable_batching --batching_parameters_file=b"
NEVER = float("inf")
PLAIN = Measured(
    threads=16,
    gpu_memory=78 << 30,
    poll_seconds=1.0,
    slow_reply=Reply("NO_CONNECTION", seconds=5),
    unknown_method=Reply("OK"),
    held_calls=7,
)


@pytest.fixture
def deployed(recordings):
    """The facts of a sound launch, with other settings. Each file is given under the name of its flag."""
    sound = replay.facts_of(recordings, "lookup")

    def facts(settings, *values, model=None, **texts):
        flags = tuple(word for word in settings.split() if word.startswith("--"))
        env = dict(word.split("=", 1) for word in settings.split() if not word.startswith("--"))
        image = replace(sound.image, command=replace(sound.image.command, flags=flags, env=env))
        served = replace(sound.models[0], model=replace(sound.models[0].model, **model or {}))
        config = ServerConfig({f"{name}_file": text for name, text in texts.items()})
        deployment = Deployment(flags=flags, env=env)
        return sound.including(deployment, image, Models((served,)), config, Observed(cores=2), *values)

    return facts


def rows_in(facts):
    return {each.argument.text: each for each in judged_settings(facts) if each.argument.source == "user"}


def effects(facts):
    return [str(each.effect) for each in rows_in(facts).values()]


def with_log(facts, *lines):
    triage = Triage()
    signs = {}
    for line in lines:
        triage.feed(line)
        signs |= {sign: signs.get(sign, 0) + 1 for sign in signs_in(line)}
    return facts.including(replace(facts.launch, log=tuple(triage.entries()), signs=signs))


@pytest.mark.parametrize("server", [replay.CPU, replay.OLDER])
def test_each_flag_of_a_real_servers_help_has_a_row(recordings, server):
    table = {row.name: row.type for row in rows_of(Kind.FLAG)}
    assert replay.server_facts(recordings, server).flags.items() <= table.items()


def test_each_rule_and_experiment_is_used():
    assert all(any(rule in row.rules for row in rows().values()) for rule in rules().values())
    assert {row.experiment for row in rows().values()} == {None, *EXPERIMENTS}


PROOFS = [
    ("--tensorflow_intra_op_parallelism=11", {"threads": 25}, "11 intra-op threads; 2 without it"),
    ("--tensorflow_intra_op_parallelism=1", {"threads": 15}, "1 intra-op threads; 2 without it"),
    ("--tensorflow_inter_op_parallelism=13", {"threads": 27}, "13 inter-op threads"),
    ("--tensorflow_session_parallelism=5", {"threads": 22}, "5 intra-op and inter-op threads"),
    ("--rest_api_num_threads=17", {"threads": 25}, "17 REST threads; 8 without it"),
    ("--num_load_threads=5 --num_unload_threads=3", {"threads": 24}, "unload threads; none without it"),
    ("TF_NUM_INTRAOP_THREADS=7", {"threads": 21}, "7 intra-op threads"),
    ("--grpc_max_threads=32", {"held_calls": 12}, "at least 12 calls at once; 7 without it"),
    ("--grpc_max_threads=4", {"held_calls": 3}, "3 calls at once; 7 without it"),
    ("--file_system_poll_wait_seconds=2", {"poll_seconds": 2.0}, "seen after 2.0 s; 1.0 s without it"),
    ("--file_system_poll_wait_seconds=60", {"poll_seconds": NEVER}, "not seen"),
    ("--file_system_poll_wait_seconds=0", {"poll_seconds": NEVER}, "not seen"),
    ("--rest_api_timeout_in_ms=700", {"slow_reply": Reply("HTTP 504", seconds=0.75)}, "504 after 0.75 s"),
    (
        "--enable_signature_method_name_check",
        {"unknown_method": Reply("INTERNAL", error="Expected prediction signature method_name to be one of")},
        "was refused",
    ),
]


@pytest.mark.parametrize(("settings", "measured", "evidence"), PROOFS)
def test_an_experiment_proves_a_setting_only_if_it_reached_the_server(deployed, settings, measured, evidence):
    reached = deployed(settings, Experiments(replace(PLAIN, **measured), PLAIN))
    assert set(effects(reached)) == {"effective"}
    assert any(evidence in each.evidence[0] for each in rows_in(reached).values())
    for lost in (Experiments(PLAIN, PLAIN), Experiments(Measured(), Measured()), None):
        assert set(effects(deployed(settings, lost))) == {"accepted"}


def test_a_version_that_no_launch_sees_proves_no_poll(deployed):
    unseen = Measured(poll_seconds=NEVER)
    assert effects(deployed("--file_system_poll_wait_seconds=60", Experiments(unseen, unseen))) == [
        "accepted"
    ]


@pytest.mark.parametrize(
    ("retries", "seconds", "expected"),
    [
        (2, 1.1, ["effective", "effective"]),
        (5, 2.6, ["accepted", "effective"]),
        (2, 0.1, ["effective", "accepted"]),
        (None, None, ["accepted", "accepted"]),
    ],
)
def test_retries_and_their_interval(deployed, retries, seconds, expected):
    experiments = Experiments(Measured(), Measured(retries=retries, retry_seconds=seconds))
    assert (
        effects(deployed("--max_num_load_retries=2 --load_retry_interval_micros=500000", experiments))
        == expected
    )


def test_thread_settings_that_make_up_for_each_other_are_counted_apart(deployed):
    settings = "--tensorflow_intra_op_parallelism=1 --tensorflow_inter_op_parallelism=3"
    assert set(effects(deployed(settings, Experiments(PLAIN, PLAIN, Measured(17))))) == {"effective"}
    assert set(effects(deployed(settings, Experiments(PLAIN, PLAIN, PLAIN)))) == {"accepted"}


def test_batch_threads_are_counted_against_a_launch_without_batching(deployed):
    for threads, effect in ((23, "effective"), (18, "accepted")):
        experiments = Experiments(Measured(threads), PLAIN)
        facts = deployed(BATCHING, experiments, batching_parameters="num_batch_threads { value: 7 }")
        assert rows_in(facts)["num_batch_threads: 7"].effect == effect
        assert rows_in(facts)["--batching_parameters_file=b"].effect == effect


@pytest.mark.parametrize(
    ("settings", "text", "observed"),
    [
        ("--rest_api_enable_cors_support", "--rest_api_enable_cors_support", {"allowed_origin": "*"}),
        (
            "--enable_grpc_healthcheck_service",
            "--enable_grpc_healthcheck_service",
            {"has_health_service": True},
        ),
        ("--monitoring_config_file=m", "--monitoring_config_file=m", {"has_metrics": True}),
        (BATCHING, "max_batch_size: 32", {"batch_limit": 32}),
    ],
)
def test_a_reply_proves_a_setting(deployed, settings, text, observed):
    files = {
        "monitoring_config": "prometheus_config { enable: true }",
        "batching_parameters": "max_batch_size { value: 32 }",
    }
    assert rows_in(deployed(settings, Observed(**observed), **files))[text].effect == "effective"
    assert rows_in(deployed(settings, Observed(batch_limit=1000), **files))[text].effect == "accepted"


@pytest.mark.parametrize(
    ("settings", "lines"),
    [
        ("--mixed_precision=bfloat16", ["Running inference with bfloat16 auto mixed precision"]),
        ("--enable_batching", ["Wrapping session to perform batch processing"]),
        ("--model_config_file=m --model_config_file_poll_wait_seconds=9", ["Adding/updating models."] * 2),
    ],
)
def test_a_line_of_the_log_proves_a_flag(deployed, settings, lines):
    assert effects(with_log(deployed(settings), *lines))[-1] == "effective"
    assert effects(with_log(deployed(settings), *lines[1:]))[-1] == "accepted"


def test_a_missing_line_proves_nothing_in_a_log_that_is_turned_down(deployed):
    facts = deployed("--enable_profiler=false")
    assert effects(facts) == ["accepted"]
    logging = facts.including(replace(facts.launch, markers={Marker.LISTENING: "Running gRPC ModelServer"}))
    assert effects(logging) == ["effective"]
    assert effects(with_log(logging, "Profiler service is enabled")) == ["accepted"]


@pytest.mark.parametrize(
    ("micros", "seconds", "most_rows", "effect", "warns"),
    [
        (100_000, 0.104, 32, "effective", True),
        (5_000, 0.006, 32, "effective", False),
        (100_000, 0.9, 32, "accepted", False),  # a slow model
        (100_000, 0.006, 32, "accepted", False),  # the server did not wait
        (100_000, 0.104, 1, "accepted", False),  # the request fills its batch
    ],
)
def test_the_wait_for_a_batch(deployed, micros, seconds, most_rows, effect, warns):
    facts = deployed(BATCHING, batching_parameters=f"batch_timeout_micros {{ value: {micros} }}")
    (trial,) = facts.trials
    first = trial.chosen.first
    alone = replace(first, reply=replace(first.reply, seconds=seconds))
    batching = BatchingTrial(configs.Batching(most_rows), (alone,), (), False, None)
    facts = facts.including(replace(facts.launch, trials=(replace(trial, batching=batching),)))
    assert effects(facts)[-1] == effect
    assert found(judge(facts), "warn") == (["flags.effect"] if warns else [])


@pytest.mark.parametrize(("limit", "effect"), [(40 << 30, "effective"), (78 << 30, "accepted")])
def test_on_a_gpu_the_memory_fraction_is_compared_with_a_launch_without_it(deployed, limit, effect):
    experiments = Experiments(replace(PLAIN, gpu_memory=limit), PLAIN)
    facts = deployed("--per_process_gpu_memory_fraction=0.5", PlatformChoice(Platform.CUDA), experiments)
    launch = replace(facts.launch, markers={Marker.GPU_CREATED: "Created device /device:GPU:0"})
    assert effects(facts.including(launch)) == [effect]


@pytest.mark.parametrize(
    "place",
    [
        "assets/tf_serving_warmup_requests",
        "tf_serving_warmup_requests",
        "assets.extra/tf_serving_warmup_requests.tfrecord",
    ],
)
def test_a_warmup_file_is_stray_only_if_the_right_one_is_missing(tmp_path, place):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets.extra").mkdir()
    (tmp_path / place).touch()
    assert stray_warmup(tmp_path) == place
    (tmp_path / "assets.extra" / "tf_serving_warmup_requests").touch()
    assert stray_warmup(tmp_path) is None


def test_the_gpu_memory_fraction(deployed):
    def simulated(megabytes):
        log = GpuLog().with_line(f"Created device /device:GPU:0 with {megabytes} MB memory:  -> device: 0")
        facts = deployed(flag, PlatformChoice(Platform.CUDA))
        gpu = GpuModel("GPU", (8, 0), 80 << 30)
        return rows_in(facts.including(Simulation(gpu, launch=replace(facts.launch, gpu_log=log))))[flag]

    flag = "--per_process_gpu_memory_fraction=0.5"
    assert effects(deployed(flag)) == ["inert"]
    assert simulated(40960).effect == "effective" and "40 GiB" in simulated(40960).evidence[0]
    assert simulated(79000).effect == "accepted"


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ("--enable_batching --xla_cpu_compilation_enabled", None),
        ("--rest_api_timeout_in_ms=60000", "it would take 60 s to see"),
        ("--load_retry_interval_micros=30000000", "it would take 30 s to see"),
        ("--rest_api_num_threads=8", "it is the default on this machine"),
        ("--file_system_poll_wait_seconds=1", "it is the default"),
    ],
)
def test_what_needs_no_experiment_costs_no_launch(deployed, settings, why):
    assert under_test(deployed(settings)) == []
    assert why is None or rows_in(deployed(settings))[settings].evidence == (why,)


@pytest.mark.parametrize(
    ("broken", "sound", "fixed"),
    [
        ("--rest_api_num_threads=1", "--rest_api_num_threads=2", "--rest_api_num_threads=2"),
        ("--grpc_max_threads=1", "--grpc_max_threads=3", "--grpc_max_threads=16"),
        (
            "--file_system_poll_wait_seconds=-1",
            "--file_system_poll_wait_seconds=0",
            "--file_system_poll_wait_seconds=0",
        ),
        ("--num_load_threads=-1", "--tensorflow_inter_op_parallelism=-1", ""),
        ("--grpc_channel_arguments=grpc.census=1,", "--grpc_channel_arguments=grpc.census=1,grpc.dscp=2", ""),
        ("--version", "--version=false", ""),
        ("--rest_api_port=85010", "--rest_api_port=65535", ""),
    ],
)
def test_a_value_that_breaks_the_server_is_the_one_failure(deployed, broken, sound, fixed):
    facts = deployed(broken)
    findings = judge(facts.including(replace(facts.launch, ready=False, trials=())))
    assert found(findings, "fail") == ["flags.effect"]
    assert finding(findings, "server.ready").blocked_by == "flags.effect"
    assert " ".join(finding(findings, "flags.effect", broken).change.apply(facts.deployment).flags) == fixed
    assert found(judge(deployed(sound)), "fail") == found(judge(deployed(sound)), "warn") == []


def test_a_value_is_harmless_where_the_server_never_reads_it(deployed):
    assert effects(deployed("--rest_api_port=0 --rest_api_num_threads=1"))[1] == "inert"


@pytest.mark.parametrize("field", ["max_batch_size { value: 0 }", "batch_timeout_micros: {value:-1}"])
def test_a_field_that_breaks_the_server(deployed, field):
    assert effects(deployed(BATCHING, batching_parameters=field))[-1] == "rejected"
    assert "rejected" not in effects(deployed(BATCHING, batching_parameters=f"# {field}"))


def test_rest_that_never_opens_is_blamed_on_the_monitoring_file_only_if_that_is_bad(deployed):
    facts = deployed("--monitoring_config_file=m.config")
    silent = replace(facts.launch, has_rest=False)
    findings = judge(facts.including(silent))
    assert (
        found(findings, "fail") == ["flags.effect"] and "m.config" in finding(findings, "flags.effect").cause
    )
    has_page = replace(silent, ports=replace(silent.ports, metrics_path="/m"))
    assert found(judge(facts.including(has_page)), "fail") == ["server.ports"]


@pytest.mark.parametrize(
    ("settings", "more", "fix"),
    [
        (
            "--model_config_file=m --model_config_file_poll_wait_seconds=9 --file_system_poll_wait_seconds=0",
            {},
            "--file_system_poll_wait_seconds to 1",
        ),
        (
            "--monitoring_config_file=m",
            {"monitoring_config": 'prometheus_config { path: "/m" }'},
            "enable: true",
        ),
        ("--enable_model_warmup=true", {"model": {"stray_warmup": "assets/w"}}, "assets.extra/"),
        ("--enable_model_warmup=true", {}, "--write-warmup"),
        (
            "--platform_config_file=p --enable_batching",
            {},
            "batching_parameters { ... } inside legacy_config",
        ),
        ("--grpc_channel_arguments=grpc.max_conection_age_ms=2000", {}, "grpc.max_connection_age_ms"),
        ("--grpc_channel_arguments=grpc.census=1,keepalive_time_ms=1", {}, "grpc.keepalive_time_ms"),
        ("--tensorflow_intra_op_parallelism=3 TF_NUM_INTRAOP_THREADS=4", {}, "Remove it"),
        (
            "--tensorflow_session_config_file=s",
            {"tensorflow_session_config": "gpu_options { per_process_gpu_memory_fraction: 0.3 }"},
            "--per_process_gpu_memory_fraction=0.3",
        ),
    ],
)
def test_a_setting_that_does_nothing_warns_once(deployed, settings, more, fix):
    (warning,) = (each for each in judge(deployed(settings, **more)) if each.status in ("warn", "fail"))
    assert warning.status == "warn" and fix in warning.fix


@pytest.mark.parametrize(
    ("settings", "more"),
    [
        ("--model_config_file=m --file_system_poll_wait_seconds=0", {}),
        ("--enable_model_warmup=false", {}),
        ("--enable_model_warmup=true", {"model": {"has_warmup": True}}),
        (
            "--grpc_channel_arguments=grpc.max_connection_idle_ms=1,grpc.max_allowed_incoming_connections=9",
            {},
        ),
        ("--per_process_gpu_memory_fraction=0.0", {}),
        (
            "--platform_config_file=p",
            {"platform_config": "session_config { intra_op_parallelism_threads: 4 }"},
        ),
        ("LD_PRELOAD=/lib/libjemalloc.so.2", {}),
    ],
)
def test_its_sound_likeness_does_not(deployed, settings, more):
    assert found(judge(deployed(settings, **more)), "warn") == []


def test_a_misplaced_warmup_file_warns_without_the_flag_too(deployed):
    assert found(judge(deployed("", model={"stray_warmup": "assets/w"})), "warn") == ["model.warmup"]


def test_a_library_that_cannot_be_preloaded(deployed):
    line = "ERROR: ld.so: object '/a.so' from LD_PRELOAD cannot be preloaded (no such file): ignored."
    findings = judge(with_log(deployed("LD_PRELOAD=/a.so"), line))
    assert found(findings, "warn") == ["env.effect"] and finding(findings, "env.effect").evidence == (line,)


@pytest.mark.parametrize(
    ("settings", "cores", "status"),
    [
        ("", 64, "warn"),
        ("", 2, "pass"),
        ("--tensorflow_inter_op_parallelism=2", 64, "warn"),
        ("--tensorflow_session_parallelism=2", 64, "pass"),
    ],
)
def test_thread_pools_under_a_cpu_limit(deployed, settings, cores, status):
    facts = deployed(settings, Observed(cores=cores))
    assert "flags.threads" not in found(judge(facts), status)
    limited = facts.including(replace(facts.deployment, resources=Resources(cpus=1.5)))
    result = finding(judge(limited), "flags.threads")
    assert result.status == status
    assert ("--tensorflow_intra_op_parallelism=2" in f"{result.summary}{result.fix}") == (
        "session" not in settings
    )


def test_only_threads_with_the_servers_own_name_are_counted():
    status = (
        "Name:\ttensorflow_mode\nThreads:\t4\nCpus_allowed:\t00000001,0000000f\nCpus_allowed_list:\t0-3,32\n"
    )
    threads = threads_in(status + "tensorflow_mode\n" * 3 + "grpcpp_sync_ser\n")
    assert (threads.count, threads.cores, threads_in("")) == (3, 5, None)


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("max_batch_size: <\r\n value : 8 >", "max_batch_size", "8"),
        ("allowed_batch_sizes: 2 allowed_batch_sizes: [4,\n 8]", "allowed_batch_sizes", "2, 4, 8"),
        ("enable_large_batch_splitting { value: true }", "enable", ""),
    ],
)
def test_fields_are_read_however_they_are_written(text, name, value):
    assert configs.field_in(text, name) == value
