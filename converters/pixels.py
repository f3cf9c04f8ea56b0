"""From 8-bit RGB planes, which bundles take, to the floats that models take."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgesdk.converters.graphs import copy_of, rename_tensor, shape_of
from edgesdk.frames import FrameLike, as_frame
from edgesdk.manifest import Geometry
from edgesdk.preprocess import Placement, letterbox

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


def take_pixels(
    model: onnx.ModelProto, mean: Sequence[float] = (0, 0, 0), std: Sequence[float] = (1, 1, 1)
) -> onnx.ModelProto:
    """A copy that takes 8-bit pixels, and itself scales them to 0..1 and then by the mean and deviation."""
    result = copy_of(model)
    graph = result.graph
    float_input = graph.input.pop()
    batch, channels, height, width = shape_of(float_input)
    graph.input.append(helper.make_tensor_value_info(INPUT, onnx.TensorProto.UINT8, (batch, 3, height, width)))

    offset, divisor = _per_channel(mean), _per_channel(std)
    gain = 1 / (255 * divisor)
    steps = [("Mul", gain.reshape(-1)[0] if np.ptp(gain) == 0 else gain)]
    steps += [("Sub", offset / divisor)] if offset.any() else []
    steps += [("Conv", _LUMA)] if channels == 1 else []
    nodes = [helper.make_node("Cast", [INPUT], [f"{INPUT}/Cast"], f"{INPUT}/Cast", to=onnx.TensorProto.FLOAT)]
    for operator, constant in steps:
        name = f"{INPUT}/{operator}"
        graph.initializer.append(numpy_helper.from_array(np.asarray(constant, np.float32), f"{name}_constant"))
        nodes.append(helper.make_node(operator, [nodes[-1].output[0], f"{name}_constant"], [name], name))
    rename_tensor(result, float_input.name, nodes[-1].output[0])
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    return result
