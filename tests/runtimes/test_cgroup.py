"""Control groups as files, laid out as the kernel documents them for v1 and v2."""

import pytest

from validator.core.report import Performance, describe_memory
from validator.launch.memory import Memory
from validator.runtimes import cgroup
from validator.runtimes.host import procfs
from validator.runtimes.interface import Charge, Usage

V1, V2 = "5:cpu,memory:/box\n0::/\n", "0::/box\n"
V1_STAT = "cache 90\nshmem 20\nactive_file 1\ninactive_file 2\ntotal_active_file 30\ntotal_inactive_file 40\n"
V2_STAT = "anon 300\nfile 90\nshmem 20\ninactive_file 40\nactive_file 30\n"
MIB = 1 << 20


@pytest.mark.parametrize(
    ("membership", "files", "charge"),
    [
        (V1, {"memory.max_usage_in_bytes": "500\n", "memory.stat": V1_STAT}, Charge(500, True, 70)),
        (
            V2,
            {"memory.peak": "500\n", "memory.current": "400\n", "memory.stat": V2_STAT},
            Charge(500, True, 70),
        ),
        (V2, {"memory.current": "400\n", "memory.stat": V2_STAT}, Charge(400, False, 70)),
        (V2, {}, None),  # the controller is not delegated
        (V2, {"memory.peak": "500\n", "cgroup.procs": "7\n8\n99\n"}, None),  # a login session's group
        (V2, {"memory.peak": "500\n", "cgroup.procs": ""}, None),
        ("", {"memory.peak": "500\n"}, None),
    ],
)
def test_only_a_group_of_the_containers_own_is_read(tmp_path, monkeypatch, membership, files, charge):
    monkeypatch.setattr(procfs, "PROC", tmp_path)
    monkeypatch.setattr(cgroup, "ROOT", tmp_path)
    folder = tmp_path / ("memory/box" if membership == V1 else "box")
    for made in (folder, tmp_path / "7"):
        made.mkdir(parents=True)
    (tmp_path / "7" / "cgroup").write_text(membership)
    for name, text in {"cgroup.procs": "7\n8\n", **files}.items():
        (folder / name).write_text(text)
    assert cgroup.charge_of([7, 8], 7) == charge


@pytest.mark.parametrize(
    ("listed", "tree"),
    [
        ("7\n8\n", [7, 8]),  # 9 is not even read
        ("7\n8\n9\n99\n", [7, 8, 9]),  # a login session's group
        ("0\n0\n", [7, 8, 9]),  # seen from another PID namespace
        ("", [7, 8, 9]),
    ],
)
def test_a_containers_processes_are_looked_for_in_its_group(tmp_path, monkeypatch, listed, tree):
    monkeypatch.setattr(procfs, "PROC", tmp_path)
    monkeypatch.setattr(cgroup, "ROOT", tmp_path)
    for pid, parent in {7: 1, 8: 7, 9: 8, 99: 1}.items():
        (tmp_path / str(pid)).mkdir()
        (tmp_path / str(pid) / "stat").write_text(f"{pid} (sh) S {parent}{' 1' * 20}")
    (tmp_path / "7" / "cgroup").write_text(V2)
    (tmp_path / "box").mkdir()
    (tmp_path / "box" / "cgroup.procs").write_text(listed)
    assert procfs.process_tree(7, among=cgroup.group_of(7)) == tree


@pytest.mark.parametrize(
    ("memory", "said", "limit"),
    [
        (Memory(Charge(74 * MIB, True, 0), 212 * MIB), "74 MiB (charged to the container)", 256),
        (Memory(Charge(1000 * MIB, True, 500 * MIB), 400 * MIB), "with 500 MiB of page cache", 640),
        (Memory(Charge(74 * MIB, False, 0), 212 * MIB), "212 MiB (resident size", 320),
        (Memory(Charge(100 * MIB, False, None)), "the peak is not known", 128),
        (Memory(None, 212 * MIB), "212 MiB (resident size", 320),
    ],
)
def test_the_figure_is_labelled_and_the_limit_leaves_out_the_page_cache(memory, said, limit):
    shown = Performance(None, memory.peak, memory_measure=memory.measure, page_cache_bytes=memory.page_cache)
    assert said in describe_memory(shown)
    assert memory.suggested_limit == limit * MIB


@pytest.mark.parametrize(
    "printed",
    [
        "usage_usec 2500000\nthrottled_usec 500000\nanon 1000\nfile 9999\nshmem 24\nusage ",
        "throttled_time 500000000\ncache 9999\nrss 1000\nshmem 24\nusage 2500000000\n",
    ],
    ids=["v2", "v1"],
)
def test_the_usage_that_a_pod_prints(printed):
    assert cgroup.usage_in(printed) == Usage(2.5, 0.5, 1024)
