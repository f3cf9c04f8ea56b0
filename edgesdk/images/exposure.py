"""How bright and how contrasty frames are, so that a dead lamp or a covered lens does not pass for a clean part."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from edgesdk import _imaging
from edgesdk.errors import ExposureError
from edgesdk.images.frame import Frame

# A fault must be gross both in itself and beside the known frames, which may be few, and mostly hold defects.
_WHITE, _FLAT, _NOISY = 224, 3, 64
_DARK = (40, 64)
"""The second is for frames of high contrast, such as black and white boards."""
_CONTRAST_FACTOR = 4


class ExposureLimits(NamedTuple):
    dark: float
    """For the 99th percentile."""
    bright: float
    """For the darkest pixel."""
    flat: float
    noisy: float
    """Both for the contrast."""


class Exposure(Struct, frozen=True):
    """The lowest and highest figures among some frames, in grey levels from 0 to 255."""

    brightness: tuple[float, float]
    """A frame's mean."""
    contrast: tuple[float, float]
    """A frame's standard deviation."""

    def limits(self) -> ExposureLimits:
        return ExposureLimits(
            min(0.9 * self.brightness[0], max(_DARK[0], 1.5 * self.contrast[0]), _DARK[1]),
            max(self.brightness[1], _WHITE),
            min(self.contrast[0] / _CONTRAST_FACTOR, _FLAT),
            max(self.contrast[1] * _CONTRAST_FACTOR, _NOISY),
        )

    def check(self, frame: Frame) -> None:
        """Raise if the frame is black, white, flat or noise, and no known frame comes near it."""
        (mean, contrast, darkest, highlight), limits = _measure(frame), self.limits()
        if highlight < limits.dark:
            depth = f", and whether it really holds {frame.bit_depth} bits (--bit-depth)" * (frame.bit_depth > 8)
            fault, cause = "too dark", f"the lamp and the exposure time{depth}"
        elif darkest > limits.bright:
            fault, cause = "too bright", "the lamp and the exposure time"
        elif contrast < limits.flat:
            fault, cause = "too flat", "the lens"
        elif contrast > limits.noisy:
            fault, cause = "too noisy", "the cable and the camera's gain"
        else:
            return
        raise ExposureError(
            f"This frame is {fault}, so it was not inspected: its brightness is {mean:.1f} and its contrast is "
            f"{contrast:.1f}. Check {cause}. If such frames are normal, convert again with some of them in --data, "
            "or pass check_exposure=False (--no-check-exposure)."
        )


def measure_exposure(frames: Iterable[Frame]) -> Exposure | None:
    """The ranges that these frames span, or None if there are no frames."""
    figures = [_measure(frame)[:2] for frame in frames]
    if not figures:
        return None
    brightness, contrast = ((round(min(each), 2), round(max(each), 2)) for each in zip(*figures, strict=True))
    return Exposure(brightness, contrast)


def _measure(frame: Frame) -> tuple[float, float, int, int]:
    return _imaging.measure_exposure(frame.pixels, frame.bit_depth - 8)
