import os
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.definitions.conftest import build_spec, built
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.definitions.spec import Spec
from validator.runtimes.select import select_engine

pytestmark = pytest.mark.engine


@pytest.fixture(autouse=True)
def no_temporary_files_are_left(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield
    assert list(folder.glob("validate-serving.*")) == []


class Trace:
    """A label for a Dockerfile, by which whatever its build leaves can be found."""

    def __init__(self):
        self.label = f"trace={uuid.uuid4().hex}"

    def dockerfile(self, base, *lines):
        Path("Dockerfile").write_text("\n".join((f"FROM {base}", f"LABEL {self.label}", *lines, "")))
        return Path("Dockerfile")

    def left(self, runtime="docker"):
        with select_engine(runtime) as engine:
            filters = {"label": self.label}
            return engine.api.images(all=True, filters=filters) + engine.api.containers(
                all=True, filters=filters
            )


@pytest.fixture
def trace():
    return Trace()


@pytest.fixture(params=["classic", "buildkit", "podman"])
def builder(request):
    """A runtime, and a base image that it has."""
    if request.param == "podman":
        return "podman", request.getfixturevalue("tiny_on_podman")
    request.getfixturevalue(request.param)
    return "docker", request.getfixturevalue("tiny")


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_dockerfile_is_built_in_its_folder_and_then_removed(builder, trace, workdir, monkeypatch):
    runtime, base = builder
    text = f"FROM {base} AS first\nLABEL {trace.label}\n"
    text += f"FROM {base}\nLABEL b=c {trace.label}\nCOPY . \\\n /opt/\n"
    Path("serving.def").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))  # as Notepad might
    Path(".dockerignore").write_bytes(b"\xef\xbb\xbfmy model\r\n# a comment\r\n*.def\r\n.dockerignore\r\n")
    monkeypatch.chdir("/")
    steps = []
    with built(workdir / "serving.def", runtime=runtime, progress=steps.append) as image:
        assert (
            output_of(runtime, "run", "--rm", "--network=none", image, "ls", "-A", "/opt") == "batching.txt\n"
        )
    assert any("COPY ." in step for step in steps)
    assert trace.left(runtime) == []


def test_a_failed_build_names_the_step_and_leaves_nothing(builder, trace):
    runtime, base = builder
    definition = trace.dockerfile(base, "RUN echo $((40 + 1))", "RUN echo $((40 + 2)) >&2; exit 7")
    with pytest.raises(BrokenError) as caught, built(definition, runtime=runtime):
        pass
    first, *output = map(str.strip, caught.value.message.splitlines())
    assert "RUN echo $((40 + 2))" in first
    assert "42" in output
    assert "41" not in output
    assert trace.left(runtime) == []


def test_a_dockerfile_that_does_not_parse(builder, trace):
    runtime, base = builder
    with (
        pytest.raises(BrokenError, match=r"(?i)rnu"),
        built(trace.dockerfile(base, "RNU true"), runtime=runtime),
    ):
        pass


def test_an_interrupted_build_leaves_nothing(builder, trace):
    runtime, base = builder

    def interrupt(step):
        if "sleep" in step:
            signal.setitimer(signal.ITIMER_REAL, 1)

    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    definition = trace.dockerfile(base, "RUN sleep 100")
    try:
        with pytest.raises(KeyboardInterrupt), built(definition, runtime=runtime, progress=interrupt):
            pass
    finally:
        signal.signal(signal.SIGALRM, before)
    assert trace.left(runtime) == []


def test_the_next_build_removes_the_image_of_a_killed_run(tiny, trace, classic):
    script = (
        "import os, pathlib; from validator.definitions.build import built\n"
        "with built(pathlib.Path('Dockerfile'), pull='never'): os.kill(os.getpid(), 9)"
    )
    trace.dockerfile(tiny)
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    with built(Trace().dockerfile(tiny)) as live, built(Trace().dockerfile(tiny)):
        assert trace.left() == []
        assert output_of("docker", "run", "--rm", live, "ls", "/bin/sh") == "/bin/sh\n"


def test_buildkit_syntax(tiny, trace, buildkit, monkeypatch):
    definition = trace.dockerfile(tiny, "COPY --chmod=751 batching.txt /b")
    with built(definition) as image:
        assert output_of("docker", "run", "--rm", image, "stat", "-c", "%a", "/b") == "751\n"
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")
    with pytest.raises(BrokenError) as caught, built(definition):
        pass
    assert "buildx" in caught.value.fix


@pytest.mark.parametrize("way", ["classic", "buildkit"])
def test_a_template_may_copy_files_of_the_working_directory(tiny, tag, way, request):
    request.getfixturevalue(way)
    template = Path("mine.j2")
    template.write_text('{% extends "Dockerfile.j2" %}{% block setup %}COPY batching.txt /b\n{% endblock %}')
    build_spec(Spec(tiny, Path("my model")), tag=tag, template=template)
    files = ("/b", "/models/model/3/saved_model.pb")
    assert output_of("docker", "run", "--rm", "--entrypoint=cat", tag, *files) == "batchesgraph"


def test_a_failed_sif_build_keeps_the_old_file(tiny, apptainer, workdir):
    Path("old.sif").write_text("old")
    Path("mine.j2").write_text("Bootstrap: {{ bootstrap }}\nFrom: {{ base }}\n%setup\n  ls /no/such/file\n")
    before = set(workdir.iterdir())
    with pytest.raises(BrokenError, match=r"(?s)failed at `ls /no/such/file`.*No such file"):
        build_spec(Spec(tiny), output=Path("old.sif"), template=Path("mine.j2"))
    assert set(workdir.iterdir()) == before
    assert Path("old.sif").read_text() == "old"


def test_a_definition_is_built_in_its_folder_and_then_removed(tiny, apptainer, workdir, monkeypatch):
    text = f"Bootstrap: docker-daemon\r\nFrom: {tiny}\r\n%files\r\n batching.txt /b\r\n"
    Path("Dockerfile").write_bytes(text.encode("utf-8-sig"))
    monkeypatch.chdir("/")
    with built(workdir / "Dockerfile") as image:
        assert Path(image, "b").read_text() == "batches"
    assert not Path(image).exists()


def test_an_interrupted_definition_leaves_nothing(tiny, apptainer):
    def interrupt(step):
        if "sleep" in step:
            raise KeyboardInterrupt

    Path("a.def").write_text(f"Bootstrap: docker-daemon\nFrom: {tiny}\n%setup\n echo $$ > pid\n sleep 100\n")
    with pytest.raises(KeyboardInterrupt), built(Path("a.def"), progress=interrupt):
        pass
    status = Path("/proc", Path("pid").read_text().strip(), "status")
    assert not status.exists() or "zombie" in status.read_text()


def test_a_base_that_is_not_to_be_had_is_no_fault_of_the_definition(docker_client, apptainer, tag):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        spec = Spec(f"127.0.0.1:{closed.getsockname()[1]}/absent:1")
        with pytest.raises(UnavailableError, match="Cannot pull"):
            build_spec(spec, tag=tag, pull="missing")
        with pytest.raises(UnavailableError, match="connection refused"):
            build_spec(spec, output=Path("a.sif"), pull="missing")
        for target in ({"tag": tag}, {"output": Path("a.sif")}):
            with pytest.raises(UnavailableError, match="--pull is never"):
                build_spec(spec, **target)


def test_no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(UnavailableError, match="Cannot reach Docker"):
        build_spec(Spec("a"), tag="b")
    with pytest.raises(UnavailableError, match="Neither apptainer nor singularity"):
        build_spec(Spec("a"), output=Path("b.sif"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --tag"),
        ({"tag": "a", "output": Path("a.sif")}, "either --tag"),
        ({"tag": "Upper"}, "cannot be an image's name"),
        ({"tag": "a", "runtime": "apptainer"}, "needs Docker or Podman"),
        ({"output": Path("a.sif"), "runtime": "docker"}, "cannot build a Singularity image"),
        ({"output": Path("my model")}, "not a file"),
    ],
)
def test_misuse(options, message):
    with pytest.raises(UsageError, match=message):
        build_spec(Spec("a"), **options)


@pytest.mark.parametrize(("target", "message"), [("nowhere", "No such file"), ("..", "already being copied")])
def test_links_that_cannot_be_followed(tiny, tag, target, message):
    Path("my model/3/link").symlink_to(target)
    with pytest.raises(UsageError, match=message):
        build_spec(Spec(tiny, Path("my model")), tag=tag)


def test_arguments_target_and_a_context_elsewhere(builder, workdir):
    runtime, base = builder
    definition = workdir / "docker/Dockerfile"
    definition.parent.mkdir()
    stages = ("ARG BASE", "FROM $BASE AS wanted", "ARG NAME", "ENV NAME=$NAME", "COPY batching.txt /")
    definition.write_text("\n".join((*stages, "FROM localhost/never-fetched", "")))
    given = {"runtime": runtime, "arguments": {"BASE": base, "NAME": "a $b, c"}, "target": "wanted"}
    with built(definition, **given) as image, select_engine(runtime) as engine:
        assert "NAME=a $b, c" in engine.api.inspect_image(image)["Config"]["Env"]
    for wrong, option in (({"folder": definition.parent}, "context"), ({"arguments": {}}, "arg")):
        with pytest.raises(BrokenError) as caught, built(definition, **given | wrong):
            pass
        assert f"--build-{option}" in caught.value.fix, caught.value.message
