"""What this machine is, and what it can run."""

import platform

from msgspec import Struct

from edgesdk import _imaging
from edgesdk._version import __version__
from edgesdk.errors import BackendError
from edgesdk.runtimes import BACKENDS, open_runtime
from edgesdk.runtimes.tensorrt.system import describe_nvidia, has_nvidia_gpu
from edgesdk.system.machine import package_versions, processor, usable_cores

_PACKAGES = ("numpy", "opencv-python-headless", "opencv-python", "openvino", "onnxruntime", "onnx", "nncf", "torch")
_NVIDIA_PACKAGES = ("cuda-bindings", "tensorrt", "tensorrt-rtx")
# The ones that decide how fast, and how exactly, a CPU runs a network.
_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "asimd", "asimddp")


class BackendStatus(Struct, frozen=True):
    usable: bool
    detail: str


def describe_machine() -> dict[str, str]:
    features = [feature for feature in _FEATURES if feature in processor()["features"].split()]
    return {
        "system": platform.platform(),
        "processor": f"{processor()['name']}, {usable_cores()} cores",
        "features": " ".join(features),
        "preprocessing": _imaging.instruction_sets()[-1],
        "python": platform.python_version(),
        "edgesdk": __version__,
        **describe_nvidia(),
    } | package_versions(*_PACKAGES, *_NVIDIA_PACKAGES)


def check_backends() -> dict[str, BackendStatus]:
    statuses = {}
    for backend in BACKENDS:
        try:
            runtime = open_runtime(backend)
        except BackendError as error:
            no_gpu = backend == "tensorrt" and not has_nvidia_gpu()
            statuses[backend] = BackendStatus(False, "this machine shows no NVIDIA GPU" if no_gpu else str(error))
        else:
            detail = f"{runtime.version} on {runtime.device}, in {', '.join(runtime.precisions)}"
            detail += f", with {isa.name} kernels" if (isa := getattr(runtime, "isa", None)) else ""
            statuses[backend] = BackendStatus(True, detail)
    return statuses
