"""A compiled graph: the records of its steps, its constants, and where its input and outputs lie in the arena."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]
View = NDArray[Any]
# Part of the cache key. Raise it when a change to the compiler or the kernels outdates stored programs.
REVISION = 1
FLOAT_BYTES = 4
CACHE_LINE_FLOATS = 16


class Level(NamedTuple):
    """The kernels of one instruction set."""

    name: str
    lanes: int
    most_vectors: int
    """In a panel: the output channels that a convolution computes at once."""


class Layout(msgspec.Struct, frozen=True):
    """Offsets and sizes count floats."""

    steps: bytes
    arena_size: int
    input_offset: int
    output_offsets: dict[str, int]


@dataclass(frozen=True)
class Program:
    layout: Layout
    constants: Floats

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode((self.layout, self.constants.data))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Program":
        layout, stored = msgspec.msgpack.decode(content, type=tuple[Layout, memoryview])
        constants = aligned_floats(len(stored) // FLOAT_BYTES)
        constants[:] = np.frombuffer(stored, np.float32)
        return cls(layout, constants)


def aligned_floats(count: int) -> Floats:
    """Zeros that start on a cache line."""
    room = np.zeros(count + CACHE_LINE_FLOATS, np.float32)
    return room[-room.ctypes.data // FLOAT_BYTES % CACHE_LINE_FLOATS :][:count]


def round_up(count: int, unit: int) -> int:
    return math.ceil(count / unit) * unit
