"""The stand-ins by themselves: under a small C program, and under TensorFlow."""

import importlib.util
import json
import re
import shutil
import subprocess
from functools import reduce
from pathlib import Path

import pytest

from tests.support.engines import need
from validator.core.gpus import gpu_model
from validator.launch.simulated_gpu import stand_ins
from validator.serving.gpu_log import GpuLog

HERE = Path(__file__).parent
GPU = gpu_model("8.6:4g")
CUDA_11 = ("libcudart.so.11.0", "libcudnn.so.8")
CUDA_12 = ("libcudart.so.12", "libcudnn.so.9")


def output_of(*command, **options):
    need(shutil.which(command[0]), f"{command[0]} is not installed")
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture
def linked_program(built_stand_ins, tmp_path):
    """Runs a program that was linked to other libraries, with the real ones' names and symbol versions."""

    def link_to(soname, prefix):
        names = set(re.findall(rf"\b({prefix}[A-Z]\w+)\(", (HERE / "linked_program.c").read_text()))
        source = "".join(f"void {name}() {{}}\n" for name in names)
        flags = [f"-Wl,-soname,{soname}"] + ([] if prefix == "cu" else ["-Wl,--default-symver"])
        output_of("gcc", "-shared", "-fPIC", *flags, "-o", tmp_path / soname, "-xc", "-", input=source)
        return tmp_path / soname

    def run(sonames=CUDA_12, offered=None, env=None, **options):
        runtime, cudnn = sonames
        libraries = [link_to("libcuda.so.1", "cu"), link_to(runtime, "cuda"), link_to(cudnn, "cudnn")]
        output_of("gcc", "-Wl,-z,now", "-o", tmp_path / "program", HERE / "linked_program.c", *libraries)
        stand_ins.lay_out(tmp_path / "gpu", offered or sonames)
        variables = stand_ins.environment(str(tmp_path / "gpu"), GPU, {}, **options) | (env or {})
        done = subprocess.run([tmp_path / "program"], env=variables, capture_output=True, text=True)
        found = {name: int(value) for name, value in map(str.split, done.stdout.splitlines())}
        return found, done.stderr

    return run


@pytest.mark.parametrize(("sonames", "cudnn_major"), [(CUDA_11, "8"), (CUDA_12, "9")])
def test_a_program_that_links_to_cuda_finds_the_gpu(linked_program, sonames, cudnn_major):
    found, complaints = linked_program(sonames)
    assert not complaints
    assert (found["devices"], found["capability"], found["memory"]) == (1, 86, 4 << 30)
    assert str(found["cudnn"]).startswith(cudnn_major)


def test_a_library_that_the_image_lacks_stays_missing(linked_program):
    _, complaints = linked_program(offered=["libcudart.so.12"])
    assert "libcudnn.so.9: cannot open shared object file" in complaints


def test_device_memory_runs_out_and_takes_none_of_the_hosts(linked_program):
    found, _ = linked_program()
    assert (found["gibibytes_allocated"], found["status_after_free"]) == (4, 0)
    assert 0 < found["host_kibibytes"] < 50_000


def test_small_values_are_kept_the_rest_is_zero_and_loops_end(linked_program):
    found, _ = linked_program()
    assert (found["copied_back"], found["never_written"]) == (42, 0)
    assert 1 < found["turns_of_a_loop"] < 1000


@pytest.mark.parametrize(
    ("visible", "devices"), [("0", 1), ("2,3", 1), ("GPU-8932f937", 1), ("", 0), ("-1", 0), ("NoDevFiles", 0)]
)
def test_cuda_visible_devices_is_honoured(linked_program, visible, devices):
    found, _ = linked_program(env={"CUDA_VISIBLE_DEVICES": visible})
    assert found["devices"] == devices


@pytest.mark.parametrize(
    ("file", "version"),
    [("libcudnn.so.9.1.0", 90100), ("libcudnn.so.9", 99907), ("libcudnn.so.8.6.0", 99907)],
)
def test_cudnn_has_the_version_of_the_images_own_where_that_is_known(linked_program, file, version):
    found, _ = linked_program(cudnn_file=f"/usr/lib/{file}")
    assert found["cudnn"] == version


def test_they_load_on_glibc_2_27(built_stand_ins):
    symbols = output_of("nm", "--dynamic", "--undefined-only", *built_stand_ins.glob("lib*"))
    assert max(int(minor) for minor in re.findall(r"@GLIBC_2\.(\d+)", symbols)) <= 27


def test_every_cuda_function_that_tensorflows_framework_links_is_there(built_stand_ins):
    tensorflow = Path(importlib.util.find_spec("tensorflow").origin).parent
    links = output_of("readelf", "--relocs", "--wide", tensorflow / "libtensorflow_framework.so.2")
    called = set(re.findall(r"JUMP_SLOT +\w+ (cu(?:da|blas|dnn|fft|solver|sparse)?[A-Z]\w+)", links))
    if not called:
        pytest.skip("this TensorFlow is not built for CUDA")
    symbols = output_of("nm", "--dynamic", "--defined-only", *built_stand_ins.glob("lib*"))
    assert called - set(re.findall(r" T (\w+)", symbols)) == set()


def test_the_images_own_settings_are_kept_behind_ours():
    own = {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64", "TF_CPP_VMODULE": "loader=1"}
    variables = stand_ins.environment("/gpu", GPU, own, grow=False)
    assert variables["LD_LIBRARY_PATH"] == "/gpu:/usr/local/cuda/lib64"
    assert variables["TF_CPP_VMODULE"].endswith(",loader=1")
    assert "TF_FORCE_GPU_ALLOW_GROWTH" not in variables


@pytest.mark.engine
def test_tensorflow_runs_each_librarys_operations_to_their_end(built_stand_ins, cuda_image, tmp_path):
    if cuda_image != "validate-serving-test:cuda":
        pytest.skip("only the test image has Python")
    stand_ins.lay_out(tmp_path, stand_ins.SONAMES)
    variables = stand_ins.environment("/gpu", GPU, {})
    command = ["docker", "run", "--rm", "--network=none", "--entrypoint=python3"]
    command += [f"--env={name}={value}" for name, value in variables.items()]
    command += [f"--volume={tmp_path}:/gpu:ro", f"--volume={HERE}:/tests:ro"]
    done = subprocess.run([*command, cuda_image, "/tests/gpu_operations.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    assert {device[-5:] for device in json.loads(done.stdout).values()} == {"GPU:0"}
    assert reduce(GpuLog.with_line, done.stderr.splitlines(), GpuLog()).peak_memory >= 8**4 * 4
