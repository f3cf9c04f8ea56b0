"""COCO's form of a mask: the lengths of its runs of 0 and 1, down each column of the frame in turn.

As text, each length from the fourth on is a difference from the one two before. It is written in groups of five bits,
lowest first, where a sixth bit says that more follow, and 48 is added to make a character.
"""

from collections.abc import Sequence

import numpy as np

from edgesdk.shapes.masks import MaskCrop
from edgesdk.system.arrays import Size

_ZERO, _MORE, _SIGN = 48, 32, 16


def to_run_lengths(mask: MaskCrop, frame: Size) -> str:
    columns, rows = np.nonzero(np.diff(mask.pixels.T, axis=1, prepend=False, append=False))
    # A run that goes on from one column into the next ends and starts at the same place.
    places, times = np.unique((columns + mask.left) * frame[1] + rows + mask.top, return_counts=True)
    total = frame[0] * frame[1]
    lengths = np.diff(places[(times == 1) & (places < total)], prepend=0, append=total)
    lengths[3:] -= lengths[1:-2].copy()
    text = bytearray()
    for length in lengths.tolist():
        while not -_SIGN <= length < _SIGN:
            length, group = divmod(length, _MORE)
            text.append(_ZERO + _MORE + group)
        text.append(_ZERO + length % _MORE)
    return text.decode()


def from_run_lengths(given: str | Sequence[int], frame: Size) -> MaskCrop:
    """Raises ValueError unless the runs fill the frame."""
    lengths = _parse(given) if isinstance(given, str) else given
    if sum(lengths) != frame[0] * frame[1] or min(lengths, default=-1) < 0:
        raise ValueError(f"its run lengths do not add up to {frame[0]}x{frame[1]} pixels")
    mask = MaskCrop.of(np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(frame).T)
    hull = mask.hull_within(np.array(mask.window, np.float32))
    return MaskCrop() if hull is None else mask.cut_to(tuple(hull.astype(int).tolist()))


def _parse(text: str) -> list[int]:
    lengths: list[int] = []
    value = shift = 0
    for code in (ord(character) - _ZERO for character in text):
        value, shift = value | (code % _MORE) << shift, shift + 5
        if not code & _MORE:
            value -= bool(code & _SIGN) << shift
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths
