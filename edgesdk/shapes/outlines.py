"""The shapes of a result's defects: upright boxes, oriented boxes or masks."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from edgesdk.shapes.boxes import (
    BOX_CORNERS,
    corners_of,
    corners_within,
    hulls_of,
    least_rectangle,
    oriented,
    pairwise_iou,
    pairwise_probiou,
)
from edgesdk.shapes.masks import MaskCrop, as_column, one_polygon, pairwise_mask_iou
from edgesdk.shapes.polygons import holds, share_within
from edgesdk.shapes.run_lengths import to_run_lengths
from edgesdk.system.arrays import Array, Floats, Size

OutlineKind = Literal["boxes", "masks", "oriented boxes"]

# A logit that is nearly 0 may fall on either side, and a box's edge on either side of a pixel.
_MASK_TIES = 0.02


@dataclasses.dataclass(eq=False)
class Outlines:
    """Upright boxes, which the other kinds have too. The fields are columns of `Detections`."""

    kind: ClassVar[OutlineKind] = "boxes"
    xyxy: Floats

    def areas(self) -> NDArray[np.float64]:
        return np.asarray(self.rectangles()[:, 2:4].prod(axis=1, dtype=np.float64))

    def sides(self, pixel_size: tuple[float, float]) -> NDArray[np.float64]:
        """N x 2, in the unit of `pixel_size`."""
        return np.asarray((self.xyxy[:, 2:] - self.xyxy[:, :2]) * np.array(pixel_size))

    def rectangles(self) -> Floats:
        """The least oriented box around each."""
        return oriented(self.xyxy, np.zeros(len(self.xyxy), np.float32))

    def corners(self) -> Floats | None:
        """N x 4 x 2, unless the boxes are upright."""
        return None

    def polygons(self) -> list[list[Array]]:
        """For each, the edge of each of its parts as K x 2 points."""
        corners = self.corners()
        return [[each] for each in (self.xyxy[:, BOX_CORNERS] if corners is None else corners)]

    def masks(self) -> Sequence[MaskCrop]:
        return ()

    def hull_within(self, index: int, window: Floats) -> Floats | None:
        """The upright box around what one covers in a window, if that is something and is known better than its box."""
        return None

    def shares_within(self, polygon: Array) -> NDArray[np.float64]:
        """How much of each lies in a polygon, from 0 to 1."""
        return np.array([share_within(corners, polygon) for (corners,) in self.polygons()], np.float64)

    def moved(self, right: int, down: int) -> "Outlines":
        return Outlines(self.xyxy + np.array([right, down] * 2, np.float32))

    def cut_to_rows(self, top: int, bottom: int) -> "Outlines":
        return Outlines(self.xyxy.clip([-np.inf, top] * 2, [np.inf, bottom] * 2).astype(np.float32))

    def joined(self, groups: Sequence[NDArray[np.intp]], xyxy: Floats) -> "Outlines":
        """One for each group of indices. `xyxy` has the upright box of each group."""
        return Outlines(xyxy)

    def overlaps(self, other: "Outlines") -> Floats:
        """For each pair, the IoU of what both kinds have."""
        return self.box_overlaps(other)

    def box_overlaps(self, other: "Outlines") -> Floats:
        """As NMS measures them."""
        return pairwise_iou(self.xyxy, other.xyxy)

    def agrees_with(self, other: "Outlines", tolerance: float) -> NDArray[np.bool_]:
        """For each pair, whether they differ by no more than rounding, which may move a box by `tolerance`."""
        return np.asarray(np.abs(self.xyxy[:, None] - other.xyxy).max(axis=2) <= tolerance)

    def json_columns(self) -> dict[str, list[Any]]:
        """The fields of `records.Detection` that this kind adds."""
        return {}

    def coco_columns(self, frame: Size) -> dict[str, list[Any]]:
        return {}

    def yolo_points(self) -> Sequence[Any]:
        """For each, some pairs of x and y in pixels."""
        return [[[(x1 + x2) / 2, (y1 + y2) / 2], [x2 - x1, y2 - y1]] for x1, y1, x2, y2 in self.xyxy.tolist()]


@dataclasses.dataclass(eq=False)
class OrientedBoxes(Outlines):
    kind = "oriented boxes"
    xywhr: Floats

    @classmethod
    def of(cls, boxes: Floats | Sequence[Floats]) -> "OrientedBoxes":
        xywhr = np.asarray(boxes, np.float32).reshape(-1, 5)
        return cls(hulls_of(xywhr), xywhr)

    def sides(self, pixel_size: tuple[float, float]) -> NDArray[np.float64]:
        corners = corners_of(self.xywhr * np.array([0, 0, 1, 1, 1], np.float32)) * np.array(pixel_size)
        return np.asarray(np.linalg.norm(corners[:, :1] - corners[:, [3, 1]], axis=2))

    def rectangles(self) -> Floats:
        return self.xywhr

    def corners(self) -> Floats:
        return corners_of(self.xywhr)

    def hull_within(self, index: int, window: Floats) -> Floats | None:
        points = corners_within(self.xywhr[index], window)
        return None if points is None else np.concatenate([points.min(axis=0), points.max(axis=0)])

    def moved(self, right: int, down: int) -> Outlines:
        return OrientedBoxes(super().moved(right, down).xyxy, self.xywhr + np.array([right, down, 0, 0, 0], np.float32))

    def cut_to_rows(self, top: int, bottom: int) -> Outlines:
        parts = zip(self.xywhr, map(corners_within, self.xywhr, super().cut_to_rows(top, bottom).xyxy), strict=True)
        return self.of([box if part is None else least_rectangle(part) for box, part in parts])

    def joined(self, groups: Sequence[NDArray[np.intp]], xyxy: Floats) -> Outlines:
        pieces = (self.xywhr[group] for group in groups)
        return self.of([least_rectangle(corners_of(boxes)) if len(boxes) > 1 else boxes[0] for boxes in pieces])

    def box_overlaps(self, other: Outlines) -> Floats:
        if isinstance(other, OrientedBoxes):
            return pairwise_probiou(self.xywhr, other.xywhr)
        return super().box_overlaps(other)

    def agrees_with(self, other: Outlines, tolerance: float) -> NDArray[np.bool_]:
        same = super().agrees_with(other, tolerance)
        if isinstance(other, OrientedBoxes):
            same &= np.abs(self.corners()[:, None] - other.corners()).max(axis=(2, 3)) <= tolerance
        return same

    def json_columns(self) -> dict[str, list[Any]]:
        return {"area": rounded(self.areas()), "xywhr": rounded(self.xywhr, 4), "xyxyxyxy": rounded(self.corners())}

    def coco_columns(self, frame: Size) -> dict[str, list[Any]]:
        return {"segmentation": rounded(self.corners().reshape(-1, 1, 8)), "area": rounded(self.areas())}

    def yolo_points(self) -> Sequence[Any]:
        return list(self.corners())


@dataclasses.dataclass(eq=False)
class Masks(Outlines):
    kind = "masks"
    mask_crops: Array

    def areas(self) -> NDArray[np.float64]:
        return np.array([mask.area for mask in self.mask_crops], np.float64)

    def rectangles(self) -> Floats:
        return np.array([mask.rectangle() for mask in self.mask_crops], np.float32).reshape(-1, 5)

    def polygons(self) -> list[list[Array]]:
        return [mask.polygons() for mask in self.mask_crops]

    def masks(self) -> Sequence[MaskCrop]:
        return list(self.mask_crops)

    def hull_within(self, index: int, window: Floats) -> Floats | None:
        return MaskCrop.hull_within(self.mask_crops[index], window)

    def shares_within(self, polygon: Array) -> NDArray[np.float64]:
        shares = Outlines(self.xyxy).shares_within(polygon)  # which stands for an empty mask
        for index, mask in enumerate(self.mask_crops):
            if mask.area:
                rows, columns = np.nonzero(mask.pixels)
                shares[index] = holds(polygon, columns + mask.left + 0.5, rows + mask.top + 0.5).mean()
        return shares

    def moved(self, right: int, down: int) -> Outlines:
        return Masks(super().moved(right, down).xyxy, as_column([mask.moved(right, down) for mask in self.mask_crops]))

    def cut_to_rows(self, top: int, bottom: int) -> Outlines:
        parts = [mask.cut_to((mask.left, top, mask.left + mask.width, bottom)) for mask in self.mask_crops]
        return Masks(super().cut_to_rows(top, bottom).xyxy, as_column(parts))

    def joined(self, groups: Sequence[NDArray[np.intp]], xyxy: Floats) -> Outlines:
        pieces = (list(self.mask_crops[group]) for group in groups)
        return Masks(xyxy, as_column([MaskCrop.union(masks) if len(masks) > 1 else masks[0] for masks in pieces]))

    def overlaps(self, other: Outlines) -> Floats:
        return pairwise_mask_iou(self.masks(), other.masks()) if isinstance(other, Masks) else super().overlaps(other)

    def agrees_with(self, other: Outlines, tolerance: float) -> NDArray[np.bool_]:
        same = super().agrees_with(other, tolerance)
        if isinstance(other, Masks):
            for row, column in np.argwhere(same):
                ours, theirs = self.mask_crops[row], other.mask_crops[column]
                unlike = (
                    ours.cut_to(theirs.window).area + theirs.cut_to(ours.window).area - 2 * ours.shared_area(theirs)
                )
                same[row, column] = unlike <= 2 + _MASK_TIES * ours.area
        return same

    def json_columns(self) -> dict[str, list[Any]]:
        polygons = [[part.tolist() for part in parts] for parts in self.polygons()]
        return {"area": self.areas().tolist(), "polygons": polygons}

    def coco_columns(self, frame: Size) -> dict[str, list[Any]]:
        runs = [{"size": [*frame[::-1]], "counts": to_run_lengths(mask, frame)} for mask in self.mask_crops]
        return {"segmentation": runs, "area": self.areas().tolist()}

    def yolo_points(self) -> Sequence[Any]:
        return [one_polygon(parts or box) for parts, box in zip(self.polygons(), super().polygons(), strict=True)]


def rounded(values: Array, digits: int = 2) -> list[Any]:
    listed: list[Any] = values.astype(np.float64).round(digits).tolist()
    return listed
