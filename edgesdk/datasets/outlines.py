"""The shapes that labelling tools draw, as polygons."""

import math
from collections.abc import Iterable, Sequence

from edgesdk.datasets.samples import Polygon

Box = tuple[float, float, float, float]
_ELLIPSE_POINTS = 32


def rectangle(box: Box, degrees: float = 0) -> Polygon:
    """Turned clockwise about its centre, as on the screen."""
    return _placed([(-1, -1), (1, -1), (1, 1), (-1, 1)], box, degrees)


def ellipse(box: Box, degrees: float = 0) -> Polygon:
    angles = [step * math.tau / _ELLIPSE_POINTS for step in range(_ELLIPSE_POINTS)]
    return _placed([(math.cos(angle), math.sin(angle)) for angle in angles], box, degrees)


def box_around(polygons: Sequence[Polygon]) -> Box:
    across, down = ([value for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
    return min(across), min(down), max(across), max(down)


def _placed(unit_points: Iterable[tuple[float, float]], box: Box, degrees: float) -> Polygon:
    left, top, right, bottom = box
    cos, sin = math.cos(math.radians(degrees % 360)), math.sin(math.radians(degrees % 360))
    points: list[float] = []
    for across, down in unit_points:
        x, y = across * (right - left) / 2, down * (bottom - top) / 2
        points += [(left + right) / 2 + x * cos - y * sin, (top + bottom) / 2 + x * sin + y * cos]
    return tuple(points)
