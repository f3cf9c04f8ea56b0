"""Running one of edgesdk's modules in a new process, also from a frozen application."""

import os
import subprocess
import sys
from collections.abc import Mapping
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
