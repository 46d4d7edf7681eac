"""Getting images, and images that are out of the ordinary."""

import uuid
from dataclasses import replace

import pytest

from tests.runtimes.registry import running_registry
from tests.runtimes.support import fetch, free_port, target_for, tool
from tests.support.runtimes import Target, busybox, on_engine, tiny_image
from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, UnavailableError, UsageError
from validator.runtimes.interface import Launch

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("docker_client")]


@pytest.mark.parametrize("engine", ["docker", "apptainer"])
def test_pull_policies(engine, docker_client):
    said, pulled = [], set()
    first, second = uuid.uuid4().hex, uuid.uuid4().hex

    def printed(target, pull):
        with target.prepared(pull, said.append) as (runtime, info):
            pulled.add(info.digest)
            return runtime.run_once(Launch(), Deadline(60)).stdout.strip()

    with running_registry() as registry:
        target = replace(
            target_for(engine), image=f"docker://{registry.image}", env={"APPTAINER_NO_HTTPS": "1"}
        )
        try:
            with pytest.raises(UnavailableError, match="manifest unknown"):
                printed(target, "missing")
            registry.publish(first)
            with pytest.raises(UnavailableError, match="--pull is never"):
                printed(target, "never")
            assert printed(target, "missing") == first
            assert registry.image in said[-1]
            registry.publish(second)
            assert printed(target, "missing") == first
            assert printed(target, "always") == second
            assert len(pulled) == 2
        finally:
            for digest in pulled if engine == "docker" else ():
                docker_client.images.remove(digest, force=True)


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("manifest unknown", "Check the name"),
        ("You have reached your pull rate limit.", "limits pulls"),
        ("write /var/lib/docker/tmp/GetImageBlob1: no space left on device", "Free some space"),
        ("potentially insufficient UIDs or GIDs available in user namespace", "--runtime apptainer"),
        ("processing tar file(lsetxattr /: operation not supported)", "--runtime apptainer"),
    ],
)
def test_a_failed_pull_gets_the_fix_for_its_reason(message, fix):
    """The registry says the words, which the engine hands on as it would its own."""
    with running_registry() as registry:
        registry.refusal = (404, "MANIFEST_UNKNOWN", message)
        with pytest.raises(UnavailableError) as caught, Target("docker", registry.image).prepared("missing"):
            pass
    assert fix in caught.value.fix


def test_a_missing_credential_helper_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"credsStore": "no-such.exe"}')
    with running_registry() as registry:
        target = Target("docker", registry.image, {"DOCKER_CONFIG": str(tmp_path)})
        with (
            pytest.raises(UnavailableError, match=r"credential helpers.*no-such"),
            target.prepared("missing"),
        ):
            pass


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_malformed_reference_is_misuse(engine):
    with (
        pytest.raises(UsageError, match="not an image reference"),
        replace(target_for(engine), image="localhost/Upper Case::1").prepared("missing"),
    ):
        pass


@pytest.mark.parametrize("engine", ["docker", "podman", "apptainer-sif"])
def test_an_image_needs_no_shell(engine):
    image = tiny_image("no-shell", {"www/index.html": b"served"}, shell=False)
    with on_engine(engine, image).prepared() as (runtime, _):
        port = free_port()
        launch = tool(runtime, "httpd", "-f", "-p", str(port), "-h", "/www", ports=(port,))
        with runtime.start(launch, Deadline(60)) as instance:
            assert fetch(instance, port) == b"served"
        with pytest.raises(BrokenError, match="neither an entrypoint nor a command"):
            runtime.run_once(Launch(), Deadline(60))


@pytest.mark.parametrize("engine", ["process", "docker", "podman", "apptainer"])
def test_a_program_for_another_machine_says_so(engine, tmp_path):
    program = bytearray(busybox().read_bytes())
    program[18:20] = b"\x02\x00"  # the ELF header's machine: SPARC
    if engine == "process":
        (tmp_path / "server").write_bytes(program)
        (tmp_path / "server").chmod(0o755)
        target = Target("process", str(tmp_path / "server"))
    else:
        target = on_engine(engine, tiny_image("foreign", {"server": bytes(program)}, Entrypoint=["/server"]))
    with target.prepared() as (runtime, _):
        try:
            done = runtime.run_once(Launch(), Deadline(60))
        except BrokenError as error:
            assert "exec format error" in error.message or "sparc" in error.message.lower()
        else:
            assert done.exit.code != 0
            assert "exec format error" in done.stderr
