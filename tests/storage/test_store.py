"""Which models a path stands for."""

import shutil
from pathlib import Path

import pytest

from tests.support.models import model_path
from tests.support.running import cli
from validator import UsageError, validate
from validator.core.progress import silent
from validator.storage.store import Store

PB = "saved_model.pb"


def lay_out(*paths):
    for path in map(Path, (f"top/{path}" for path in paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if path.suffix == ".dir" else path.write_text("content")
        if path.suffix == ".dir":
            path.rename(path.with_suffix(""))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def found(*paths):
    """Each model as `path` or, if it lies further down, as `enclosing: path`."""
    with Store(silent) as store:
        models = store.find([Path(path) for path in paths]).separate
        texts = (f"{each.enclosing}: {each.path}" if each.enclosing else str(each.path) for each in models)
        return [store.as_given(text) for text in texts]


@pytest.mark.parametrize(
    ("paths", "models"),
    [
        ([PB], ["top"]),
        ([f"1/{PB}", f"2/{PB}"], ["top"]),
        (["notes.txt"], ["top"]),
        ([f"a/1/{PB}", f"b/{PB}", "README.md", f".cache/{PB}"], ["top/a", "top/b"]),
        ([f"x/a/1/{PB}", f"x/b/1/{PB}", f"c/1/{PB}"], ["top/c", "top/x/a", "top/x/b"]),
        (["MLmodel", f"data/model/{PB}", "metadata/MLmodel"], ["top: top/data/model"]),
        (["config.json", "tf_model.h5", f"saved_model/1/{PB}"], ["top: top/saved_model"]),
        ([f"a/1/{PB}", f"b/data/model/{PB}"], ["top/a", "top/b: top/b/data/model"]),
        ([f"a/1/{PB}", "checkpoints/checkpoint", "logs/2024/events"], ["top: top/a"]),
        # A broken model is a model.
        ([f"a/1/{PB}", "b/1.dir"], ["top/a", "top/b"]),
        ([f"a/1/{PB}", "b/1/variables/variables.index"], ["top/a", "top/b"]),
        ([f"a/1/{PB}", f"b/1/{PB}", "c.dir", "d/model.keras"], ["top/a", "top/b", "top/c", "top/d"]),
        ([f"a/1/{PB}", "b.dir"], ["top/a", "top/b"]),
        ([f"a/1/{PB}", "b/.gitkeep"], ["top/a", "top/b"]),
        ([f"a/1/{PB}", "b/1/assets/vocab.txt"], ["top/a", "top/b"]),
        ([f"a/1/{PB}", "b/fingerprint.pb"], ["top/a", "top/b"]),
        ([f"a/1/{PB}", f"b/1/{PB}.part"], ["top/a", "top/b"]),
        ([f"a/1/{PB}", "b/1/model.onnx"], ["top/a", "top/b"]),
        ([f"a/1/{PB}", "b.tar.gz"], ["top/a", "top/b.tar.gz"]),
        ([f"x/a/1/{PB}", "x/b/1/variables/variables.index", "x/c.dir"], ["top/x/a", "top/x/b", "top/x/c"]),
        # These only resemble one.
        (
            [f"a/1/{PB}", "docs/assets/logo.svg", "onnx/model.onnx", "checkpoints/5/model.keras"],
            ["top: top/a"],
        ),
        (["MLmodel", f"data/model/{PB}", "code.dir"], ["top: top/data/model"]),
        # These are meant as base paths, and reading them as such fails.
        ([f"v1/{PB}", f"v2/{PB}"], ["top"]),
        ([f"1.0/{PB}"], ["top"]),
        ([f"1/export/{PB}"], ["top"]),
    ],
)
def test_the_models_under_a_folder(paths, models):
    lay_out(*paths)
    assert found("top") == models


def test_what_is_not_taken_is_named():
    lay_out(f"a/1/{PB}", f"b/1/{PB}", "docs/index.md")
    shutil.make_archive("top/c", "zip", "top/docs")
    with Store(silent) as store:
        first, _ = store.find([Path("top")]).separate
    assert "docs and c.zip" in first.notes[0]


@pytest.mark.parametrize(
    "other", ["ranker/1/variables/variables.index", f"ranker/{PB}", f"team/ranker/1/{PB}"]
)
def test_versions_beside_another_model_are_misuse(other):
    lay_out(f"2024/{PB}", other)
    with pytest.raises(UsageError, match=f"a model, or a folder of models.*2024.*{other.split('/')[0]}"):
        validate("top")


def test_copies_of_a_version_are_no_other_models():
    lay_out(f"2/{PB}", f"temp-1700000000/{PB}", f"1.bak/{PB}", "logs/events", "empty.dir")
    Path("top/latest").symlink_to("2")
    with Store(silent) as store:
        (model,) = store.find([Path("top")]).separate
    assert (model.path, model.error) == (Path("top"), None)


def test_a_link_back_up_finds_no_model_twice():
    lay_out(f"x/a/1/{PB}", f"b/1/{PB}")
    Path("top/x/up").symlink_to("..")
    assert found("top") == ["top/b", "top/x: top/x/a"]


def test_a_model_that_is_given_twice_is_one_and_names_differ():
    lay_out(f"a/model/1/{PB}", f"b/model/1/{PB}")
    with Store(silent) as store:
        given = store.find([Path("top/a/model"), Path("top/b/model/1"), Path("top/a/../a/model")])
    assert [model.name for model in given.separate] == ["model", "model-2"]


@pytest.mark.parametrize("kind", ["gztar", "zip"])
@pytest.mark.parametrize(
    ("paths", "models"),
    [
        ([PB], ["ARCHIVE"]),
        ([f"7/{PB}"], ["ARCHIVE"]),
        ([f"churn/1/{PB}", "__MACOSX/churn/._1"], ["ARCHIVE"]),
        ([f"export/Servo/1/{PB}"], ["ARCHIVE: ARCHIVE/Servo"]),
        ([f"a/1/{PB}", f"b/1/{PB}"], ["ARCHIVE/a", "ARCHIVE/b"]),
    ],
)
def test_the_models_in_an_archive(kind, paths, models):
    lay_out(*paths)
    name = Path(shutil.make_archive("m", kind, "top")).name
    assert found(name) == [model.replace("ARCHIVE", name) for model in models]


def test_a_folder_of_archives_and_the_copies_are_removed():
    lay_out(f"1/{PB}")
    for name in "ab":
        shutil.make_archive(f"archives/{name}", "gztar", "top")
    with Store(silent) as store:
        models = store.find([Path("archives")]).separate
        assert [(model.name, (model.path / "1" / PB).is_file()) for model in models] == [
            ("a", True),
            ("b", True),
        ]
    assert not any(model.path.exists() for model in models)


def test_inspect_reads_an_archive_and_names_it():
    shutil.make_archive("m", "zip", model_path("affine"))
    report = cli("inspect", "--model", "m.zip", "--json", "-").report
    assert (report["target"]["model"], len(report["signatures"])) == ("m.zip", 1)


@pytest.mark.parametrize("option", ["--model", "--baseline"])
def test_a_damaged_archive_is_one_message(option):
    archive = Path(shutil.make_archive("m", "gztar", model_path("affine")))
    archive.write_bytes(archive.read_bytes()[:500])
    outcome = cli(*(["--model", model_path("affine")] if option == "--baseline" else []), option, "m.tar.gz")
    assert (outcome.code, outcome.stdout, len(outcome.stderr.splitlines())) == (2, "", 2)
    assert "m.tar.gz is damaged" in outcome.stderr


def test_a_version_in_another_format_and_a_dead_link_are_broken_models():
    lay_out(f"a/1/{PB}", f"b/1/{PB}", "c/1/model.keras", "logs/1/events")
    Path("top/d").symlink_to("gone")
    assert found("top") == ["top/a", "top/b", "top/c", "top/d"]


@pytest.mark.parametrize(
    "paths",
    [
        [f"1/{PB}", "code/inference.py"],
        [f"ranker/1/{PB}", "code/inference.py"],
        [f"model/1/{PB}", "model/code/inference.py"],
        [f"1/{PB}", "code/other.py"],
    ],
)
def test_a_sagemaker_archives_script_is_said_not_to_have_been_run(paths):
    lay_out(*paths)
    with Store(silent) as store:
        (model,) = store.find([Path(shutil.make_archive("model", "gztar", "top"))]).separate
    assert any("code/inference.py was not run" in note for note in model.notes) == ("inference" in paths[1])
