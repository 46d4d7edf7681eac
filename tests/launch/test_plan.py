from pathlib import Path

import pytest

from tests.launch.conftest import STOCK
from validator.core.deployment import Cluster, Deployment, Mount
from validator.launch.plan import plain_launch, plan_launch
from validator.launch.record import Ports
from validator.runtimes.interface import Claim

RETRIES, METRICS = "--max_num_load_retries", "--monitoring_config_file"
PAGE = "/monitoring/prometheus/metrics"


@pytest.fixture
def model(saved, tmp_path):
    saved("m/1")
    return tmp_path / "m"


def names(flags):
    return [flag.partition("=")[0] for flag in flags]


@pytest.mark.parametrize(
    ("flags", "image", "added"),
    [
        ([], {}, [RETRIES, METRICS]),
        ([f"{RETRIES}=3"], {}, [METRICS]),
        ([f"{METRICS}=/theirs"], {}, [RETRIES]),
        (["--rest_api_port=0"], {}, [RETRIES]),
        ([], {"forwards": False}, []),
        ([], {"before": ()}, ["--model_name", "--model_base_path", RETRIES]),
        (["--model_name=mine"], {"before": ()}, ["--model_base_path", RETRIES]),
        (
            [],
            {"shares_network": True},
            ["--port", "--rest_api_port", "--grpc_channel_arguments", RETRIES, METRICS],
        ),
        (
            ["--port=9000", "--rest_api_port=0"],
            {"shares_network": True},
            ["--grpc_channel_arguments", RETRIES],
        ),
    ],
)
def test_we_add_only_what_the_deployment_leaves_unset(configured, model, flags, image, added):
    plan = plan_launch(*configured(Deployment(model, flags=tuple(flags)), **image))
    assert names(plan.added) == added
    assert list(plan.launch.args or ()) == [*plan.added, *flags]


@pytest.mark.parametrize(
    ("flags", "ports"),
    [
        ([], Ports(8500, 8501, PAGE)),
        (["--port=1", "--rest_api_port=2"], Ports(1, 2, PAGE)),
        (["--rest_api_port=8500"], Ports(8500, None, None)),
        (["--port=70000"], Ports(None, 8501, PAGE)),
        (["--ssl_config_file=/tls"], Ports(None, 8501, PAGE)),
        ([f"{METRICS}=/absent"], Ports(8500, 8501, None)),
    ],
)
def test_the_ports_follow_the_flags(configured, model, flags, ports):
    assert plan_launch(*configured(Deployment(model, flags=tuple(flags)))).ports == ports


def test_our_model_takes_the_place_of_a_mounted_one_and_other_mounts_stay(configured, model, saved, tmp_path):
    saved("old/1")
    other = Mount(tmp_path, "/data")
    deployment = Deployment(model, mounts=(Mount(tmp_path / "old/1", "/models/model/7"), other))
    mounts = plan_launch(*configured(deployment)).launch.mounts
    assert [mount for mount in mounts if mount.target != "/validate-serving"] == [
        other,
        Mount(model, "/models/model"),
    ]


def test_a_lone_saved_model_is_mounted_in_a_version_folder_of_ours(configured, saved, tmp_path):
    saved("export")
    mounts = {
        mount.target: mount.source
        for mount in plan_launch(*configured(Deployment(tmp_path / "export"))).launch.mounts
    }
    assert mounts["/models/model/1"] == tmp_path / "export"
    assert [path.name for path in mounts["/models/model"].iterdir()] == ["1"]


def test_a_volume_claim_replaces_the_mount(configured, model):
    launch = plan_launch(*configured(Deployment(model, cluster=Cluster(model_claim="store:a/b")))).launch
    assert launch.claims == (Claim("store", "/models/model", "a/b"),)
    assert "/models/model" not in [mount.target for mount in launch.mounts]


def test_on_the_host_a_flag_names_the_model_and_nothing_is_mounted(configured, model):
    plan = plan_launch(*configured(Deployment(model), before=(), shares_files=True, shares_network=True))
    assert plan.launch.mounts == () and plan.ports.rest
    assert f"--model_base_path={model}" in plan.added


def test_on_the_host_a_config_is_copied_with_our_paths(configured, model, tmp_path):
    config = tmp_path / "models.config"
    config.write_text('model_config_list { config { name: "m" base_path: "/absent/m" } }')
    deployment = Deployment(model, flags=(f"--model_config_file={config}",))
    plan = plan_launch(*configured(deployment, before=(), shares_files=True))
    assert [entry.base_path for entry in plan.entries] == [str(model)]
    assert Path(plan.passed[-1].partition("=")[2]) != config and "/absent/m" in config.read_text()


def test_the_printed_launch_has_nothing_of_ours(configured, model):
    deployment = Deployment(model, flags=("--enable_batching",), env={"XLA_FLAGS": "--a", "OTHER": "b"})
    launch = plain_launch(*configured(deployment, before=STOCK))
    assert (launch.args, launch.mounts) == (("--enable_batching",), (Mount(model, "/models/model"),))
    assert (launch.env, launch.env_by_name) == ({"XLA_FLAGS": "--a"}, ("OTHER",))
