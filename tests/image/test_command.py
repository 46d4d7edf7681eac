import pytest

from validator.image.command import ServerCommand, predict_command, server_arguments
from validator.image.cuda import find_runtime, find_tools
from validator.runtimes.interface import ImageInfo

SERVER = "tensorflow_model_server"
ENV = {"NAME": "my model", "BASE": "/models"}


@pytest.mark.parametrize(
    ("script", "before", "after", "forwards"),
    [
        (f'{SERVER} --model_base_path=${{BASE}}/m "$@"', ["--model_base_path=/models/m"], [], True),
        (
            f'exec {SERVER} \\\n  --model_name="$NAME" "$@" --port=1 2>&1 >/log',
            ["--model_name=my model"],
            ["--port=1"],
            True,
        ),
        (f"{SERVER} --model_name=$NAME $@", ["--model_name=my", "model"], [], True),
        (
            f"P=${{PORT:-9000}}; export Q=2\n# {SERVER} --old\n/opt/{SERVER} --port=$P$Q",
            ["--port=90002"],
            [],
            False,
        ),
        (
            f"{SERVER} --version\nmkdir -p /x && {SERVER} --a='$BASE; b' --n=$(nproc) &\nwait",
            ["--a=$BASE; b"],
            [],
            False,
        ),
        (f'if true; then set -- --port=3 "$@"; fi\nexec gosu app {SERVER} "$@"', ["--port=3"], [], True),
        ('exec /inner.sh --port=4 "$@"', ["--inner", "--port=4"], [], True),
    ],
)
def test_entrypoint_scripts(rooted, script, before, after, forwards):
    view = rooted(
        {"start": f"#!/usr/bin/env bash\n{script}\n", "inner.sh": f'#!/bin/sh\n{SERVER} --inner "$@"'}
    )
    command = predict_command(ImageInfo(None, ("/usr/bin/tini", "--", "/start")), ["--mine"], ENV, view)
    assert (list(command.before), list(command.after), command.forwards) == (before, after, forwards)


@pytest.mark.parametrize(
    "script",
    ["A=x\n" + "A=$A$A\n" * 100, 'set -- "$@" "$@"\n' * 100, "${" * 400_000 + "\n"],
    ids=["doubling variable", "doubling arguments", "unclosed brackets"],
)
def test_a_script_that_is_too_costly_to_follow_leaves_the_command_uncertain(rooted, script):
    view = rooted({"start": f'#!/bin/sh\n{script}{SERVER} --a=$A "$@"'})
    assert not predict_command(ImageInfo(None, ("/start",)), [], ENV, view).certain


@pytest.mark.parametrize(
    ("entrypoint", "cmd", "flags", "expected"),
    [
        ([SERVER], ["--a"], [], (("--a",), (), ("--a",), True)),
        ([SERVER], ["--a"], ["--b"], ((), ("--b",), (), True)),
        ([], [SERVER, "--a"], ["--b"], ((SERVER, "--a"), ("--b",), ("--a",), True)),
        (["/pass-on"], [SERVER, "--a"], ["--b"], ((SERVER, "--a"), ("--b",), ("--a",), True)),
        ([], ["/bin/bash"], [SERVER, "--b"], ((SERVER,), ("--b",), (), True)),
        (["/bin/sh", "-c", f"{SERVER} --p=$BASE"], [], ["--b"], ((), ("--b",), ("--p=/models",), False)),
        (["python", "-m", "serve", "--a"], [], ["--b"], ((), ("--b",), ("--a",), True)),
    ],
)
def test_cmd_is_kept_unless_flags_replace_it(rooted, entrypoint, cmd, flags, expected):
    view = rooted({"pass-on": '#!/bin/sh\nexec "$@"'})
    command = predict_command(ImageInfo(None, tuple(entrypoint), tuple(cmd)), flags, ENV, view)
    assert (command.lead, command.flags, command.before, command.forwards) == expected


def test_the_real_command_line_has_the_last_word():
    processes = [
        ("bash", f"/bin/{SERVER}", "--ours"),
        ("/bin/real", "--model_base_path=/m", "--ours", "--late"),
    ]
    command = ServerCommand(before=("--guess",)).as_observed(server_arguments(processes), ["--ours"])
    assert (command.before, command.after, command.forwards) == (("--model_base_path=/m",), ("--late",), True)
    assert not command.as_observed(["--port=1"], ["--ours"]).forwards
    assert server_arguments(processes[:1]) is None


def test_cuda_tools_are_found_where_xla_looks(rooted):
    view = rooted(
        {
            "usr/local/cuda-11.8/lib64/libcudart.so.11.0": "",
            "tools/nvvm/libdevice/libdevice.10.bc": "",
            "tools/bin/ptxas": "",
        }
    )
    env = {"CUDA_VERSION": "11.8.0"}
    assert find_runtime(env, view) == "/usr/local/cuda-11.8/lib64/libcudart.so.11.0"
    assert (find_tools(None, env, view).ptxas, find_tools(None, env, view).libdevice) == (None, None)
    pointed = find_tools(None, env | {"XLA_FLAGS": "--xla_gpu_cuda_data_dir=/tools"}, view)
    assert (pointed.ptxas, pointed.libdevice) == ("/tools/bin/ptxas", "/tools/nvvm/libdevice/libdevice.10.bc")
