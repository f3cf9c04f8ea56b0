"""The user's hook for layers that cannot be exported: finding it, in this process or for a child."""

import inspect
import os
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgesdk.errors import OptionError, reported_as

Hook = Callable[[Any], Any]
"""Takes each `nn.Module` of the model, and returns an exportable one to stand for it, or None."""
GivenHook = Hook | str | os.PathLike[str] | None


def hook_address(given: GivenHook) -> str | None:
    """`FILE:FUNCTION`, which another process can load."""
    if given is None:
        return None
    if callable(given):
        name = getattr(given, "__qualname__", "")
        file = inspect.getsourcefile(given) if inspect.isfunction(given) else None
        if file is None or not name.isidentifier() or given.__module__ == "__main__":
            raise OptionError(
                "A checkpoint is loaded in another process, which cannot reach this `replace` function. "
                'Put it in a file of its own, and pass replace="that_file.py".'
            )
    else:
        file, _, name = os.fspath(given).rpartition(":")
        if not file or not name.isidentifier():  # no function is named; a colon may be a drive's
            file, name = os.fspath(given), "replace"
    if not Path(file).is_file():
        raise OptionError(f"There is no file {file}. --replace takes a Python file that defines replace(module).")
    return f"{Path(file).resolve()}:{name}"


def load_hook(given: GivenHook) -> Hook | None:
    if given is None or callable(given):
        return given
    file, _, name = str(hook_address(given)).rpartition(":")
    with reported_as(OptionError, f"Cannot run {file}"):
        hook: Hook | None = runpy.run_path(file).get(name)
    if not callable(hook):
        raise OptionError(f"{file} must define a function {name}(module) that returns a module or None.")
    return hook
