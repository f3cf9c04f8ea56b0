"""Whole models. They become protobuf only for a file, or for a tool that takes nothing else."""

from collections.abc import Iterable, Mapping

import onnx
import onnx_ir as ir
import onnxsim
from onnx_ir.passes import common as passes

from edgesdk.errors import ConversionError, reported_as


def parse(content: bytes | onnx.ModelProto) -> ir.Model:
    """The model, with the type and shape of every value."""
    return ir.from_proto(onnx.shape_inference.infer_shapes(content, data_prop=True))


def serialize(model: ir.Model) -> bytes:
    content: bytes = ir.to_proto(model).SerializeToString(deterministic=True)
    return content


def values_of(model: ir.Model) -> dict[str, ir.Value]:
    return ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)


def simplify(model: ir.Model) -> ir.Model:
    """Fold constants and drop what no output needs."""
    with reported_as(ConversionError, "onnxsim cannot simplify the graph"):
        result = parse(onnxsim.simplify(ir.to_proto(model))[0])
    # Releases of onnxsim differ in whether they leave Constant nodes or initializers.
    return passes.LiftConstantsToInitializersPass(size_limit=0)(result).model


def register_constants(graph: ir.Graph, nodes: Iterable[ir.Node]) -> None:
    for value in (value for node in nodes for value in node.inputs):
        if value is not None and value.const_value is not None and not value.is_initializer():
            graph.register_initializer(value)


def tidy(model: ir.Model) -> ir.Model:
    """End an edit: take in the new constants, drop what no output needs, and work out the new shapes."""
    register_constants(model.graph, model.graph)
    passes.RemoveUnusedNodesPass()(model)
    return passes.ShapeInferencePass(check_type=False, strict_mode=False)(model).model


def set_outputs(model: ir.Model, outputs: Mapping[str, ir.Value]) -> ir.Model:
    """End an edit by making these values the outputs, under these names."""
    for name, value in outputs.items():
        value.name = name
    model.graph.outputs[:] = outputs.values()
    return tidy(model)


def with_outputs(model: ir.Model, names: Iterable[str]) -> ir.Model:
    """A copy whose outputs are these values, with only the nodes that they need."""
    result = model.clone()
    values = values_of(result)
    return set_outputs(result, {name: values[name] for name in names})


def to_float32(model: ir.Model) -> ir.Model:
    """Changes FP16 and FP64 to FP32, in place. Tracing makes FP64 of Python's floats, where torch computes in FP32."""
    others = (ir.DataType.FLOAT16, ir.DataType.DOUBLE)
    for value in ir.convenience.create_value_mapping(model.graph).values():
        if value.const_value is not None and value.const_value.dtype in others:
            value.const_value = ir.tensor(value.const_value.numpy().astype("float32"), name=value.name)
        if value.dtype in others:
            value.type = ir.TensorType(ir.DataType.FLOAT)
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        for name, given in list(node.attributes.items()):
            if name in ("to", "dtype") and given.value in others:
                node.attributes[name] = ir.AttrInt64(name, ir.DataType.FLOAT)
            elif given.type == ir.AttributeType.TENSOR and given.value.dtype in others:
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(given.value.numpy().astype("float32")))
    return model
