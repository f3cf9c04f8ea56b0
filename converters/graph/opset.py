"""Bringing a static graph to the one opset that every back end reads."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx import inliner
from onnx_ir.passes.common import CheckerPass

from edgesdk.converters.graph.models import parse, tidy
from edgesdk.converters.graph.nodes import attribute, dims, layer, optional_constant
from edgesdk.errors import ConversionError, reported_as

OPSET = 17  # the newest that TensorRT 8.6 parses
IR_VERSION = 8


def check_standard_operators(model: ir.Model) -> None:
    for node in model.graph:
        if (node.domain or not onnx.defs.has(node.op_type)) and node.op_identifier() not in model.functions:
            raise ConversionError(
                f"Layer {layer(node)} uses {node.op_type}, which is not a standard ONNX operator. "
                "Write that layer with standard operations."
            )


def to_opset(model: ir.Model) -> ir.Model:
    version = model.opset_imports.get("") or model.opset_imports["ai.onnx"]
    with reported_as(ConversionError, f"Cannot bring the graph from opset {version} to {OPSET}; export it at {OPSET}"):
        if version > OPSET:
            result = _lower(model, version)
        else:
            result = parse(onnx.version_converter.convert_version(ir.to_proto(model), OPSET))
        result.opset_imports.clear()
        result.opset_imports[""], result.ir_version = OPSET, IR_VERSION
        CheckerPass()(tidy(result))
    return result


def _lower(model: ir.Model, version: int) -> ir.Model:
    """ONNX's own converter has no way down for Split or Resize, which every YOLO has."""
    newer = list({("", node.op_type) for node in model.graph if not onnx.defs.has(node.op_type, OPSET)})
    proto = ir.to_proto(model)
    result = parse(inliner.inline_selected_functions(proto, newer, inline_schema_functions=True) if newer else proto)
    for node in result.graph:
        axes = optional_constant(node, 1)
        if node.op_type == "Split" and len(node.inputs) == 1:
            sizes = np.array([dims(output)[attribute(node, "axis", 0)] for output in node.outputs], np.int64)
            node.resize_inputs(2)
            node.replace_input_with(1, ir.val(f"{node.outputs[0].name}_sizes", const_value=ir.tensor(sizes)))
        elif node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and axes is not None:
            node.attributes["axes"] = ir.AttrInt64s("axes", axes.tolist())
            node.resize_inputs(1)
        elif node.op_type == "GridSample" and attribute(node, "mode") in ("linear", "cubic"):
            node.attributes["mode"] = ir.AttrString("mode", f"bi{attribute(node, 'mode')}")
        _drop_newer_attributes(node, version)
    return result


def _drop_newer_attributes(node: ir.Node, version: int) -> None:
    """Drop those that change nothing. The checker refuses any other."""
    then, now = (onnx.defs.get_schema(node.op_type, opset).attributes for opset in (OPSET, version))
    for name in [name for name in node.attributes if name not in then]:
        value, default = attribute(node, name), now[name].default_value
        if (
            name == "num_outputs"
            or (name == "dilations" and set(value) == {1})
            or (default.type and value == ir.serde.deserialize_attribute(default).value)
        ):
            del node.attributes[name]
