from dataclasses import replace

import pytest

from tests.support.models import model_names
from tests.support.models.editing import SERVE, building, copy_of, editing, read
from validator.savedmodel.model import Needs
from validator.savedmodel.packages import is_core_op, package_of
from validator.savedmodel.reader import read_model

PLAIN = [
    *("affine", "dtypes", "lookup", "embedding", "keras3_export", "clusterable", "scalar_output"),
    *("not_finite", "examples", "image_bytes", "no_inputs", "resaved", "unused_asset"),
    *("tf1_classify", "tf1_regress", "tf1_vocabulary", "tf1_fed_midway"),
]


def needs_of(model, signature="serving_default"):
    return read(model).signatures[signature].needs


def op_names(sites):
    return [site.op for site in sites]


@pytest.mark.parametrize("name", [*PLAIN, *model_names("inputs")])
def test_a_sound_model_needs_only_its_ops(name):
    model = read(name)
    assert model.faults == ()
    assert replace(model.loading, ops={}, writes=()) == Needs()
    for signature in model.signatures.values():
        assert replace(signature.needs, ops={}) == Needs()
        assert all(map(is_core_op, signature.needs.ops))


def test_routes_into_xla():
    assert "squash" in needs_of("jit").must_compile[0]
    assert "squash" in needs_of("xla_in_untaken_branch").must_compile[0]
    assert op_names(needs_of("on_demand").xla_ops) == ["XlaDynamicUpdateSlice"]
    assert [module.platforms for module in needs_of("jax_cpu").xla_modules] == [("CPU",)]
    assert [module.platforms for module in needs_of("jax_cuda").xla_modules] == [("CUDA",)]
    inside = needs_of("hidden_code", "xla_op_inside")
    assert (len(inside.must_compile), inside.xla_ops) == (1, ())


def test_a_disabled_platform_check_allows_any(tmp_path):
    version = copy_of("jax_cuda", tmp_path)
    with editing(version) as graph:
        for node in (node for function in graph.graph_def.library.function for node in function.node_def):
            if node.op == "XlaCallModule":
                node.attr["disabled_checks"].list.s.append(b"platform")
    (module,) = read_model(version, SERVE).signatures["serving_default"].needs.xla_modules
    assert module.platforms == ()


@pytest.mark.parametrize("signature", ["loop", "case", "dataset"])
def test_code_behind_control_flow_is_reached(signature):
    assert needs_of("hidden_code", signature).xla


def test_dead_code_is_not():
    found = {name: (s.needs.xla, s.needs.python_ops) for name, s in read("dead_code").signatures.items()}
    assert found == {"unused_argument": (False, ()), "unused_result": (False, ()), "used_result": (True, ())}


def test_python_ops():
    assert op_names(needs_of("py_function").python_ops) == ["EagerPyFunc"]
    assert op_names(needs_of("hidden_code", "side_effect").python_ops) == ["EagerPyFunc"]
    assert op_names(read("tf1_stray_python").loading.python_ops) == ["PyFunc"]
    assert needs_of("tf1_stray_python").python_ops == ()


def test_strings_under_xla():
    assert op_names(needs_of("jit_string").uncompilable) == ["StringLength"]
    assert needs_of("hidden_code", "compiled_assertion").uncompilable == ()


def test_devices_and_layouts():
    assert list(needs_of("jit_on_gpu").pinned) == ["GPU"]
    assert op_names(needs_of("nchw_pool").channels_first) == ["MaxPool"]


@pytest.mark.parametrize(
    ("signature", "random", "writes"),
    [
        ("partly_random", ["noisy"], []),
        ("random_in_loop", ["y"], []),
        ("fixed_seed", [], []),
        ("keras_seed", ["y"], []),
        ("generator", ["y"], []),
        ("clock", ["y"], []),
        ("scratch", [], []),
        ("reads_table", [], []),
        ("writes_in_loop", [], ["AssignAddVariableOp"]),
        ("writes_table", [], ["LookupTableInsertV2"]),
    ],
)
def test_what_makes_answers_change(signature, random, writes):
    needs = needs_of("stateful", signature)
    assert (list(needs.random_outputs), op_names(needs.writes)) == (random, writes)


def test_only_the_models_own_files_are_safe():
    signatures = read("files").signatures
    safe = {name for name, signature in signatures.items() if not signature.needs.outside_files}
    assert safe == {"own_asset", "own_asset_in_loop", "prints"}
    paths = {name: s.needs.fixed_paths for name, s in signatures.items() if s.needs.fixed_paths}
    assert paths == {"constant": ("/srv/labels.txt",)}
    written = {name: s.needs.written_paths for name, s in signatures.items() if s.needs.written_paths}
    assert written == {"prints_to_file": ("/srv/log.txt",)}


def test_an_asset_that_points_out_of_the_folder_is_outside(tmp_path):
    version = copy_of("lookup", tmp_path)
    with editing(version) as graph:
        graph.asset_file_def[0].filename = "../../other.txt"
    assert op_names(read_model(version, SERVE).loading.outside_files) == ["InitializeTableFromTextFileV2"]


@pytest.mark.parametrize(
    ("op", "pattern", "is_safe"),
    [
        ("SimpleMLLoadModelFromPathWithHandle", "1a2bdone", True),
        ("SimpleMLLoadModelFromPathWithHandle", "/assets/.*done", False),
        ("ReadFile", "1a2bdone", False),
    ],
)
def test_a_decision_forest_reads_its_own_assets(tmp_path, op, pattern, is_safe):
    with building(tmp_path / "1") as graph:
        graph.asset_file_def.add(filename="1a2bdone").tensor_info.name = "done:0"
        graph.graph_def.node.add(name="done", op="Placeholder")
        cut = graph.graph_def.node.add(name="folder", op="StaticRegexReplace", input=["done"])
        cut.attr["pattern"].s = pattern.encode()
        graph.graph_def.node.add(name="load", op=op, input=["folder"])
        graph.graph_def.node.add(name="y", op="Identity", input=["x"])
        graph.collection_def["saved_model_main_op"].node_list.value.append("load")
    model = read_model(tmp_path / "1", SERVE)
    assert (not model.loading.outside_files, model.faults) == (is_safe, ())


def test_state_that_loading_never_sets():
    names = needs_of("keras3_saved_directly").unrestored_variables
    assert sorted(name.rpartition("/")[2] for name in names) == ["bias", "bias", "kernel", "kernel"]
    assert needs_of("tf1_local_variable").unrestored_variables == ("offset",)
    assert len(needs_of("tf1_table_without_init").uninitialized_tables) == 1


def test_the_recorded_models(recordings):
    models = {path.name: read_model(path / "1", SERVE) for path in (recordings / "models").iterdir()}

    def having(quality):
        return {name for name, m in models.items() if any(quality(s.needs) for s in m.signatures.values())}

    assert having(lambda n: n.xla) == {
        "bart_generate",
        "jax_cpu",
        "jax_cuda",
        "jit",
        "jit_dense",
        "jit_determinant",
        "jit_on_gpu",
        "on_demand",
    }
    assert having(lambda n: n.unrestored_variables) == {"keras3_saved_directly"}
    assert having(lambda n: n.random_outputs) == {"dropout"}
    assert having(lambda n: "tensorflow-text" in map(package_of, n.ops)) == {"text_op"}
    assert having(lambda n: n.writes or n.outside_files or n.uninitialized_tables) == set()
    assert not any(model.faults for model in models.values())
