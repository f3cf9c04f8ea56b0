"""Writing a graph in FP16, with explicit casts around the nodes that stay in FP32."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder, new_constant
from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.nodes import constant, name_of
from edgesdk.converters.graph.opset import OPSET

HALF_SUFFIX = "/fp16"
HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def lower(model: ir.Model, kept: Collection[ir.Node] = ()) -> ir.Model:
    """A tensor keeps its name in FP32, and takes a suffix in FP16. The input and outputs keep their types."""
    result = model.clone()
    halves: set[ir.Value] = set()
    others: dict[ir.Value, ir.Value] = {}

    def provide(value: ir.Value, half: bool, reader: ir.Node | None) -> ir.Value:
        if half == (value in halves):
            return value
        if value not in others:
            name = name_of(value) + HALF_SUFFIX if half else name_of(value).removesuffix(HALF_SUFFIX)
            if (array := constant(value)) is not None:
                with np.errstate(over="ignore"):
                    others[value] = new_constant(array.astype(np.float16), name)
            else:
                new = Builder(f"{name}/")
                others[value] = new.Cast(value, to=HALF if half else FLOAT)
                others[value].name = name
                result.graph.insert_before(reader, new.nodes) if reader else result.graph.extend(new.nodes)
        return others[value]

    for original, node in zip(model.graph, list(result.graph), strict=True):
        inputs, outputs = ([], []) if original in kept else _lowerable(original)
        for index, value in enumerate(node.inputs):
            node.replace_input_with(index, value and provide(value, index in inputs, node))
        for value in (node.outputs[index] for index in outputs):
            value.name, value.type = name_of(value) + HALF_SUFFIX, ir.TensorType(HALF)
            halves.add(value)
        if node.op_type == "Cast" and outputs:
            node.attributes["to"] = ir.AttrInt64("to", HALF)
    result.graph.outputs[:] = [provide(value, False, None) for value in result.graph.outputs]
    return tidy(result)


def _lowerable(node: ir.Node) -> tuple[list[int], list[int]]:
    """The positions of the float inputs and outputs that may be FP16. Resize's scales, for one, may not."""
    schema = onnx.defs.get_schema(node.op_type, OPSET)

    def positions(
        values: Collection[ir.Value | None], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
    ) -> list[int]:
        return [
            index
            for index, value in enumerate(values)
            if value is not None and value.dtype == FLOAT
            if "tensor(float16)" in formals[min(index, len(formals) - 1)].types
        ]

    inputs, outputs = positions(node.inputs, schema.inputs), positions(node.outputs, schema.outputs)
    return (inputs, outputs) if inputs or node.op_type == "Cast" else ([], [])
