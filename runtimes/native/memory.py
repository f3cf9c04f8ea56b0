"""Where tensors lie.

While compiling, a tensor is a NumPy view of a block that nobody writes to. So NumPy works out what a slice, a
transpose or a reshape means, and none of them costs a step. Blocks whose lives do not overlap then share the arena.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edgesdk.runtimes.native.program import CACHE_LINE_FLOATS, FLOAT_BYTES, aligned_floats, round_up
from edgesdk.system.arrays import Floats

CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(eq=False)
class Block:
    values: Floats
    is_constant: bool
    first_use: float = math.inf
    last_use: float = -math.inf
    offset: int = 0

    @property
    def size(self) -> int:
        return round_up(self.values.size, CACHE_LINE_FLOATS)

    def meets(self, other: "Block") -> bool:
        return self.first_use <= other.last_use and other.first_use <= self.last_use


class Memory:
    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}
        self._addresses: list[int] = []

    def new(self, shape: Sequence[int], order: Sequence[int] | None = None) -> Floats:
        """`order` lists the axes from the outermost in memory to the innermost."""
        order = range(len(shape)) if order is None else order
        values = self._add(np.empty([shape[axis] for axis in order], np.float32), is_constant=False)
        return values.transpose(tuple(np.argsort(order)))

    def constant(self, values: ArrayLike) -> Floats:
        return self._add(np.array(values, np.float32, order="C"), is_constant=True)

    def use(self, view: Floats, step: float) -> None:
        block = self.block_of(view)
        block.first_use, block.last_use = min(block.first_use, step), max(block.last_use, step)

    def block_of(self, view: Floats) -> Block:
        return self._blocks[self._addresses[bisect.bisect(self._addresses, view.ctypes.data) - 1]]

    def offset_of(self, view: Floats) -> int:
        """In the arena or among the constants, once they are laid out."""
        block = self.block_of(view)
        return block.offset + (view.ctypes.data - block.values.ctypes.data) // FLOAT_BYTES

    def lay_out_arena(self) -> int:
        """Returns the arena's size. Largest first, each block takes the smallest place that is free for all its life.

        It lies in the middle of that place. Threads take a map in bands, so they then mostly write to memory that
        their own core holds, and not to lines that must first be fetched from another.
        """
        places: list[list[Block]] = []
        size = 0
        for block in sorted(self._used(is_constant=False), key=lambda block: -block.size):
            place = next((each for each in reversed(places) if not any(map(block.meets, each))), None)
            if place is None:
                block.offset, size = size, size + block.size
                places.append([block])
            else:
                block.offset = place[0].offset + round_up((place[0].size - block.size) // 2, CACHE_LINE_FLOATS)
                place.append(block)
        return size

    def lay_out_constants(self) -> Floats:
        """In the order of use, which the processor's prefetcher follows."""
        blocks = self._used(is_constant=True)
        constants, offset = aligned_floats(sum(block.size for block in blocks)), 0
        for block in blocks:
            constants[offset : offset + block.values.size] = block.values.reshape(-1)
            block.offset, offset = offset, offset + block.size
        return constants

    def _used(self, is_constant: bool) -> list[Block]:
        used = (b for b in self._blocks.values() if b.is_constant == is_constant and b.first_use <= b.last_use)
        return sorted(used, key=lambda block: block.first_use)

    def _add(self, values: Floats, is_constant: bool) -> Floats:
        self._blocks[values.ctypes.data] = Block(values, is_constant)
        bisect.insort(self._addresses, values.ctypes.data)
        return values


def memory_order(view: Floats) -> list[int]:
    """Its axes from the outermost to the innermost."""
    return sorted(range(view.ndim), key=lambda axis: -view.strides[axis])


def reshaped(view: Floats, shape: Sequence[int]) -> Floats | None:
    """None if the values would have to move."""
    result = view.reshape(shape)
    return result if result.ctypes.data == view.ctypes.data else None


def merge_axes(views: Sequence[Floats], axes: Sequence[int]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes that walk these ones of equally shaped views: their sizes, and each view's strides."""
    sizes: list[int] = []
    strides: list[list[int]] = [[] for _ in views]
    for axis in axes:
        if (size := views[0].shape[axis]) == 1:
            continue
        if sizes and all(own[-1] == size * view.strides[axis] for own, view in zip(strides, views, strict=True)):
            size *= sizes.pop()
            strides = [own[:-1] for own in strides]
        sizes.append(size)
        strides = [[*own, view.strides[axis]] for own, view in zip(strides, views, strict=True)]
    return sizes, strides
