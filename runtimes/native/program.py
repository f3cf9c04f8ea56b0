"""A compiled graph: the records of its steps, its constants, and where its input and outputs lie in the arena."""

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgesdk.system.arrays import Floats

Pixels = NDArray[np.uint8]
FLOAT_BYTES = 4
CACHE_LINE_FLOATS = 16
_SIZE = struct.Struct("<Q")


class InstructionSet(NamedTuple):
    """The kernels of one instruction set."""

    name: str
    lanes: int
    most_vectors: int
    """In a panel: the output channels that a convolution computes at once."""
    level_offset: int
    """What it subtracts from a level to store it in a byte."""
    pairs_products: int
    """Not 0 if wide FP32 layers gain from `csrc/engine/pairs.h`."""
    has_dot_product: int
    """Not 0 if one instruction multiplies four pairs of bytes and adds them up."""


class Layout(msgspec.Struct, frozen=True):
    """Offsets and sizes count floats."""

    steps: bytes
    arena_size: int
    input_offset: int
    output_offsets: dict[str, int]
    layers: list[str]
    """For each step, the ONNX node that it comes from."""


@dataclass(frozen=True)
class Program:
    layout: Layout
    constants: Floats

    def to_bytes(self) -> bytes:
        """The constants come first, so that they are aligned wherever the whole is."""
        return b"".join([self.constants.data, msgspec.msgpack.encode(self.layout), _SIZE.pack(self.constants.nbytes)])

    @classmethod
    def from_bytes(cls, content: bytes) -> "Program":
        """Keeps `content` for its constants."""
        (size,) = _SIZE.unpack(content[-_SIZE.size :])
        layout = msgspec.msgpack.decode(content[size : -_SIZE.size], type=Layout)
        return cls(layout, np.frombuffer(content, np.float32, size // FLOAT_BYTES))


def aligned_floats(count: int) -> Floats:
    """Zeros that start on a cache line."""
    room = np.zeros(count + CACHE_LINE_FLOATS, np.float32)
    return room[-room.ctypes.data // FLOAT_BYTES % CACHE_LINE_FLOATS :][:count]


def round_up(count: int, unit: int) -> int:
    return math.ceil(count / unit) * unit
