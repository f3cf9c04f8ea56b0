"""Facts about this computer, for cache keys and reports."""

import contextlib
import functools
import itertools
import os
import platform
import sys
from pathlib import Path


@functools.cache
def processor() -> dict[str, str]:
    """The first processor's `name` and `features`, as far as the system tells them."""
    facts: dict[str, str] = {}
    with contextlib.suppress(FileNotFoundError), Path("/proc/cpuinfo").open() as lines:
        for line in itertools.takewhile(lambda line: ":" in line, lines):
            key, _, value = line.partition(":")
            facts[key.strip()] = value.strip()
    return {
        "name": facts.get("model name") or platform.processor() or platform.machine(),
        "features": facts.get("flags") or facts.get("Features", ""),
    }


def usable_cores() -> int:
    """Those that this process may run on, and has the CPU quota for."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    elif sys.platform == "win32":
        import psutil

        cores = len(psutil.Process().cpu_affinity()) or cores
    return min(cores, quota_cores() or cores)


def physical_cores() -> int:
    """The usable cores, counting the hardware threads of one core once."""
    if sys.platform != "linux":
        import psutil

        return min(psutil.cpu_count(logical=False) or usable_cores(), usable_cores())
    try:
        folders = (Path(f"/sys/devices/system/cpu/cpu{number}/topology") for number in os.sched_getaffinity(0))
        return min(len({(folder / "thread_siblings_list").read_text() for folder in folders}), usable_cores())
    except OSError:
        return usable_cores()


def quota_cores(root: Path = Path("/")) -> int | None:
    """The whole cores that a container's CPU quota pays for. With more threads, Linux stops all of them in turns."""
    quotas = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # In version 2 of control groups, one file holds both numbers.
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            for owner in (Path(group), *Path(group).parents):
                folder = root / "sys/fs/cgroup" / controllers / str(owner).lstrip("/")
                with contextlib.suppress(OSError, ValueError):  # no such group here, or "max"
                    quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                    if quota > 0:
                        quotas.append(max(quota // period, 1))
    return min(quotas, default=None)


def peak_memory_bytes() -> int:
    """The most memory that this process has had resident."""
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's memory from before the exec
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    import psutil

    memory = psutil.Process().memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))


def package_versions(*packages: str) -> dict[str, str]:
    """The versions of those packages that are installed."""
    from importlib import metadata

    versions = {}
    for package in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
