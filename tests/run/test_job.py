"""Several models and images: what is settled before any server starts."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import replay
from tests.support.models import model_path
from tests.support.running import cli, copy_of, finding
from validator import Comparison, Report, UsageError, validate
from validator.core.deployment import Deployment, Mount, Resources
from validator.core.options import Options
from validator.features.gpu.target import choose_platform
from validator.features.side_by_side import servers_at_once

ROWS, WORDS = {"instances": [[1.0, 2.0, 3.0]]}, {"instances": ["red"]}


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Three models, on an engine that cannot be reached: each run ends once its files have been read."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-daemon.sock")
    for name, source in {"a": "affine", "b": "affine", "words": "lookup"}.items():
        copy_of(source, Path("models", name))

    def run(model="models", files=None, **options):
        for name, content in (files or {}).items():
            Path(name).write_text(json.dumps(content))
        return validate(model, "any:image", runtime="docker", **options)

    return run


def test_one_model_gives_a_report_and_several_a_comparison(job):
    assert isinstance(job("models/a"), Report) and isinstance(job(["models/a"]), Report)
    for result in (job(), job(["models/a", "models/b", "models/words"])):
        assert isinstance(result, Comparison)
        assert [run.target.model for run in result.runs] == ["models/a", "models/b", "models/words"]
    with pytest.raises(UsageError, match="Bad model: it is empty"):
        job([])


def test_the_option_and_the_key_repeat(job):
    Path("models/b/1/saved_model.pb").write_bytes(b"")
    Path("own.toml").write_text('model = ["models/b", "models/a"]')
    for words in (["--model", "models/b", "--model", "models/a"], ["--config", "own.toml"]):
        outcome = cli(*words, "--image", "any:image", "--runtime", "docker", "--json", "-")
        assert (outcome.code, [run["verdict"] for run in outcome.report["runs"]]) == (
            1,
            ["fail", "unverified"],
        )
    assert "takes one --model" in cli("inspect", "--model", "models/a", "--model", "models/b").stderr


def answered(request, **more):
    return {**request, "predictions": [[2.5, 4.0, 8.0]] if request is ROWS else [0], **more}


@pytest.mark.parametrize(
    ("option", "files", "counts"),
    [
        ("inputs", {"r.json": ROWS}, [1, 1, 0]),
        ("inputs", {"r.json": ROWS, "w.json": [WORDS, WORDS]}, [1, 1, 2]),
        ("inputs", {"b.json": ROWS}, [0, 1, 0]),
        ("expect", {"r.json": answered(ROWS)}, [1, 1, 0]),
        ("expect", {"a.expected.json": answered(ROWS)}, [1, 0, 0]),
        (
            "expect",
            {"r.json": [answered(ROWS, model_name="b"), answered(WORDS, model_name="words")]},
            [0, 1, 1],
        ),
    ],
)
def test_which_models_get_a_file(job, option, files, counts):
    rows = [run.models[0] for run in job(files=files, **{option: list(files)}).runs]
    assert [row.inputs if option == "inputs" else row.expected for row in rows] == counts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "r.json", "files": {"r.json": {"instances": [[1.0]]}}}, "fits none of the models"),
        ({"signatures": ["serving_default", "absent"]}, "no signature 'absent'"),
        ({"write_warmup": "warmup"}, "one model at a time"),
        ({"write_expected": "expected.json"}, "one model at a time"),
    ],
)
def test_misuse(job, options, message):
    with pytest.raises(UsageError, match=message):
        job(**options)


def test_what_is_wrong_for_one_model_hides_no_other(job):
    Path("cut.zip").write_bytes(b"PK\x03\x04")
    *sound, words, cut = job(["models", "cut.zip"], {"words.json": ROWS}, inputs="words.json").runs
    assert all(finding(run, "model.format").status == "pass" for run in sound)
    assert "words.json" in finding(words, "model.format").summary
    assert "cut.zip is damaged" in finding(cut, "model.format").summary
    assert (words.exit_code, cut.exit_code) == (3, 3)


def test_a_damaged_archive_and_an_empty_folder_beside_one_model_fail(job):
    copy_of("affine", Path("few/a"))
    Path("few/cut.zip").write_bytes(b"PK\x03\x04")
    Path("few/empty").mkdir()
    assert [run.verdict for run in job("few").runs] == ["unverified", "fail", "fail"]


def test_a_model_that_no_longer_fits_a_shared_file_is_named(job):
    copy_of("close_labels", Path("models/wider"))  # its input is x too
    with pytest.raises(UsageError, match=r"r.json fits a, but not the similar model wider"):
        job(files={"r.json": answered(ROWS)}, expect="r.json")
    runs = job(files={"a.json": answered(ROWS)}, expect="a.json").runs
    assert [run.models[0].expected for run in runs] == [1, 0, 0, 0]


def test_a_baseline_with_no_successor_is_misuse(job):
    copy_of("affine", Path("production/retired"))
    with pytest.raises(UsageError, match="No model under test succeeds retired"):
        job(baseline="production")
    copy_of("affine", Path("production/a"))
    copy_of("affine", Path("few/a"))
    for models in ("models", "few"):
        with pytest.raises(UsageError, match="No model under test succeeds retired"):
            job(models, baseline="production")
    assert finding(job("models/a", baseline="production"), "model.baseline").status == "pass"
    shutil.rmtree("production/retired")
    compared = [
        any(check.id == "model.baseline" for check in run.checks) for run in job(baseline="production").runs
    ]
    assert compared == [True, False, False]


def test_baselines_go_by_name(job):
    copy_of("affine", Path("production/words"))
    copy_of("affine", Path("production/a"))
    shutil.make_archive("old", "zip", model_path("affine"))

    def statuses(baseline):
        runs = job(baseline=baseline).runs
        return [[check.status for check in run.checks if check.id == "model.baseline"] for run in runs]

    assert statuses("production") == [["pass"], [], ["fail"]]
    assert statuses("production/a") == [["pass"], [], []]
    assert statuses("old.zip") == [["pass"], ["pass"], ["fail"]]


@pytest.mark.parametrize(
    ("runtime", "change", "count"),
    [
        ("docker", {}, 5),
        ("docker", {"bytes": 500 << 20}, 3),
        ("docker", {"bytes": 2 << 30}, 1),
        ("kubernetes", {}, 8),
        ("apptainer", {"flags": ("--port=9000",)}, 1),
        ("docker", {"flags": ("--port=9000",)}, 5),
        ("docker", {"deployment": Deployment(resources=Resources(gpus="all"))}, 1),
        ("kubernetes", {"template": Resources(gpus="1")}, 1),
        ("docker", {"deployment": Deployment(mounts=(Mount(Path("logs"), "/logs", read_only=False),))}, 1),
        ("kubernetes", {"options": Options(max_latency_ms=5)}, 1),
    ],
)
def test_how_many_servers_run_at_once(recordings, monkeypatch, runtime, change, count):
    monkeypatch.setattr("validator.features.side_by_side.bytes_on_disk", lambda _: change.get("bytes", 1))
    facts = replay.facts_of(recordings, "xla_jit_on")
    facts = facts.including(change.get("deployment"), change.get("options"))
    info = replace(facts.image.info, resources=change.get("template", Resources()))
    image = replace(
        facts.image, info=info, command=replace(facts.image.command, flags=change.get("flags", ()))
    )
    engine = SimpleNamespace(name=runtime, shares_network=runtime == "apptainer", shares_files=False)
    facts = facts.including(image, choose_platform(facts.deployment, image))
    assert servers_at_once(SimpleNamespace(runtime=engine), [facts]) == count
