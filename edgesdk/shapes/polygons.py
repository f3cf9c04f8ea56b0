"""Polygons, as K x 2 points."""

import itertools

import numpy as np

from edgesdk import _imaging
from edgesdk.system.arrays import Array


def polygon_area(points: Array) -> float:
    return abs(_signed_area(points.tolist()))


def share_within(convex: Array, polygon: Array) -> float:
    """How much of a convex quadrilateral lies in a polygon, which may have any shape that does not cross itself."""
    return _imaging.share_within(np.ascontiguousarray(convex, np.float32), polygon.astype(np.float64).tobytes())


def holds(polygon: Array, x: Array, y: Array) -> Array:
    """For each point, whether it is inside: a ray from it to the right then crosses an odd number of edges."""
    inside = np.zeros(len(x), np.bool_)
    for (x1, y1), (x2, y2) in itertools.pairwise([*polygon, polygon[0]]):
        if y1 != y2:
            inside ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
    return inside


def crosses_itself(points: Array) -> bool:
    starts, along = points, np.roll(points, -1, axis=0) - points

    def sides(of: Array) -> Array:
        """On which side of each edge each point is."""
        offsets = of - starts[:, None]
        return np.asarray(np.sign(along[:, None, 0] * offsets[..., 1] - along[:, None, 1] * offsets[..., 0]))

    straddles = sides(starts) * sides(starts + along) < 0
    return bool((straddles & straddles.T).any())


def _signed_area(points: list[list[float]]) -> float:
    return sum(points[at - 1][0] * y - x * points[at - 1][1] for at, (x, y) in enumerate(points)) / 2
