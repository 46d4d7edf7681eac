"""Sound and broken models on a real engine."""

import shutil

import pytest

from tests.support.models import model_path
from tests.support.models.editing import editing
from tests.support.running import (
    XLA,
    assert_passes,
    copy_of,
    finding,
    found,
    run,
    the_failure,
    words,
    write_models_config,
)

pytestmark = pytest.mark.engine

SOUND = [
    "affine",
    "dtypes",
    "lookup",
    "embedding",
    "keras3_export",
    "clusterable",
    "scalar_output",
    "examples",
    "image_bytes",
    "dropout",
]
NEED_XLA = {"jit": "jit_compile", "on_demand": "XlaDynamicUpdateSlice", "jax_cpu": "XlaCallModule"}
BROKEN = {
    "jax_cuda": ("xla.module", "exported for CUDA"),
    "py_function": ("model.python", "PyFunc"),
    "keras3_saved_directly": ("model.variables", "model.export"),
    "no_signature": ("model.signatures", "no signature"),
    "not_finite": ("probe.finite", "NaN"),
}
OWN_BROKEN = BROKEN | {
    "missing_op": ("image.ops", "comes from"),
    "jit_string": ("xla.compiles", "string"),
    "tf1_table_without_init": ("model.tables", "tables_initializer"),
    "ragged_output": ("model.signatures", "dense"),
    "reads_file": ("model.files", "Asset"),
    "nchw_pool": ("platform.kernels", "NHWC"),
}


def together(paths, image, tmp_path, flags=(), **options):
    """One server for many models, which a config file names by their paths on this machine."""
    return run(None, image, flags=[write_models_config(tmp_path / "models.config", paths), *flags], **options)


def by_model(report, status):
    results = {}
    for check in report.checks:
        if check.status == status:
            results.setdefault(check.subject.partition("/")[0], {})[check.id] = check
    return results


def assert_causes(report, expected):
    failures = by_model(report, "fail")
    assert {name: list(checks) for name, checks in failures.items()} == {
        n: [c] for n, (c, _) in expected.items()
    }
    for name, (check, phrase) in expected.items():
        assert phrase in words(failures[name][check])


def test_sound_models_pass_with_the_warnings_that_they_earn(image, tmp_path):
    others = [
        "tf1_classify",
        "tf1_regress",
        "counter",
        "no_inputs",
        "big_output",
        "other_signature_name",
        "variable_length",
    ]
    report = together({name: model_path(name) for name in (*SOUND, *others)}, image, tmp_path)
    assert report.exit_code == 0, report.failures
    assert {name: sorted(checks) for name, checks in by_model(report, "warn").items()} == {
        "dtypes": ["model.signatures", "probe.rest"],
        "scalar_output": ["probe.rest"],
        "dropout": ["probe.repeat"],
        "counter": ["probe.repeat"],
        "big_output": ["performance.reply_size"],
        "other_signature_name": ["model.signatures"],
    }
    assert "RandomUniform" in by_model(report, "warn")["dropout"]["probe.repeat"].cause
    passed = by_model(report, "pass")
    assert "probe.api" in passed["tf1_classify"] and "probe.api" in passed["tf1_regress"]
    assert "probe.answer" in passed["no_inputs"] and "parity.protocols" in passed["lookup"]


def test_broken_models_each_get_their_own_cause(image, tmp_path):
    paths = {name: model_path(name) for name in OWN_BROKEN}
    assert_causes(together(paths, image, tmp_path, [XLA], env={"TF_ENABLE_ONEDNN_OPTS": "0"}), OWN_BROKEN)


def test_the_recorded_models_with_xla(image, recordings, tmp_path):
    expected = BROKEN | {"text_op": ("image.ops", "tensorflow-text")}
    names = (*SOUND, *NEED_XLA, "bart_generate", *expected)
    report = together({name: recordings / "models" / name for name in names}, image, tmp_path, [XLA])
    assert_causes(report, expected)
    assert found(report, "unverified") == []


def test_the_recorded_models_without_xla(image, recordings, tmp_path):
    needs = NEED_XLA | {"bart_generate": "XlaDynamicUpdateSlice"}
    report = together({name: recordings / "models" / name for name in needs}, image, tmp_path)
    assert_causes(report, {name: ("xla.enabled", phrase) for name, phrase in needs.items()})
    assert all(XLA in failure.fix for failure in report.failures)


@pytest.mark.parametrize("name", ["dtypes", "tf1_classify"])
def test_the_server_agrees_with_python(image, name):
    report = run(name, image, reference=True)
    assert report.exit_code == 0
    assert {check.status for check in report.checks if check.id == "parity.reference"} == {"pass"}


def test_a_lone_saved_model_gets_a_version_folder(image, tmp_path):
    folder = shutil.copytree(model_path("lookup") / "1", tmp_path / "export")
    report = run(folder / "saved_model.pb", image)
    assert_passes(report)
    assert any("version folder" in note for note in report.target.notes)


def test_missing_weights(image, tmp_path):
    base = copy_of("affine", tmp_path / "m")
    shutil.rmtree(base / "1" / "variables")
    the_failure(run(base, image), "model.variables")


def test_a_missing_asset_stops_the_load(image, tmp_path):
    base = copy_of("lookup", tmp_path / "m")
    next((base / "1" / "assets").iterdir()).unlink()
    report = run(base, image)
    assert the_failure(report, "model.assets").basis == "live"
    assert finding(report, "server.ready").blocked_by == "model.assets"


def test_a_warmup_file_that_is_no_tfrecord(image, tmp_path):
    base = copy_of("affine", tmp_path / "m")
    (base / "1" / "assets.extra").mkdir()
    (base / "1" / "assets.extra" / "tf_serving_warmup_requests").write_text("a few\nlines of text\n")
    assert the_failure(run(base, image), "model.warmup").basis == "live"


def test_wrong_tags(image):
    assert "serve" in words(
        the_failure(run("affine", image, flags=["--saved_model_tags=serve,gpu"]), "model.tags")
    )


def test_links_that_leave_the_folder(image, tmp_path):
    base = copy_of("affine", tmp_path / "snapshots")
    graph = base / "1" / "saved_model.pb"
    graph.rename(tmp_path / "blob")
    graph.symlink_to("../../blob")
    assert "blob" in words(the_failure(run(base, image), "model.links"))


def test_a_model_that_the_user_cannot_read(image, tmp_path):
    base = copy_of("affine", tmp_path / "m")
    base.chmod(0o700)
    the_failure(run(base, image, user="54321"), "model.permissions")


def test_too_little_memory(image):
    assert "12 MiB" in the_failure(run("affine", image, memory="12m"), "server.memory").cause


def test_an_attribute_from_a_newer_exporter(image, tmp_path):
    def newer(meta):
        meta.meta_info_def.tensorflow_version = "9.1.0"
        meta.graph_def.node[0].attr["from_the_future"].b = True

    assert_passes(run(edited("affine", tmp_path, newer), image), ["model.exporter"])


def test_a_module_from_a_newer_jax(image, tmp_path):
    def newer(meta):
        for node in nodes(meta, "XlaCallModule"):
            node.attr["version"].i = 99

    assert "99" in words(
        the_failure(run(edited("jax_cpu", tmp_path, newer), image, flags=[XLA]), "xla.module")
    )


def test_all_missing_ops_are_named_at_once(image, tmp_path):
    def foreign(meta):
        for old, new in (("Sigmoid", "Addons>Mish"), ("Cos", "TFText>Utf8Binarize"), ("Exp", "OurOwnOp")):
            for node in nodes(meta, old):
                node.op = new

    text = words(the_failure(run(edited("clusterable", tmp_path, foreign), image), "image.ops"))
    assert all(
        name in text
        for name in ("Addons>Mish", "tensorflow-addons", "TFText>Utf8Binarize", "tensorflow-text", "OurOwnOp")
    )


def nodes(meta, op):
    return [
        node for function in meta.graph_def.library.function for node in function.node_def if node.op == op
    ]


def edited(name, tmp_path, edit):
    base = copy_of(name, tmp_path / "edited")
    with editing(base / "1") as meta:
        edit(meta)
    return base
