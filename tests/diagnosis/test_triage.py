from itertools import product
from string import ascii_lowercase

import pytest

from tests.support import replay
from validator.diagnosis.diagnosis import Kind
from validator.diagnosis.triage import MOST_SUBJECTS, MOST_UNKNOWN, Triage

# The faults in each recording's log, the root cause first. Any other log has none.
FAULTS = {
    **{
        name: ["xla-disabled"]
        for name in (
            "bart_generate_off",
            "flag_repeated",
            "jax_cpu_off",
            "xla_autocluster_off",
            "xla_jit_off",
            "xla_on_demand_off",
        )
    },
    **{
        name: ["unknown-argument", "xla-disabled"]
        for name in ("flag_after_double_dash", "flag_single_dash", "flag_typo")
    },
    "batching_bad_sizes": ["bad-batch-sizes"],
    "batching_file_without_switch": ["batching-file-without-switch"],
    "env_unknown_tf_xla_flag": ["bad-xla-flags"],
    "env_unknown_xla_flag": ["bad-xla-flags"],
    "env_wrong_model_name": ["no-base-path"],
    "flag_bad_number": ["bad-flag-value"],
    "flag_space_false": ["unknown-argument"],
    "flag_yes": ["bad-flag-value"],
    "jax_cuda_on_cpu": ["xla-module-platform"],
    "keras3_saved_directly": ["variable-missing"],
    "missing_op": ["op-not-registered"],
    "model_config_label": ["label-unavailable"],
    "model_config_typo": ["config-syntax"],
    "no_version_folder": ["no-versions"],
    "py_function": ["python-op"],
    "reload_config": ["op-not-registered"],
    "wrong_tags": ["wrong-tags"],
    "wrong_tags_default_retries": ["wrong-tags"],
}
OLDER_FAULTS = FAULTS | {
    "flag_one": ["bad-flag-value"],
    "jax_cpu_on": ["xla-module-unreadable"],
    "jax_cuda_on_cpu": ["xla-module-unreadable"],
    "keras3_saved_directly": [],  # only the reply has the error
    "tensor_content": ["unknown-argument"],
    "xla_jit_gpu_flag": ["unknown-argument", "xla-disabled"],
}
CUDA_FAULTS = {
    "artefact_conv_nchw": ["crashed"],
    "autocluster_off": ["xla-disabled"],
    "big_activation": ["gpu-out-of-memory"],
    "capability_12_jit": ["ptxas-too-old"],
    "capability_3": ["gpu-too-old"],
    "jax_cpu": ["xla-module-platform"],
    "jit_determinant": ["xla-unsupported-op"],
    "jit_off": ["xla-disabled"],
    "no_compiler_jit": ["xla-no-compiler"],
    "no_compiler_on_demand": ["xla-no-compiler"],
    "no_libdevice": ["libdevice-missing"],
    "no_libdevice_plain": ["libdevice-missing"],
    "no_ptxas": ["ptxas-missing"],
}


def entries_of(*lines):
    triage = Triage()
    for line in lines:
        triage.feed(line)
    return triage.entries()


def outline(*lines):
    return [entry.diagnosis and (entry.diagnosis.rule, entry.diagnosis.kind) for entry in entries_of(*lines)]


@pytest.mark.parametrize(
    ("server", "expected"), [(replay.CPU, FAULTS), (replay.OLDER, OLDER_FAULTS), (replay.CUDA, CUDA_FAULTS)]
)
def test_every_recorded_log_has_its_faults_and_nothing_unknown(recordings, server, expected):
    recorded = replay.load_all(recordings, server)
    assert expected.keys() <= recorded.keys()
    for name, recording in recorded.items():
        entries = entries_of(*recording["stderr"], *recording["stdout"])
        assert [entry.line for entry in entries if entry.diagnosis is None] == [], name
        diagnoses = [entry.diagnosis for entry in entries if entry.diagnosis]
        assert [each.rule for each in diagnoses if each.kind is Kind.FAULT] == expected.get(name, []), name


@pytest.mark.parametrize("server", replay.SERVERS)
def test_a_line_is_fatal_at_start_only_where_the_recorded_server_never_listened(recordings, server):
    for name, recording in replay.load_all(recordings, server).items():
        if name in ("help", "version", "env_quiet_logs"):
            continue
        log = "\n".join(recording["stderr"] + recording["stdout"])
        before, listening, _ = log.partition("Running gRPC ModelServer")
        triage = Triage()
        doomed = any(found.fatal_at_start for found in map(triage.feed, before.splitlines()) if found)
        assert doomed == (not listening), name


def test_the_order_is_faults_refusals_unknown_errors_consequences_harmless():
    assert outline(
        "Using InsecureServerCredentials",
        "ABORTED: Stopping remaining executors.",
        "I a.cc:1] Restoring SavedModel bundle.",
        "E a.cc:1] the moon is full",
        "Incompatible shapes: [3] vs. [2]",
        "Table not initialized.",
        "No versions of servable m found under base path /m",
    ) == [
        ("no-versions", Kind.FAULT),
        ("table-not-initialized", Kind.FAULT),
        ("wrong-shape", Kind.REQUEST),
        None,
        ("step-cancelled", Kind.CONSEQUENCE),
        ("no-tls", Kind.HARMLESS),
    ]


def test_repeats_are_grouped_and_different_subjects_are_not():
    lines = [f"Op type not registered '{op}' in binary" for op in ("Conv2D", "Conv3D", "Conv2D")]
    found = [(entry.diagnosis.details["op"], entry.number, entry.count) for entry in entries_of(*lines)]
    assert found == [("Conv2D", 1, 2), ("Conv3D", 2, 1)]


def test_an_unknown_error_is_one_entry_through_every_layer_that_repeats_it():
    (entry,) = entries_of(
        "W op_kernel.cc:1857] OP_REQUIRES failed at moon_op.cc:5 : INTERNAL: moon 1 is full at 0x7f2a",
        "I rendezvous.cc:407] Local rendezvous is aborting with status: INTERNAL: moon 22 is full at 0xbb",
    )
    assert (entry.diagnosis, entry.count) == (None, 2)


@pytest.mark.parametrize(
    "line",
    [
        "F0000 00:00:1798177376.111234      11 moon.cc:71] the moon is full",
        "E1225 05:42:56.111168 11 moon.cc:71] the moon is full",
        "W moon.cc:1] Failed precondition: the moon is full",
        '{"error": "the moon is full"}',
        '\tdetails = "the moon is full"',
        'AbortionError(code=StatusCode.INTERNAL, details="the moon is full',
        "ValueError: the moon is full",
        "FATAL:   the moon is full",
    ],
)
def test_an_unknown_error_is_kept_as_unknown(line):
    (entry,) = entries_of(line)
    assert entry.diagnosis is None
    assert entry.line.endswith("the moon is full")
    assert "moon.cc" not in entry.line


def test_a_harmless_line_matters_when_the_log_shows_that_it_does():
    line = "The specified SavedModel has no variables; no checkpoints were restored."
    assert not entries_of(line)[0].matters
    entry = entries_of(line, "Could not find variable dense/bias.")[1]
    assert entry.matters
    assert "the model needs weights" in entry.diagnosis.cause


def test_a_missing_ptxas_is_no_fault_when_the_driver_stands_in():
    launch = "W redzone_allocator.cc:318] INTERNAL: Failed to launch ptxas"
    assert outline(launch) == [("ptxas-missing", Kind.FAULT)]
    assert {kind for _, kind in outline(launch, "Relying on driver to perform ptx compilation.")} == {
        Kind.HARMLESS
    }


@pytest.mark.parametrize(
    ("lines", "root"),
    [
        (
            [
                "Loading servable: {name: m version: 1} failed: INTERNAL: 2 root error(s) found.",
                "  (0) INTERNAL: XLA compilation disabled",
            ],
            "xla-disabled",
        ),
        (
            [
                "SavedModel load for tags { serve }; Status: fail. Took 5 microseconds.",
                "Table not initialized.",
            ],
            "table-not-initialized",
        ),
        (
            [
                "Couldn't interpret value x for flag xla_dump_hlo_as_text.",
                "F a.cc:1] Check failed: Flag parsing failed.",
            ],
            "bad-xla-flags",
        ),
    ],
)
def test_an_error_that_spans_lines_is_one_fault(lines, root):
    assert [kind for _, kind in outline(*lines)] == [Kind.FAULT, Kind.CONSEQUENCE]
    assert outline(*lines)[0][0] == root
    assert outline(lines[0])[0][1] is Kind.FAULT


def test_a_flood_is_counted_in_a_bounded_summary_that_still_finds_a_late_fault():
    names = ["".join(letters) for letters in product(ascii_lowercase, repeat=2)]
    entries = entries_of(
        *(f"E a.cc:1] {name} broke" for name in names),
        *(f"Op type not registered '{name}'" for name in names),
        "XLA compilation disabled",
    )
    assert len(entries) == (MOST_UNKNOWN + 1) + MOST_SUBJECTS + 1
    assert sum(entry.count for entry in entries) == 2 * len(names) + 1
    assert entries[MOST_SUBJECTS].diagnosis.rule == "xla-disabled"


@pytest.mark.parametrize(
    ("lines", "root"),
    [
        (
            [
                "OP_REQUIRES failed at lookup_table_init_op.cc:148 : Read less bytes than requested",
                "Loading servable: {name: m version: 1} failed: OUT_OF_RANGE: Read less bytes than requested",
            ],
            "vocabulary-empty",
        ),
        (
            [
                'Error parsing text-format tensorflow.SavedModel: 8:1: "F" has no field named "a".',
                "Can't parse /m/1/saved_model.pbtxt as text proto",
            ],
            "text-model-too-new",
        ),
        (
            [
                "Version 3 of servable m, which was requested to be served as a 'specific' version",
                "No versions of servable m found under base path /m.",
            ],
            "version-not-on-disk",
        ),
        (["Allocator (GPU_0_bfc) ran out of memory", "NOT_FOUND: No algorithm worked!"], "gpu-out-of-memory"),
        (
            ["Allocator (mklcpu) ran out of memory", "Out of memory while trying to allocate 9"],
            "out-of-memory",
        ),
        (
            ["failed to query event: CUDA_ERROR_ILLEGAL_ADDRESS", "Unexpected Event status: 1"],
            "gpu-memory-access",
        ),
    ],
)
def test_a_vague_error_follows_from_the_precise_one_beside_it(lines, root):
    (first, first_kind), (_, second_kind) = outline(*lines)
    assert (first, first_kind, second_kind) == (root, Kind.FAULT, Kind.CONSEQUENCE)
    assert outline(lines[1])[0][1] is Kind.FAULT


def test_a_missing_cuda_library_warns_only_where_it_keeps_a_gpu_from_being_used():
    not_opened = "Could not load dynamic library 'libcudnn.so.9'; dlerror: x"
    assert [entry.matters for entry in entries_of(not_opened, "failed call to cuInit")] == [False, False]
    assert [entry.matters for entry in entries_of(not_opened, "Cannot dlopen some GPU libraries")] == [
        True,
        True,
    ]


LOADING = "I0000 00:00:1.2 8 loader_harness.cc:79] Loading servable version {name: %s version: %d}"
LOADED = (
    "I0000 00:00:1.2 8 loader_harness.cc:105] Successfully loaded servable version {name: %s version: %d}"
)
KILLED = "/usr/bin/tf_serving_entrypoint.sh: line 3:     7 Killed                  tensorflow_model_server"


@pytest.mark.parametrize(
    ("before", "held_two"),
    [
        ([LOADED % ("m", 1), LOADING % ("m", 2)], True),
        ([LOADING % ("m", 1)], False),
        ([LOADED % ("other", 1), LOADING % ("m", 2)], False),
        ([LOADED % ("m", 1), LOADING % ("m", 2), LOADED % ("m", 2)], False),
        ([LOADED % ("m", 1), LOADING % ("m", 1)], False),
    ],
)
def test_a_kill_is_put_down_to_two_versions_only_while_the_second_loads(before, held_two):
    triage = Triage()
    for line in (*before, KILLED):
        triage.feed(line)
    (entry,) = triage.entries()
    assert ("loads version 2 of m before it unloads version 1" in entry.diagnosis.cause) == held_two
