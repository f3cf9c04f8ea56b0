"""Reading the graph in an ONNX file. The field numbers are those of onnx.proto."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from edgesdk.bundle.protobuf import Message
from edgesdk.system.arrays import Array

FLOAT = 1
_TYPES = {FLOAT: "<f4", 2: "u1", 3: "i1", 6: "<i4", 7: "<i8", 9: "?", 10: "<f2", 11: "<f8"}
_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_OUTPUT = 1, 5, 12
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_KIND, _NODE_ATTRIBUTE = 1, 2, 3, 4, 5
_TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_FLOATS, _TENSOR_INT32S, _TENSOR_INT64S = 1, 2, 4, 5, 7
_TENSOR_NAME, _TENSOR_RAW = 8, 9
_NAME, _ATTRIBUTE_TYPE = 1, 20


class Node(NamedTuple):
    kind: str
    name: str
    inputs: list[str]
    """An optional input that is left out has an empty name."""
    outputs: list[str]
    attributes: dict[str, Any]


class OnnxGraph(NamedTuple):
    nodes: list[Node]
    constants: dict[str, Array]
    outputs: list[str]


def read_onnx(model: bytes) -> OnnxGraph:
    return OnnxGraph(
        [_node(node) for node in _parts(model, _GRAPH_NODE)],
        {tensor.text(_TENSOR_NAME): _array(tensor) for tensor in _parts(model, _GRAPH_INITIALIZER)},
        [output.text(_NAME) for output in _parts(model, _GRAPH_OUTPUT)],
    )


def weight_spans(model: bytes) -> Iterator[tuple[slice, bool]]:
    """Where the values of each constant lie in the file, and whether they are FP32."""
    for tensor in _parts(model, _GRAPH_INITIALIZER):
        yield from ((span, tensor.integer(_TENSOR_TYPE) == FLOAT) for span in tensor.spans(_TENSOR_RAW))


def _parts(model: bytes, field: int) -> Iterator[Message]:
    return (part for graph in Message(model).messages(_MODEL_GRAPH) for part in graph.messages(field))


def _node(node: Message) -> Node:
    attributes = {each.text(_NAME): _attribute(each) for each in node.messages(_NODE_ATTRIBUTE)}
    inputs, outputs = node.texts(_NODE_INPUT), node.texts(_NODE_OUTPUT)
    return Node(node.text(_NODE_KIND), node.text(_NODE_NAME) or outputs[0], inputs, outputs, attributes)


def _attribute(attribute: Message) -> Any:
    """None for a type that no kernel takes, such as a graph."""
    match attribute.integer(_ATTRIBUTE_TYPE):
        case 1:
            return float(np.frombuffer(attribute.data(2), "<f4").sum())
        case 2:
            return attribute.integer(3)
        case 3:
            return attribute.text(4)
        case 4:
            return _array(next(attribute.messages(5)))
        case 6:
            return np.frombuffer(attribute.data(7), "<f4").tolist()
        case 7:
            return attribute.integers(8)
    return None


def _array(tensor: Message) -> Array:
    kind = tensor.integer(_TENSOR_TYPE)
    if kind not in _TYPES:
        raise ValueError(f"the constant {tensor.text(_TENSOR_NAME)} has the unusual type number {kind}")
    if listed := tensor.integers(_TENSOR_INT32S) or tensor.integers(_TENSOR_INT64S):
        values = np.array(listed).astype(_TYPES[kind].replace("f2", "u2")).view(_TYPES[kind])
    else:
        values = np.frombuffer(tensor.data(_TENSOR_RAW) or tensor.data(_TENSOR_FLOATS), _TYPES[kind])
    return values.reshape(tensor.integers(_TENSOR_SHAPE))
