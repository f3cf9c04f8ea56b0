"""Reading nodes and values."""

import re
from typing import Any

import onnx_ir as ir

from edgesdk.system.arrays import Array, Shape

RESHAPING = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity"})
"""Operators that keep every value, and change only where it lies."""


def constant(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    value = node.attributes[name].value if name in node.attributes else default
    return tuple(value) if isinstance(value, list) else value


def source(node: ir.Node, position: int = 0) -> ir.Value:
    value = node.inputs[position]
    assert value is not None
    return value


def optional_constant(node: ir.Node, position: int) -> Array | None:
    return constant(node.inputs[position]) if position < len(node.inputs) else None


def name_of(value: ir.Value) -> str:
    assert value.name is not None
    return value.name


def dims(value: ir.Value | None) -> Shape:
    """An axis of unknown size is 0."""
    shape = () if value is None or value.shape is None else value.shape
    return tuple(size if isinstance(size, int) else 0 for size in shape)


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are known only at run time."""
    return [value for value in node.inputs if value is not None and value.const_value is None]


def maker(value: ir.Value | None, *operators: str) -> ir.Node | None:
    """The node that writes the value, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in operators else None


def layer(node: ir.Node) -> str:
    """The path of the PyTorch module that the node was traced from, as far as its name tells."""
    path: list[str] = []
    for scope in (node.name or "").split("/")[1:-1]:
        # A member of a container repeats the container's name: /model.2/m/m.0/cv1 is model.2.m.0.cv1.
        if path and re.fullmatch(re.escape(path[-1]) + r"\.\d+.*", scope):
            path.pop()
        path.append(scope)
    return ".".join(path) or node.name or node.op_type
