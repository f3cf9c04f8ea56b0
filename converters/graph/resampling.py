"""Resizing as two matrix products, which every back end runs and which round nothing."""

import cv2
import numpy as np
import onnx_ir as ir
from PIL import Image

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import dims
from edgesdk.system.arrays import Array, Floats, Size


def resized(planes: Floats, size: Size, antialias: bool = False) -> Floats:
    """Bilinear, along the last two axes."""

    def one(plane: Floats) -> Array:
        if antialias:
            return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
        return cv2.resize(plane, size, interpolation=cv2.INTER_LINEAR)

    flat = np.ascontiguousarray(planes, np.float32).reshape(-1, *planes.shape[-2:])
    return np.stack([one(plane) for plane in flat]).reshape(*planes.shape[:-2], *size[::-1])


def resize_weights(before: int, after: int, antialias: bool = False) -> Floats:
    """A row of `before` values times this matrix is the resized row."""
    return resized(np.eye(before, dtype=np.float32), (after, before), antialias)


def along_both_axes(new: Builder, maps: ir.Value, across: Array, down: Array) -> ir.Value:
    for weights in (across, down):
        maps = new.Transpose(new.MatMul(maps, weights), perm=[0, 1, 3, 2])
    return maps


def add_resize(new: Builder, maps: ir.Value, size: Size, antialias: bool = False) -> ir.Value:
    weights = (resize_weights(before, after, antialias) for before, after in zip(dims(maps)[:1:-1], size, strict=True))
    return along_both_axes(new, maps, *weights)
