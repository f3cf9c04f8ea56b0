"""Translating the ONNX operators that make indices and truth values, or pick by them. Both are held as floats."""

import math

import numpy as np

from edgesdk.runtimes.native.operators import Operators, Value, constant, require, shaped_like

# Up to here a float holds every integer.
_LONGEST_AXIS = 2**24


def top_k(new: Operators, source: Value, count: Value, axis: int = -1, largest: int = 1, **_: object) -> list[Value]:
    places = _top_places(new, source, count.fixed.item(), axis, largest)
    return [gather_elements(new, source, places, axis), places]


def arg_extreme(
    new: Operators, source: Value, *, largest: bool, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    require(not select_last_index, "it takes the last of equal values")
    places = _top_places(new, source, 1, axis, largest)
    return places if keepdims else new.reshape(places, shaped_like(places).squeeze(axis).shape)


def gather(new: Operators, source: Value, places: Value, axis: int = 0) -> Value:
    axis %= len(source.shape)
    before, size, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
    if places.constant is not None and places.constant.size == 1:
        place = places.constant.item() % size
        picked = new.slice(source, {axis: slice(place, place + 1)})
    else:
        rows = new.reshape(source, (math.prod(before), size, math.prod(after)))
        shape = (rows.shape[0], math.prod(places.shape), rows.shape[2])
        picked = _pick(new, rows, new.reshape(places, (1, -1, 1)), 1, shape)
    return new.reshape(picked, (*before, *places.shape, *after))


def gather_elements(new: Operators, source: Value, places: Value, axis: int = 0) -> Value:
    return _pick(new, source, places, axis % len(source.shape), places.shape)


def grid_sample(
    new: Operators,
    source: Value,
    grid: Value,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Value:
    require((mode, padding_mode) == ("bilinear", "zeros"), f"it samples by {mode}, {padding_mode}")
    require(len(source.shape) == 4, "its input is not a 2D map")
    if align_corners:  # -1 and 1 are then the middles of the outer pixels
        grid = new.combine("Mul", grid, 1 - 1 / np.array(source.shape[:1:-1]))
    return new.add("Sample", [source, grid], (*source.shape[:2], *grid.shape[1:3]))


def equal(new: Operators, left: Value, right: Value) -> Value:
    require(left.holds_integers, "it compares floats")
    return new.combine("Equal", left, right)


def where(new: Operators, condition: Value, chosen: Value, other: Value) -> Value:
    """Not a product with the condition, since the side that is left out may be infinite."""
    opposite = new.combine("Sub", 1.0, condition) if condition.constant is None else constant(~condition.constant)
    return new.combine("Add", new.combine("Mask", condition, chosen), new.combine("Mask", opposite, other))


def _top_places(new: Operators, source: Value, count: int, axis: int, largest: int) -> Value:
    axis %= len(source.shape)
    require(source.shape[axis] <= _LONGEST_AXIS, "its axis is too long")
    ranked = source if largest else new.combine("Mul", source, -1.0)
    return new.add("Top", [ranked], (*source.shape[:axis], count, *source.shape[axis + 1 :]), axis=axis)


def _pick(new: Operators, source: Value, places: Value, axis: int, shape: tuple[int, ...]) -> Value:
    require(source.shape[axis] <= _LONGEST_AXIS, "its axis is too long")
    return new.add("Gather", [source, places], shape, axis=axis)
