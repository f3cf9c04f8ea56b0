"""How bright and how contrasty frames are, so that a dead lamp or a covered lens does not pass for a clean part."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from edgesdk.errors import ExposureError

if TYPE_CHECKING:
    from edgesdk.images.frame import Frame

_SAMPLES_A_SIDE = 64
_WHITE = 255.0
_BRIGHTNESS_FACTOR = 2
# Wider, since the frames given to a conversion mostly hold defects, and clean ones are flatter.
_CONTRAST_FACTOR = 4


class Exposure(Struct, frozen=True):
    """The lowest and highest figures among some frames, in grey levels from 0 to 255."""

    brightness: tuple[float, float]
    """A frame's mean."""
    contrast: tuple[float, float]
    """A frame's standard deviation."""

    def check(self, frame: "Frame") -> None:
        """Raise if the frame lies far outside these ranges."""
        brightness, contrast = _measure(frame)
        for name, value, (low, high), cause in (
            ("brightness", brightness, self._brightness_limits(), "the lamp and the exposure time"),
            ("contrast", contrast, self._contrast_limits(), "the lens and the camera's gain"),
        ):
            if not low <= value <= high:
                raise ExposureError(
                    f"This frame's {name} is {value:.1f}, outside {low:.1f} to {high:.1f}, so it was not inspected. "
                    f"Check {cause}. If such frames are normal, convert again with some of them in --data."
                )

    def _brightness_limits(self) -> tuple[float, float]:
        darkest, brightest = self.brightness
        return darkest / _BRIGHTNESS_FACTOR, _WHITE - (_WHITE - brightest) / _BRIGHTNESS_FACTOR

    def _contrast_limits(self) -> tuple[float, float]:
        return self.contrast[0] / _CONTRAST_FACTOR, self.contrast[1] * _CONTRAST_FACTOR


def measure_exposure(frames: Iterable["Frame"]) -> Exposure | None:
    """The ranges that these frames span, or None if there are no frames."""
    figures = [_measure(frame) for frame in frames]
    if not figures:
        return None
    brightness, contrast = ((round(min(each), 2), round(max(each), 2)) for each in zip(*figures, strict=True))
    return Exposure(brightness, contrast)


def _measure(frame: "Frame") -> tuple[float, float]:
    """From a grid of samples, so that the cost does not grow with the frame."""
    # Odd steps, so as not to land on one phase of a sensor's or a product's pattern.
    across, down = (math.ceil(side / _SAMPLES_A_SIDE) | 1 for side in frame.size)
    samples = frame.pixels[down // 2 :: down, across // 2 :: across, :3] >> (frame.bit_depth - 8)
    grey = samples.sum(axis=2, dtype=np.float32) / samples.shape[2]
    return float(grey.mean()), float(grey.std())
