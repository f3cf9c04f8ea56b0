"""From 8-bit RGB planes, which bundles take, to the floats that models take."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgesdk.bundle.manifest import Geometry, Manifest, PixelFormat
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.nodes import dims
from edgesdk.images.frame import Frame, as_frame
from edgesdk.inference.letterbox import Placement, place, write_frame
from edgesdk.inference.views import Views
from edgesdk.system.arrays import Window

INPUT = "pixels"
_PLAIN = PixelFormat()
# How OpenCV, and so a framework that trains on one channel, turns RGB to grey.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(1, 3, 1, 1)


def placed_pixels(frame: Frame, placement: Placement, geometry: Geometry) -> NDArray[np.uint8]:
    pixels = np.empty((1, 3, geometry.height, geometry.width), np.uint8)
    write_frame(frame, pixels[0], placement.rectangle, geometry.pad_value, geometry.antialias)
    return pixels


def letterboxed(frame: Frame, geometry: Geometry, roi: Window | None = None) -> tuple[NDArray[np.uint8], Placement]:
    """The detector's input for one of the conversion's frames, in one pass, and where its region lies in it."""
    region = frame.crop(*roi) if roi else frame
    placement = place(region.size, geometry, frame.size)
    return placed_pixels(region, placement, geometry), placement


def frame_pixels(file: Path, manifest: Manifest) -> NDArray[np.uint8]:
    """The detector's input for a file, under the bundle's settings. Of its tiles, one is picked by the file's name."""
    every = Views(manifest).passes(as_frame(file, bit_depth=manifest.settings.bit_depth))
    return placed_pixels(*every[zlib.crc32(os.fsencode(file.name)) % len(every)], manifest.geometry)


def _per_channel(values: Sequence[float]) -> NDArray[np.float32]:
    return np.array(values, np.float32).reshape(1, 3, 1, 1)


def source_tensor(pixels: NDArray[np.uint8], channels: int, form: PixelFormat = _PLAIN) -> NDArray[np.float32]:
    ordered = pixels[:, ::-1] if form.channels == "bgr" and channels == 3 else pixels
    scaled = (ordered / np.float32(255 / form.input_range) - _per_channel(form.mean)) / _per_channel(form.std)
    return np.ascontiguousarray(scaled if channels == 3 else np.sum(scaled * _LUMA, axis=1, keepdims=True), np.float32)


def take_pixels(model: ir.Model, form: PixelFormat = _PLAIN) -> ir.Model:
    """A copy that takes 8-bit RGB, and itself makes of that what the model takes."""
    result, new = model.clone(), Builder(f"{INPUT}/")
    (floats,) = result.graph.inputs
    batch, channels, height, width = dims(floats)
    result.graph.inputs[0] = pixels = ir.val(INPUT, ir.DataType.UINT8, (batch, 3, height, width))

    # The channels change places last, next to the first convolution, whose weights can take that over.
    order = [2, 1, 0] if form.channels == "bgr" and channels == 3 else [0, 1, 2]
    offset, divisor = _per_channel(form.mean)[:, order], _per_channel(form.std)[:, order]
    gain = form.input_range / (255 * divisor)
    scaled = new.Cast(pixels, to=ir.DataType.FLOAT, name=f"{INPUT}/Cast")
    if (gain != 1).any():
        is_unit = (form.input_range, form.std) == (_PLAIN.input_range, _PLAIN.std)
        scaled = new.Mul(scaled, gain if np.ptp(gain) else gain.reshape(-1)[0], name=f"{INPUT}/Mul" * is_unit)
    scaled = new.Sub(scaled, offset / divisor) if offset.any() else scaled
    scaled = new.Gather(scaled, order, axis=1) if order[0] else scaled
    floats.replace_all_uses_with(new.Conv(scaled, _LUMA) if channels == 1 else scaled)
    result.graph.insert_before(result.graph[0], new.nodes)
    return tidy(result)
