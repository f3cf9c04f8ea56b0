"""From an ONNX graph of opset 17 to the compiler's operators. What has no rule here is left to another back end."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgesdk.bundle.manifest import Graph
from edgesdk.bundle.onnx_reader import FLOAT, Node, read_onnx
from edgesdk.runtimes.native import picking, sliding
from edgesdk.runtimes.native.operators import Operator, Operators, Value, blaming, constant, require, shaped_like
from edgesdk.runtimes.native.steps import FROM_LIBRARY, Epilogue, QuantParams

Rule = Callable[..., Value | list[Value]]
"""It takes the operators so far, a node's inputs, and its attributes by name."""

_INDEX_TYPES = (6, 7)  # INT32 and INT64
# Indices and truth values are held as floats. Only these operators give the same for them: Div, for one, does not.
_KEEP_INTEGERS = {
    *("Identity", "Concat", "Slice", "Split", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Expand", "Tile", "Gather", "GatherElements", "Where", "Add", "Sub", "Not"),
}
_TAKE_INTEGERS = {"Cast", "DequantizeLinear", "Equal", "Less", "Greater"}
_GIVE_INTEGERS = {"TopK", "ArgMax", "ArgMin", "Equal", "Less", "Greater", "IsNaN"}


class _Quantised(NamedTuple):
    """The integers between a QuantizeLinear and its DequantizeLinear."""

    dequantised: Value
    params: QuantParams


def translate(graph: Graph, model: bytes) -> list[Operator]:
    content, new = read_onnx(model), Operators()
    values: dict[str, Any] = {name: constant(array) for name, array in content.constants.items()}
    values[graph.input.name] = new.add("Input", [], graph.input.shape)
    for node in content.nodes:
        new.layer = node
        with blaming(node):
            results = _apply(new, node, [values[name] if name else None for name in node.inputs])
        values |= zip(node.outputs, results, strict=False)
    for name in content.outputs:
        require(isinstance(values[name], Value) and not values[name].holds_integers, f"its output {name} is not FP32")
        new.add("Output", [values[name]], (), name=name)
    return new.all


def _apply(new: Operators, node: Node, inputs: Sequence[Any]) -> list[Value]:
    require(node.kind in _RULES, "there is no kernel for this operator")
    is_quantised = any(isinstance(value, _Quantised) for value in inputs)
    require(node.kind == "DequantizeLinear" or not is_quantised, "it computes on integers")
    data = inputs[1 if node.kind == "Where" else 0] if inputs else None
    takes_integers = isinstance(data, Value) and data.holds_integers
    require(not takes_integers or node.kind in _KEEP_INTEGERS | _TAKE_INTEGERS, "it computes on integers")
    count = {"count": len(node.outputs)} if node.kind == "Split" else {}
    results = _RULES[node.kind](new, *inputs, **node.attributes, **count)
    results = results if isinstance(results, list) else [results]
    require(len(results) >= len(list(filter(None, node.outputs))), "its other outputs are used too")
    if node.kind in _GIVE_INTEGERS:
        results[-1].holds_integers = True
    elif takes_integers and node.kind in _KEEP_INTEGERS:
        for result in results:
            result.holds_integers = True
    return results


def _cast(new: Operators, source: Value, to: int) -> Value:
    if to in _INDEX_TYPES and source.holds_integers:
        return source
    require(to == FLOAT, "the result is not FP32")
    if source.constant is not None:
        return constant(source.constant.astype(np.float32))
    return new.reshape(source, source.shape) if source.holds_integers else source  # a value of its own, which is float


def _quant_params(source: Value, scale: Value, zero: Value | None, axis: int) -> QuantParams:
    zeros = np.zeros(scale.shape, np.uint8) if zero is None else zero.fixed
    shape = [-1 if each == axis % len(source.shape) else 1 for each in range(len(source.shape))]
    lowest = np.iinfo(zeros.dtype).min
    return QuantParams(scale.fixed.reshape(shape), (zeros.astype(np.float32) - lowest).reshape(shape))


def _quantise(new: Operators, source: Value, scale: Value, zero: Value | None = None, axis: int = 1) -> Any:
    quantisation = _quant_params(source, scale, zero, axis)
    return _Quantised(new.add("Quantise", [source], source.shape, Epilogue(quantisation=quantisation)), quantisation)


def _dequantise(
    new: Operators, source: Value | _Quantised, scale: Value, zero: Value | None = None, axis: int = 1
) -> Value:
    if isinstance(source, _Quantised):
        require(source.params.equals(_quant_params(source.dequantised, scale, zero, axis)), "it changes the scale")
        return source.dequantised
    scales = _quant_params(source, scale, None, axis).scale
    integers = source.fixed.astype(np.int32) - (0 if zero is None else zero.fixed.reshape(scales.shape))
    result = constant(integers.astype(np.float32) * scales)
    if scales.size == len(scales):
        result.quantised = integers, np.broadcast_to(scales.reshape(-1), len(integers))
    return result


def _chained(kind: str) -> Rule:
    return lambda new, *inputs: functools.reduce(functools.partial(new.combine, kind), inputs)


def _bounded(kind: str) -> Rule:
    """The kernel keeps a NaN only in its second input, so the bound goes first."""

    def rule(new: Operators, *inputs: Value) -> Value:
        bound, *others = sorted(inputs, key=lambda value: value.constant is None)
        require(len(others) == 1 and bound.constant is not None, "it does not compare one input with a constant")
        return new.combine(kind, bound, *others)

    return rule


def _clip(new: Operators, source: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if low and high and low.fixed == 0:
        return new.activate("ClippedRelu", source, high.fixed.item())
    source = new.combine("Max", low.fixed, source) if low else source
    return new.combine("Min", high.fixed, source) if high else source


def _power(new: Operators, source: Value, exponent: Value) -> Value:
    require(exponent.fixed.size == 1 and exponent.fixed.item() in (2, 0.5), "its exponent is neither 2 nor 0.5")
    return new.combine("Mul", source, source) if exponent.fixed.item() == 2 else new.activate("Sqrt", source)


def _leaky(new: Operators, source: Value, slopes: Value) -> Value:
    if np.ptp(slopes.fixed) == 0:
        return new.activate("LeakyRelu", source, slopes.fixed.flat[0])
    below = new.combine("Mul", new.combine("Min", 0.0, source), slopes)
    return new.combine("Add", new.activate("Relu", source), below)


def _hard_sigmoid(new: Operators, source: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    require(beta == 0.5, "it is not centred on zero")
    return new.activate("HardSigmoid", source, alpha)


def _batch_norm(new: Operators, source: Value, *statistics: Value, epsilon: float = 1e-5, **_: object) -> Value:
    gain, shift, mean, variance = (value.fixed.reshape(-1, *[1] * (len(source.shape) - 2)) for value in statistics)
    factor = gain / np.sqrt(variance + epsilon)
    return new.combine("Add", new.combine("Mul", source, factor), shift - mean * factor)


def _layer_norm(
    new: Operators,
    source: Value,
    gain: Value,
    shift: Value | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    **_: object,
) -> Value:
    axes = range(axis % len(source.shape), len(source.shape))
    centred = new.combine("Sub", source, new.reduce("ReduceMean", source, axes))
    variance = new.reduce("ReduceMean", new.combine("Mul", centred, centred), axes)
    deviation = new.activate("Sqrt", new.combine("Add", variance, epsilon))
    scaled = new.combine("Mul", new.combine("Div", centred, deviation), gain)
    return new.combine("Add", scaled, shift) if shift else scaled


def _instance_norm(new: Operators, source: Value, *affine: Value, epsilon: float = 1e-5) -> Value:
    gain, shift = (new.reshape(value, (-1, *[1] * (len(source.shape) - 2))) for value in affine)
    return _layer_norm(new, source, gain, shift, 2, epsilon)


def _gemm(new: Operators, left: Value, right: Value, bias: Value | None = None, **options: float) -> Value:
    require(options.get("alpha", 1) == options.get("beta", 1) == 1, "it scales its inputs")
    left = new.transpose(left, (1, 0)) if options.get("transA") else left
    product = new.multiply_matrices(left, new.transpose(right, (1, 0)) if options.get("transB") else right)
    return new.combine("Add", product, bias) if bias else product


def _reduction(kind: str) -> Rule:
    def rule(
        new: Operators, source: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        axes = axes.fixed.reshape(-1).tolist() if isinstance(axes, Value) else axes
        if noop_with_empty_axes and not axes:
            return source
        axes = axes or range(len(source.shape))
        result = new.reduce(kind, source, axes)
        return result if keepdims else new.reshape(result, shaped_like(result).squeeze(tuple(axes)).shape)

    return rule


def _pad(new: Operators, source: Value, pads: Value, filling: Value | None = None, mode: str = "constant") -> Value:
    require(mode == "constant", "it does not pad with a constant")
    require(pads.fixed.min() >= 0, "its padding is negative")
    before, after = pads.fixed.reshape(2, -1)
    shape = (source.shape + before + after).tolist()
    return new.add("Pad", [source], shape, before=before.tolist(), filling=filling.fixed if filling else 0)


def _resize(
    new: Operators,
    source: Value,
    region: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **options: Any,
) -> Value:
    defaults = {"mode": "nearest", "coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_floor"}
    rule = [options.get(name, default) for name, default in defaults.items()]
    require(rule in (["nearest", "asymmetric", "floor"], [*defaults.values()]), f"it resizes by {', '.join(rule)}")
    require(len(source.shape) == 4, "its input is not a 2D map")
    factors = sizes.fixed / source.shape if sizes else (scales or source).fixed
    require((factors[:2] == 1).all() and not (factors % 1).any(), "its factor is not whole")
    return new.add("Upsample", [source], (factors * source.shape).astype(int).tolist())


def _slice(new: Operators, source: Value, *given: Value | None) -> Value:
    starts, ends, axes, steps = map(_integers, (*given, None, None)[:4])
    bounds = map(slice, starts, ends, steps or itertools.repeat(1))
    return new.slice(source, dict(zip(axes or range(len(starts)), bounds, strict=True)))


def _split(new: Operators, source: Value, sizes: Value | None = None, *, count: int, axis: int = 0) -> list[Value]:
    edges = itertools.accumulate(sizes.fixed.tolist() if sizes else [source.shape[axis] // count] * count, initial=0)
    return [new.slice(source, {axis: slice(*pair)}) for pair in itertools.pairwise(edges)]


def _tile(new: Operators, source: Value, repeats: Value) -> Value:
    pairs = list(zip(repeats.fixed.tolist(), source.shape, strict=True))
    spaced = new.reshape(source, [side for size in source.shape for side in (1, size)])
    copies = new.expand(spaced, [side for pair in pairs for side in pair])
    return new.reshape(copies, [math.prod(pair) for pair in pairs])


def _reshape(new: Operators, source: Value, shape: Value, allowzero: int = 0) -> Value:
    return new.reshape(source, [size or source.shape[axis] for axis, size in enumerate(shape.fixed.tolist())])


def _space_to_depth(new: Operators, source: Value, blocksize: int) -> Value:
    batch, channels, *size = source.shape
    rows, columns = (side // blocksize for side in size)
    parts = (batch, channels, rows, blocksize, columns, blocksize)
    return new.rearrange(source, parts, (0, 2, 4, 3, 5, 1), (rows, columns))


def _depth_to_space(new: Operators, source: Value, blocksize: int, mode: str = "DCR") -> Value:
    batch, _, rows, columns = source.shape
    size = rows * blocksize, columns * blocksize
    if mode == "DCR":
        return new.rearrange(source, (batch, blocksize, blocksize, -1, rows, columns), (0, 4, 1, 5, 2, 3), size)
    return new.rearrange(source, (batch, -1, blocksize, blocksize, rows, columns), (0, 4, 2, 5, 3, 1), size)


def _plain(kind: str) -> Rule:
    return lambda new, source: new.activate(kind, source)


def _integers(given: Value | None) -> Any:
    return given and tuple(given.fixed.reshape(-1).tolist())


_RULES: dict[str, Rule] = {
    "Constant": lambda new, **value: constant(*value.values()),
    "Identity": lambda new, source: source,
    "Cast": _cast,
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    "Conv": sliding.convolution,
    "ConvTranspose": sliding.transposed_convolution,
    "MaxPool": sliding.max_pool,
    "AveragePool": sliding.average_pool,
    "MatMul": Operators.multiply_matrices,
    "Gemm": _gemm,
    **{kind: _chained(kind) for kind in ("Add", "Sub", "Mul", "Div")},
    "Sum": _chained("Add"),
    "Max": _bounded("Max"),
    "Min": _bounded("Min"),
    "Neg": lambda new, source: new.combine("Mul", source, -1.0),
    "Reciprocal": lambda new, source: new.combine("Div", 1.0, source),
    "Clip": _clip,
    "Pow": _power,
    **{
        kind: _plain(kind)
        for kind in ("Relu", "Sigmoid", "HardSwish", "Erf", "Sqrt", "Tanh", "Softplus", *FROM_LIBRARY)
    },
    "LeakyRelu": lambda new, source, alpha=0.01: new.activate("LeakyRelu", source, alpha),
    "PRelu": _leaky,
    "HardSigmoid": _hard_sigmoid,
    "Softmax": lambda new, source, axis=-1: new.add("Softmax", [source], source.shape, axis=axis % len(source.shape)),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _instance_norm,
    **{kind: _reduction(kind) for kind in ("ReduceSum", "ReduceMean", "ReduceMax")},
    "ReduceSumSquare": lambda new, x, **options: _reduction("ReduceSum")(new, new.combine("Mul", x, x), **options),
    "GlobalAveragePool": lambda new, source: new.reduce("ReduceMean", source, range(2, len(source.shape))),
    "GlobalMaxPool": lambda new, source: new.reduce("ReduceMax", source, range(2, len(source.shape))),
    "Pad": _pad,
    "Resize": _resize,
    "Concat": lambda new, *parts, axis: new.concatenate(parts, axis),
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Gather": picking.gather,
    "GatherElements": picking.gather_elements,
    "GridSample": picking.grid_sample,
    "TopK": picking.top_k,
    "ArgMax": functools.partial(picking.arg_extreme, largest=True),
    "ArgMin": functools.partial(picking.arg_extreme, largest=False),
    "Equal": picking.equal,
    "Less": _chained("Less"),
    "Greater": lambda new, left, right: new.combine("Less", right, left),
    "IsNaN": _plain("IsNan"),
    "Not": lambda new, source: new.combine("Sub", 1.0, source),
    "Where": picking.where,
    "Transpose": lambda new, source, perm=None: new.transpose(source, perm or range(len(source.shape))[::-1]),
    "Reshape": _reshape,
    "Flatten": lambda new, source, axis=1: new.reshape(source, (math.prod(source.shape[:axis]), -1)),
    "Squeeze": lambda new, source, axes=None: new.reshape(source, shaped_like(source).squeeze(_integers(axes)).shape),
    "Unsqueeze": lambda new, source, axes: new.reshape(
        source, np.expand_dims(shaped_like(source), _integers(axes)).shape
    ),
    "Expand": lambda new, source, shape: new.expand(source, np.broadcast_shapes(source.shape, _integers(shape))),
    "SpaceToDepth": _space_to_depth,
    "DepthToSpace": _depth_to_space,
}
