import os
from collections import Counter
from pathlib import Path

import docker
import pytest

from tests.support.cuda_images import built_stand_ins, cuda_image, cuda_image_without  # noqa: F401
from tests.support.engines import need
from validator.core.errors import UnavailableError
from validator.deployments.compose_config import compose_program

os.environ["NO_GCE_CHECK"] = "true"

ROOT = Path(__file__).resolve().parent.parent
# Almost every test in these starts a server, a framework or a build.
SLOW = ("tests/end_to_end/", "tests/workers/", "tests/commands/test_backends.py", "tests/test_wheel.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark tests by their fixtures and their place, so that the quick tests never use an engine."""
    for item in items:
        if "cuda_image" in item.fixturenames:
            item.add_marker("cuda")
        if "docker_client" in item.fixturenames:
            item.add_marker("engine")
        if item.get_closest_marker("engine") or item.nodeid.startswith(SLOW):
            item.add_marker("slow")


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where `-rs` would print hundreds."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Keep the tests out of the developer's cache, and out of the CI job's own annotations."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VALIDATE_SERVING_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "FORCE_COLOR"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def recordings():
    """The folder of what real servers did, and of the models that they served."""
    return ROOT / "tests" / "recordings"


@pytest.fixture(scope="session")
def docker_client():
    try:
        client = docker.from_env()
        client.ping()
    except (docker.errors.DockerException, OSError) as error:
        need(False, f"no Docker daemon: {error}")
    yield client
    client.close()


@pytest.fixture(scope="session")
def image(docker_client):
    """Any TF Serving image for the CPU; by default the one that containers/test-server builds."""
    name = os.environ.get("VALIDATE_SERVING_TEST_IMAGE", "validate-serving-test:latest")
    need(docker_client.images.list(name), f"no image {name}: run containers/test-server/build.sh")
    return name


@pytest.fixture(scope="session")
def compose():
    """The command of Docker Compose."""
    try:
        return compose_program()
    except UnavailableError as error:
        need(False, error.summary)
