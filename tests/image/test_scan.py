"""The scan on real libraries. The test image holds the `tensorflow-cpu` wheel; this machine, `tensorflow`."""

import importlib.util
import itertools
import platform
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.engines import need
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.progress import silent
from validator.image import elf
from validator.image.scan import Scan, marking, scan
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
    found = set()
    assert b"".join(marking(pieces(data, size), found)) == data
    assert found == {"cuda"}


def pieces(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


@pytest.fixture
def link(tmp_path):
    """Compile a program or library that holds these type names, as RTTI would."""
    need(shutil.which("gcc"), "gcc is not installed")

    def link(name, marks, *options):
        source = f'const char {name[3:6]}_names[] = "{marks}"; int main() {{ return 0; }}'
        command = ["gcc", "-xc", "-", "-o", name, "-L.", "-Wl,--no-as-needed", *options]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
        return tmp_path / name

    return link


@pytest.mark.parametrize("options", [["-static"], ["-no-pie"], ["-pie", "-s"]])
def test_a_server_that_is_one_file(host, link, options):
    """The official form. A CUDA build that lacks the GPU compiler is the case of 2.14.0-gpu."""
    server = str(link("server", "N3xla3cpu11CpuCompilerE N10tensorflow13BaseGPUDeviceE", *options))
    assert scan(server, {}, host) == Scan(True, False, True, server)


def test_absence_counts_only_if_every_library_could_be_read(host, link):
    library = link("libkernels.so", "", "-shared")
    server = str(link("server", "N3xla3cpu11CpuCompilerE", "-lkernels", "-Wl,-rpath,$ORIGIN"))
    assert scan(server, {}, host).cuda_compiler is False
    library.write_bytes(library.read_bytes()[:200])
    assert scan(server, {}, host).cuda_compiler is None
    library.unlink()
    assert scan(server, {}, host).cuda_compiler is None


@pytest.mark.parametrize("size", [5, 1000, 1 << 20])
@pytest.mark.parametrize("tag", ["--enable-new-dtags", "--disable-new-dtags"])
def test_libraries_are_read_from_chunks_of_any_size(link, size, tag):
    data = link("server", "", "-lm", f"-Wl,{tag},-rpath,/a:$ORIGIN/b").read_bytes()
    found = elf.linkage(elf.StreamedFile(pieces(data, size) for _ in itertools.count()))
    assert (sorted(found.needed), found.search) == (["libc.so.6", "libm.so.6"], "/a:$ORIGIN/b")
