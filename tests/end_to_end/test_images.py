"""Images that are not shaped like the official one."""

import json

import pytest

from tests.support.models import model_path
from tests.support.running import XLA, assert_passes, cli, finding, run, the_failure, words
from tests.support.runtimes import tiny_image
from validator.image.scan import Scan

pytestmark = pytest.mark.engine

SERVE = "tensorflow_model_server --model_name=mine --model_base_path=/srv/mine"


def test_an_entrypoint_that_computes_its_ports_and_drops_arguments(derive):
    script = f"#!/bin/sh\nexec {SERVE} --port=$((9000 + 1)) --rest_api_port=$((9000 + 2))\n"
    image = derive("COPY start /start", 'ENTRYPOINT ["/start"]', files={"start": script})
    report = run("affine", image, flags=["--enable_batching"])
    assert "does not pass its arguments" in the_failure(report, "flags.effect").cause
    assert finding(report, "parity.protocols", "mine/1/serving_default").status == "pass"
    assert report.target.added == ()
    assert {(row.flag, row.source, row.effect) for row in report.flags} >= {
        ("--port=9001", "image", "effective")
    }


def test_a_fix_keeps_the_flags_of_the_images_cmd(derive):
    image = derive('ENTRYPOINT ["tensorflow_model_server"]', f"CMD {json.dumps(SERVE.split()[1:])}")
    report = run("jit", image, verify_fix=True)
    failure = the_failure(report, "xla.enabled")
    assert failure.fix_verified and failure.fix_command.endswith(f"--model_base_path=/srv/mine {XLA}")
    assert finding(report, "server.ports", "REST").status == "skip"


def test_a_baked_in_model_is_read_from_the_image_or_covered(derive):
    image = derive("COPY m /models/model/7", files={"m": model_path("affine") / "1"})
    baked = run(None, image)
    assert_passes(baked)
    assert finding(baked, "probe.answer").subject == "model/7/serving_default"
    covered = run(model_path("lookup") / "1", image)
    assert finding(covered, "probe.answer").subject == "model/1/serving_default"
    assert any("mounted over" in note for note in covered.target.notes)


def test_a_model_name_that_points_away_from_the_baked_in_model(derive):
    image = derive("COPY m /models/fraud", "ENV JAX_PLATFORMS=cuda", files={"m": model_path("affine")})
    report = run(None, image, verify_fix=True)
    failure = the_failure(report, "env.model")
    assert "MODEL_NAME=fraud" in failure.fix and failure.fix_verified
    assert "set by the image" in words(finding(report, "env.unread"))


def test_a_model_name_that_points_away_from_a_mounted_model(image):
    report = run(
        None, image, mounts=[f"{model_path('affine')}:/models/model"], env={"MODEL_NAME": "elsewhere"}
    )
    assert "MODEL_NAME=model" in the_failure(report, "env.model").fix


def test_an_image_with_no_model_and_none_given(image):
    assert "/models/model" in words(the_failure(run(None, image), "model.layout"))


def test_cuda_libraries_make_the_target_cuda(derive):
    report = run("affine", derive("COPY lib /usr/local/cuda/lib64/libcudart.so.12", files={"lib": "x"}))
    assert (report.target.platform, report.exit_code) == ("cuda", 3)
    assert "libcudart" in report.target.platform_reason
    assert "ptxas and libdevice" in finding(report, "platform.tools").summary


def test_an_illegal_instruction(docker_client):
    server = b"#!/bin/sh\n/bin/sh -c 'kill -ILL $$'\n"
    image = tiny_image(
        "illegal", {"bin/tensorflow_model_server": server}, Entrypoint=["/bin/tensorflow_model_server"]
    )
    assert "AVX" in words(the_failure(run("affine", image), "image.architecture"))


def test_a_wrong_architecture(docker_client):
    foreign = b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x02\x00\x16\x00" + bytes(200)
    image = tiny_image(
        "foreign",
        {"bin/tensorflow_model_server": foreign},
        shell=False,
        machine="s390x",
        Entrypoint=["/bin/tensorflow_model_server"],
    )
    assert "s390x" in words(the_failure(run("affine", image), "image.architecture"))


@pytest.mark.parametrize(
    "config", [{"Cmd": ["/bin/sh"]}, {"Entrypoint": ["/usr/bin/tensorflow_model_server"]}, {}]
)
def test_an_image_with_no_server(docker_client, config):
    report = run("affine", tiny_image(f"serverless{len(str(config))}", **config))
    assert [failure.id for failure in report.failures] == ["image.server"]


def test_inspect_shows_what_an_image_offers(image):
    outcome = cli("inspect", "--image", image, "--json", "-", "--", "--rest_api_enable_cors_support")
    assert outcome.code == 0
    assert outcome.report["platforms"]["cpu"] | {"evidence": 0} == {
        "compiler": "registered",
        "basis": "live",
        "enabled": False,
        "evidence": 0,
    }


def test_a_broken_image_hides_no_other(image, docker_client):
    broken = tiny_image("no-server", Cmd=["/bin/sh"])
    outcome = cli(
        "--model", model_path("affine"), "--image", image, "--image", broken, "--no-reference", "--json", "-"
    )
    assert (outcome.code, outcome.report["verdict"]) == (1, "fail")
    assert [(run["target"]["image"], run["exit_code"]) for run in outcome.report["runs"]] == [
        (image, 0),
        (broken, 1),
    ]


def test_build_validates_what_it_built(image, docker_client):
    tag = "validate-serving-derived:built"
    try:
        outcome = cli(
            "build",
            "--image",
            image,
            "--model",
            model_path("jit"),
            "--tag",
            tag,
            "--no-reference",
            "--json",
            "-",
            "--",
            XLA,
        )
    finally:
        docker_client.images.remove(tag, force=True)
    assert (outcome.code, outcome.report["outputs"]) == (0, [tag])
    assert {"flag": XLA, "source": "image", "effect": "effective"}.items() <= next(
        row for row in outcome.report["flags"] if row["flag"] == XLA
    ).items()


def test_a_definition_is_built_and_validated(image, tmp_path, monkeypatch):
    monkeypatch.setattr("validator.features.image.steps.scan_server", lambda *_: Scan())
    definition = tmp_path / "Dockerfile"
    definition.write_text(f"FROM {image}\nENV MODEL_NAME=built\n")
    assert finding(run("affine", definition=definition), "probe.answer").subject == "built/1/serving_default"
    definition.write_text(f"FROM {image}\nRUN echo no luck && exit 7\n")
    assert "no luck" in words(the_failure(run("affine", definition=definition), "image.build"))
