"""A TensorRT engine on a GPU, and its execution contexts."""

import hashlib
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from edgesdk.runtimes.cache import CacheEntry
from edgesdk.runtimes.tensorrt.gpu import Gpu, Resources
from edgesdk.runtimes.tensorrt.library import Library
from edgesdk.runtimes.tensorrt.memory import Layout

_NUMPY_TYPES = {"UINT8": "uint8", "INT32": "int32", "FLOAT": "float32"}


class Engine:
    """A TensorRT object is destroyed with its last reference, so each has just one, which `close` drops."""

    def __init__(self, library: Library, gpu: Gpu, plan: bytes, uses_cache: bool = True) -> None:
        self.library = library
        self._held: dict[str, Any] = {}
        self._unsaved_kernels: CacheEntry | None = None
        self._making_context = threading.Lock()
        self._resources = Resources(gpu)
        with self._resources.acquiring() as cleanup:
            self._hold(cleanup, "runtime", library.create_runtime())
            self._hold(cleanup, "engine", self._held["runtime"].deserialize_cuda_engine(plan))
            self.layouts = dict(map(self._describe, range(self._held["engine"].num_io_tensors)))
            if library.is_rtx:
                self._share_kernels(cleanup, CacheEntry("kernels", hashlib.sha256(plan).digest(), is_on=uses_cache))

    def close(self) -> None:
        self._resources.free()

    def create_context(self) -> Any:
        with self._making_context:
            if not self.library.is_rtx:
                return self._held["engine"].create_execution_context()
            context = self._held["engine"].create_execution_context(self._held["configuration"])
            if context is not None and self._unsaved_kernels:
                self._unsaved_kernels.write(bytes(self._held["kernel cache"].serialize()))
                self._unsaved_kernels = None
            return context

    def _hold(self, cleanup: ExitStack, name: str, made: Any) -> None:
        self._held[name] = self.library.require(made, f"TensorRT cannot load the {name}")
        cleanup.callback(self._held.pop, name)

    def _describe(self, index: int) -> tuple[str, Layout]:
        engine = self._held["engine"]
        name = engine.get_tensor_name(index)
        return name, Layout(tuple(engine.get_tensor_shape(name)), _NUMPY_TYPES[engine.get_tensor_dtype(name).name])

    def _share_kernels(self, cleanup: ExitStack, entry: CacheEntry) -> None:
        """Without this, every context of every start would spend seconds compiling the same kernels."""
        held = self._held
        self._hold(cleanup, "configuration", held["engine"].create_runtime_config())
        self._hold(cleanup, "kernel cache", held["configuration"].create_runtime_cache())
        saved = entry.read()
        self._unsaved_kernels = None if saved and held["kernel cache"].deserialize(saved) else entry
        held["configuration"].set_runtime_cache(held["kernel cache"])


class Context:
    """The state of one request, bound to its buffers for good. The GPU must be current for every call."""

    def __init__(self, engine: Engine, addresses: Mapping[str, int], cleanup: ExitStack) -> None:
        self._engine = engine  # so that, left to the garbage collector, the engine goes last
        require = engine.library.require
        self._context = require(engine.create_context(), "TensorRT cannot make a context; GPU memory may be full")
        cleanup.callback(delattr, self, "_context")
        for name, address in addresses.items():
            require(self._context.set_tensor_address(name, address), f"TensorRT refuses the buffer for {name}")

    def enqueue(self, stream: int) -> None:
        self._engine.library.require(self._context.execute_async_v3(stream), "The engine did not start")
