import json
import subprocess
import sys
from importlib import metadata

import pytest

from validator.workers.embedded import flags

from .harness import COMMAND, ROOT


def run(*arguments):
    """With the imports that it made listed on stderr."""
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


@pytest.mark.parametrize(
    ("arguments", "name", "value", "unknown"),
    [
        ([], "port", 8500, ()),
        (["--port=1", "--port=2"], "port", 2, ()),
        (["--port", "9000"], "port", 8500, ("--port", "9000")),
        (["--enable_batching"], "enable_batching", True, ()),
        (["--enable_batching", "false"], "enable_batching", True, ("false",)),
        (["--enable_batching=TRUE"], "enable_batching", True, ()),
        (["--enable_model_warmup=0"], "enable_model_warmup", False, ()),
        (["--enable_batching_x"], "enable_batching", False, ("--enable_batching_x",)),
        (["--", "--port=1"], "port", 8500, ("--", "--port=1")),
        (["-h", "--help"], "port", 8500, ("-h", "--help")),
        (["--model_name=a=b"], "model_name", "a=b", ()),
        (["--load_retry_interval_micros=-5"], "load_retry_interval_micros", -5, ()),
        (["--per_process_gpu_memory_fraction=.5"], "per_process_gpu_memory_fraction", 0.5, ()),
    ],
)
def test_parsing(arguments, name, value, unknown):
    options = flags.parse(arguments)
    assert (options[name], options.unknown) == (value, unknown)


@pytest.mark.parametrize(
    "argument",
    ["--port=", "--port=1x", "--port=1_0", "--port=1.0", "--port=4294967296", "--enable_batching=yes"],
)
def test_a_bad_value_is_named(argument):
    name, value = argument[2:].split("=")
    with pytest.raises(flags.FlagError) as caught:
        flags.parse([argument])
    assert caught.value.args == (f"Couldn't interpret value {value} for flag {name}.",)


def test_only_a_changed_value_counts_as_unimplemented():
    given = ["--prefer_tflite_model=false", "--ssl_config_file=x", "--enable_batching"]
    assert flags.parse(given).unimplemented() == ["ssl_config_file"]


def test_help_and_version_load_nothing_heavy():
    version, usage = run("--version", "--nonsense"), run("--help")
    number = metadata.version("tensorflow")
    assert version.stdout == f"TensorFlow ModelServer: {number}\nTensorFlow Library: {number}\n"
    assert (version.returncode, usage.returncode, usage.stdout) == (0, 255, flags.usage())
    for heavy in ("numpy", "grpc", "tensorflow"):
        assert heavy not in version.stderr + usage.stderr


def recorded(recordings, name):
    return json.loads((recordings / "2.19.1" / f"{name}.json").read_text())


def test_usage_lists_the_real_flags_types_and_defaults(recordings):
    by_cpus = ("\t--rest_api_num_threads=", "\t--grpc_max_threads=", "\t--num_tflite_pools=")

    def columns(lines):
        return [line.split("=")[0] if line.startswith(by_cpus) else line.split("\t")[:3] for line in lines]

    assert columns(flags.usage().splitlines()) == columns(recorded(recordings, "help")["stdout"])


@pytest.mark.parametrize(
    "name", ["after_double_dash", "bare", "capital_true", "one", "repeated", "single_dash", "space_false"]
)
def test_xla_is_on_when_the_real_server_compiled(recordings, name):
    real = recorded(recordings, f"flag_{name}")
    options = flags.parse(real["flags"])
    assert options["xla_cpu_compilation_enabled"] == (real["calls"][0]["status"] == 200)
    assert [f"unknown argument: {word}" for word in options.unknown[:1]] == real["stdout"][:1]


@pytest.mark.parametrize("name", ["flag_yes", "flag_bad_number"])
def test_a_bad_value_ends_it_as_it_ended_the_real_server(recordings, name):
    real = recorded(recordings, name)
    result = run(*real["flags"])
    assert (result.returncode, result.stdout.splitlines()[:2]) == (real["exit_code"], real["stdout"][:2])
    assert real["stderr"][-1].partition("] ")[2] in result.stderr
