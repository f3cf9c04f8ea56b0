"""The array types that all parts share, and how far two arrays differ."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Shape = tuple[int, ...]
Size = tuple[int, int]
"""Width and height."""
Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


def relative_error(expected: Array, actual: Array, floor: float = 1e-30) -> float:
    """The root-mean-square difference, over the expected values' own. NaN counts as infinite."""
    if expected.shape != actual.shape:
        return np.inf
    with np.errstate(all="ignore"):
        wanted = expected.astype(np.float64)
        error = np.sqrt(np.mean(np.square(actual - wanted))) / max(np.sqrt(np.mean(np.square(wanted))), floor)
    return float(error) if np.isfinite(error) else np.inf
