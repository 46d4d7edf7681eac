"""Judgements that take a GPU, PyTorch or a broken device to provoke."""

from dataclasses import replace

import pytest

from validator.features.backends.checks import judge_backends
from validator.features.backends.facts import EXPECTED, BackendChoice, DefaultDevice, Environment, Framework
from validator.run.catalogue import CHECKS
from validator.runtimes.interface import Exit

JAX = Framework("jax", imported=True, registered=("cpu",), ran_on="cpu:0", values=EXPECTED, exit=Exit(0))
DEAD = replace(JAX, ran_on=None, values=(), registered=())


def judge(*frameworks, **environment):
    facts = Environment("python", "3.8.0", tuple(f.module for f in frameworks), frameworks=frameworks)
    findings = judge_backends(replace(facts, **environment))
    assert {f.id for f in findings} <= set({check.id for check in CHECKS})
    return {(f.id.partition(".")[2], f.subject): f for f in findings}


@pytest.mark.parametrize(
    ("platforms", "ran_on", "environment", "status"),
    [
        ("cuda,cpu", "cpu:0", {}, "warn"),
        ("cuda,cpu", "cuda:0", {}, "pass"),
        ("gpu", "rocm:0", {}, "pass"),
        ("cpu", "cpu:0", {"gpus": "all"}, "pass"),
        (None, "cpu:0", {"gpus": "all"}, "warn"),
        (None, "cuda:0", {"gpus": "all"}, "pass"),
        (None, "cpu:0", {"gpus": "all", "settings": {"CUDA_VISIBLE_DEVICES": "-1"}}, "pass"),
        (None, "cpu:0", {"settings": {"CUDA_VISIBLE_DEVICES": ""}}, "pass"),
    ],
)
def test_the_device_against_the_one_asked_for(platforms, ran_on, environment, status):
    jax = replace(JAX, choice=platforms and BackendChoice("JAX_PLATFORMS", platforms), ran_on=ran_on)
    assert judge(jax, **environment)["device", "jax"].status == status


@pytest.mark.parametrize("values", [(0, 0, 0), (0, float("nan"), EXPECTED[2]), EXPECTED[:2]])
def test_a_wrong_answer_fails(values):
    assert judge(replace(JAX, values=values))["device", "jax"].status == "fail"


def test_a_wanted_backend_is_never_called_harmless():
    found = judge(replace(JAX, absent={"cuda": "no cuda", "tpu": "no tpu"}), gpus="all")
    assert found["device", "jax"].evidence == ("no cuda",)
    assert (found["absent", "jax"].evidence, found["absent", "jax"].change) == (("no tpu",), None)


def test_silencing_keeps_the_backends_that_work():
    jax = replace(JAX, registered=("cpu", "cuda"), ran_on="cuda:0", absent={"rocm": "no rocm"})
    assert judge(jax, gpus="all")["absent", "jax"].change.set_env == {"JAX_PLATFORMS": "cuda,cpu"}


def test_an_unknown_pjrt_device():
    request, tail = BackendChoice("PJRT_DEVICE", "CUDA"), ("Unknown PJRT_DEVICE 'CUDA'",)
    failed = judge(replace(DEAD, module="torch_xla", choice=request, exit=Exit(134), tail=tail))
    assert failed["device", "torch_xla"].cause.endswith(f"killed by SIGABRT. {tail[0]}")
    assert failed["device", "torch_xla"].change.set_env == {"PJRT_DEVICE": "CPU"}


def test_a_setting_that_is_already_there_is_no_fix():
    dead = replace(DEAD, choice=BackendChoice("JAX_PLATFORMS", "cpu"), error="RuntimeError")
    assert judge(dead, settings={"JAX_PLATFORMS": "cpu"})["device", "jax"].change is None


def test_the_memory_limit_is_named():
    failed = judge(replace(DEAD, exit=Exit(137, out_of_memory=True)))["device", "jax"]
    assert (failed.cause, failed.fix) == ("The process ran out of memory.", "Raise --memory.")


def test_a_broken_pytorch_is_one_failure():
    broken = (Framework(name, error="ImportError", exit=Exit(0)) for name in ("torch", "torch_xla"))
    assert [key for key, f in judge(*broken).items() if f.status == "fail"] == [("import", "torch")]


def test_the_tensor_is_believed():
    torch = replace(JAX, module="torch", default_device=DefaultDevice(claimed="cpu", actual="cuda:0"))
    found = judge(torch)["default_device", "torch"]
    assert found.status == "warn"
    assert found.summary.startswith("Tensors are created on cuda:0")
