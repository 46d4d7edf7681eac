"""What a real server did, judged as if we had run it."""

import numpy as np
import pytest

from tests.support import replay
from tests.support.running import XLA, finding, found, words
from validator.features.flags.judging import judged_settings
from validator.features.gpu.platform_table import platform_table
from validator.run.judge import judge
from validator.savedmodel.reader import read_model
from validator.serving import metrics

# recording -> the effects of its flags, the checks that fail, and those that warn
FLAGS = {
    "flag_bare": (["accepted"], [], []),
    "flag_capital_true": (["accepted"], [], []),
    "flag_one": (["accepted"], [], []),
    "flag_yes": (["rejected"], ["flags.effect"], []),
    "flag_bad_number": (["rejected"], ["flags.effect"], []),
    "flag_space_false": (["misparsed", "ignored"], ["flags.effect"], []),
    "flag_single_dash": (["ignored"], ["flags.effect"], []),
    "flag_typo": (["ignored"], ["flags.effect"], []),
    "flag_after_double_dash": (["ignored", "ignored"], ["flags.effect"], []),
    "flag_repeated": (["overridden", "effective"], ["xla.enabled"], ["flags.effect"]),
    "batching_file_without_switch": (["rejected"], ["flags.effect"], []),
}
OTHERS = {
    "env_pjrt_device": ([], ["env.unread"]),
    "env_quiet_logs": ([], []),
    "env_unknown_tf_xla_flag": (["env.xla_flags"], []),
    "env_unknown_xla_flag": (["env.xla_flags"], []),
    "env_wrong_model_name": (["model.layout"], []),
    "xla_autocluster_no_cpu_global_jit": ([], ["env.xla_flags", "xla.unused"]),
    "xla_autocluster_off": (["xla.enabled"], []),
    "xla_autocluster_on": ([], []),
    "xla_flag_without_xla_model": ([], ["xla.unused"]),
    "xla_jit_gpu_flag": ([], []),
    "xla_jit_off": (["xla.enabled"], []),
    "xla_jit_on": ([], []),
    "xla_on_demand_off": (["xla.enabled"], []),
    "xla_on_demand_on": ([], []),
    "xla_pinned_gpu_default_session": ([], ["platform.pinned"]),
    "xla_pinned_gpu_without_gpu": ([], ["platform.pinned"]),
    "bart_generate_off": (["xla.enabled"], []),
    "bart_generate_on": ([], []),
    "jax_cpu_off": (["xla.enabled"], []),
    "jax_cpu_on": ([], []),
    "jax_cuda_on_cpu": (["xla.module"], []),
    "py_function": (["model.python"], []),
    "missing_op": (["image.ops"], []),
    "keras3_saved_directly": (["model.variables"], []),
    "no_signature": (["model.signatures"], []),
    "not_finite": (["probe.finite"], []),
    "no_version_folder": (["model.layout"], []),
    "wrong_tags": (["model.tags"], []),
    "wrong_tags_default_retries": (["model.tags"], []),
    "tensor_content": (["parity.protocols"], []),
    "batching_scalar_output": (["server.batching"], []),
    "batching_bad_sizes": (["flags.config"], []),
    "model_config_label": (["flags.config"], []),
    "model_config_typo": (["flags.config"], []),
    "lookup": ([], []),
}
# Where 2.15.1 differs: it takes no `=1`, lacks two flags, and cannot read these JAX modules.
OLDER_FLAGS = FLAGS | {"flag_one": (["rejected"], ["flags.effect"], [])}
OLDER_OTHERS = OTHERS | {
    "jax_cpu_on": (["xla.module"], []),
    "tensor_content": (["flags.effect"], []),
    "xla_jit_gpu_flag": (["flags.effect"], []),
}


def users_effects(facts):
    return [judged.effect for judged in judged_settings(facts) if judged.argument.source == "user"]


def test_no_flag_env_or_xla_recording_is_left_out(recordings):
    names = {path.stem for path in (recordings / "2.19.1").glob("*.json")}
    assert {
        name for name in names if name.startswith(("flag_", "env_", "xla_"))
    } <= FLAGS.keys() | OTHERS.keys()


@pytest.mark.parametrize("name", FLAGS)
def test_the_flag_table(recordings, name):
    facts = replay.facts_of(recordings, name)
    findings = judge(facts)
    assert (users_effects(facts), found(findings, "fail"), found(findings, "warn")) == FLAGS[name]
    assert len([finding for finding in findings if finding.status == "fail"]) <= 1


@pytest.mark.parametrize("name", OTHERS)
def test_the_findings(recordings, name):
    findings = judge(replay.facts_of(recordings, name))
    assert (found(findings, "fail"), found(findings, "warn")) == OTHERS[name]
    assert found(findings, "unverified") == []


@pytest.mark.parametrize("name", OLDER_FLAGS | OLDER_OTHERS)
def test_the_findings_on_an_older_server(recordings, name):
    facts = replay.facts_of(recordings, name, replay.OLDER)
    findings = judge(facts)
    fails, warns = (OLDER_FLAGS | OLDER_OTHERS)[name][-2:]
    warned = set(found(findings, "warn"))
    assert (found(findings, "fail"), warned) == (fails, {*warns, "model.exporter"})
    assert found(findings, "unverified") == []
    if name in OLDER_FLAGS:
        assert users_effects(facts) == OLDER_FLAGS[name][0]


@pytest.mark.parametrize(
    "name",
    ["flag_yes", "flag_single_dash", "flag_typo", "flag_after_double_dash", "flag_repeated", "xla_jit_off"],
)
def test_the_fix_leaves_just_the_right_flag(recordings, name):
    facts = replay.facts_of(recordings, name)
    (failure,) = (finding for finding in judge(facts) if finding.status == "fail")
    assert [flag for flag in failure.change.apply(facts.deployment).flags if "monitoring" not in flag] == [
        XLA
    ]


def test_wrong_rest_answers_are_blamed_on_the_flag(recordings):
    failure = finding(judge(replay.facts_of(recordings, "tensor_content")), "parity.protocols")
    assert "enable_serialization_as_tensor_content" in failure.fix and "y[0, 2]" in words(failure)


def test_disabled_proves_that_the_compiler_is_there(recordings):
    cpu = platform_table(replay.facts_of(recordings, "xla_jit_off"))["cpu"]
    assert (cpu.compiler, cpu.basis, cpu.enabled) == ("registered", "live", False)


@pytest.mark.parametrize("server", [replay.CPU, replay.OLDER])
def test_the_metrics_page_is_read_after_a_compilation(recordings, server):
    pages = [
        call["response"]
        for call in replay.load(recordings, "xla_jit_on", server)["calls"]
        if "metrics" in call.get("rest", "")
    ]
    before, after = map(metrics.parse, pages)
    assert (before.compilations, after.compilations, after.launches("CPU"), after.launches("GPU")) == (
        0,
        2,
        4,
        0,
    )


def test_the_metrics_page_names_the_gpu(recordings):
    page = metrics.parse(replay.load(recordings, "jit_on", replay.CUDA)["calls"][-1]["response"])
    assert (page.compilations, page.launches("CPU"), page.launches("GPU")) == (1, 0, 1)


@pytest.mark.parametrize(("server", "at_least"), [(replay.CPU, 170), (replay.OLDER, 160), (replay.CUDA, 27)])
def test_every_recorded_prediction_is_read(recordings, server, at_least):
    read = 0
    for recording, recorded in replay.load_all(recordings, server).items():
        signatures = read_model(
            recordings / "models" / recorded["model"].partition("/")[0] / "1", frozenset({"serve"})
        ).signatures
        for call in recorded["calls"]:
            if call.get("grpc") == "Predict":
                reply = replay.grpc_reply(call)
            elif (
                "/model" in call.get("rest", "")[10:]
                and call["rest"].endswith(":predict")
                and signatures
                and call["status"]
            ):
                named = [name for name in signatures if f'"signature_name": "{name}"' in call["request"]]
                if recording in ("model_config", "reload_config") and "/models/model:" not in call["rest"]:
                    continue
                reply = replay.rest_reply(call, signatures[named[0] if named else next(iter(signatures))])
            else:
                continue
            assert reply.ok == (call["status"] in (200, "OK")), (recording, call, str(reply))
            assert reply.outputs if reply.ok else reply.error
            read += 1
    assert read > at_least


@pytest.mark.parametrize("server", [replay.CPU, replay.OLDER])
def test_rest_and_grpc_give_the_same_tensors_for_every_dtype(recordings, server):
    signatures = read_model(recordings / "models" / "dtypes" / "1", frozenset({"serve"})).signatures
    calls = replay.load(recordings, "dtypes", server)["calls"]
    grpc = {call["request"]["modelSpec"]["signatureName"]: call for call in calls if "grpc" in call}
    assert len(grpc) == 14
    for (name, call), web in zip(grpc.items(), calls, strict=False):
        sent, answer = replay.grpc_inputs(call)["x"], replay.grpc_reply(call).outputs["y"]
        assert answer.dtype == sent.dtype and np.array_equal(answer, sent)
        if web["status"] == 200:
            assert np.array_equal(replay.rest_reply(web, signatures[name]).outputs["y"], sent), name
