"""The few operators that the compiler knows, and their shapes. `translation.py` writes ONNX's in terms of these."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgesdk.bundle.onnx_reader import Node
from edgesdk.errors import UnsupportedGraphError
from edgesdk.runtimes.native.steps import Activation, Epilogue, QuantParams, SlidingWindow
from edgesdk.system.arrays import Array, Floats, Shape

_NO_EPILOGUE = Epilogue()


@dataclasses.dataclass(eq=False)
class Value:
    shape: Shape
    constant: Array | None = None
    quantised: tuple[Array, Floats] | None = None
    """For weights: their 8-bit integers, and the scale of each output channel."""
    packed: QuantParams | None = None
    """Set if it is stored in bytes, which stand for its values in this way."""
    holds_integers: bool = False
    """It is indices or truth values in ONNX, and floats here."""

    @property
    def fixed(self) -> Array:
        """The values of an input that the kernels take only as a constant."""
        require(self.constant is not None, "it computes weights, axes or sizes at run time")
        assert self.constant is not None
        return self.constant


@dataclasses.dataclass(eq=False)
class Operator:
    kind: str
    inputs: list[Value]
    output: Value
    options: dict[str, Any]
    layer: Node
    """The ONNX node that it comes from."""
    epilogue: Epilogue
    """All that an activation or a quantisation does is here. Fusion moves it to the operator before them."""
    addend: Value | None = None
    """It joins the epilogue once it has a place in memory."""


@contextlib.contextmanager
def blaming(layer: Node) -> Iterator[None]:
    try:
        yield
    except UnsupportedGraphError as error:
        raise UnsupportedGraphError(f"in layer {layer.name} ({layer.kind}), {error}") from None


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedGraphError(otherwise)


def constant(values: ArrayLike) -> Value:
    array = np.asarray(values)
    return Value(array.shape, array, holds_integers=array.dtype.kind != "f")


def shaped_like(value: Value) -> Array:
    """An array that takes no memory, on which NumPy can work out a shape."""
    return np.broadcast_to(np.float32(0), value.shape) if value.constant is None else value.constant


class Operators:
    """Collects operators, in an order in which they can run."""

    def __init__(self) -> None:
        self.all: list[Operator] = []
        self.layer = Node("", "input", [], [], {})
        """Where the next ones come from."""

    def add(
        self,
        kind: str,
        inputs: Sequence[Value],
        shape: Sequence[int],
        epilogue: Epilogue = _NO_EPILOGUE,
        **options: Any,
    ) -> Value:
        self.all.append(Operator(kind, list(inputs), Value(tuple(shape)), options, self.layer, epilogue))
        return self.all[-1].output

    def combine(self, kind: str, *given: Value | ArrayLike) -> Value:
        inputs = [each if isinstance(each, Value) else constant(each) for each in given]
        return self.add(kind, inputs, np.broadcast_shapes(*(value.shape for value in inputs)))

    def activate(self, kind: str, source: Value, parameter: float = 0) -> Value:
        return self.add(kind, [source], source.shape, Epilogue(activation=Activation(kind, parameter)))

    def convolve(
        self, source: Value, weights: Value, bias: Array | None, window: SlidingWindow, size: Sequence[int]
    ) -> Value:
        """The groups follow from the shape of the weights."""
        batch, channels, rows, columns = source.shape
        if weights.shape[1] == 1 < channels < weights.shape[0]:  # depthwise, with several results for each channel
            repeated = (batch, rows, columns, channels, weights.shape[0] // channels)
            pixels = self.expand(self.reshape(self.transpose(source, (0, 2, 3, 1)), (*repeated[:4], 1)), repeated)
            source = self.transpose(self.reshape(pixels, (batch, rows, columns, -1)), (0, 3, 1, 2))
        epilogue = Epilogue(bias=None if bias is None else np.asarray(bias, np.float32))
        return self.add("Conv", [source, weights], (batch, weights.shape[0], *size), epilogue, window=window)

    def multiply_matrices(self, left: Value, right: Value) -> Value:
        require(len(left.shape) >= 2, "its first input is a vector")
        if len(right.shape) == 1:
            return self.reshape(self.multiply_matrices(left, self.reshape(right, (-1, 1))), left.shape[:-1])
        if len(right.shape) == 2 and right.constant is not None:
            return self.add("Dense", [left, right], (*left.shape[:-1], right.shape[-1]))
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return self.add("MatMul", [left, right], (*batch, left.shape[-2], right.shape[-1]))

    def reduce(self, kind: str, source: Value, axes: Sequence[int]) -> Value:
        """The axes stay, with size 1."""
        axes = [axis % len(source.shape) for axis in axes]
        shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
        return self.add(kind, [source], shape, axes=axes)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("Concat", parts, shape, axis=axis % len(shape))

    def slice(self, source: Value, bounds: dict[int, slice]) -> Value:
        """`bounds` are by axis."""
        bounds = {axis % len(source.shape): own for axis, own in bounds.items()}
        index = tuple(slice(*bounds.get(axis, slice(None)).indices(size)) for axis, size in enumerate(source.shape))
        require(all(own.step > 0 for own in index), "it steps backwards")
        return self._view("Slice", source, shaped_like(source)[index], index=index)

    def transpose(self, source: Value, order: Sequence[int]) -> Value:
        return self._view("Transpose", source, shaped_like(source).transpose(order), order=order)

    def reshape(self, source: Value, shape: Sequence[int]) -> Value:
        return self._view("Reshape", source, shaped_like(source).reshape(shape))

    def expand(self, source: Value, shape: Sequence[int]) -> Value:
        return self._view("Expand", source, np.broadcast_to(shaped_like(source), shape))

    def rearrange(self, source: Value, parts: Sequence[int], order: Sequence[int], size: Sequence[int]) -> Value:
        """Cut a map's axes into `parts`, and join them in `order`, which is channels last, to a map of this size."""
        moved = self.transpose(self.reshape(source, parts), order)
        channels = math.prod(source.shape[1:]) // math.prod(size)
        return self.transpose(self.reshape(moved, (source.shape[0], *size, channels)), (0, 3, 1, 2))

    def _view(self, kind: str, source: Value, result: Array, **options: Any) -> Value:
        return self.add(kind, [source], result.shape, **options) if source.constant is None else constant(result)
