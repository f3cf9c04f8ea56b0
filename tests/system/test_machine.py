import sys

import pytest

from edgesdk.system import machine

V1 = "cpu,cpuacct/cpu.cfs_quota_us", "cpu,cpuacct/cpu.cfs_period_us"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "350000 100000\n", "pod/app/cpu.max": "max 100000\n"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/4f", dict(zip(V1, ["400000\n", "100000\n"], strict=True)), 4),
        ("2:cpu,cpuacct:/", dict(zip(V1, ["-1\n", "100000\n"], strict=True)), None),
        ("", {}, None),
    ],
)
def test_a_containers_cpu_quota_is_read(tmp_path, groups, files, cores):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.quota_cores(tmp_path) == cores


def test_the_quota_bounds_the_cores(monkeypatch):
    monkeypatch.setattr(machine, "quota_cores", lambda: 1)
    assert (machine.usable_cores(), machine.physical_cores()) == (1, 1)
