"""Running one of edgesdk's modules in a new process, also from a frozen application, and asking after others."""

import contextlib
import functools
import os
import platform
import subprocess
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

MODULE_VARIABLE = "EDGESDK_RUN_MODULE"
# With this process's import path. `-m` would put the working folder first, whatever it holds.
_LAUNCH = "import sys; sys.path[:] = sys.argv[2:]; import runpy; runpy.run_module(sys.argv[1], run_name='__main__')"


def start_module(module: str, environment: Mapping[str, str] = os.environ, **options: Any) -> "subprocess.Popen[Any]":
    """The options are those of `Popen`. Raises `OSError` if no such process can be started."""
    if sys.platform == "win32":
        # No window opens beside a graphical application, and Ctrl-C is left to this process.
        options["creationflags"] = subprocess.CREATE_NO_WINDOW
    if not getattr(sys, "frozen", False):
        # -u, or C would hold back what it prints.
        path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100
        return subprocess.Popen([sys.executable, "-u", "-c", _LAUNCH, module, *path], env=environment, **options)
    if not getattr(sys, "runs_edgesdk_modules", False):
        raise OSError("this frozen application would only start itself again. Build it with PyInstaller")
    return subprocess.Popen([sys.executable], env={**environment, MODULE_VARIABLE: module}, **options)


@functools.cache
def process_space() -> str:
    """Eight hex digits for the machine or container within which a process id has its meaning."""
    facts = [platform.node()]
    with contextlib.suppress(OSError):  # only on Linux, where cloned boards and containers often share a name
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return f"{zlib.crc32(repr(facts).encode()):08x}"


def is_running(process_id: int) -> bool:
    """For another user's process, it may raise `PermissionError`."""
    if sys.platform == "win32":
        import psutil

        return psutil.pid_exists(process_id)
    try:
        os.kill(process_id, 0)  # sends nothing
    except (ProcessLookupError, OverflowError):
        return False
    return True
