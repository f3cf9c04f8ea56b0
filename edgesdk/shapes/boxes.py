"""Upright boxes, as rows of x1, y1, x2, y2; and oriented ones, as rows of centre, size and clockwise angle."""

import numpy as np
from numpy.typing import ArrayLike

from edgesdk import _imaging
from edgesdk.system.arrays import Floats

BOX_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]
"""Indexes an upright box to its four corners."""


def pairwise_iou(first: Floats, second: Floats) -> Floats:
    low, high = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    shared = np.prod(np.maximum(high - low, 0), axis=2)
    first_area, second_area = (np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) for boxes in (first, second))
    return np.asarray(shared / np.maximum(first_area[:, None] + second_area - shared, 1e-12), np.float32)


def pairwise_probiou(first: Floats, second: Floats) -> Floats:
    packed = _imaging.oriented_overlaps(np.ascontiguousarray(first), np.ascontiguousarray(second))
    return np.frombuffer(packed, np.float32).reshape(len(first), len(second))


def oriented(upright: Floats, angles: Floats) -> Floats:
    """Upright boxes, each turned about its centre."""
    return np.column_stack([(upright[:, :2] + upright[:, 2:4]) / 2, upright[:, 2:4] - upright[:, :2], angles])


def corners_of(boxes: Floats) -> Floats:
    """N x 4 x 2, in Ultralytics' order."""
    return np.frombuffer(_imaging.corners(np.ascontiguousarray(boxes, np.float32)), np.float32).reshape(-1, 4, 2).copy()


def hulls_of(boxes: Floats) -> Floats:
    """The upright box around each oriented one."""
    corners = corners_of(boxes)
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def lengthwise(boxes: Floats) -> Floats:
    """The same oriented boxes, each with its longer side first."""
    turned = boxes[:, [0, 1, 3, 2, 4]] + np.array([0, 0, 0, 0, np.pi / 2], np.float32)
    return np.where(boxes[:, 2:3] < boxes[:, 3:4], turned, boxes)


def least_rectangle(points: ArrayLike) -> Floats:
    """The oriented box of the least area around some points."""
    import cv2

    centre, size, degrees = cv2.minAreaRect(np.asarray(points, np.float32).reshape(-1, 2))
    return np.array([*centre, *size, np.radians(degrees)], np.float32)


def corners_within(box: Floats, window: Floats) -> Floats | None:
    """The corners of the part of an oriented box that lies in a window."""
    import cv2

    points = cv2.intersectConvexConvex(corners_of(box[None])[0], window[BOX_CORNERS])[1]
    return None if points is None else np.asarray(points[:, 0], np.float32)
