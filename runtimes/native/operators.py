"""A graph as a list of operators. OpenVINO reads the ONNX file and works out the shapes: a device has no onnx."""

import dataclasses
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgesdk.errors import UnsupportedGraphError
from edgesdk.system.telemetry import import_without_telemetry


@dataclasses.dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    constant: NDArray[Any] | None = None

    @property
    def fixed(self) -> NDArray[Any]:
        """The values of an input that the kernels take only as a constant."""
        if self.constant is None:
            raise UnsupportedGraphError("it computes weights, axes or sizes at run time")
        return self.constant


@dataclasses.dataclass(eq=False)
class Operator:
    """`kind` and `options` are those of OpenVINO's operation sets. The later fields are what fusion adds."""

    kind: str
    inputs: list[Value]
    outputs: list[Value]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    name: str = ""
    bias: NDArray[np.float32] | None = None
    activation: "Operator | None" = None
    addend: Value | None = None
    adds_before_activation: bool = False


def refusal(name: str, kind: str, reason: object) -> UnsupportedGraphError:
    return UnsupportedGraphError(f"in layer {name} ({kind}), {reason}")


def read_operators(model: bytes) -> list[Operator]:
    """In an order in which they can run. Each `Result` has the `names` of its output among its options."""
    ov = import_without_telemetry("openvino")
    passes = importlib.import_module("openvino.passes")
    network = ov.Core().read_model(model)
    folding = passes.Manager()
    folding.register_pass(passes.ConstantFolding())
    folding.run_passes(network)
    if network.is_dynamic():
        raise UnsupportedGraphError("its shapes are not all fixed")

    values: dict[Any, Value] = {}
    operators = []
    for node in network.get_ordered_ops():
        kind, name = node.get_type_name(), node.get_friendly_name()
        if kind == "Constant":
            values[node.output(0)] = Value(tuple(node.output(0).shape), np.array(node.data))
            continue
        # Only the pixels, and the indices that a pool offers, are not floats.
        if kind != "Parameter" and node.get_output_element_type(0) != ov.Type.f32:
            raise refusal(name, kind, "the result is not FP32")
        if any(output.get_target_inputs() for output in node.outputs()[1:] if output.element_type != ov.Type.f32):
            raise refusal(name, kind, "the indices are used too")
        values |= {output: Value(tuple(output.shape)) for output in node.outputs()}
        options = {"names": node.output(0).names} if kind == "Result" else node.get_attributes()
        inputs, outputs = ([values[port] for port in ports] for ports in (node.input_values(), node.outputs()))
        operators.append(Operator(kind, inputs, outputs, options, name))
    return operators
