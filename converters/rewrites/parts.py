"""Reading the parts that several rewrites meet: convolutions, concatenations and operations on each value."""

import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, constant, dims, maker, optional_constant, source
from edgesdk.system.arrays import Array

ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Erf", "Clip"}
    | {"Relu", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus"}
)


def is_map(value: ir.Value | None) -> bool:
    """A run-time tensor of batch, channels, height and width."""
    return len(dims(value)) == 4 and all(dims(value)) and constant(value) is None


def read_only_by(value: ir.Value, readers: Collection[ir.Node]) -> bool:
    """Otherwise the value is needed after the rewrite too, and its work would be done twice."""
    return not value.is_graph_output() and all(node in readers for node in value.consumers())


def joins_channels(node: ir.Node | None) -> bool:
    return (
        node is not None and node.op_type == "Concat" and is_map(node.outputs[0]) and attribute(node, "axis") % 4 == 1
    )


def channel_parts(value: ir.Value, first: int = 0) -> Iterator[tuple[ir.Value, Array]]:
    """What was concatenated to make this map, and the channels that each part fills."""
    if (node := maker(value, "Concat")) and joins_channels(node):
        for part in filter(None, node.inputs):
            yield from channel_parts(part, first)
            first += dims(part)[1]
    else:
        yield value, first + np.arange(dims(value)[1])


def join_channels(new: Builder, parts: Collection[ir.Value]) -> ir.Value:
    return new.Concat(*parts, axis=1) if len(parts) > 1 else next(iter(parts))


@dataclass(frozen=True)
class Sliding:
    strides: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)
    dilations: tuple[int, ...] = (1, 1)

    @classmethod
    def of(cls, node: ir.Node) -> "Sliding | None":
        """None unless the node slides over a map, with explicit padding."""
        if not is_map(node.inputs[0]) or attribute(node, "auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
            return None
        return cls(**{name: attribute(node, name, default) for name, default in vars(cls()).items()})


@dataclass(frozen=True)
class Convolution:
    """A 2-D convolution with fixed weights, of shape (outputs, inputs of a group, height, width)."""

    x: ir.Value
    weight: Array
    bias: Array
    sliding: Sliding = Sliding()
    group: int = 1

    @classmethod
    def of(cls, node: ir.Node | None) -> "Convolution | None":
        if node is None or node.op_type != "Conv" or (sliding := Sliding.of(node)) is None:
            return None
        weight, bias = constant(node.inputs[1]), optional_constant(node, 2)
        if weight is None or (bias is None and any(node.inputs[2:])):
            return None
        bias = np.zeros(len(weight)) if bias is None else bias.astype(np.float64)
        return cls(source(node), weight, bias, sliding, attribute(node, "group", 1))

    @property
    def is_pointwise(self) -> bool:
        return self.weight.shape[2:] == (1, 1) and self.sliding == Sliding() and self.group == 1

    def but(self, **changes: Any) -> "Convolution":
        return replace(self, **changes)

    def build(self, new: Builder) -> ir.Value:
        bias = [self.bias] if self.bias.any() else []
        shape = self.weight.shape[2:]
        return new.Conv(self.x, self.weight, *bias, kernel_shape=shape, group=self.group, **vars(self.sliding))

    def build_apart(
        self, new: Builder, apart: Collection[ir.Value], build_share: Callable[[Array], list[ir.Value]]
    ) -> ir.Value:
        """A convolution of a concatenation is a sum over its parts. `build_share` gives the terms of those `apart`,
        and adds the bias that it is given."""
        rest = [(part, channels) for part, channels in channel_parts(self.x) if part not in apart]
        terms = build_share(0 * self.bias if rest else self.bias)
        if rest:
            parts, channels = zip(*rest, strict=True)
            of_rest = self.but(x=join_channels(new, parts), weight=self.weight[:, np.concatenate(channels)])
            terms.append(of_rest.build(new))
        return functools.reduce(lambda total, term: new.Add(term, total), terms)


@dataclass(frozen=True)
class Affine:
    """`x * scale + shift`, with one of each for a channel."""

    x: ir.Value
    scale: Array
    shift: Array

    @classmethod
    def identity(cls, x: ir.Value) -> "Affine":
        return cls(x, np.ones(dims(x)[1]), np.zeros(dims(x)[1]))

    @classmethod
    def of(cls, node: ir.Node | None) -> "Affine | None":
        if node is None or not is_map(node.outputs[0]) or node.outputs[0].dtype != ir.DataType.FLOAT:
            return None
        if node.op_type == "BatchNormalization":
            statistics = [array.astype(np.float64) for array in map(constant, node.inputs[1:]) if array is not None]
            if len(statistics) < 4 or attribute(node, "training_mode"):
                return None
            gain, offset, mean, variance = statistics
            scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
            return cls(source(node), scale, offset - mean * scale)
        if node.op_type not in ("Add", "Sub", "Mul", "Div"):
            return None
        leads = constant(node.inputs[0]) is None
        x, numbers = source(node, 0 if leads else 1), constant(node.inputs[leads])
        if numbers is None or dims(x) != dims(node.outputs[0]) or (numbers := per_channel(numbers, dims(x)[1])) is None:
            return None
        one, zero = np.ones_like(numbers), np.zeros_like(numbers)
        if node.op_type == "Div":
            return cls(x, 1 / numbers, zero) if leads and numbers.all() else None
        sign = 1 if leads else -1
        forms = {"Add": (one, numbers), "Sub": (sign * one, -sign * numbers), "Mul": (numbers, zero)}
        return cls(x, *forms[node.op_type])


def per_channel(numbers: Array, channels: int) -> Array | None:
    """A constant that is broadcast over a map, as a vector. None if it varies along another axis."""
    batch, _, height, width = (1, 1, 1, 1, *numbers.shape)[-4:]
    return np.resize(numbers, channels).astype(np.float64) if batch == height == width == 1 else None
