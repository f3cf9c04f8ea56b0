"""From a graph's operators to steps. Whatever has no lowering here leaves the graph to another back end."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from edgesdk.bundle.manifest import Graph
from edgesdk.errors import UnsupportedGraphError
from edgesdk.runtimes.native.fusion import CONVOLUTIONS, fuse, joins_channels, rejoin
from edgesdk.runtimes.native.memory import CHANNELS_LAST, memory_order, reshaped
from edgesdk.runtimes.native.operators import Operator, Value, read_operators, refusal
from edgesdk.runtimes.native.products import convolve, multiply_matrices
from edgesdk.runtimes.native.program import FLOAT_BYTES, InstructionSet, Pixels, Program
from edgesdk.runtimes.native.steps import ACTIVATIONS, OPERATIONS, Activation, Ending, Kind, Steps, Window
from edgesdk.runtimes.native.weights import stem_panels
from edgesdk.system.arrays import Floats


def compile_program(graph: Graph, model: bytes, isa: InstructionSet) -> Program:
    operators = rejoin(fuse(read_operators(model)))
    lowering = _Lowering(graph, isa)
    lowering.reserve_concatenations(operators)
    for operator in operators:
        try:
            _require(operator.kind in _LOWERINGS, "there is no kernel for this operator")
            _LOWERINGS[operator.kind](lowering, operator)
        except UnsupportedGraphError as error:
            raise refusal(operator.name, operator.kind, error) from None
    return lowering.steps.finish(lowering.entry, lowering.outputs)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedGraphError(otherwise)


def _activation(operator: Operator | None) -> Activation:
    if operator is None:
        return Activation()
    slopes = {float(slope) for value in operator.inputs[1:] for slope in np.unique(value.fixed)}
    _require(len(slopes) == (operator.kind == "PRelu"), "its activation has a slope for each channel")
    return Activation(ACTIVATIONS[operator.kind], *slopes)


def _window(operator: Operator, kernel: Sequence[int]) -> Window:
    options = operator.options
    _require(len(kernel) == 2, "its window is not 2D")
    _require(options["auto_pad"] in ("explicit", "valid"), "its padding is automatic and not explicit")
    return Window(kernel, options["strides"], options.get("dilations", (1, 1)), options["pads_begin"])


def _parts(whole: Floats, values: Sequence[Value], axis: int) -> list[Floats]:
    return np.split(whole, np.cumsum([value.shape[axis] for value in values[:-1]], dtype=int), axis)


class _Lowering:
    def __init__(self, graph: Graph, isa: InstructionSet) -> None:
        self._graph, self._isa = graph, isa
        self.steps = Steps()
        self._memory = self.steps.memory
        input_bytes = math.prod(graph.input.shape) * np.dtype(graph.input_type).itemsize
        self.entry = self._memory.new([math.ceil(input_bytes / FLOAT_BYTES)])
        self.outputs: dict[str, Floats] = {}
        self._views: dict[Value, Floats] = {}
        self._pixels: dict[Value, Pixels] = {}
        self._reserved: dict[Value, Floats] = {}

    def reserve_concatenations(self, operators: Sequence[Operator]) -> None:
        """Maps that are joined by channel are written straight into their part of the result."""
        for operator in reversed(operators):
            if joins_channels(operator):
                (joined,) = operator.outputs
                if joined not in self._reserved:
                    self._reserved[joined] = self._memory.new(joined.shape, CHANNELS_LAST)
                for value, part in zip(
                    operator.inputs, _parts(self._reserved[joined], operator.inputs, 1), strict=True
                ):
                    self._reserved.setdefault(value, part)

    def _view(self, value: Value) -> Floats:
        if value not in self._views:
            is_pixels = value in self._pixels
            self._views[value] = (
                self.steps.widen(self._pixels[value]) if is_pixels else self._memory.constant(value.fixed)
            )
        return self._views[value]

    def _new_output(self, operator: Operator, order: Sequence[int]) -> Floats:
        value = operator.outputs[0]
        self._views[value] = self._reserved[value] if value in self._reserved else self._memory.new(value.shape, order)
        return self._views[value]

    def parameter(self, operator: Operator) -> None:
        shape, (value,) = self._graph.input.shape, operator.outputs
        if self._graph.input_type == "float32":
            self._views[value] = self.entry.reshape(shape)
        else:
            self._pixels[value] = self.entry.view(np.uint8)[: math.prod(shape)].reshape(shape)

    def convert(self, operator: Operator) -> None:
        """To floats, which the pixels become only if something other than a stem reads them."""
        (source,), (result,) = operator.inputs, operator.outputs
        if source in self._pixels:
            self._pixels[result] = self._pixels[source]
        else:
            self._views[result] = self._view(source)

    def result(self, operator: Operator) -> None:
        view = self._view(operator.inputs[0])
        block = self._memory.block_of(view)
        if not view.flags.c_contiguous or block.is_constant or block is self._memory.block_of(self.entry):
            view = self.steps.copy(self._memory.new(view.shape), view)
        self.outputs |= dict.fromkeys(operator.options["names"], view)

    def convolution(self, operator: Operator) -> None:
        source, weights = operator.inputs[0], operator.inputs[1].fixed
        grouped = weights if operator.kind == "GroupConvolution" else weights[None]
        window = _window(operator, grouped.shape[3:])
        addend = None if operator.addend is None else self._view(operator.addend)
        ending = Ending(operator.bias, _activation(operator.activation), addend, operator.adds_before_activation)
        out = self._new_output(operator, CHANNELS_LAST)
        if source in self._pixels and source.shape[1] <= 4 and (len(grouped), *window.dilation) == (1, 1, 1):
            panels = self._memory.constant(stem_panels(grouped[0], self._isa))
            self.steps.slide(Kind.STEM, out, self._pixels[source], panels, window, ending)
        else:
            convolve(self.steps, out, self._view(source), grouped, window, ending, self._isa)

    def matrix_product(self, operator: Operator) -> None:
        left, right = map(self._view, operator.inputs)
        _require(min(left.ndim, right.ndim) >= 2, "one of its inputs is a vector")
        left = left.swapaxes(-1, -2) if operator.options["transpose_a"] else left
        right = right.swapaxes(-1, -2) if operator.options["transpose_b"] else right
        self._views[operator.outputs[0]] = multiply_matrices(self.steps, left, right, self._isa)

    def max_pool(self, operator: Operator) -> None:
        window, source = _window(operator, operator.options["kernel"]), self._view(operator.inputs[0])
        self.steps.slide(Kind.WINDOW, self._new_output(operator, CHANNELS_LAST), source, None, window, Ending())

    def arithmetic(self, operator: Operator) -> None:
        is_unary = operator.kind in ACTIVATIONS
        inputs = [self._view(value) for value in operator.inputs[: 1 if is_unary else 2]]
        largest = np.broadcast_to(max(inputs, key=lambda view: view.size), operator.outputs[0].shape)
        out = self._new_output(operator, memory_order(largest))
        activation = _activation(operator if is_unary else operator.activation)
        self.steps.map(out, inputs, OPERATIONS.get(operator.kind, 0), activation)

    def clip(self, operator: Operator) -> None:
        """The kernel keeps a NaN only in its second input, so the bound goes first."""
        bound, source = sorted(operator.inputs, key=lambda value: value.constant is None)
        _require(bound.constant is not None, "neither of its inputs is a constant")
        self.arithmetic(dataclasses.replace(operator, inputs=[bound, source]))

    def square(self, operator: Operator) -> None:
        source, exponent = self._view(operator.inputs[0]), operator.inputs[1].fixed
        _require((exponent == 2).all(), "its exponent is not 2")
        out = self._new_output(operator, memory_order(np.broadcast_to(source, operator.outputs[0].shape)))
        self.steps.map(out, [source, source], OPERATIONS["Multiply"])

    def normalisation(self, operator: Operator) -> None:
        source = self._view(operator.inputs[0])
        gain, shift, mean, variance = (v.fixed.reshape(-1, *[1] * (source.ndim - 2)) for v in operator.inputs[1:])
        factor = gain / np.sqrt(variance + operator.options["epsilon"])
        out = self._new_output(operator, memory_order(source))
        self.steps.map(out, [source, self._memory.constant(factor)], OPERATIONS["Multiply"])
        self.steps.map(out, [out, self._memory.constant(shift - mean * factor)], OPERATIONS["Add"])

    def pad(self, operator: Operator) -> None:
        source = self._view(operator.inputs[0])
        before, after, *filling = (value.fixed for value in operator.inputs[1:])
        _require(operator.options["pad_mode"] == "constant", "it does not pad with a constant")
        _require(min(*before, *after) >= 0, "its padding is negative")
        out = self.steps.copy(
            self._new_output(operator, memory_order(source)), self._memory.constant(filling[0] if filling else 0)
        )
        self.steps.copy(out[tuple(slice(a, a + size) for a, size in zip(before, source.shape, strict=True))], source)

    def reduction(self, operator: Operator) -> None:
        source = self._view(operator.inputs[0])
        axes = [int(axis) % source.ndim for axis in operator.inputs[1].fixed.reshape(-1)]
        operation = OPERATIONS["Maximum" if operator.kind == "ReduceMax" else "Add"]
        factor = 1 / math.prod(source.shape[axis] for axis in axes) if operator.kind == "ReduceMean" else 1
        out = self.steps.reduce(source, axes, operation, factor)
        self._views[operator.outputs[0]] = out if operator.options["keep_dims"] else out.squeeze(tuple(axes))

    def softmax(self, operator: Operator) -> None:
        source = self._view(operator.inputs[0])
        self._views[operator.outputs[0]] = self.steps.softmax(source, operator.options["axis"] % source.ndim)

    def upsample(self, operator: Operator) -> None:
        source, shape, options = self._view(operator.inputs[0]), operator.outputs[0].shape, operator.options
        rule = options["mode"], options["coordinate_transformation_mode"], options["nearest_mode"]
        _require(rule == ("nearest", "asymmetric", "floor"), f"it resizes by {', '.join(rule)}")
        _require(len(shape) == 4, "its input is not a 2D map")
        batch, channels, rows, columns = source.shape
        down, across = shape[2] // rows, shape[3] // columns
        # 2.1 times 4 rows are 8 rows too, but other ones.
        is_whole = options["shape_calculation_mode"] == "sizes" or not (operator.inputs[1].fixed % 1).any()
        _require(is_whole and shape == (batch, channels, rows * down, columns * across), "its factor is not whole")
        out = self._new_output(operator, CHANNELS_LAST).reshape(batch, channels, rows, down, columns, across)
        self.steps.copy(out, source[:, :, :, None, :, None])

    def concatenation(self, operator: Operator) -> None:
        sources = [self._view(value) for value in operator.inputs]
        out = self._new_output(operator, memory_order(max(sources, key=lambda view: view.size)))
        for source, part in zip(sources, _parts(out, operator.inputs, operator.options["axis"]), strict=True):
            if part.size and source.ctypes.data != part.ctypes.data:
                self.steps.copy(part, source)

    def split(self, operator: Operator) -> None:
        parts = _parts(self._view(operator.inputs[0]), operator.outputs, operator.inputs[1].fixed.item())
        self._views |= zip(operator.outputs, parts, strict=True)

    def slice(self, operator: Operator) -> None:
        source = self._view(operator.inputs[0])
        starts, stops, steps, *given_axes = (value.fixed.tolist() for value in operator.inputs[1:])
        _require(min(steps) > 0, "it steps backwards")
        index = [slice(None)] * source.ndim
        for axis, *bounds in zip(*given_axes or [range(len(starts))], starts, stops, steps, strict=True):
            index[axis] = slice(*bounds)
        self._views[operator.outputs[0]] = source[tuple(index)]

    def broadcast(self, operator: Operator) -> None:
        source = np.broadcast_to(self._view(operator.inputs[0]), operator.outputs[0].shape)
        self.steps.copy(self._new_output(operator, CHANNELS_LAST if source.ndim == 4 else range(source.ndim)), source)

    def transpose(self, operator: Operator) -> None:
        order = operator.inputs[1].fixed.tolist() or None
        self._views[operator.outputs[0]] = self._view(operator.inputs[0]).transpose(order)

    def reshape(self, operator: Operator) -> None:
        source, shape = self._view(operator.inputs[0]), operator.outputs[0].shape
        if (view := reshaped(source, shape)) is None:
            view = self.steps.copy(self._memory.new(source.shape), source).reshape(shape)
        self._views[operator.outputs[0]] = view


_LOWERINGS: dict[str, Callable[[_Lowering, Operator], None]] = {
    "Parameter": _Lowering.parameter,
    "Convert": _Lowering.convert,
    "Result": _Lowering.result,
    "MatMul": _Lowering.matrix_product,
    "MaxPool": _Lowering.max_pool,
    "Power": _Lowering.square,
    "BatchNormInference": _Lowering.normalisation,
    "Pad": _Lowering.pad,
    "Softmax": _Lowering.softmax,
    "Interpolate": _Lowering.upsample,
    "Concat": _Lowering.concatenation,
    "Slice": _Lowering.slice,
    "Broadcast": _Lowering.broadcast,
    "Transpose": _Lowering.transpose,
    **dict.fromkeys(CONVOLUTIONS, _Lowering.convolution),
    **dict.fromkeys((*OPERATIONS, *ACTIVATIONS), _Lowering.arithmetic),
    **dict.fromkeys(("Maximum", "Minimum"), _Lowering.clip),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax"), _Lowering.reduction),
    **dict.fromkeys(("Split", "VariadicSplit"), _Lowering.split),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Identity"), _Lowering.reshape),
}
