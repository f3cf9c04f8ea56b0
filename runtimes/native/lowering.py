"""From the compiler's operators to steps."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from edgesdk.bundle.manifest import Graph
from edgesdk.runtimes.native.eight_bit import pack_maps, takes_bytes
from edgesdk.runtimes.native.fusion import fuse, has_whole_words, joins_channels, rejoin
from edgesdk.runtimes.native.memory import CHANNELS_LAST, memory_order, reshaped
from edgesdk.runtimes.native.operators import Operator, Value, blaming, require
from edgesdk.runtimes.native.products import convolve, multiply_matrices
from edgesdk.runtimes.native.program import FLOAT_BYTES, InstructionSet, Program
from edgesdk.runtimes.native.steps import (
    ACTIVATIONS,
    OPERATIONS,
    PACKED_CHANNELS,
    Activation,
    Epilogue,
    Kind,
    Map,
    QuantParams,
    SlidingWindow,
    Steps,
    is_channels_last,
)
from edgesdk.runtimes.native.translation import translate
from edgesdk.runtimes.native.weights import stem_panels
from edgesdk.system.arrays import Array, Floats, Shape

# Bytes as the numbers that they are.
_IDENTITY = QuantParams(np.ones((1, 1, 1, 1), np.float32), np.zeros((1, 1, 1, 1), np.float32))
_ONE_PIXEL = SlidingWindow()


def compile_program(graph: Graph, model: bytes, isa: InstructionSet) -> Program:
    operators = rejoin(fuse(translate(graph, model)))
    pack_maps(operators, isa)
    lowering = _Lowering(graph, isa)
    lowering.reserve_concatenations(operators)
    for operator in operators:
        lowering.steps.layer = operator.layer.name
        with blaming(operator.layer):
            require(operator.kind in _LOWERINGS, "there is no kernel for this operator")
            _LOWERINGS[operator.kind](lowering, operator)
    return lowering.steps.finish(lowering.entry, lowering.outputs)


def _stored_shape(value: Value, is_packed: object) -> Shape:
    return (value.shape[0], value.shape[1] // PACKED_CHANNELS, *value.shape[2:]) if is_packed else value.shape


def _parts(whole: Floats, operator: Operator) -> list[Floats]:
    """Of a concatenation's result, for each of its inputs."""
    axis = operator.options["axis"]
    sizes = [_stored_shape(value, operator.output.packed)[axis] for value in operator.inputs]
    return np.split(whole, np.cumsum(sizes[:-1], dtype=int), axis)


class _Lowering:
    def __init__(self, graph: Graph, isa: InstructionSet) -> None:
        self._graph, self._isa = graph, isa
        self.steps = Steps()
        self._memory = self.steps.memory
        input_bytes = math.prod(graph.input.shape) * np.dtype(graph.input_type).itemsize
        self.entry = self._memory.new([math.ceil(input_bytes / FLOAT_BYTES)])
        self.outputs: dict[str, Floats] = {}
        self._views: dict[Value, Floats] = {}
        self._words: dict[Value, Floats] = {}
        self._pixels: dict[Value, Array] = {}
        self._reserved: dict[Value, Floats] = {}

    def reserve_concatenations(self, operators: Sequence[Operator]) -> None:
        """Maps that are joined by channel are written straight into their part of the result."""
        for operator in filter(joins_channels, reversed(operators)):
            joined = operator.output
            if joined not in self._reserved:
                self._reserved[joined] = self._memory.new(_stored_shape(joined, joined.packed), CHANNELS_LAST)
            for value, part in zip(operator.inputs, _parts(self._reserved[joined], operator), strict=True):
                if bool(value.packed) == bool(joined.packed):
                    self._reserved.setdefault(value, part)

    def _view(self, value: Value) -> Floats:
        """As floats. Pixels and packed maps become floats only when something asks for them."""
        if value in self._views:
            return self._views[value]
        if value in self._pixels:
            view = self.steps.widen(self._pixels[value])
        elif value.packed:
            view, (scale, zero) = self._memory.new(value.shape, CHANNELS_LAST), value.packed
            epilogue = Epilogue(gain=scale, bias=-zero * scale)
            self.steps.slide(Kind.DEPTHWISE, Map(view), self._stored(value), None, _ONE_PIXEL, epilogue)
        else:
            view = self._memory.constant(value.fixed)
        return self._views.setdefault(value, view)

    def _stored(self, value: Value) -> Map:
        return Map(self._words[value], value.packed) if value.packed else Map(self._view(value))

    def _carried(self, operator: Operator) -> list[Floats]:
        """The inputs of an operator that only moves values, in the form in which its result is stored."""
        return [self._words[value] if operator.output.packed else self._view(value) for value in operator.inputs]

    def _store(self, value: Value, view: Floats) -> Floats:
        (self._words if value.packed else self._views)[value] = view
        return view

    def _new_output(self, operator: Operator, order: Sequence[int] = CHANNELS_LAST) -> Floats:
        value = operator.output
        if value in self._reserved:
            return self._store(value, self._reserved[value])
        return self._store(value, self._memory.new(_stored_shape(value, value.packed), order))

    def _new_map(self, operator: Operator) -> Map:
        return Map(self._new_output(operator), operator.output.packed)

    def input(self, operator: Operator) -> None:
        shape = self._graph.input.shape
        if self._graph.input_type == "float32":
            self._views[operator.output] = self.entry.reshape(shape)
        else:
            self._pixels[operator.output] = self.entry.view(np.uint8)[: math.prod(shape)].reshape(shape)

    def output(self, operator: Operator) -> None:
        view = self._view(operator.inputs[0])
        block = self._memory.block_of(view)
        if not view.flags.c_contiguous or block.is_constant or block is self._memory.block_of(self.entry):
            view = self.steps.copy(self._memory.new(view.shape), view)
        self.outputs[operator.options["name"]] = view

    def convolution(self, operator: Operator) -> None:
        (source, weights), window, epilogue = operator.inputs, operator.options["window"], operator.epilogue
        if operator.addend:
            addend = self._stored(operator.addend) if has_whole_words(operator) else Map(self._view(operator.addend))
            epilogue = epilogue._replace(addend=addend)
        out = self._new_map(operator)
        if source in self._pixels and source.shape[1] == weights.shape[1] <= 4 and tuple(window.dilation) == (1, 1):
            panels = self._memory.constant(stem_panels(weights.fixed, self._isa))
            self.steps.slide(Kind.STEM, out, Map(self._pixels[source]), panels, window, epilogue)
        elif source.packed and weights.quantised and takes_bytes(operator, self._isa):
            integers, scales = weights.quantised
            epilogue = epilogue._replace(gain=scales * source.packed.scale.reshape(-1))
            convolve(self.steps, out, self._stored(source), integers, window, epilogue, self._isa)
        else:
            convolve(self.steps, out, Map(self._view(source)), weights.fixed, window, epilogue, self._isa)

    def dense(self, operator: Operator) -> None:
        """A product with fixed weights is a 1x1 convolution of one row of pixels."""
        (source, weights), out = operator.inputs, self._memory.new(operator.output.shape)

        def as_map(view: Floats) -> Map:
            return Map(self._reshaped(view, (1, 1, -1, view.shape[-1])).transpose(0, 3, 1, 2))

        epilogue = operator.epilogue._replace(addend=as_map(self._view(operator.addend)) if operator.addend else None)
        filters = weights.fixed.T[:, :, None, None]
        convolve(self.steps, as_map(out), as_map(self._view(source)), filters, _ONE_PIXEL, epilogue, self._isa)
        self._views[operator.output] = out

    def matrix_product(self, operator: Operator) -> None:
        left, right = map(self._view, operator.inputs)
        self._views[operator.output] = multiply_matrices(self.steps, left, right, self._isa)

    def max_pool(self, operator: Operator) -> None:
        out, (source,) = self._new_map(operator), self._carried(operator)
        epilogue = Epilogue(quantisation=out.packed)
        self.steps.slide(Kind.DEPTHWISE, out, Map(source, out.packed), None, operator.options["window"], epilogue)

    def quantise(self, operator: Operator) -> None:
        (value,), quantisation = operator.inputs, operator.epilogue.quantisation
        assert quantisation is not None
        if value in self._pixels and quantisation.equals(_IDENTITY) and not operator.output.packed:
            self._pixels[operator.output] = self._pixels[value]
            return
        source = self._view(value)
        if operator.output.packed or (quantisation.is_by_channel and is_channels_last(source)):
            self.steps.slide(Kind.DEPTHWISE, self._new_map(operator), Map(source), None, _ONE_PIXEL, operator.epilogue)
            return
        out = self._new_output(operator, memory_order(source))
        scale, zero = map(self._memory.constant, quantisation)
        self.steps.map(out, [source, scale], OPERATIONS["Div"])
        self.steps.map(out, [out, zero], OPERATIONS["Add"], Activation("NearestByte"))
        self.steps.map(out, [out, zero], OPERATIONS["Sub"])
        self.steps.map(out, [out, scale], OPERATIONS["Mul"])

    def arithmetic(self, operator: Operator) -> None:
        inputs = [self._view(value) for value in operator.inputs]
        largest = np.broadcast_to(max(inputs, key=lambda view: view.size), operator.output.shape)
        out = self._new_output(operator, memory_order(largest))
        self.steps.map(out, inputs, OPERATIONS.get(operator.kind, 0), operator.epilogue.activation)

    def pad(self, operator: Operator) -> None:
        source, filling = self._view(operator.inputs[0]), self._memory.constant(operator.options["filling"])
        inner = self._new_output(operator, memory_order(source))
        for axis, (start, size) in enumerate(zip(operator.options["before"], source.shape, strict=True)):
            before, inner, after = np.split(inner, [start, start + size], axis)
            for border in (before, after):
                if border.size:
                    self.steps.copy(border, filling)
        self.steps.copy(inner, source)

    def reduction(self, operator: Operator) -> None:
        source, axes = self._view(operator.inputs[0]), operator.options["axes"]
        operation = OPERATIONS["Max" if operator.kind == "ReduceMax" else "Add"]
        factor = 1 / math.prod(source.shape[axis] for axis in axes) if operator.kind == "ReduceMean" else 1
        self._views[operator.output] = self.steps.reduce(source, axes, operation, factor)

    def softmax(self, operator: Operator) -> None:
        self._views[operator.output] = self.steps.softmax(self._view(operator.inputs[0]), operator.options["axis"])

    def top(self, operator: Operator) -> None:
        source, axis = self._view(operator.inputs[0]), operator.options["axis"]
        self._views[operator.output] = self.steps.top(source, axis, operator.output.shape[axis])

    def gather(self, operator: Operator) -> None:
        source, places = map(self._view, operator.inputs)
        self._views[operator.output] = self.steps.gather(
            source, places, operator.options["axis"], operator.output.shape
        )

    def sample(self, operator: Operator) -> None:
        self._views[operator.output] = self.steps.sample(*map(self._view, operator.inputs))

    def upsample(self, operator: Operator) -> None:
        (source,), out = self._carried(operator), self._new_output(operator)
        batch, channels, rows, columns = source.shape
        blocks = out.reshape(batch, channels, rows, out.shape[2] // rows, columns, -1)
        self.steps.copy(blocks, source[:, :, :, None, :, None])

    def concatenation(self, operator: Operator) -> None:
        sources = self._carried(operator)
        largest = max(sources, key=lambda view: view.size)
        out = self._new_output(operator, CHANNELS_LAST if operator.output.packed else memory_order(largest))
        for source, part in zip(sources, _parts(out, operator), strict=True):
            if part.size and source.ctypes.data != part.ctypes.data:
                self.steps.copy(part, source)

    def slice(self, operator: Operator) -> None:
        index = list(operator.options["index"])
        if operator.output.packed:
            index[1] = slice(index[1].start // PACKED_CHANNELS, index[1].stop // PACKED_CHANNELS)
        self._store(operator.output, self._carried(operator)[0][tuple(index)])

    def expand(self, operator: Operator) -> None:
        source = np.broadcast_to(self._view(operator.inputs[0]), operator.output.shape)
        self.steps.copy(self._new_output(operator, CHANNELS_LAST if source.ndim == 4 else range(source.ndim)), source)

    def transpose(self, operator: Operator) -> None:
        self._views[operator.output] = self._view(operator.inputs[0]).transpose(operator.options["order"])

    def reshape(self, operator: Operator) -> None:
        self._views[operator.output] = self._reshaped(self._view(operator.inputs[0]), operator.output.shape)

    def _reshaped(self, source: Floats, shape: Shape) -> Floats:
        view = reshaped(source, shape)
        return self.steps.copy(self._memory.new(source.shape), source).reshape(shape) if view is None else view


_LOWERINGS: dict[str, Callable[[_Lowering, Operator], None]] = {
    "Input": _Lowering.input,
    "Output": _Lowering.output,
    "Conv": _Lowering.convolution,
    "Dense": _Lowering.dense,
    "MatMul": _Lowering.matrix_product,
    "MaxPool": _Lowering.max_pool,
    "Quantise": _Lowering.quantise,
    "Pad": _Lowering.pad,
    "Softmax": _Lowering.softmax,
    "Top": _Lowering.top,
    "Gather": _Lowering.gather,
    "Sample": _Lowering.sample,
    "Upsample": _Lowering.upsample,
    "Concat": _Lowering.concatenation,
    "Slice": _Lowering.slice,
    "Expand": _Lowering.expand,
    "Transpose": _Lowering.transpose,
    "Reshape": _Lowering.reshape,
    **dict.fromkeys((*OPERATIONS, *ACTIVATIONS), _Lowering.arithmetic),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax"), _Lowering.reduction),
}
