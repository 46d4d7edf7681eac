"""The scan on real libraries. The test image holds the `tensorflow-cpu` wheel; this machine, `tensorflow`."""

import importlib.util
import io
import platform
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.engines import need
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.progress import silent
from validator.image.scan import Scan, marks_in, scan
from validator.image.view import ImageView
from validator.runtimes.select import select_runtime


def test_the_cuda_wheel_has_both_compilers_in_a_library_that_another_loads(host):
    package = Path(importlib.util.find_spec("tensorflow").origin).parent
    need(
        platform.machine() == "x86_64" and list(package.parent.glob("tensorflow-[0-9]*")),
        "the CUDA-enabled tensorflow wheel is not installed",
    )
    found = scan(str(package / "python" / "_pywrap_tensorflow_internal.so"), {}, host)
    assert (found.cpu_compiler, found.cuda_compiler, found.cuda_device) == (True, True, True)


@pytest.mark.engine
def test_a_cpu_build_has_only_the_cpu_compiler(image):
    with closing(select_runtime(Deployment(image=image))) as runtime:
        info = runtime.prepare("never", silent, Deadline(60))
        with ImageView(runtime, replace(info, digest=None), (), Deadline(300)) as view:
            found = scan("/usr/bin/tensorflow_model_server", info.env, view)
    assert (found.cpu_compiler, found.cuda_compiler, found.cuda_device) == (True, False, False)


def test_absence_from_a_binary_that_is_not_tensorflow_proves_nothing(host):
    binary = shutil.which("sh")
    assert scan(binary, {}, host) == Scan(None, None, None, binary)


@pytest.mark.parametrize("size", [1, 7, 30, 1000])
def test_a_mark_is_found_across_chunks(size):
    data = b"x" * 20 + b"N3xla3gpu13NVPTXCompilerE" + b"x" * 20
    assert marks_in([data[start : start + size] for start in range(0, len(data), size)], io.BytesIO()) == {
        "cuda"
    }
