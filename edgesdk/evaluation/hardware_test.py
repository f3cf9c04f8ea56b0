"""Running the demo bundle in every way that this machine offers, for a report that is safe to send to others."""

import contextlib
import getpass
import json
import logging
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from edgesdk.errors import BackendError
from edgesdk.runtimes import BACKENDS, open_runtime
from edgesdk.system.processes import start_module

logger = logging.getLogger(__name__)

PATHS: dict[str, dict[str, Any]] = {
    "plain": {},
    "tiled": {"tile": True, "tile_scale": 0.5, "tile_overlap": 0},  # the scale that the demo model was trained at
    "many boxes": {"conf": 0.001},
    "no CUDA graph": {},
}
"""Each is verified for single frames and for batches."""
_TRIAL = "edgesdk.evaluation.hardware_trial"
_DEVICES = {"openvino": ("CPU", "GPU", "NPU")}
_NOT_REACHED: dict[str, Any] = {"passed": False, "verdict": "it was not reached"}
_LOG_CHARACTERS = 4000
_MOST_SECONDS = 3600


class Trial(Struct, frozen=True):
    backend: str
    device: str
    precision: str
    passed: bool
    paths: dict[str, dict[str, Any]]
    exit_status: int | None
    """None if its process had to be stopped."""
    log: str


def paths_for(backend: str, precision: str) -> list[str]:
    paths = list(PATHS)
    if backend != "tensorrt":
        paths.remove("no CUDA graph")
    if precision == "int8":
        paths.remove("many boxes")  # scores this low are mostly rounding in INT8, so the boxes are not comparable
    return paths


def run_trials() -> Iterator[Trial]:
    """Each runs in a process of its own, so that a crash is reported too. All start with an empty cache."""
    with tempfile.TemporaryDirectory(prefix="edgesdk-") as cache:
        for backend in BACKENDS:
            for device in _DEVICES.get(backend, (None,)):
                try:
                    runtime = open_runtime(backend, device)
                except BackendError:
                    continue
                for precision in runtime.precisions:
                    logger.info("Testing %s on %s in %s.", backend, runtime.device, precision)
                    status, output, log = _run({"backend": backend, "device": device, "precision": precision}, cache)
                    lines = (json.loads(line) for line in output.splitlines() if line.startswith('{"path"'))
                    paths = dict.fromkeys(paths_for(backend, precision), _NOT_REACHED)
                    paths |= {line.pop("path"): line for line in lines}
                    passed = status == 0 and all(path["passed"] for path in paths.values())
                    yield Trial(backend, runtime.device, precision, passed, paths, status, log[-_LOG_CHARACTERS:])


def _run(options: dict[str, Any], cache: str) -> tuple[int | None, str, str]:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"EDGESDK_CACHE": cache}
    with start_module(_TRIAL, environment, text=True, errors="replace", **pipes) as process:
        try:
            output, log = process.communicate(json.dumps(options), _MOST_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            return None, *process.communicate()
        finally:
            process.kill()
    return process.returncode, output, log


def without_private_words(report: Any) -> Any:
    """Messages and tracebacks may hold folders, and the names of the user and of the machine."""
    if isinstance(report, dict):
        return {key: without_private_words(value) for key, value in report.items()}
    if isinstance(report, list | tuple):
        return [without_private_words(value) for value in report]
    if not isinstance(report, str):
        return report
    folders, names = [sys.prefix, *sys.path, tempfile.gettempdir(), str(Path.cwd())], [platform.node()]
    with contextlib.suppress(OSError, KeyError, RuntimeError):  # a user with no name or no home
        names.append(getpass.getuser())
        folders.append(str(Path.home()))
    for folder in sorted((folder for folder in folders if len(folder) > 3), key=len, reverse=True):
        report = report.replace(folder, "<folder>")
    # Jetsons come with users and names such as these, which also belong in a report.
    for name in set(filter(None, names)) - {"nvidia", "jetson", "ubuntu"}:
        report = re.sub(rf"\b{re.escape(name)}\b", "<name>", report)
    return report
