"""Recognising a frame under another name or in another format, without keeping its picture.

A fingerprint is 32 sums of a thumbnail's pixels, each with other random signs. The distance between two fingerprints
estimates the difference between the thumbnails, in grey levels. Unlike a perceptual hash, it tells apart two parts
that differ only in their grain.
"""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edgesdk.bundle.sign_off import FINGERPRINT_BYTES, SignOff
from edgesdk.images.frame import as_frame
from edgesdk.system.arrays import Floats
from edgesdk.system.concurrency import ordered_map

_SUMS = FINGERPRINT_BYTES // 2
_STEPS_PER_LEVEL = 32
# JPEG keeps the mean of each block of 8x8 pixels, so a thumbnail's pixel covers at least that.
_BLOCK, _MOST_SIDE = 8, 32
_SAME_FRAME = 0.75
"""In grey levels. Saving as JPEG at quality 60 moves a fingerprint by less."""
_READERS = 4


def fingerprints(files: Sequence[Path], bit_depth: int | None) -> list[bytes]:
    return list(ordered_map(lambda file: _fingerprint(as_frame(file, bit_depth=bit_depth).to_bgr()), files, _READERS))


def find_new_frames(files: Sequence[Path], sign_off: SignOff, bit_depth: int | None) -> NDArray[np.bool_]:
    """Which frames can prove something: those that did not tune the bundle, and that repeat no earlier frame."""
    own, is_new = fingerprints(files, bit_depth), np.zeros(len(files), np.bool_)
    is_new[list({each: index for index, each in reversed(list(enumerate(own)))}.values())] = True
    points = _points(own)
    known = _points(sorted({*sign_off.threshold_frames, *sign_off.calibration_frames, *sign_off.pruning_frames}))
    # Where the parts are more alike than the tolerance, it shrinks to what still tells them apart.
    nearest = [np.sort(_distances(known, point))[1:2].min(initial=np.inf) for point in known]
    tolerance = min(_SAME_FRAME, sorted(nearest)[len(nearest) // 4] / 2) if nearest else 0
    for point in known:
        is_new &= _distances(points, point) > tolerance
    return is_new


def _fingerprint(bgr: NDArray[np.uint8]) -> bytes:
    grey = cv2.cvtColor(np.ascontiguousarray(bgr), cv2.COLOR_BGR2GRAY).astype(np.float32)
    size = [min(max(side // _BLOCK, 1), _MOST_SIDE) for side in grey.shape[::-1]]
    thumbnail = cv2.resize(grey, size, interpolation=cv2.INTER_AREA).ravel().astype(np.float64)
    sums = _signs()[:, : thumbnail.size] @ (thumbnail - thumbnail.mean()) / np.sqrt(thumbnail.size)
    return bytes(np.round(sums * _STEPS_PER_LEVEL).clip(-32768, 32767).astype("<i2").tobytes())


@functools.cache
def _signs() -> NDArray[np.float64]:
    """They are a part of the bundle format, so they cannot come from a generator that NumPy may change."""
    stream = hashlib.shake_256(b"edgesdk fingerprint").digest(_SUMS * _MOST_SIDE**2 // 8)
    return np.asarray(np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(_SUMS, -1) * 2.0 - 1)


def _points(stored: Sequence[bytes]) -> Floats:
    return np.asarray(np.frombuffer(b"".join(stored), "<i2").reshape(-1, _SUMS) / _STEPS_PER_LEVEL, np.float32)


def _distances(points: Floats, point: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(points - point).mean(axis=1)))
