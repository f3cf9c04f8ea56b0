"""Polygons, as K x 2 points."""

import itertools

import numpy as np

from edgesdk.system.arrays import Array


def polygon_area(points: Array) -> float:
    return abs(_signed_area(points.tolist()))


def share_within(convex: Array, polygon: Array) -> float:
    """How much of a convex polygon lies in another, which may have any shape that does not cross itself."""
    # Around its own corner, so that a place far along a strip loses no digits.
    corners, points = ((each.astype(np.float64) - convex[0]).tolist() for each in (convex, polygon))
    if not (area := _signed_area(corners)):
        return 0.5  # it has no area to tell by, so it is neither outside nor wholly inside
    for (x1, y1), (x2, y2) in itertools.pairwise([*corners, corners[0]]):
        depths = [((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)) * area for x, y in points]
        points = _clipped(points, depths)
    return abs(_signed_area(points) / area)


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


def _clipped(points: list[list[float]], depths: list[float]) -> list[list[float]]:
    """The part of a polygon on the side of a line where the depths are not negative."""
    kept = []
    for at, ((x, y), depth) in enumerate(zip(points, depths, strict=True)):
        (last_x, last_y), last_depth = points[at - 1], depths[at - 1]
        if depth * last_depth < 0:
            way = last_depth / (last_depth - depth)
            kept.append([last_x + way * (x - last_x), last_y + way * (y - last_y)])
        if depth >= 0:
            kept.append([x, y])
    return kept


def _signed_area(points: list[list[float]]) -> float:
    return sum(points[at - 1][0] * y - x * points[at - 1][1] for at, (x, y) in enumerate(points)) / 2
