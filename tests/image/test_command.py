import pytest

from validator.image.command import Passing, ServerCommand, Startup, predict_command
from validator.image.cuda import find_runtime, find_tools
from validator.image.facts import parse_command
from validator.image.scripts import model_folders, read_scripts
from validator.launch.process import find_server
from validator.runtimes.interface import ImageInfo
from validator.serving.releases import flags_of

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
        (["python", "start.py"], [], ["serve", "--b"], (("serve",), ("--b",), (), True)),
        (["python", "-m", "serve", "--a"], [], ["--b"], ((), ("--b",), ("--a",), True)),
    ],
)
def test_cmd_is_kept_unless_flags_replace_it(rooted, entrypoint, cmd, flags, expected):
    view = rooted({"pass-on": '#!/bin/sh\nexec "$@"'})
    command = predict_command(ImageInfo(None, tuple(entrypoint), tuple(cmd)), flags, ENV, view)
    assert (command.lead, command.flags, command.before, command.forwards) == expected


@pytest.mark.parametrize(
    ("script", "takes_our_flags", "certain"),
    [
        (f'# uses $1\nset -eu\nA=1\nexec {SERVER} --a=$A "$@"', True, True),
        (f"{SERVER} ${{@}}", True, True),
        (f'echo config >/tmp/config\n{SERVER} "$@"', True, False),
        (f'{SERVER} --n=$(nproc) "$@"', True, False),
        (f"{SERVER} --a", False, True),
        (f'{SERVER} "$*"', False, False),
        (f'{SERVER} "--a=$@"', False, False),
        (f'{SERVER} --model_name=${{1:-m}} "$@"', False, False),
        (f'NAME=$1\n{SERVER} "$@"', False, False),
        (f'[ $# = 0 ] && exit\n{SERVER} "$@"', False, False),
        (f'shift\n{SERVER} "$@"', False, False),
        (f'for word; do :; done\n{SERVER} "$@"', False, False),
        (f'. /library.sh\n{SERVER} "$@"', False, False),
        (f'check "$@"\n{SERVER} "$@"', False, False),
        ('python3 serve.py "$@"', False, False),
    ],
)
def test_we_add_flags_only_where_arguments_pass_untouched(rooted, script, takes_our_flags, certain):
    command = predict_command(
        ImageInfo(None, ("/start",)), [], ENV, rooted({"start": f"#!/bin/sh\n{script}"})
    )
    assert (command.takes_our_flags, command.certain) == (takes_our_flags, certain)


@pytest.mark.parametrize(
    ("entrypoint", "cmd", "flags", "second"),
    [
        ([SERVER], ["/app"], [], ["/app"]),
        ([SERVER], ["/app"], ["--a"], []),
        ([SERVER], [], ["/app", "--a"], ["/app", "--a"]),
        ([SERVER], ["enable_batching"], [], []),
        (["/pass-on"], ["/app"], [], []),
    ],
)
def test_a_command_that_becomes_the_servers_argument(rooted, entrypoint, cmd, flags, second):
    view = rooted({"pass-on": '#!/bin/sh\nexec "$@"', "app": f"#!/bin/sh\n{SERVER} --a"})
    command = predict_command(ImageInfo(None, tuple(entrypoint), tuple(cmd)), flags, ENV, view)
    assert list(command.second_command) == second


def test_the_real_command_line_has_the_last_word():
    command = ServerCommand(before=("--guess",)).as_observed(["--first", "", "--ours", "--late"], ["--ours"])
    assert (command.before, command.after, command.forwards) == (("--first",), ("--late",), True)
    assert not command.as_observed(["--port=1"], ["--ours"]).forwards
    assert command.as_observed(["--a --b"], ["--a", "--b"]).passing is Passing.JOINED


@pytest.mark.parametrize(
    ("processes", "by_name", "by_flags"),
    [
        ([f"bash /bin/{SERVER} --a", "/bin/real --model_base_path=/m"], None, 1),
        (["python serve.py --model_base_path=/m", f"{SERVER} --port=1", "nginx"], 1, 1),
        (["python serve.py", f"{SERVER} --version"], None, None),
        ([f"my-init {SERVER} --a", f"./{SERVER} --a"], 1, 1),
        ([f"/lib/ld.so /opt/{SERVER} --a"], 0, 0),
    ],
)
def test_the_server_among_other_processes(processes, by_name, by_flags):
    listed = dict(enumerate(line.split() for line in processes))
    found = [find_server(listed, by_flags=loosely) for loosely in (False, True)]
    assert [server and server.pid for server in found] == [by_name, by_flags]


@pytest.mark.parametrize(
    ("flag", "passing", "ignored"),
    [
        ("--workers=2", Passing.UNKNOWN, False),
        ("--workers=2", Passing.DROPPED, True),
        ("--model_name=scorer", Passing.UNKNOWN, False),
        ("--model_name=other", Passing.UNKNOWN, True),
        ("--port=9000", Passing.UNKNOWN, False),
        ("--enable_batching", Passing.UNKNOWN, False),
        ("--xla_cpu_compilation_enabled=true", Passing.UNKNOWN, True),
        ("--xla_cpu_compilation_enable=true", Passing.UNKNOWN, True),
    ],
)
def test_an_entrypoint_may_have_options_of_its_own(flag, passing, ignored):
    command = ServerCommand(
        flags=(flag,),
        before=("--port=9000", "--enable_batching=true"),
        forwards=False,
        passing=passing,
        startup=Startup("/", {"model_config_file": 'name: "scorer"'}),
    )
    (ours,) = (each for each in parse_command(command, flags_of(None)).arguments if each.source == "user")
    assert (ours.mistake == "ignored") == ignored


@pytest.mark.parametrize(
    ("script", "log", "first"),
    [
        ("test -f ${DATA:-/srv/data}/1/saved_model.pb", [], "/srv/data"),
        ("mkdir /var/cache/x; ls $BASE/../x /full/model /mnt/model-data", [], "/mnt/model-data"),
        ("python3 /app/serve.py", [], "/opt/ml/model"),
        ("ls /srv/a /srv/b", ["nothing in /srv/b."], "/srv/b"),
        ("ls /srv/models/*", [], "/srv/models/model"),
        (f"/usr/bin/{SERVER} 2>/dev/null >/tmp/log.txt; curl http://host/model", [], None),
    ],
)
def test_where_an_entrypoint_may_want_the_model(rooted, monkeypatch, script, log, first):
    view = rooted(
        {
            "start": f"#!/bin/sh\n{script}",
            "app/serve.py": "import os\nimport helpers",
            "app/helpers.py": "CODE = '/opt/ml/model/code'",
            "full/model/file": "",
        }
    )
    monkeypatch.setattr(view, "is_mounted", lambda _: False)  # the fixture mounts the whole image
    scripts = read_scripts(["/start"], {}, "/", view)
    assert next(model_folders(log, scripts, {}, view), None) == first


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
