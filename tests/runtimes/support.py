"""What the tests of the runtimes share. BusyBox plays the server."""

import socket
import time
import urllib.request
from functools import cache
from pathlib import Path

from tests.support.runtimes import DAEMONS, Target, busybox, on_engine, tiny_image
from validator.core.deadline import Deadline
from validator.runtimes.host import procfs
from validator.runtimes.interface import Launch

CONTAINERS = (*DAEMONS, "apptainer-sif", "singularityce")
BIG = bytes(range(256)) * 9000
FILES = {
    "models/model/baked": b"baked in",
    "srv/www/index.html": b"from the image",
    "srv/tree/big": BIG,
    "srv/tree/sub dir/é[1].txt": b"text",
    "srv/tree/empty": b"",
    "srv/tree/relative": "../www/index.html",
    "srv/tree/absolute": "/srv/www",
    "srv/tree/upward": "../../../../../../srv/www/index.html",
    "srv/tree/host-only": "/etc/debian_version",
    "srv/tree/loop": "loop",
    "srv/tree/self": ".",
    "link": "srv/tree",
}


@cache
def standard_image():
    config = {
        "Entrypoint": ["/bin/busybox", "echo"],
        "Cmd": ["the", "default $cmd"],
        "Env": ["KEPT=a b", "SET=1"],
    }
    return tiny_image("standard", FILES, **config)


@cache
def target_for(engine):
    return Target("process", str(busybox())) if engine == "process" else on_engine(engine, standard_image())


def tool(runtime, *words, **settings):
    """A launch of one of BusyBox's programs."""
    return Launch(
        entrypoint=(runtime.image if runtime.name == "process" else "/bin/busybox",), args=words, **settings
    )


def shell(runtime, script, *words, **settings):
    return tool(runtime, "sh", "-c", script, "sh", *words, **settings)


def run(runtime, launch):
    return runtime.run_once(launch, Deadline(60))


def eventually(look, seconds=90):
    end = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.03)
    return found


def await_line(instance, wanted):
    lines = []

    def look():
        ended = instance.exit()
        lines.extend(instance.new_lines())
        assert wanted in lines or not ended, (ended, lines)
        return wanted in lines

    eventually(look)
    return lines


def fetch(instance, port):
    def look():
        assert instance.exit() is None, instance.new_lines()
        if address := instance.address(port):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                return direct.open("http://{}:{}/".format(*address), timeout=10).read()
            except OSError:
                pass
        return None

    return eventually(look)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def processes_with(word):
    """Every engine under test shares this kernel, so its programs show in our /proc."""
    pids = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if word in procfs.read(pid, "cmdline").split("\0")]
