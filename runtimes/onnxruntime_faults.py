"""Keeping away from releases of ONNX Runtime that can abort the process, which Python cannot catch.

From 1.21 it writes past its tables on Arm when cores are offline, as in most power modes of a Jetson. On an Orin it may
also crash as the process ends.
"""

import platform
import re

from edgesdk.errors import BackendError
from edgesdk.runtimes.tensorrt import system
from edgesdk.system.machine import package_versions

_FIRST_FAULTY = (1, 21)


def can_abort() -> bool:
    if platform.machine() != "aarch64" or not (system.is_jetson() or _has_offline_cores()):
        return False
    versions = package_versions("onnxruntime", "onnxruntime-gpu").values()
    return any(tuple(map(int, re.findall(r"\d+", version)[:2])) >= _FIRST_FAULTY for version in versions)


def check_safe_to_import() -> None:
    if can_abort():
        raise BackendError(
            "This release of ONNX Runtime can abort the process on a Jetson, or on Arm with cores offline, so edgesdk "
            "does not load it. Run: pip install 'onnxruntime<1.21' 'numpy<2'"
        )


def _has_offline_cores() -> bool:
    present, online = (system.ROOT / "sys/devices/system/cpu" / name for name in ("present", "online"))
    return present.exists() and online.exists() and present.read_text() != online.read_text()
