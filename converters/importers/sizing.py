"""Choosing the size of the network's input."""

import math
from collections.abc import Sequence

from edgesdk.bundle.manifest import ANOMALY_FAMILIES, Geometry
from edgesdk.converters.importers.source import Facts
from edgesdk.errors import OptionError
from edgesdk.limits import MAX_INPUT_SIDE
from edgesdk.options import Side, checked
from edgesdk.system.arrays import Size

# A head may stop at stride 16, but its backbone still halves five times.
_MIN_STRIDE = 32


def choose_imgsz(facts: Facts, imgsz: int | None) -> int:
    if imgsz is None:
        if facts.imgsz is None:
            raise OptionError(
                "This model does not record the image size that it was trained at. Pass it as --imgsz (imgsz=)."
            )
        imgsz = facts.imgsz
    if facts.fixed_size and imgsz != max(facts.fixed_size):
        advice = "Export it at that size or with dynamic axes, or convert the .pt file"
        raise OptionError(
            f"This model is fixed to {facts.fixed_size[0]}x{facts.fixed_size[1]}, so --imgsz {imgsz} cannot apply. "
            f"{'Train it again at that size' if facts.family in ANOMALY_FAMILIES else advice}."
        )
    return int(checked("imgsz", imgsz, Side))


def fit_geometry(imgsz: int, stride: int, seen: Sequence[tuple[Size, Size]]) -> Geometry:
    """The smallest input that holds each picture at the source's scale, as the frameworks' own letterboxes choose it.

    Each is the size of a frame or region, and that of the frame whose scale it gets. With none, it is a square.
    """
    stride = max(stride, _MIN_STRIDE)

    def round_up(side: float) -> int:
        return min(math.ceil(max(round(side), 1) / stride) * stride, MAX_INPUT_SIDE)

    imgsz = round_up(imgsz)
    width, height = (max((size[axis] * (imgsz / max(like)) for size, like in seen), default=imgsz) for axis in (0, 1))
    return Geometry(round_up(width), round_up(height), imgsz)
