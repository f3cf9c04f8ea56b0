"""From 8-bit RGB planes, which bundles take, to the floats that models take."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgesdk.bundle.manifest import Geometry
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.nodes import dims
from edgesdk.images.frame import FrameLike, as_frame
from edgesdk.inference.letterbox import Placement, letterbox

INPUT = "pixels"
# How OpenCV, and so a framework that trains on one channel, turns RGB to grey.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)


def letterboxed(frame: FrameLike, geometry: Geometry) -> tuple[NDArray[np.uint8], Placement]:
    """The detector's input for a frame, as the device would make it, and where the frame lies in it."""
    pixels = np.empty((1, 3, geometry.height, geometry.width), np.uint8)
    return pixels, letterbox(as_frame(frame, bit_depth=geometry.bit_depth), geometry, pixels[0])


def frame_pixels(file: Path, geometry: Geometry) -> NDArray[np.uint8]:
    return letterboxed(file, geometry)[0]


def _per_channel(values: Sequence[float]) -> NDArray[np.float32]:
    return np.array(values, np.float32).reshape(1, 3, 1, 1)


def source_tensor(
    pixels: NDArray[np.uint8], channels: int, mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (1, 1, 1)
) -> NDArray[np.float32]:
    scaled = (pixels.astype(np.float32) / np.float32(255) - _per_channel(mean)) / _per_channel(std)
    return np.asarray(scaled if channels == 3 else np.sum(scaled * _LUMA, axis=1, keepdims=True), np.float32)


def take_pixels(model: ir.Model, mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (1, 1, 1)) -> ir.Model:
    """A copy that takes 8-bit pixels, and itself scales them to 0..1 and then by the mean and deviation."""
    result, new = model.clone(), Builder(f"{INPUT}/")
    (floats,) = result.graph.inputs
    batch, channels, height, width = dims(floats)
    result.graph.inputs[0] = pixels = ir.val(INPUT, ir.DataType.UINT8, (batch, 3, height, width))

    offset, divisor = _per_channel(mean), _per_channel(std)
    gain = 1 / (255 * divisor)
    scaled = new.Cast(pixels, to=ir.DataType.FLOAT, name=f"{INPUT}/Cast")
    scaled = new.Mul(scaled, gain.reshape(-1)[0] if np.ptp(gain) == 0 else gain, name=f"{INPUT}/Mul")
    scaled = new.Sub(scaled, offset / divisor) if offset.any() else scaled
    floats.replace_all_uses_with(new.Conv(scaled, _LUMA) if channels == 1 else scaled)
    result.graph.insert_before(result.graph[0], new.nodes)
    return tidy(result)
