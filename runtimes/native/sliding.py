"""Translating the ONNX operators that slide a window: convolutions and pools."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgesdk.runtimes.native.operators import Operators, Value, constant, require
from edgesdk.runtimes.native.steps import SlidingWindow


def convolution(new: Operators, source: Value, weights: Value, bias: Value | None = None, **options: Any) -> Value:
    if len(source.shape) == 3:  # as a map of one row
        before, after = options.get("pads", (0, 0))
        options = options | {name: (1, *options.get(name, (1,))) for name in ("strides", "dilations")}
        maps = (new.reshape(value, (*value.shape[:2], 1, -1)) for value in (source, weights))
        result = convolution(new, next(maps), next(maps), bias, **options | {"pads": (0, before, 0, after)})
        return new.reshape(result, (*result.shape[:2], -1))
    window, size = _window(source, weights.fixed.shape[2:], options)
    return new.convolve(source, weights, bias.fixed if bias else None, window, size)


def transposed_convolution(
    new: Operators, source: Value, weights: Value, bias: Value | None = None, group: int = 1, **options: Any
) -> Value:
    """A plain convolution with output channels for each place within a stride, which are then spread out."""
    given, _ = _window(source, weights.shape[2:], options)
    require(tuple(given.dilation) == (1, 1), "it is dilated")
    require("output_shape" not in options, "its padding is automatic and not explicit")
    (batch, channels, *sides), stride = source.shape, np.array(given.stride)
    before, after = np.reshape(options.get("pads", [0] * 4), (2, 2))
    end = stride * (np.array(sides) - 1) + given.kernel + options.get("output_padding", 0) - after
    taps, size = (-(-np.array(each) // stride) for each in (given.kernel, end))

    padded = np.pad(weights.fixed, [(0, 0), (0, 0), *((0, rest) for rest in taps * stride - given.kernel)])
    parts = padded.reshape(group, channels // group, -1, taps[0], stride[0], taps[1], stride[1])[:, :, :, ::-1, :, ::-1]
    plain = constant(parts.transpose(0, 4, 6, 2, 1, 3, 5).reshape(-1, channels // group, *taps))
    biases = np.tile(bias.fixed.reshape(group, 1, -1), (1, stride.prod(), 1)).reshape(-1) if bias else None
    phases = new.convolve(source, plain, biases, SlidingWindow(taps.tolist(), pad=(taps - 1).tolist()), size.tolist())
    whole = new.rearrange(phases, (batch, group, *stride, -1, *size), (0, 5, 2, 6, 3, 1, 4), (size * stride).tolist())
    return new.slice(whole, {2: slice(before[0], end[0]), 3: slice(before[1], end[1])})


def max_pool(new: Operators, source: Value, kernel_shape: Sequence[int], **options: Any) -> Value:
    window, size = _window(source, kernel_shape, options)
    return new.add("MaxPool", [source], (*source.shape[:2], *size), window=window)


def average_pool(new: Operators, source: Value, kernel_shape: Sequence[int], **options: Any) -> Value:
    """A depthwise convolution, with a correction where a window counts fewer values."""
    window, size = _window(source, kernel_shape, options)
    area, counts = math.prod(kernel_shape), []
    pads = np.reshape(options.get("pads", [0] * 4), (2, 2)) * options.get("count_include_pad", 0)
    for axis in (0, 1):
        starts = np.arange(size[axis]) * window.stride[axis] - window.pad[axis]
        ends = np.minimum(starts + kernel_shape[axis], source.shape[2 + axis] + pads[1, axis])
        counts.append(ends - np.maximum(starts, -pads[0, axis]))
    weights = constant(np.full((source.shape[1], 1, *kernel_shape), 1 / area, np.float32))
    means, correction = new.convolve(source, weights, None, window, size), area / np.outer(*counts)
    return means if (correction == 1).all() else new.combine("Mul", means, correction)


def _window(source: Value, kernel: Sequence[int], options: Mapping[str, Any]) -> tuple[SlidingWindow, list[int]]:
    """With the size of the output."""
    require(len(kernel) == 2, "its window is not 2D")
    require(options.get("auto_pad", "NOTSET") in ("NOTSET", "VALID"), "its padding is automatic and not explicit")
    pads = options.get("pads", [0] * 4)
    window, size = SlidingWindow(kernel, options.get("strides", (1, 1)), options.get("dilations", (1, 1)), pads[:2]), []
    for side, after, (taps, stride, dilation, before) in zip(
        source.shape[2:], pads[2:], zip(*window, strict=True), strict=True
    ):
        steps = (before + side + after - (taps - 1) * dilation - 1) / stride
        # No window starts in the padding at the end.
        last = min(math.ceil(steps), (before + side - 1) // stride) if options.get("ceil_mode") else math.floor(steps)
        size.append(last + 1)
    return window, size
