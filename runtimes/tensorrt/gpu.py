"""One GPU, through the CUDA driver API, and the rules for using it from many threads."""

import contextlib
import functools
import importlib
import logging
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from edgesdk.errors import BackendError, MissingExtraError, reported_as
from edgesdk.runtimes.tensorrt import gpu_number

logger = logging.getLogger(__name__)

_opening = threading.Lock()
# Every Orin module has the same name and capability. These tell them apart.
_SIZES = ("MULTIPROCESSOR_COUNT", "L2_CACHE_SIZE", "GLOBAL_MEMORY_BUS_WIDTH")


class CudaError(RuntimeError):
    """The driver refused a call."""


def open_gpu(device: str | int | None) -> "Gpu":
    number = gpu_number(device)
    if number is None:
        raise BackendError(f"TensorRT takes a GPU's number as its device, such as 0 or cuda:1, not {device!r}.")
    try:
        driver = importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise BackendError(str(MissingExtraError.needing("tensorrt", error))) from error
    advice = "CUDA cannot start. Check the NVIDIA driver, CUDA_VISIBLE_DEVICES and a container's access to the GPU"
    with _opening, reported_as(BackendError, advice):
        return _shared_gpu(driver, number)


class Gpu:
    """Uses the primary context, which TensorRT and the host's other libraries share, and which lasts as they do."""

    def __init__(self, driver: Any, number: int) -> None:
        self.driver, self.number = driver, number
        self.call("cuInit", 0)
        if number >= (count := self.call("cuDeviceGetCount")):
            raise BackendError(f"There is no GPU {number}: CUDA sees {count}, numbered from 0.")
        device = self.call("cuDeviceGet", number)
        major, minor, integrated, *self._sizes = (
            self.call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "INTEGRATED", *_SIZES)
        )
        self.name: str = self.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        self.capability = f"{major}{minor}"
        self.integrated = bool(integrated)
        self.memory_bytes: int = self.call("cuDeviceTotalMem", device)
        version = self.call("cuDriverGetVersion")
        self.cuda_version = f"{version // 1000}.{version % 1000 // 10}"
        self._context = self.call("cuDevicePrimaryCtxRetain", device)
        self._lock = threading.RLock()  # the garbage collector may free things in a thread that holds it
        self._setups = 0
        self._put_off: list[contextlib.ExitStack] | None = None

    @property
    def identity(self) -> object:
        """All that an engine, or the timing of a kernel, depends on."""
        return self.name, self.capability, self.cuda_version, self._sizes

    def call(self, function: str, *arguments: object) -> Any:
        status, *results = getattr(self.driver, function)(*arguments)
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise CudaError(f"{function} gave {status.name}")
        return results[0] if results else None

    def undo(self, function: str, handle: object) -> None:
        """A call that cleans up. After a GPU fault these all fail, and must not hide the fault."""
        try:
            self.call(function, handle)
        except CudaError as error:
            logger.warning("While freeing GPU resources, %s.", error)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Direct this thread's CUDA calls, and so TensorRT's, to this GPU, then back to the host's own choice."""
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """For building, allocating and freeing. These may wait for the whole device, which fails during a capture."""
        with self._lock:
            self._setups += 1
        try:
            with self.current():
                yield
        finally:
            with self._lock:
                self._setups -= 1

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[bool]:
        """Whether no thread is setting up, and holds off any that wants to. It does not wait: a build takes minutes."""
        with self._lock:
            self._put_off = []
            try:
                yield not self._setups
            finally:
                cleanups, self._put_off = self._put_off, None
                for cleanup in cleanups:
                    self.free(cleanup)

    def free(self, cleanup: contextlib.ExitStack) -> None:
        """The garbage collector may call this in the middle of its own thread's capture, where freeing is forbidden."""
        with self._lock:
            if self._put_off is not None:
                self._put_off.append(cleanup)
                return
        with contextlib.suppress(CudaError), self.setting_up():  # a context that cannot be entered holds nothing
            cleanup.close()


_shared_gpu = functools.cache(Gpu)


class Resources:
    """What one object holds on a GPU. It is freed, newest first, on `free` or when that object is collected."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._cleanup = contextlib.ExitStack()
        self.free = weakref.finalize(self, gpu.free, self._cleanup)
        self.free.atexit = False  # a daemon thread may still be using them

    @contextlib.contextmanager
    def acquiring(self) -> Iterator[contextlib.ExitStack]:
        """Yields the stack on which to put each clean-up. An error frees whatever was acquired."""
        try:
            with self._gpu.setting_up():
                yield self._cleanup
        except BaseException:
            self.free()
            raise
