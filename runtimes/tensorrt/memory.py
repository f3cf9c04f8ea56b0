"""Tensors that the host and the GPU both see."""

import ctypes
import itertools
import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from edgesdk.runtimes.tensorrt.gpu import Gpu, Resources

_ALIGNMENT = 256  # what TensorRT asks of a tensor's address


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @property
    def padded_bytes(self) -> int:
        return math.ceil(math.prod(self.shape) * np.dtype(self.dtype).itemsize / _ALIGNMENT) * _ALIGNMENT


class Block:
    """Tensors in one pinned allocation, so that one copy moves them all. If mapped, the GPU uses it in place."""

    def __init__(self, gpu: Gpu, specs: Mapping[str, TensorSpec], mapped: bool, cleanup: ExitStack) -> None:
        self._gpu, self._mapped = gpu, mapped
        *offsets, self._size = itertools.accumulate((spec.padded_bytes for spec in specs.values()), initial=0)
        pinned = _pinned(gpu, self._size, mapped)
        self._host = ctypes.addressof(pinned)
        if mapped:
            self._device = gpu.call("cuMemHostGetDevicePointer", self._host, 0)
        else:
            self._device = gpu.call("cuMemAlloc", self._size)
            cleanup.callback(gpu.undo, "cuMemFree", self._device)
        starts = dict(zip(specs, offsets, strict=True))
        self.addresses = {name: int(self._device) + start for name, start in starts.items()}
        self.arrays: dict[str, Any] = {name: np.ndarray(*specs[name], pinned, starts[name]) for name in specs}
        cleanup.callback(self.arrays.clear)

    def upload(self, stream: int) -> None:
        if not self._mapped:
            self._gpu.call("cuMemcpyHtoDAsync", self._device, self._host, self._size, stream)

    def download(self, stream: int) -> None:
        if not self._mapped:
            self._gpu.call("cuMemcpyDtoHAsync", self._host, self._device, self._size, stream)


def _pinned(gpu: Gpu, size: int, mapped: bool) -> Any:
    """Freed with the last array that views it, so that a view kept in a traceback never points at freed memory."""
    resources = Resources(gpu)
    with resources.acquiring() as cleanup:
        address = gpu.call("cuMemHostAlloc", size, gpu.driver.CU_MEMHOSTALLOC_DEVICEMAP if mapped else 0)
        cleanup.callback(gpu.undo, "cuMemFreeHost", address)
    memory: Any = (ctypes.c_uint8 * size).from_address(address)
    memory.resources = resources
    return memory
