import pytest

from validator.core.gpus import gpu_model

GIB = 1 << 30


@pytest.mark.parametrize(
    ("text", "capability", "memory"),
    [
        ("t4", (7, 5), 15 * GIB),
        ("nvidia-tesla-t4", (7, 5), 15 * GIB),
        ("a100", (8, 0), 40 * GIB),
        ("NVIDIA A100 80GB", (8, 0), 80 * GIB),
        ("NVIDIA A100-SXM4-80GB", (8, 0), 80 * GIB),
        ("NVIDIA A100-PCIE-40GB", (8, 0), 40 * GIB),
        ("NVIDIA H100 80GB HBM3", (9, 0), 81559 << 20),
        ("nvidia-h100-mega-80gb", (9, 0), 81559 << 20),
        ("Tesla P100-PCIE-12GB", (6, 0), 12 * GIB),
        ("8.6:24gb", (8, 6), 24 * GIB),
        ("8.6:24g", (8, 6), 24 * GIB),
        (" 12.0:32GiB ", (12, 0), 32 * GIB),
        ("7.5:512m", (7, 5), GIB // 2),
    ],
)
def test_a_gpu_is_named_or_given_by_its_numbers(text, capability, memory):
    gpu = gpu_model(text)
    assert (gpu.capability, gpu.memory) == (capability, memory)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "such as 8.6:24g"),
        ("t5", "t4, a100"),
        ("NVIDIA H100 NVL", "t4, a100"),
        ("8.6", "CAPABILITY:MEMORY"),
        ("86:24g", "CAPABILITY:MEMORY"),
        ("8.6:much", "not a size"),
        ("8.6:24", "with a unit"),
        ("8.6:9t", "between 256m and 1t"),
    ],
)
def test_anything_else_is_refused_with_the_reason(text, reason):
    with pytest.raises(ValueError, match=reason):
        gpu_model(text)
