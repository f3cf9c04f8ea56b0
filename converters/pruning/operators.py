"""ONNX's operators in torch, so that a graph has gradients. Each takes its node, and then its inputs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from edgesdk.converters.graph.nodes import attribute, dims, optional_constant

Operator = Callable[..., Tensor | Sequence[Tensor]]


def integers(node: ir.Node, position: int) -> list[int]:
    """An input that must be known before the run, such as axes. Empty if it is left out."""
    given = optional_constant(node, position)
    return [] if given is None else [int(number) for number in given.reshape(-1)]


def slices(node: ir.Node) -> dict[int, range]:
    """What a Slice takes of each axis that it does not take whole."""
    shape, starts = dims(node.inputs[0]), integers(node, 1)
    axes, steps = integers(node, 3) or range(len(starts)), integers(node, 4) or [1] * len(starts)
    cuts = zip(axes, starts, integers(node, 2), steps, strict=True)
    taken = {axis % len(shape): range(shape[axis])[start:end:step] for axis, start, end, step in cuts}
    return {axis: part for axis, part in taken.items() if part != range(shape[axis])}


def reduced_axes(node: ir.Node) -> list[int]:
    rank = len(dims(node.inputs[0]))
    return [axis % rank for axis in integers(node, 1) or attribute(node, "axes", range(rank))]


def _plain(function: Callable[..., Tensor]) -> Operator:
    return lambda _, *inputs: function(*inputs)


def _chained(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    return lambda _, *inputs: functools.reduce(function, inputs)


def _reduction(function: Callable[..., Tensor]) -> Operator:
    return lambda node, x, *_: function(x, reduced_axes(node), keepdim=bool(attribute(node, "keepdims", 1)))


def _padding(pads: Sequence[int]) -> list[int]:
    """From ONNX's order to torch's."""
    axes = len(pads) // 2
    return [side for axis in reversed(range(axes)) for side in (pads[axis], pads[axes + axis])]


def _padded(node: ir.Node, x: Tensor, fill: float = 0) -> tuple[Tensor, Sequence[int]]:
    """torch's layers pad both sides alike, so any other padding is done before."""
    axes = x.ndim - 2
    pads = attribute(node, "pads", (0,) * 2 * axes)
    if pads[:axes] == pads[axes:]:
        return x, pads[:axes]
    return functional.pad(x, _padding(pads), value=fill), (0,) * axes


def _conv(node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, pads = _padded(node, x)
    convolve: Callable[..., Tensor] = getattr(functional, f"conv{x.ndim - 2}d")
    strides, dilations, groups = (attribute(node, name, 1) for name in ("strides", "dilations", "group"))
    return convolve(x, weight, bias, strides, pads, dilations, groups)


def _conv_transpose(node: ir.Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    strides, dilations, groups = (attribute(node, name, 1) for name in ("strides", "dilations", "group"))
    pads, extra = attribute(node, "pads", (0, 0))[:2], attribute(node, "output_padding", 0)
    return functional.conv_transpose2d(x, weight, bias, strides, pads, extra, groups, dilations)


def _max_pool(node: ir.Node, x: Tensor) -> Tensor:
    x, pads = _padded(node, x, -torch.inf)
    strides, dilations = attribute(node, "strides", 1), attribute(node, "dilations", 1)
    rounds_up = bool(attribute(node, "ceil_mode"))
    return functional.max_pool2d(x, attribute(node, "kernel_shape"), strides, list(pads), dilations, rounds_up)


def _average_pool(node: ir.Node, x: Tensor) -> Tensor:
    x, pads = _padded(node, x)
    rounds_up, counts_pads = (bool(attribute(node, name)) for name in ("ceil_mode", "count_include_pad"))
    kernel, strides = attribute(node, "kernel_shape"), attribute(node, "strides", 1)
    return functional.avg_pool2d(x, kernel, strides, list(pads), rounds_up, counts_pads)


def _resize(node: ir.Node, x: Tensor, *_: Tensor) -> Tensor:
    mode = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}[attribute(node, "mode", "nearest")]
    corners = None if mode == "nearest" else attribute(node, "coordinate_transformation_mode") == "align_corners"
    resized: Tensor = functional.interpolate(x, dims(node.outputs[0])[2:], mode=mode, align_corners=corners)
    return resized


def _slice(node: ir.Node, x: Tensor, *_: Tensor) -> Tensor:
    for axis, part in slices(node).items():
        if part.step == 1:
            x = x.narrow(axis, part.start, len(part))
        else:
            x = x.index_select(axis, torch.tensor(part, device=x.device))
    return x


def _split(node: ir.Node, x: Tensor, *_: Tensor) -> Sequence[Tensor]:
    axis = attribute(node, "axis", 0)
    return torch.split(x, [dims(output)[axis] for output in node.outputs], axis)


def _pad(node: ir.Node, x: Tensor, _: Tensor, fill: Tensor | None = None) -> Tensor:
    padding, mode = _padding(integers(node, 1)), attribute(node, "mode", "constant")
    if mode == "constant":
        return functional.pad(x, padding, value=0 if fill is None else fill.item())
    return functional.pad(x, padding[:4], "replicate" if mode == "edge" else mode)


def _gather(node: ir.Node, x: Tensor, index: Tensor) -> Tensor:
    axis = attribute(node, "axis", 0)
    return x.index_select(axis, index.reshape(-1).long() % x.shape[axis]).reshape(dims(node.outputs[0]))


def _gemm(node: ir.Node, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    left, right = (each.T if attribute(node, name) else each for each, name in ((left, "transA"), (right, "transB")))
    product: Tensor = attribute(node, "alpha", 1) * left @ right
    return product if bias is None else product + attribute(node, "beta", 1) * bias


def _batch_norm(node: ir.Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=attribute(node, "epsilon", 1e-5))


def _layer_norm(node: ir.Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    shape = x.shape[attribute(node, "axis", -1) :]
    scaled = functional.layer_norm(x, shape, eps=attribute(node, "epsilon", 1e-5)) * scale
    return scaled if bias is None else scaled + bias


def _grid_sample(node: ir.Node, x: Tensor, grid: Tensor) -> Tensor:
    mode, padding = attribute(node, "mode", "bilinear"), attribute(node, "padding_mode", "zeros")
    return functional.grid_sample(x, grid, mode, padding, bool(attribute(node, "align_corners")))


def _depth_to_space(node: ir.Node, x: Tensor) -> Tensor:
    block = attribute(node, "blocksize")
    if attribute(node, "mode", "DCR") == "DCR":
        x = x.unflatten(1, (block * block, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, block)


def _space_to_depth(node: ir.Node, x: Tensor) -> Tensor:
    moved = functional.pixel_unshuffle(x, attribute(node, "blocksize"))
    return torch.unflatten(moved, 1, (x.shape[1], -1)).transpose(1, 2).flatten(1, 2)


def _cast(node: ir.Node, x: Tensor) -> Tensor:
    kind = ir.DataType(attribute(node, "to"))
    return x.bool() if kind == ir.DataType.BOOL else x.float() if kind.is_floating_point() else x.long()


def _divide(left: Tensor, right: Tensor) -> Tensor:
    return torch.div(left, right, rounding_mode=None if left.is_floating_point() else "trunc")


def _reshape(node: ir.Node, x: Tensor, *_: Tensor) -> Tensor:
    return x.reshape(dims(node.outputs[0]))


_SAME_IN_TORCH: dict[str, Any] = {
    name: getattr(torch, name.lower())
    for name in (
        *("Add", "Sub", "Mul", "Pow", "Neg", "Abs", "Sqrt", "Exp", "Log", "Erf", "Sin", "Cos", "Floor", "Ceil"),
        *("Reciprocal", "Relu", "Sigmoid", "Tanh", "Less", "Greater", "Where"),
    )
}

POINTWISE: dict[str, Operator] = {
    **{name: _plain(function) for name, function in _SAME_IN_TORCH.items()},
    "Div": _plain(_divide),
    "Equal": _plain(torch.eq),
    "LessOrEqual": _plain(torch.le),
    "GreaterOrEqual": _plain(torch.ge),
    "Not": _plain(torch.logical_not),
    "And": _plain(torch.logical_and),
    "Or": _plain(torch.logical_or),
    "Max": _chained(torch.maximum),
    "Min": _chained(torch.minimum),
    "Sum": _chained(torch.add),
    "Softplus": _plain(functional.softplus),
    "HardSwish": _plain(functional.hardswish),
    "Identity": lambda _, x: x,
    "Cast": _cast,
    "Clip": lambda _, x, low=None, high=None: torch.clamp(x, low, high),
    "Elu": lambda node, x: functional.elu(x, attribute(node, "alpha", 1.0)),
    "LeakyRelu": lambda node, x: functional.leaky_relu(x, attribute(node, "alpha", 0.01)),
    "PRelu": lambda _, x, slope: torch.where(x < 0, x * slope, x),
    "HardSigmoid": lambda node, x: (x * attribute(node, "alpha", 0.2) + attribute(node, "beta", 0.5)).clamp(0, 1),
}
"""Each value of the result depends on the values at its own place."""

SPATIAL: dict[str, Operator] = {
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda _, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "Resize": _resize,
}
"""Each channel of the result depends on that channel alone."""

REDUCTIONS: dict[str, Operator] = {
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceL2": _reduction(lambda x, axes, keepdim: torch.linalg.vector_norm(x, 2, axes, keepdim)),
    "ReduceSumSquare": _reduction(lambda x, axes, keepdim: x.square().sum(axes, keepdim)),
}

BATCHED: dict[str, Operator] = {
    **POINTWISE,
    **SPATIAL,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Concat": lambda node, *parts: torch.cat(parts, attribute(node, "axis")),
    "Split": _split,
    "Slice": _slice,
    "BatchNormalization": _batch_norm,
}
"""On maps, these take many frames at once."""

OPERATORS: dict[str, Operator] = {
    **BATCHED,
    **REDUCTIONS,
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Transpose": lambda node, x: x.permute(attribute(node, "perm", tuple(reversed(range(x.ndim))))),
    "Expand": lambda node, x, _: x.expand(dims(node.outputs[0])),
    "Tile": lambda node, x, _: x.repeat(integers(node, 1)),
    "Pad": _pad,
    "Gather": _gather,
    "GatherElements": lambda node, x, index: x.gather(attribute(node, "axis", 0), index.long()),
    "MatMul": _plain(torch.matmul),
    "Gemm": _gemm,
    "Einsum": lambda node, *inputs: torch.einsum(attribute(node, "equation"), *inputs),
    "Softmax": lambda node, x: x.softmax(attribute(node, "axis", -1)),
    "ArgMax": lambda node, x: x.argmax(attribute(node, "axis", 0), bool(attribute(node, "keepdims", 1))),
    "TopK": lambda node, x, _: tuple(
        x.topk(integers(node, 1)[0], attribute(node, "axis", -1), bool(attribute(node, "largest", 1)))
    ),
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": lambda node, x, scale, bias: functional.instance_norm(
        x, weight=scale, bias=bias, eps=attribute(node, "epsilon", 1e-5)
    ),
    "GridSample": _grid_sample,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
