"""The TensorRT back end."""

import os

from edgesdk.bundle import Bundle
from edgesdk.bundle.gathers import gathers_file, with_gathers
from edgesdk.bundle.manifest import Graph, Precision
from edgesdk.runtimes.base import Executable, Runtime, Slot
from edgesdk.runtimes.step_down import or_step_down
from edgesdk.runtimes.tensorrt.builder import build_engine
from edgesdk.runtimes.tensorrt.engine import Engine
from edgesdk.runtimes.tensorrt.gpu import Gpu, open_gpu
from edgesdk.runtimes.tensorrt.library import open_library
from edgesdk.runtimes.tensorrt.slot import TensorRtSlot

# Raise it when the builder's settings change, so that cached engines are built again.
_BUILD_REVISION = 1


class TensorRtExecutable(Executable):
    def __init__(self, graph: Graph, gpu: Gpu, engine: Engine, captures: bool, plan: bytes | None = None) -> None:
        super().__init__(graph)
        self._gpu, self._engine, self._captures, self._plan = gpu, engine, captures, plan

    def serialize(self) -> bytes:
        assert self._plan is not None, "a restored engine is in the cache already"
        return self._plan

    def _new_slot(self) -> Slot:
        return TensorRtSlot(self._gpu, self._engine, self.graph, self._captures)

    def _release(self) -> None:
        self._engine.close()
        self._plan = None


class TensorRtRuntime(Runtime):
    name = "tensorrt"
    precisions = ("fp16", "fp32", "int8")

    def __init__(self, device: str | int | None = None, threads: int | None = None) -> None:
        self.gpu = open_gpu(device)  # first: without a driver, TensorRT's objects can crash the process
        self.library = open_library()
        self.library.check_usable(self.gpu)
        self.version = self.library.version
        self.device = f"cuda:{self.gpu.number} ({self.gpu.name})"
        self.has_lazy_outputs = not self.gpu.integrated  # which has no bus to spare
        self._captures = os.environ.get("EDGESDK_CUDA_GRAPHS") != "0"

    def fingerprint(self) -> object:
        return self.gpu.identity, _BUILD_REVISION

    def compile(self, graph: Graph, model: bytes) -> Executable:
        plan = build_engine(self.library, self.gpu, model, self.uses_cache)
        return TensorRtExecutable(graph, self.gpu, self._engine(plan), self._captures, plan)

    def restore(self, graph: Graph, compiled: bytes) -> Executable:
        return TensorRtExecutable(graph, self.gpu, self._engine(compiled), self._captures)

    def _engine(self, plan: bytes) -> Engine:
        return Engine(self.library, self.gpu, plan, self.uses_cache)

    def load(self, bundle: Bundle, name: str, precision: Precision) -> Executable:
        graph = self.graph_in(bundle, name, precision)
        if graph is None or gathers_file(graph) not in bundle.files:
            return self._load(bundle, name, precision)
        return or_step_down(
            self,
            bundle.manifest.checksums[graph.model_file],
            f"In {precision.upper()}, the model samples with gathers and not with GridSample.",
            lambda: self._load(bundle, name, precision),
            lambda: self._load(with_gathers(bundle, graph), name, precision),
        )

    def _load(self, bundle: Bundle, name: str, precision: Precision) -> Executable:
        executable = super().load(bundle, name, precision)
        if not self._captures:
            return executable

        def without_cuda_graph() -> Executable:
            executable.close()
            self._captures = False
            return self._load(bundle, name, precision)

        checksum = bundle.manifest.checksums[executable.graph.model_file]
        change = "The engine runs without a CUDA graph."
        return or_step_down(
            self, checksum, change, lambda: self._checked_replay(bundle, executable), without_cuda_graph
        )

    def _checked_replay(self, bundle: Bundle, executable: Executable) -> Executable:
        """The first probe saw a plain enqueue. Frames get a CUDA graph, so that is probed too."""
        with executable.probed(0):  # still a plain enqueue, which wipes out the right answer
            pass
        return self._checked(bundle, executable)
