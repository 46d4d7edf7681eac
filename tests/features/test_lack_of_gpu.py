"""Errors that a model for the GPU gives on a runner without one."""

import pytest

from validator.core.deployment import Deployment
from validator.core.findings import Platform
from validator.core.options import Options
from validator.diagnosis.match import diagnose
from validator.features.facts import Facts, PlatformChoice


@pytest.mark.parametrize(
    ("message", "needs_a_gpu"),
    [
        ("Depthwise convolution on CPU is only supported for NHWC format", True),
        ("Only NHWC data_format supported on CPU. Got NCHW", True),
        ("CPU implementation of Conv3D currently only supports dilated rates of 1.", True),
        ("Cannot assign a device for operation mul: {{node mul}} was explicitly assigned to GPU:0", True),
        ("Current implementation only supports equal length strides in the row and column", False),
        ("Ignoring visible gpu device (device: 0) with Cuda compute capability 3.0.", False),
    ],
)
def test_an_error_is_excused_only_if_a_gpu_would_avoid_it_and_is_the_target(message, needs_a_gpu):
    def excused(platform):
        facts = Facts(Deployment(), Options(), PlatformChoice(platform))
        return facts.comes_from_lack_of_gpu(diagnose(message))

    assert (excused(Platform.CUDA), excused(Platform.CPU)) == (needs_a_gpu, False)
