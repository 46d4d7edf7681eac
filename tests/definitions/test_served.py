"""One spec, built in both formats on a serving image, serves the same."""

import socket
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import requests

from tests.definitions.conftest import build_spec, built
from tests.support.models import model_path
from tests.support.runtimes import Target, on_engine
from validator.core.deadline import Deadline
from validator.definitions.render import render
from validator.definitions.spec import Spec
from validator.runtimes.interface import Launch

pytestmark = pytest.mark.engine


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        return one.getsockname()[1], two.getsockname()[1]


def behaviour(target):
    """A prediction, and whether the metrics are where the copied file says."""
    grpc, rest = free_ports()
    launch, deadline = Launch((f"--port={grpc}", f"--rest_api_port={rest}"), ports=(rest,)), Deadline(180)
    with (
        target.prepared() as (runtime, _),
        runtime.start(launch, deadline) as server,
        requests.Session() as http,
    ):
        http.trust_env = False
        while server.exit() is None:
            if address := server.address(rest):
                url = "http://{}:{}".format(*address)
                with suppress(requests.ConnectionError):
                    reply = http.post(f"{url}/v1/models/scaled:predict", json={"instances": [[2, 2, 2]]})
                    return reply.json(), http.get(f"{url}/own-metrics").status_code
            deadline.sleep(0.1)
        pytest.fail("\n".join(server.new_lines()))


def test_both_formats_serve_the_same(image, tag):
    Path("monitoring.txt").write_text('prometheus_config { enable: true path: "/own-metrics" }')
    spec = Spec(image, model_path("affine"), "scaled", flags=("--monitoring_config_file=monitoring.txt",))
    expected = ({"predictions": [[3, 4, 6]]}, 200)
    assert behaviour(Target("docker", build_spec(spec, tag=tag))) == expected

    converted = replace(spec, base=on_engine("apptainer", image).image)  # once, for all the tests
    Path("serving.def").write_text(render(converted, "singularity"))
    with built(Path("serving.def")) as sandbox:
        assert behaviour(Target("apptainer", sandbox)) == expected
