"""ONNX Runtime on the CPU."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from edgesdk.bundle.manifest import Graph
from edgesdk.errors import InferenceError, reported_as
from edgesdk.runtimes.base import Executable, Outputs, Runtime, Slot
from edgesdk.runtimes.onnxruntime_faults import check_safe_to_import
from edgesdk.system.machine import processor, usable_cores
from edgesdk.system.telemetry import import_without_telemetry

check_safe_to_import()
ort = import_without_telemetry("onnxruntime")


def open_session(model: bytes, *, optimize: bool = True, threads: int | None = None, save_to: str = "") -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    options.intra_op_num_threads = threads or usable_cores()
    options.optimized_model_filepath = save_to
    # Between frames, the cores are for the host program.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # INT8 graphs are computed as written, in float. Its own integer kernels saturate on processors without VNNI.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


class OnnxRuntimeSlot(Slot):
    def __init__(self, session: Any, graph: Graph) -> None:
        self._session = session
        self.input = np.zeros(graph.input.shape, graph.input_type)
        self._feed = {graph.input.name: self.input}
        self._names = [output.name for output in graph.outputs]

    def run(self) -> Outputs:
        with reported_as(InferenceError, "ONNX Runtime failed"):
            return dict(zip(self._names, self._session.run(self._names, self._feed), strict=True))

    def close(self) -> None:
        self._session = None


class OnnxRuntimeExecutable(Executable):
    def __init__(self, graph: Graph, session: Any, model: bytes | None = None) -> None:
        super().__init__(graph)
        self._session = session
        self._model = model

    def serialize(self) -> bytes:
        assert self._model is not None, "a restored model is in the cache already"
        with tempfile.TemporaryDirectory(prefix="edgesdk-") as folder:
            optimized = Path(folder, "optimized.onnx")
            open_session(self._model, threads=1, save_to=str(optimized))
            return optimized.read_bytes()

    def _new_slot(self) -> Slot:
        return OnnxRuntimeSlot(self._session, self.graph)

    def _release(self) -> None:
        self._session = self._model = None


class OnnxRuntime(Runtime):
    name = "onnxruntime"
    device = "CPU"
    precisions = ("fp32", "int8")

    def __init__(self, device: str | int | None = None, threads: int | None = None) -> None:
        self._require_cpu(device)
        self.version = ort.__version__
        self._threads = threads

    def fingerprint(self) -> object:
        return processor()

    def compile(self, graph: Graph, model: bytes) -> Executable:
        return OnnxRuntimeExecutable(graph, open_session(model, threads=self._threads), model)

    def restore(self, graph: Graph, compiled: bytes) -> Executable:
        return OnnxRuntimeExecutable(graph, open_session(compiled, optimize=False, threads=self._threads))
