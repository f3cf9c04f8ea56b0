"""A compiled graph: the records of its steps, its constants, and where its input and outputs lie in the arena."""

import math
import struct
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgesdk.system.arrays import Floats

FLOAT_BYTES = 4
CACHE_LINE_FLOATS = 16
_SIZE = struct.Struct("<Q")


class InstructionSet(NamedTuple):
    """The kernels of one instruction set."""

    name: str
    lanes: int
    most_vectors: int
    """In a panel: the output channels that a convolution computes at once."""
    sign_offset: int
    """What it subtracts from a quantised value to store it, where products take signed bytes."""
    pairs_products: int
    """Not 0 if wide FP32 layers gain from `csrc/engine/pairs.h`."""
    has_dot_product: int
    """Not 0 if one instruction multiplies four pairs of bytes and adds them up."""
    multiplies_halves: int
    """Not 0 if 3x3 layers in INT8 gain from `csrc/engine/whole_winograd.h`."""


_AVX2, _AVX512, _NEON = (8, 2, 0), (16, 5, 0), (4, 4, 128)
ARCHITECTURES = {
    "x86_64": (
        InstructionSet("avx2", *_AVX2, 0, 0, 1),
        InstructionSet("avx2-vnni", *_AVX2, 0, 1, 0),
        InstructionSet("avx512", *_AVX512, 0, 0, 0),
        InstructionSet("avx512-vnni", *_AVX512, 0, 1, 1),
        InstructionSet("zen4", *_AVX512, 1, 1, 1),
    ),
    "aarch64": (InstructionSet("neon", *_NEON, 0, 0, 0), InstructionSet("neon-dot", *_NEON, 0, 1, 0)),
}
"""As `csrc/engine/isa_*.c` describe them, for compiling ahead on another computer."""


class Program(msgspec.Struct, frozen=True, weakref=True):
    """Offsets and sizes count floats."""

    steps: bytes
    constants: Any
    """An array of floats."""
    arena_size: int
    input_offset: int
    output_offsets: dict[str, int]
    layers: list[str]
    """For each step, the ONNX node that it comes from."""

    def to_bytes(self) -> bytes:
        """The constants come first, so that they are aligned wherever the whole is."""
        rest = msgspec.msgpack.encode(msgspec.structs.replace(self, constants=None))
        return b"".join([self.constants.data, rest, _SIZE.pack(self.constants.nbytes)])

    @classmethod
    def from_bytes(cls, content: bytes) -> "Program":
        """Keeps `content` for its constants."""
        (size,) = _SIZE.unpack(content[-_SIZE.size :])
        rest = msgspec.msgpack.decode(content[size : -_SIZE.size], type=cls)
        return msgspec.structs.replace(rest, constants=np.frombuffer(content, np.float32, size // FLOAT_BYTES))


def aligned_floats(count: int) -> Floats:
    """Zeros that start on a cache line."""
    room = np.zeros(count + CACHE_LINE_FLOATS, np.float32)
    return room[-room.ctypes.data // FLOAT_BYTES % CACHE_LINE_FLOATS :][:count]


def round_up(count: int, unit: int) -> int:
    return math.ceil(count / unit) * unit
