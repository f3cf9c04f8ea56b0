"""The back ends, each imported on first use."""

import importlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

from edgesdk.errors import BackendError, OptionError, SelfCheckError, install_command
from edgesdk.runtimes.base import Executable, Outputs, Runtime, Slot
from edgesdk.runtimes.onnxruntime_faults import can_abort
from edgesdk.runtimes.tensorrt import gpu_number, system

__all__ = ["Executable", "Outputs", "Runtime", "Slot"]

logger = logging.getLogger(__name__)

# In the order that "auto" tries them.
BACKENDS = {
    "tensorrt": "edgesdk.runtimes.tensorrt.runtime:TensorRtRuntime",
    "native": "edgesdk.runtimes.native.runtime:NativeRuntime",
    "openvino": "edgesdk.runtimes.openvino:OpenVinoRuntime",
    "onnxruntime": "edgesdk.runtimes.onnxruntime:OnnxRuntime",
}
# The libraries that run any graph on a CPU. A bundle's variants for CPUs carry their names.
CPU_BACKENDS = ("openvino", "onnxruntime")

Loaded = TypeVar("Loaded")


def open_runtime(backend: str = "auto", device: str | int | None = None, threads: int | None = None) -> Runtime:
    if backend == "auto":
        return load_on_first_able(backend, device, threads, lambda runtime: runtime)
    if backend not in BACKENDS:
        raise OptionError(f"Unknown back end {backend!r}. Choose auto, {', '.join(BACKENDS)}.")
    module, _, name = BACKENDS[backend].partition(":")
    try:
        runtime: Runtime = getattr(importlib.import_module(module), name)(device, threads)
    except ImportError as error:
        if getattr(sys, "frozen", False):
            raise BackendError(f"This application was built without {backend} ({error}).") from error
        advice = "Install edgesdk again." if backend == "native" else f"Run: {install_command(backend)}"
        raise BackendError(f"{backend} is not installed ({error}). {advice}") from error
    return runtime


def load_on_first_able(
    backend: str,
    device: str | int | None,
    threads: int | None,
    load: Callable[[Runtime], Loaded],
    fastest_on_cpu: Callable[[], str | None] = lambda: None,
) -> Loaded:
    """`load` on the back end named, or for "auto" on the first that runs here and takes the model."""
    if backend != "auto":
        return load(open_runtime(backend, device, threads))
    reasons = []
    for name in _in_order(fastest_on_cpu if device is None or str(device).upper() == "CPU" else lambda: None):
        on_gpu = name == "tensorrt"
        # Loading CUDA is slow, so it is tried only where a GPU shows or is asked for.
        if on_gpu and (not system.has_nvidia_gpu() if device is None else gpu_number(device) is None):
            continue
        runtime = None
        try:
            runtime = open_runtime(name, device, threads)
            return load(runtime)
        except (BackendError, SelfCheckError) as error:
            if runtime is not None and not runtime.is_partial:
                raise
            level = logging.WARNING if on_gpu or isinstance(error, SelfCheckError) else logging.INFO
            logger.log(level, "Skipping %s: %s", "the NVIDIA GPU" if on_gpu else name, str(error))
            reasons.append(str(error))
    raise BackendError("No back end can run here. " + " ".join(reasons))


def _in_order(fastest_on_cpu: Callable[[], str | None]) -> Iterator[str]:
    """The CPU's back ends are timed only once the GPU is skipped."""
    on_gpu, *others = BACKENDS
    yield on_gpu
    fastest = fastest_on_cpu()
    yield from sorted(others, key=lambda name: name != fastest)


def installed_cpu_backends() -> list[str]:
    """Those of `CPU_BACKENDS` whose library is there, and safe to import."""
    installed = (backend for backend in CPU_BACKENDS if importlib.util.find_spec(backend))
    return [backend for backend in installed if backend != "onnxruntime" or not can_abort()]
