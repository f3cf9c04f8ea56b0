"""Importing libraries that report their use over the network unless stopped."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def hidden(module: str) -> Iterator[None]:
    """Within the block the module cannot be imported, unless it has been already."""
    if module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        sys.modules.pop(module, None)


def opt_out() -> None:
    """The libraries read these as they are imported."""
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def import_without_telemetry(module: str) -> Any:
    opt_out()
    # Older releases of OpenVINO and NNCF ignore the variable, but do without the package if it will not import.
    with hidden("openvino_telemetry"):
        return importlib.import_module(module)
