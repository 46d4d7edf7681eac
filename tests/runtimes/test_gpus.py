import pytest

from validator.core.errors import UnavailableError
from validator.runtimes.docker.refusals import refusal
from validator.runtimes.gpus import visible_devices
from validator.runtimes.host.machine import gpu_variables


@pytest.mark.parametrize("none", ["-1", "NoDevFiles", ""])
def test_a_job_without_a_gpu_says_nothing_of_the_deployment_and_gets_none(monkeypatch, none):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", none)
    assert gpu_variables() == {}
    with pytest.raises(UnavailableError, match="This job has no GPU"):
        visible_devices("all", "apptainer", none)


def test_a_job_keeps_to_the_gpus_that_it_was_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert gpu_variables()["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert visible_devices("1", "apptainer", "2,3") == "2"


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (
            "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.2, please update",
            "Update",
        ),
        ("nvidia-container-cli: initialization error: nvml error: driver not loaded", "Install"),
    ],
)
def test_an_old_driver_is_told_from_a_missing_one(message, advice):
    assert refusal(message).fix.startswith(advice)
