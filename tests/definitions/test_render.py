import re
from pathlib import Path

import pytest

from tests.conftest import ROOT
from validator.core.deployment import Mount
from validator.core.errors import UsageError
from validator.definitions.base import Base
from validator.definitions.contents import contents_of
from validator.definitions.reading import base_images, format_of
from validator.definitions.render import render
from validator.definitions.spec import Spec

BASE = "tensorflow/serving:2.19.1"
READY_MADE = {
    "cpu": Spec(BASE, flags=("--xla_cpu_compilation_enabled=true",)),
    "gpu": Spec(f"{BASE}-gpu", flags=("--xla_gpu_compilation_enabled=true",)),
}


@pytest.mark.parametrize("device", READY_MADE)
@pytest.mark.parametrize(("format", "name"), [("docker", "Dockerfile"), ("singularity", "Singularity.def")])
def test_ready_made_definitions_are_what_the_templates_give(device, format, name):
    assert (ROOT / "containers" / device / name).read_text() == render(READY_MADE[device], format)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": {"A": "one\n%post"}}, "The value of A contains a line break"),
        ({"env": {"A": "one\rtwo"}}, "line break"),
        ({"env": {"A": "caf\udce9"}}, r"the character '\udce9'"),
        ({"env": {"A B": "1"}}, "cannot be the name of a variable"),
        ({"env": {"A\n": "1"}}, "cannot be the name of a variable"),
        ({"flags": ("--x=\nRUN id",)}, "The server flag '--x' contains a line break"),
        ({"flags": ("--model_config_file=nowhere.txt",)}, "no such file"),
        ({"model_name": "../x"}, "cannot be a model's name"),
        ({"model_name": ".."}, "cannot be a model's name"),
        ({"model_name": "$HOME"}, "cannot be a model's name"),
        ({"model_name": "a", "env": {"MODEL_NAME": "b"}}, "named both"),
        ({"apt": ("curl; id",)}, "not an apt package"),
        ({"apt": ("-oDebug=1",)}, "not an apt package"),
        ({"cuda_tools": "latest"}, "not a CUDA version"),
        ({"base": "a\nRUN id"}, "cannot be a base image"),
        ({"base": "./a{{ b }}.sif"}, "cannot be a base image"),
        ({"base": ""}, "cannot be a base image"),
        ({"files": (Mount(Path("nowhere"), "/a"),)}, "no such file or folder"),
        ({"files": (Mount(Path("batching.txt"), "relative"),)}, "Cannot copy to 'relative'"),
        ({"files": (Mount(Path("batching.txt"), "/$HOME"),)}, "Cannot copy to '/$HOME'"),
        ({"model": Path("my model"), "flags": ("--model_base_path=gs://b/m",)}, "Cannot copy to 'gs:"),
    ],
)
@pytest.mark.parametrize("format", ["docker", "singularity"])
def test_what_cannot_be_written_is_refused(settings, message, format):
    with pytest.raises(UsageError, match=re.escape(message)):
        render(Spec(**{"base": BASE, **settings}), format)


@pytest.mark.parametrize(
    ("settings", "target"),
    [
        ({}, "/models/model/3"),
        ({"model": Path("my model/3/saved_model.pb"), "model_name": "bart"}, "/models/bart/3"),
        ({"env": {"MODEL_NAME": "a", "MODEL_BASE_PATH": "/srv/"}}, "/srv/a/3"),
        ({"flags": ("--model_base_path=/here",)}, "/here/3"),
    ],
)
def test_the_model_goes_where_the_server_will_look(settings, target):
    [copy] = contents_of(Spec(BASE, **{"model": Path("my model"), **settings})).copies
    assert copy.target == target


def test_only_local_files_in_flags_are_copied():
    given = Mount(Path("batching.txt"), "/etc/")
    flags = (
        "--batching_parameters_file=batching.txt",
        "--model_config_file=/in/the/image",
        "--platform_config_file=gs://bucket/config",
        "--monitoring_config_file=/etc/batching.txt",
    )
    planned = contents_of(Spec(BASE, flags=flags, files=(given,)))
    copy = "/etc/tensorflow-serving/batching_parameters.pbtxt"
    assert [c.target for c in planned.copies] == ["/etc/batching.txt", copy]
    assert planned.command[-5:] == (f"--batching_parameters_file={copy}", *flags[1:], '"$@"')


def test_the_users_ports_replace_the_defaults():
    text = render(Spec(BASE, flags=("--port=9000", "--rest_api_port=0")), "docker")
    assert "EXPOSE 9000\n" in text
    assert "850" not in text


@pytest.mark.parametrize(
    ("text", "bootstrap", "name"),
    [
        (BASE, "docker", BASE),
        (f"docker://{BASE}", "docker", BASE),
        ("docker:28", "docker", "docker:28"),
        ("docker-daemon:host:5000/mine", "docker-daemon", "host:5000/mine:latest"),
        ("docker-archive:my image.tar", "docker-archive", "my image.tar"),
        ("images/base.sif", "localimage", "images/base.sif"),
    ],
)
def test_base_images(text, bootstrap, name):
    assert Base.parse(text) == Base(bootstrap, name)


def test_a_dockerfile_cannot_start_from_a_sif():
    with pytest.raises(UsageError, match="A Dockerfile cannot start from"):
        render(Spec("base.sif"), "docker")


def test_a_template_may_extend_ours(workdir):
    template = workdir / "mine.j2"
    source = (
        '{% extends "Singularity.def.j2" %}\r\n{% block setup %}\r\n    echo {{ model_name | shell }}\r\n'
    )
    template.write_bytes((source + "{% endblock %}").encode("utf-16"))
    assert "\n%post\n    echo 'a b'\n" in render(Spec(BASE, model_name="a b"), "singularity", template)


@pytest.mark.parametrize(
    ("source", "message", "fix"),
    [
        ("FROM x\n\n{{ bsae }}", "line 3: 'bsae' is undefined", "Did you mean base?"),
        ("FROM x\n{{ VERSION | shell }}", "line 2: 'VERSION' is undefined", "{% raw %}"),
        ("{{ env.NOPE }}", "line 1: 'dict object' has no attribute 'NOPE'", "The names are"),
        ("\n", "it is empty", ""),
        ("FROM x\n{% if %}", "line 2: Expected an expression", ""),
        ("FROM x\n{{ base | nope }}", "line 2: No filter named 'nope'", ""),
        ("\n{{ base.__class__ }}", "line 2: access to attribute '__class__'", ""),
        ("{% include '../pyproject.toml' %}", "only Dockerfile.j2 and Singularity.def.j2", ""),
        ("\n\n{{ 1 // ports.count('x') }}", "line 3: integer division", ""),
    ],
)
def test_faults_in_a_template_are_located(workdir, source, message, fix):
    (workdir / "mine.j2").write_text(source)
    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        render(Spec(BASE), "docker", workdir / "mine.j2")
    assert fix in (caught.value.fix or "")


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("# syntax=x\n\n  from a\n", "docker"),
        ("ARG A=b\nFROM $A\nRUN cat <<E\nBootstrap: docker\nE\n", "docker"),
        ("# mine\nBootStrap : docker\nFrom: a\n", "singularity"),
        ("From : a\nBootstrap: docker\n", "singularity"),
    ],
)
def test_the_content_tells_the_format(text, format):
    assert format_of(text, Path("any")) == format


@pytest.mark.parametrize("text", ["", "# nothing\n", "services:\n  a: {}\n", "From: a\n"])
def test_other_files_are_no_definitions(text):
    with pytest.raises(UsageError, match="neither a Dockerfile nor"):
        format_of(text, Path("any"))


def test_base_images_leave_out_stages_and_what_only_a_build_can_tell():
    dockerfile = """ARG V="2.19.1"
ARG UNSET
FROM \\
  # a comment
  tensorflow/serving:${V} AS Server
RUN python3 <<'END'
from os import path
END
from server
FROM --platform=$BUILDPLATFORM golang AS tools
FROM tools
FROM ${UNSET}
FROM ${UNSET:-debian}
FROM scratch
"""
    assert list(base_images(dockerfile, {})) == [BASE, "debian"]
