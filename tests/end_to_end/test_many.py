"""Several models, several images, and models as they are stored, on a server."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.models import model_path
from tests.support.running import (
    XLA,
    assert_passes,
    copy_of,
    finding,
    found,
    run,
    the_failure,
    write_models_config,
)
from validator import validate
from validator.features.reference import steps as reference
from validator.runtimes.docker.runtime import DockerRuntime

pytestmark = pytest.mark.engine


def run_all(model, image, **options):
    return validate(model, image, **{"reference": False, "verify_fix": False} | options)


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def test_each_model_has_a_server_and_they_share_the_canaries_and_the_reference(image, monkeypatch):
    for name in ("jit", "tf1_other_words", "tf1_words"):
        copy_of(name, Path("models", name))
    Path("models/failed/1").mkdir(parents=True)
    launches = counting(monkeypatch, DockerRuntime, "start")
    references = counting(monkeypatch, reference, "start_reference")
    result = run_all("models", image, reference=True)
    failed, jit, *sound = result.runs
    the_failure(failed, "model.layout")
    the_failure(jit, "xla.enabled")
    for report in sound:  # one process loaded both, and kept their tables apart
        assert (report.exit_code, finding(report, "parity.reference").status) == (0, "pass")
        assert (report.platforms["cpu"].basis, report.platforms["cpu"].enabled) == ("live", False)
    assert (result.exit_code, len(launches), len(references)) == (1, 3 + 1, 1)


def test_a_config_files_models_that_stop_the_server_hide_no_other(image, tmp_path):
    models = {name: copy_of(name, tmp_path / name) for name in ("affine", "jit", "lookup")}
    (models["lookup"] / "1/assets/vocab.txt").unlink()
    config = write_models_config(tmp_path / "models.config", {**models, "absent": "/models/absent"})
    report = run(None, image, flags=[config], ignore=["model", "xla"])
    verdicts = {row.name: row.verdict for row in report.models}
    assert verdicts == {"absent": "fail", "affine": "pass", "jit": "fail", "lookup": "fail"}
    assert found(report, "fail") == ["model.assets", "model.layout", "xla.enabled"]
    assert finding(report, "server.ready").status == "skip"
    assert report.exit_code == 3  # the real server would not start, whatever is ignored


def test_repeated_models_are_those_of_a_config_file(image, tmp_path):
    shutil.make_archive("words", "gztar", model_path("lookup"))
    config = write_models_config(tmp_path / "models.config", {"jit": "/models/jit", "words": "/models/words"})
    report = run_all([model_path("jit"), "words.tar.gz"], image, flags=[config, XLA])
    assert [(row.name, row.verdict) for row in report.models] == [("jit", "pass"), ("words", "pass")]


def test_a_model_further_down_warns_and_a_mount_of_its_folder_fails(image, tmp_path):
    shutil.copytree(model_path("affine") / "1", "run/artifacts/data/model")
    shutil.make_archive("m", "zip", "run")
    report = run(Path("m.zip"), image)
    assert_passes(report, ["model.layout"])
    assert "m.zip/data/model" in finding(report, "model.layout").fix
    for target in ("/models/model", "/models/model/1"):
        the_failure(run(Path("run"), image, mounts=[f"{tmp_path}/run:{target}"]), "model.layout")


def test_another_image_gets_the_same_requests(image):
    Path("rows.json").write_text(json.dumps({"instances": [[0.5] * 64] * 3}))
    first, second = run_all(model_path("close_labels"), [image, image], inputs="rows.json", strict=True).runs
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert "parity.images" not in {check.id for check in first.checks}
    yours, invented = finding(second, "parity.images").evidence
    assert yours == "0 of 3 labels changed on your requests" and invented.startswith("0 of ")


def test_labels_that_bfloat16_changes_are_counted(image, derive):
    lower = derive('ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh", "--mixed_precision=bfloat16"]')
    _, second = run_all(model_path("close_labels"), [image, lower]).runs
    changed = finding(second, "parity.images")
    if second.verdict != "pass" or changed.status == "pass":
        pytest.skip("this server, or this CPU, does not compute in bfloat16")
    count, _, total = changed.summary.split(": ")[-1].replace(",", "").split()[:3]
    assert changed.status == "warn" and 0 < int(count) < int(total) / 20


def test_no_run_line_names_what_is_removed_after_the_run(image):
    shutil.make_archive("jit", "gztar", model_path("jit"))
    Path("Dockerfile").write_text(f"FROM {image}")
    packed = run(Path("jit.tar.gz"), image)
    built = run("jit", definition="Dockerfile", pull="never")
    for report in (packed, built):
        failure = the_failure(report, "xla.enabled")
        assert XLA in failure.fix and failure.fix_command is None
