"""The steps that the kernels know, and their records as `csrc/engine/step.h` reads them."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from edgesdk.errors import UnsupportedGraphError
from edgesdk.runtimes.native.memory import CHANNELS_LAST, Memory, memory_order, merge_axes, reshaped
from edgesdk.runtimes.native.program import FLOAT_BYTES, Program
from edgesdk.system.arrays import Array, Floats

# Numbered as in step.h, where 0 is "none". A test compares the two.
OPERATIONS = {"Add": 1, "Sub": 2, "Mul": 3, "Div": 4, "Max": 5, "Min": 6, "Equal": 7, "Less": 8, "Mask": 9}
"""`Equal` is for integers. `Mask` is its second input where the first is 1, and 0 where that is 0."""
_ACTIVATIONS = "Linear Silu LeakyRelu Relu Sigmoid HardSwish Erf Sqrt Mish Tanh HardSigmoid ClippedRelu NearestByte"
FROM_LIBRARY = ("Log", "Exp", "Sin", "Cos")
"""Only a MAP step takes these."""
ACTIVATIONS = {name: number for number, name in enumerate([*_ACTIVATIONS.split(), "IsNan", *FROM_LIBRARY])}
"""`NearestByte` is the nearest whole number from 0 to 255."""
PACKED_CHANNELS = FLOAT_BYTES
ARENA, CONSTANTS = 1, 2
_AXES = 5
_SHORT = 8
_VIEWS = ("out", "in", "operand", "bias", "addend")
_VIEW = [("space", "i8"), ("offset", "i8"), ("shape", "i8", _AXES), ("strides", "i8", _AXES)]
RECORD = np.dtype(
    [(name, "i8") for name in ("kind", "operation", "activation", "adds_before_activation")]
    + [(name, "i8") for name in ("quantises_before_addend", "quantises", "zero_point", "in_pairs")]
    + [("scalar", "f8")]
    + [(name, "i8", 2) for name in ("kernel", "stride", "dilation", "pad")]
    + [(name, [*_VIEW, ("is_packed", "i8"), ("data", "i8")]) for name in _VIEWS]
)


class Kind(IntEnum):
    WIDEN = 0
    MAP = 1
    REDUCE = 2
    SOFTMAX = 3
    TOP = 4
    """The indices of the largest values."""
    GATHER = 5
    SAMPLE = 6
    """Bilinear samples of a map."""
    DEPTHWISE = 7
    """A depthwise convolution, or with the operation Max, a pool. A 1x1 pool only applies its epilogue."""
    CONVOLVE = 8
    WINOGRAD = 9
    STEM = 10
    """A convolution of the 8-bit pixels."""


class Activation(NamedTuple):
    kind: str = "Linear"
    parameter: float = 0
    """A slope, the floor of a ReLU, or the top of a clipped one."""

    def fields(self) -> dict[str, float]:
        return {"activation": ACTIVATIONS[self.kind], "scalar": self.parameter}


LINEAR = Activation()


class SlidingWindow(NamedTuple):
    """Each as rows and columns. `pad` is that of the top and the left; the output's size tells the rest."""

    kernel: Sequence[int] = (1, 1)
    stride: Sequence[int] = (1, 1)
    dilation: Sequence[int] = (1, 1)
    pad: Sequence[int] = (0, 0)

    def is_pointwise(self, source: Array, out: Array) -> bool:
        return (*self.kernel, *self.stride, *self.pad) == (1, 1, 1, 1, 0, 0) and source.shape[2:] == out.shape[2:]


class QuantParams(NamedTuple):
    """A byte stands for (byte - zero_point) x scale. Both have as many axes as the tensor that they quantise."""

    scale: Floats
    zero_point: Floats

    @property
    def is_by_channel(self) -> bool:
        """It is for a map, and the same for all of its pixels."""
        return self.scale.ndim == 4 and self.scale.size == self.scale.shape[1]

    def equals(self, other: "QuantParams") -> bool:
        return all(map(np.array_equal, self, other))


class Map(NamedTuple):
    """A feature map. If it is packed, each float of the view is a word that holds the bytes of four channels."""

    view: Array
    packed: QuantParams | None = None

    @property
    def channels(self) -> int:
        return int(self.view.shape[1]) * (PACKED_CHANNELS if self.packed else 1)

    def part(self, channels: slice) -> "Map":
        per_float = self.channels // self.view.shape[1]
        return self._replace(view=self.view[:, channels.start // per_float : channels.stop // per_float])


class Epilogue(NamedTuple):
    """What a sliding step does to its sums, in order. Arrays have one value, or one for each channel."""

    gain: Array | None = None
    bias: Array | None = None
    adds_before_activation: bool = False
    activation: Activation = LINEAR
    quantisation_before_addend: QuantParams | None = None
    addend: Map | None = None
    quantisation: QuantParams | None = None
    channels: slice = slice(None)
    """Those of the arrays that this step computes: each group of a convolution is a step."""

    def part(self, channels: slice) -> "Epilogue":
        return self._replace(channels=channels, addend=self.addend and self.addend.part(channels))

    def table(self, channels: int) -> Floats:
        """A column for each channel, with the rows that step.h lists. A float layer has only the first."""
        rows: list[Any] = [0 if self.bias is None else self.bias]
        quantisations = self.quantisation_before_addend, self.addend and self.addend.packed, self.quantisation
        if self.gain is not None or any(quantisations):
            rows.append(1 if self.gain is None else self.gain)
            for each in quantisations:
                rows += [1 / each.scale, each.zero_point, each.scale] if each else [0] * 3
        own = (np.ravel(row) if np.size(row) == 1 else np.ravel(row)[self.channels] for row in rows)
        return np.array([np.broadcast_to(row, channels) for row in own], np.float32)


class Steps:
    """Collects steps. Feature maps are given as batch x channels x rows x columns, wherever they lie in memory."""

    def __init__(self) -> None:
        self.memory = Memory()
        self.layer = ""
        """Where the next ones come from."""
        self._layers: list[str] = []
        self._steps: list[tuple[dict[str, Any], dict[str, Map]]] = []

    def widen(self, pixels: Array) -> Floats:
        out = self.memory.new(pixels.shape)
        self._add(Kind.WIDEN, [out.reshape(-1), pixels.reshape(-1)])
        return out

    def copy(self, out: Floats, source: Floats) -> Floats:
        self.map(out, [source])
        return out

    def map(self, out: Floats, inputs: Sequence[Floats], operation: int = 0, activation: Activation = LINEAR) -> None:
        """out = activation(one input, or the operation on two), with broadcasting."""
        views = [out, *(np.broadcast_to(view, out.shape) for view in inputs)]
        sizes, strides = merge_axes(views, memory_order(out))
        if not sizes or strides[0][-1] != FLOAT_BYTES:
            sizes, strides = [*sizes, 1], [[*own, FLOAT_BYTES] for own in strides]
        merged = [as_strided(view, sizes, own) for view, own in zip(views, strides, strict=True)]
        if len(sizes) > 2 and sizes[-2] < min(sizes[-3], _SHORT):  # the kernel is quick over its last two axes only
            merged = [view.swapaxes(-3, -2) for view in merged]
        for index in np.ndindex(merged[0].shape[:-_AXES]):
            self._add(Kind.MAP, [view[index] for view in merged], operation=operation, **activation.fields())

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
        self._add(Kind.SOFTMAX, _with_merged_rows([out.transpose(order), source.transpose(order)]))
        return out

    def top(self, source: Floats, axis: int, count: int) -> Floats:
        order = [*(other for other in memory_order(source) if other != axis), axis]
        out = self.memory.new((*source.shape[:axis], count, *source.shape[axis + 1 :]), order)
        self._add(Kind.TOP, _with_merged_rows([out.transpose(order), source.transpose(order)]))
        return out

    def gather(self, source: Floats, places: Floats, axis: int, shape: Sequence[int]) -> Floats:
        """Each of the places, which broadcast to `shape`, says where its result lies along that axis of the source."""
        out = self.memory.new(shape)
        first = as_strided(source, shape, [0 if each == axis else step for each, step in enumerate(source.strides)])
        views = [out, first, np.broadcast_to(places, shape)]
        sizes, strides = merge_axes(views, range(out.ndim))
        missing = _AXES - 1 - len(sizes)
        written, read, indices = (
            as_strided(view, [1] * missing + sizes, [0] * missing + own)
            for view, own in zip(views, strides, strict=True)
        )
        along = as_strided(read, (source.shape[axis], *read.shape), (source.strides[axis], *read.strides))
        self._add(Kind.GATHER, [written, along, indices])
        return out

    def sample(self, source: Floats, grid: Floats) -> Floats:
        if source.strides[1] != FLOAT_BYTES:
            source = self._channels_last(source)
        out = self.memory.new((*source.shape[:2], *grid.shape[1:3]), CHANNELS_LAST)
        self._add(Kind.SAMPLE, [out.transpose(CHANNELS_LAST), source.transpose(CHANNELS_LAST), grid])
        return out

    def slide(
        self,
        kind: Kind,
        out: Map,
        source: Map,
        weights: Floats | None,
        window: SlidingWindow,
        epilogue: Epilogue,
        in_pairs: bool = False,
    ) -> None:
        """A convolution, or without weights a max pool. `out` is channels last, with its pixels evenly spaced."""
        read, written = source.view, out.view
        if kind in (Kind.DEPTHWISE, Kind.WINOGRAD) or source.packed or in_pairs:
            read = self._channels_last(read)
        added = epilogue.addend and self._channels_last(epilogue.addend.view)
        if kind == Kind.CONVOLVE and window.is_pointwise(read, written) and is_channels_last(read):
            written, read, added = _one_row(written), _one_row(read), None if added is None else _one_row(added)
        views = [
            Map(_evenly_strided(written), out.packed),
            Map(_evenly_strided(read) if in_pairs else read.transpose(CHANNELS_LAST), source.packed),
            weights,
            self.memory.constant(epilogue.table(out.channels)),
            None if added is None else Map(_evenly_strided(added), epilogue.addend and epilogue.addend.packed),
        ]
        self._add(
            kind,
            views,
            operation=OPERATIONS["Max"] if weights is None else 0,
            adds_before_activation=epilogue.adds_before_activation,
            quantises_before_addend=bool(epilogue.quantisation_before_addend),
            in_pairs=in_pairs,
            quantises=bool(epilogue.quantisation),
            zero_point=source.packed.zero_point.item() if source.packed and kind != Kind.DEPTHWISE else 0,
            **epilogue.activation.fields(),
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
            for name, (view, packed) in views.items():
                space, missing = CONSTANTS if memory.block_of(view).is_constant else ARENA, _AXES - view.ndim
                strides = [0] * missing + [stride // view.itemsize for stride in view.strides]
                record[name] = (space, memory.offset_of(view), (1,) * missing + view.shape, strides, bool(packed), 0)
        offsets = {name: memory.offset_of(view) for name, view in outputs.items()}
        return Program(records.tobytes(), constants, arena_size, memory.offset_of(entry), offsets, self._layers)

    def _channels_last(self, source: Floats) -> Floats:
        return source if is_channels_last(source) else self.copy(self.memory.new(source.shape, CHANNELS_LAST), source)

    def _add(self, kind: Kind, views: Sequence[Array | Map | None], **fields: object) -> None:
        given = ((name, view) for name, view in zip(_VIEWS, views, strict=False) if view is not None)
        named = {name: view if isinstance(view, Map) else Map(view) for name, view in given}
        for view, _ in named.values():
            if view.ndim > _AXES or not view.size:
                raise UnsupportedGraphError(f"it has a tensor that is empty or has over {_AXES} axes")
            self.memory.use(view, len(self._steps))
        self._steps.append(({"kind": kind, **fields}, named))
        self._layers.append(self.layer)


def is_channels_last(view: Floats) -> bool:
    pixels = reshaped(view.transpose(CHANNELS_LAST), (-1, view.shape[1]))
    return pixels is not None and (view.shape[1] == 1 or view.strides[1] == FLOAT_BYTES)


def _with_merged_rows(views: Sequence[Floats]) -> list[Floats]:
    """With as few axes before the last as can be, since a kernel divides by each of them to find a row."""
    sizes, strides = merge_axes(views, range(views[0].ndim - 1))
    return [
        as_strided(view, [*sizes, view.shape[-1]], [*own, view.strides[-1]])
        for view, own in zip(views, strides, strict=True)
    ]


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
