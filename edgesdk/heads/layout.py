"""A head's levels as the C reads them. `csrc/imaging/head.h` has the same structures."""

import functools
import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edgesdk import _imaging
from edgesdk.heads.base import CANDIDATE_COLUMNS
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Floats

_MOST_ANCHORS, _MOST_BRANCHES = 32, 2
_ANGLES = ("", "raw", "sigmoid")
_LEVEL = struct.Struct(f"<8i{1 + 2 * _MOST_ANCHORS}f{3 + 8 * _MOST_BRANCHES}i")


class Decoder(IntEnum):
    ANCHOR_FREE = 0
    ANCHOR_BASED = 1
    YOLOX = 2
    ROWS = 3


class BranchLayout(NamedTuple):
    """A part of a level that a sparse head leaves out. The texts are names of tensors."""

    output: str = ""
    logits: str = ""
    features: str = ""
    dense_input: str = ""
    patches: str = ""
    values: str = ""
    window: int = 0
    most_cells: int = 0


class LevelLayout(NamedTuple):
    decoder: Decoder
    scores: str
    boxes: str
    extras: str = ""
    size: tuple[int, int] = (1, 1)
    """In cells."""
    stride: int = 0
    anchor_count: int = 1
    anchors: tuple[tuple[float, float], ...] = ()
    bins: int = 1
    extra_count: int = 0
    angle: str = ""
    are_probabilities: bool = False
    branches: tuple[BranchLayout, ...] = ()


class Layout(NamedTuple):
    levels: bytes
    tensors: tuple[str, ...]
    """The levels count places in this list."""
    columns: int

    def candidates(
        self, tensors: Mapping[str, Floats], rules: Rules, thresholds: Floats, compute: "_imaging.Compute | None" = None
    ) -> Floats:
        """`compute` is for a sparse head. It runs the graph that writes the tensor in some place of the list."""
        listed = [tensors[name] for name in self.tensors]
        packed = _imaging.decode_head(
            self.levels, listed, thresholds, rules.multi_label, rules.objectness_only, compute
        )
        return np.frombuffer(packed, np.float32).reshape(-1, self.columns)


@functools.lru_cache(maxsize=64)
def packed_layout(levels: tuple[LevelLayout, ...], extras: int = 0) -> Layout:
    places: dict[str, int] = {}

    def places_of(names: Iterable[str]) -> list[int]:
        return [places.setdefault(name, len(places)) if name else -1 for name in names]

    def packed(level: LevelLayout) -> bytes:
        counts = *level.size, level.anchor_count, level.bins, level.extra_count
        anchors = [side for anchor in level.anchors for side in anchor] + [0.0] * 2 * _MOST_ANCHORS
        numbers = places_of((level.scores, level.boxes, level.extras))
        for branch in (*level.branches, BranchLayout(), BranchLayout())[:_MOST_BRANCHES]:
            numbers += *places_of(branch[:6]), *branch[6:]
        kinds = _ANGLES.index(level.angle), level.are_probabilities
        return _LEVEL.pack(level.decoder, *counts, *kinds, level.stride, *anchors[: 2 * _MOST_ANCHORS], *numbers)

    return Layout(b"".join(map(packed, levels)), tuple(places), CANDIDATE_COLUMNS + extras)
