"""Making new nodes."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.models import set_outputs
from edgesdk.converters.graph.opset import IR_VERSION, OPSET
from edgesdk.system.arrays import Array

Operand = ir.Value | Array | Sequence[int] | float | None


def new_constant(array: Array, name: str) -> ir.Value:
    return ir.val(name, const_value=ir.tensor(array, name=name))


class Builder:
    """Collects new nodes: `new.Mul(x, 0.5)`. Numbers and arrays become constants, and keywords attributes."""

    def __init__(self, prefix: str, numbers: Iterator[int] | None = None) -> None:
        """Builders that work on one graph need different prefixes, or else the same `numbers`."""
        self.nodes: list[ir.Node] = []
        self._prefix, self._numbers = prefix, numbers or itertools.count()

    def __getattr__(self, operator: str) -> Callable[..., ir.Value]:
        return functools.partial(self.add, operator)

    def add(self, operator: str, *inputs: Operand, name: str = "", **attributes: Any) -> ir.Value:
        """`name` is for both the node and its output."""
        value = self.several(operator, 1, *inputs, **attributes)[0]
        if name:
            self.nodes[-1].name = value.name = name
        return value

    def several(self, operator: str, count: int, *inputs: Operand, **attributes: Any) -> Sequence[ir.Value]:
        """A node with this many outputs."""
        name = f"{self._prefix}{next(self._numbers)}_{operator}"
        values = [
            item if item is None or isinstance(item, ir.Value) else new_constant(_typed(item), f"{name}_{position}")
            for position, item in enumerate(inputs)
        ]
        outputs = [ir.Value(name=f"{name}_output{index or ''}") for index in range(count)]
        self.nodes.append(ir.node(operator, values, attributes, outputs=outputs, name=name))
        return outputs

    def like(self, node: ir.Node, *inputs: Operand, **changes: Any) -> ir.Value:
        """The same operator on other inputs."""
        return self.add(node.op_type, *inputs, **{**node.attributes, **changes})

    def rows(self, matrix: ir.Value, first: int, count: int) -> ir.Value:
        return self.Slice(matrix, [first], [first + count], [0])

    def model(self, inputs: Sequence[ir.Value], outputs: Mapping[str, ir.Value]) -> ir.Model:
        """A model of these nodes alone."""
        graph = ir.Graph(inputs, [], nodes=self.nodes, opset_imports={"": OPSET}, name="graph")
        return set_outputs(ir.Model(graph, ir_version=IR_VERSION), outputs)


def _typed(numbers: Array | Sequence[int] | float) -> Array:
    """Rewrites compute weights in FP64, so that a chain of folds rounds as little as it can."""
    array = np.asarray(numbers)
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int64, order="C")
