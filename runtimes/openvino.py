"""OpenVINO: CPUs, and Intel's GPUs and NPUs."""

import copy
import io
from typing import Any

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import Graph, Precision
from edgesdk.bundle.onnx_reader import FLOAT, read_onnx
from edgesdk.bundle.probe import probe_input
from edgesdk.errors import BackendError, InferenceError, reported_as
from edgesdk.runtimes.base import PROFILED_RUNS, Executable, Outputs, Runtime, Slot
from edgesdk.system.machine import processor, quota_cores, usable_cores
from edgesdk.system.telemetry import import_without_telemetry

ov = import_without_telemetry("openvino")

# Each stream holds its own activations, and past a few they gain little.
_MOST_STREAMS = 4


class OpenVinoSlot(Slot):
    def __init__(self, compiled: Any, graph: Graph) -> None:
        self._request = compiled.create_infer_request()
        self.input = self._request.get_input_tensor().data
        self._outputs = {output.name: self._request.get_tensor(output.name).data for output in graph.outputs}

    def run(self) -> Outputs:
        with reported_as(InferenceError, "OpenVINO failed"):
            self._request.infer(share_outputs=True)
        return self._outputs

    def close(self) -> None:
        self._request = None


class OpenVinoExecutable(Executable):
    def __init__(self, graph: Graph, compiled: Any) -> None:
        super().__init__(graph)
        self._compiled = compiled

    def serialize(self) -> bytes:
        stream = io.BytesIO()
        self._compiled.export_model(stream)
        return stream.getvalue()

    def _new_slot(self) -> Slot:
        return OpenVinoSlot(self._compiled, self.graph)

    def _release(self) -> None:
        self._compiled = None


class OpenVinoRuntime(Runtime):
    name = "openvino"

    def __init__(self, device: str | int | None = None, threads: int | None = None) -> None:
        self.version = ov.__version__
        self.device = "CPU" if device is None else str(device).upper()
        self._threads = threads
        self._streams = 1
        self._core = ov.Core()
        try:
            self._device_name = self._core.get_property(self.device, "FULL_DEVICE_NAME")
        except RuntimeError as error:
            devices = ", ".join(self._core.available_devices)
            raise BackendError(f"OpenVINO has no device {device!r} here; it has {devices}.") from error
        if self.device == "CPU":
            self.precisions = ("fp32", "int8")
        elif self.device.startswith("NPU"):
            self.precisions = ("fp16", "int8")
        else:
            self.precisions = ("fp16", "fp32", "int8") if self.device.startswith("GPU") else ("fp32", "fp16", "int8")

    def fingerprint(self) -> object:
        return self._device_name, processor(), self._streams

    def for_throughput(self) -> Runtime:
        """Frames side by side keep cores busier than the parts of one frame do."""
        streams = min(self._threads or usable_cores(), _MOST_STREAMS)
        if self.device != "CPU" or streams == 1:
            return self
        bulk = copy.copy(self)
        bulk._streams, bulk.workers = streams, streams + 1
        return bulk

    def load(self, bundle: Bundle, name: str, precision: Precision) -> Executable:
        """An NPU computes all that is not INT8 in FP16, whatever the graph says."""
        if self.device.startswith("NPU"):
            half = self.graph_in(bundle, name, "fp16")
            if half is None or _has_fp32_parts(bundle.files[half.model_file]):
                raise BackendError(
                    "This model needs FP32 in some layers, and an NPU computes everything in FP16. It could miss "
                    "defects there with no error. Use the device GPU or CPU."
                )
        return super().load(bundle, name, precision)

    def compile(self, graph: Graph, model: bytes) -> Executable:
        compiled = self._core.compile_model(self._core.read_model(model), self.device, self._options())
        return OpenVinoExecutable(graph, compiled)

    def restore(self, graph: Graph, compiled: bytes) -> Executable:
        return OpenVinoExecutable(graph, self._core.import_model(compiled, self.device, self._options()))

    def profile(self, graph: Graph, model: bytes) -> dict[str, float]:
        options = self._options() | {"PERF_COUNT": True}
        request = self._core.compile_model(self._core.read_model(model), self.device, options).create_infer_request()
        for _ in range(PROFILED_RUNS):
            request.infer(probe_input(graph), share_outputs=True)
        return {entry.node_name: entry.real_time.total_seconds() for entry in request.profiling_info}

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
        if self.device == "CPU":
            # Left alone, it drops to BF16 or FP16 on processors that have them, and pins every process to the
            # same cores.
            options |= {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
            options["INFERENCE_NUM_THREADS"] = self._threads or (usable_cores() if quota_cores() else 0)
            if self._streams > 1:
                options |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": self._streams}
        elif not self.device.startswith("NPU"):
            # Compute each operator in the type that the graph gives it.
            options["EXECUTION_MODE_HINT"] = "ACCURACY"
        return options


def _has_fp32_parts(guarded: bytes) -> bool:
    """Whether a guarded FP16 graph casts to FP32 anywhere but at its outputs."""
    graph = read_onnx(guarded)
    casts = (node for node in graph.nodes if node.kind == "Cast" and node.attributes["to"] == FLOAT)
    widened = {node.outputs[0] for node in casts}
    return any(widened.intersection(node.inputs) for node in graph.nodes if node.kind not in ("Cast", "Identity"))
