"""The steps that the kernels know, and their records as `csrc/engine/step.h` reads them."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from edgesdk.errors import UnsupportedGraphError
from edgesdk.runtimes.native.memory import CHANNELS_LAST, Memory, memory_order, merge_axes, reshaped
from edgesdk.runtimes.native.program import FLOAT_BYTES, Layout, Pixels, Program
from edgesdk.system.arrays import Array, Floats

# Numbered as in step.h, where 0 is "none". A test compares the two.
OPERATIONS = {"Add": 1, "Subtract": 2, "Multiply": 3, "Divide": 4, "Maximum": 5, "Minimum": 6}
ACTIVATIONS = {"Swish": 1, "PRelu": 2, "Relu": 3, "Sigmoid": 4, "HSwish": 5, "Erf": 6, "Sqrt": 7}
ARENA, CONSTANTS = 1, 2
_AXES = 5
_SHORT = 8
_VIEWS = ("out", "in", "operand", "bias", "addend")
_VIEW = [("space", "i8"), ("offset", "i8"), ("shape", "i8", _AXES), ("strides", "i8", _AXES), ("data", "i8")]
RECORD = np.dtype(
    [(name, "i8") for name in ("kind", "operation", "activation", "adds_before_activation")]
    + [("scalar", "f8")]
    + [(name, "i8", 2) for name in ("kernel", "stride", "dilation", "pad")]
    + [(name, _VIEW) for name in _VIEWS]
)


class Kind(IntEnum):
    WIDEN = 0
    MAP = 1
    REDUCE = 2
    SOFTMAX = 3
    WINDOW = 4
    """A depthwise convolution, or with the operation Maximum, a pool."""
    CONVOLVE = 5
    WINOGRAD = 6
    STEM = 7
    """A convolution of the 8-bit pixels."""


class Activation(NamedTuple):
    number: int = 0
    slope: float = 0


class Window(NamedTuple):
    """Each as rows and columns. `pad` is that of the top and the left; the output's size tells the rest."""

    kernel: Sequence[int] = (1, 1)
    stride: Sequence[int] = (1, 1)
    dilation: Sequence[int] = (1, 1)
    pad: Sequence[int] = (0, 0)


class Ending(NamedTuple):
    """What a sliding step does to its sums."""

    bias: Floats | None = None
    activation: Activation = Activation()
    addend: Floats | None = None
    adds_before_activation: bool = False


class Steps:
    """Collects steps. Feature maps are given as batch x channels x rows x columns, wherever they lie in memory."""

    def __init__(self) -> None:
        self.memory = Memory()
        self._steps: list[tuple[dict[str, Any], dict[str, Array]]] = []

    def widen(self, pixels: Pixels) -> Floats:
        out = self.memory.new(pixels.shape)
        self._add(Kind.WIDEN, [out.reshape(-1), pixels.reshape(-1)])
        return out

    def copy(self, out: Floats, source: Floats) -> Floats:
        self.map(out, [source])
        return out

    def map(
        self, out: Floats, inputs: Sequence[Floats], operation: int = 0, activation: Activation | None = None
    ) -> None:
        """out = activation(one input, or the operation on two), with broadcasting."""
        views = [out, *(np.broadcast_to(view, out.shape) for view in inputs)]
        sizes, strides = merge_axes(views, memory_order(out))
        if not sizes or strides[0][-1] != FLOAT_BYTES:
            sizes, strides = [*sizes, 1], [[*own, FLOAT_BYTES] for own in strides]
        merged = [as_strided(view, sizes, own) for view, own in zip(views, strides, strict=True)]
        if len(sizes) > 2 and sizes[-2] < min(sizes[-3], _SHORT):  # the kernel is quick over its last two axes only
            merged = [view.swapaxes(-3, -2) for view in merged]
        number, slope = activation or Activation()
        self._add(Kind.MAP, merged, operation=operation, activation=number, scalar=slope)

    def reduce(self, source: Floats, axes: Sequence[int], operation: int, factor: float) -> Floats:
        """The sum or the maximum over these axes, which stay with size 1, times the factor."""
        order = memory_order(source)
        out = self.memory.new([1 if axis in axes else size for axis, size in enumerate(source.shape)], order)
        sizes, strides = [], []
        for is_reduced, room in ((False, 3), (True, 2)):
            part, (own,) = merge_axes([source], [axis for axis in order if (axis in axes) == is_reduced])
            if len(part) > room:
                raise UnsupportedGraphError("it reduces over scattered axes")
            sizes += [1] * (room - len(part)) + part
            strides += [0] * (room - len(own)) + own
        views = [out.transpose(order).reshape(sizes[:3]), as_strided(source, sizes, strides)]
        self._add(Kind.REDUCE, views, operation=operation, scalar=factor)
        return out

    def softmax(self, source: Floats, axis: int) -> Floats:
        order = [*(other for other in memory_order(source) if other != axis), axis]
        if source.strides[axis] != FLOAT_BYTES:
            source = self.copy(self.memory.new(source.shape, order), source)
        out = self.memory.new(source.shape, order)
        self._add(Kind.SOFTMAX, [out.transpose(order), source.transpose(order)])
        return out

    def slide(
        self, kind: Kind, out: Floats, source: Array, weights: Floats | None, window: Window, ending: Ending
    ) -> None:
        """A convolution, or without weights a max pool. `out` is channels last, with its pixels evenly spaced."""
        if kind in (Kind.WINDOW, Kind.WINOGRAD):
            source = self._channels_last(source)
        addend = None if ending.addend is None else self._channels_last(ending.addend)
        is_pointwise = (*window.kernel, *window.stride, *window.pad) == (1, 1, 1, 1, 0, 0)
        if kind == Kind.CONVOLVE and is_pointwise and is_channels_last(source) and source.shape[2:] == out.shape[2:]:
            out, source, addend = _one_row(out), _one_row(source), None if addend is None else _one_row(addend)
        views = [
            _evenly_strided(out),
            source.transpose(CHANNELS_LAST),
            weights,
            self.memory.constant(np.zeros(out.shape[1]) if ending.bias is None else ending.bias),
            None if addend is None else _evenly_strided(addend),
        ]
        self._add(
            kind,
            views,
            operation=OPERATIONS["Maximum"] if weights is None else 0,
            activation=ending.activation.number,
            scalar=ending.activation.slope,
            adds_before_activation=ending.adds_before_activation,
            **window._asdict(),
        )

    def finish(self, entry: Floats, outputs: Mapping[str, Floats]) -> Program:
        """The input and the outputs are contiguous, and keep their values from one run to the next."""
        memory = self.memory
        memory.use(entry, -1)
        for view in (entry, *outputs.values()):
            memory.use(view, math.inf)
        arena_size, constants = memory.lay_out_arena(), memory.lay_out_constants()
        records = np.zeros(len(self._steps), RECORD)
        for record, (fields, views) in zip(records, self._steps, strict=True):
            for name, value in fields.items():
                record[name] = value
            for name, view in views.items():
                space, missing = CONSTANTS if memory.block_of(view).is_constant else ARENA, _AXES - view.ndim
                strides = [0] * missing + [stride // view.itemsize for stride in view.strides]
                record[name] = (space, memory.offset_of(view), (1,) * missing + view.shape, strides, 0)
        offsets = {name: memory.offset_of(view) for name, view in outputs.items()}
        return Program(Layout(records.tobytes(), arena_size, memory.offset_of(entry), offsets), constants)

    def _channels_last(self, source: Floats) -> Floats:
        return source if is_channels_last(source) else self.copy(self.memory.new(source.shape, CHANNELS_LAST), source)

    def _add(self, kind: Kind, views: Sequence[Array | None], **fields: object) -> None:
        named = {name: view for name, view in zip(_VIEWS, views, strict=False) if view is not None}
        for view in named.values():
            if view.ndim > _AXES or not view.size:
                raise UnsupportedGraphError(f"it has a tensor that is empty or has over {_AXES} axes")
            self.memory.use(view, len(self._steps))
        self._steps.append(({"kind": kind, **fields}, named))


def is_channels_last(view: Floats) -> bool:
    pixels = reshaped(view.transpose(CHANNELS_LAST), (-1, view.shape[1]))
    return pixels is not None and (view.shape[1] == 1 or view.strides[1] == FLOAT_BYTES)


def _one_row(view: Floats) -> Floats:
    """The kernel is quickest within a row."""
    return view.transpose(CHANNELS_LAST).reshape(-1, view.shape[1]).T[None, :, None]


def _evenly_strided(view: Floats) -> Floats:
    """NumPy gives an axis of size 1 any stride, while the kernels find a pixel from its number."""
    batch, channels, rows, columns = view.shape
    pixel = view.transpose(CHANNELS_LAST).reshape(-1, channels).strides[0]
    return as_strided(
        view, (batch, rows, columns, channels), (rows * columns * pixel, columns * pixel, pixel, FLOAT_BYTES)
    )
