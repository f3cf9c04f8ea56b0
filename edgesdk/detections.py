"""The result of looking at one frame."""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from edgesdk.errors import FrameError
from edgesdk.images.frame import Color, Frame, FrameLike, as_frame
from edgesdk.options import checked
from edgesdk.shapes.boxes import corners_of
from edgesdk.shapes.masks import as_column, one_polygon
from edgesdk.shapes.run_lengths import to_run_lengths
from edgesdk.system.arrays import Size


class Detection(NamedTuple):
    xyxy: tuple[float, float, float, float]
    confidence: float
    class_id: int
    class_name: str
    class_confidence: float | None = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Parallel arrays that the caller owns, best score first, in pixels of the frame given."""

    xyxy: NDArray[np.float32]
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    class_name: NDArray[np.str_]
    frame_size: tuple[int, int]
    """Width and height."""
    truncated: bool = False
    """More boxes passed than `max_det` allows."""
    class_confidence: NDArray[np.float32] | None = None
    """The classifier's score, in a two-stage bundle."""
    xywhr: NDArray[np.float32] | None = None
    """Of oriented boxes: the centre, the size and the clockwise angle in radians. `xyxy` is then their upright hull."""
    mask_crops: NDArray[Any] | None = None
    """Of a segmentation model: a `MaskCrop` for each box."""
    continuing: NDArray[np.bool_] | None = None
    """On a strip: this is a piece of a defect that may go on in later rows."""
    pixel_size: tuple[float, float] | None = None
    """In millimetres, along x and along y."""
    bundle_id: str = ""
    """Of the bundle that judged the frame. Results are equal whatever it is."""

    @property
    def xyxyxyxy(self) -> NDArray[np.float32] | None:
        """The N x 4 x 2 corners of oriented boxes."""
        return None if self.xywhr is None else corners_of(self.xywhr)

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """N x H x W. It is built on each use, and may be large."""
        if self.mask_crops is None:
            return None
        masks = np.zeros((len(self), *self.frame_size[::-1]), np.bool_)
        for mask, crop in zip(masks, self.mask_crops, strict=True):
            mask[crop.place] = crop.pixels
        return masks

    @property
    def polygons(self) -> list[list[NDArray[np.int32]]] | None:
        """For each mask, the outer edge of each of its parts as K x 2 points. The largest part is first."""
        return None if self.mask_crops is None else [crop.polygons() for crop in self.mask_crops]

    @property
    def area(self) -> NDArray[np.float64]:
        """In pixels: of the mask, or else of the box."""
        if self.mask_crops is not None:
            return np.array([crop.area for crop in self.mask_crops], np.float64)
        sides = self.xyxy[:, 2:] - self.xyxy[:, :2] if self.xywhr is None else self.xywhr[:, 2:4]
        return np.asarray(sides.prod(axis=1, dtype=np.float64))

    @property
    def size_mm(self) -> NDArray[np.float64] | None:
        """N x 2: the width and the height. For an oriented box, the lengths of its own two sides."""
        if self.pixel_size is None:
            return None
        if self.xywhr is None:
            return np.asarray((self.xyxy[:, 2:] - self.xyxy[:, :2]) * np.array(self.pixel_size))
        corners = corners_of(self.xywhr * np.array([0, 0, 1, 1, 1], np.float32)) * np.array(self.pixel_size)
        return np.asarray(np.linalg.norm(corners[:, :1] - corners[:, [3, 1]], axis=2))

    @property
    def area_mm2(self) -> NDArray[np.float64] | None:
        return None if self.pixel_size is None else self.area * math.prod(self.pixel_size)

    def crops(self, frame: FrameLike, margin: float = 0.1) -> list[NDArray[Any]]:
        """A copy of each box's pixels, at the frame's depth. `margin` is a share of its size, added on each side."""
        checked_frame, margin = (
            self._own(as_frame(frame, bit_depth=16)),
            checked("margin", margin, Annotated[float, Meta(ge=0, le=100)]),
        )
        is_flat = checked_frame.pixels.shape[2] == 1 and not (isinstance(frame, np.ndarray) and frame.ndim == 3)
        crops = (checked_frame.around(box, margin).pixels for box in self.xyxy.tolist())
        return [(crop[..., 0] if is_flat else crop).copy() for crop in crops]

    def _own(self, frame: Frame) -> Frame:
        if frame.size != self.frame_size:
            raise FrameError(f"These boxes are for a frame of {self.frame_size}, not of {frame.size}.")
        return frame

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[Detection]:
        columns: list[NDArray[Any]] = [self.confidence, self.class_id, self.class_name]
        if self.class_confidence is not None:
            columns.append(self.class_confidence)
        for box, *rest in zip(self.xyxy.tolist(), *(column.tolist() for column in columns), strict=True):
            yield Detection(tuple(box), *rest)

    def __getitem__(self, index: int | slice | list[int] | list[bool] | np.generic | NDArray[Any]) -> "Detections":
        """The boxes that a mask, slice, index or list of indices picks."""
        picked = np.atleast_1d(np.arange(len(self))[index])  # type: ignore[index]
        columns: dict[str, Any] = {name: v[picked] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return dataclasses.replace(self, **columns)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return NotImplemented
        return all(
            np.array_equal(value, getattr(other, name)) for name, value in vars(self).items() if name != "bundle_id"
        )

    def __repr__(self) -> str:
        shown = [f"{box.class_name} {box.confidence:.2f} at {[round(v) for v in box.xyxy]}" for box in self[:10]]
        if len(self) > len(shown):
            shown.append(f"and {len(self) - len(shown)} more")
        cut = ", cut by max_det" if self.truncated else ""
        listing = "".join(f"\n  {line}" for line in shown)
        return f"Detections({len(self)} in {self.frame_size[0]}x{self.frame_size[1]}{cut}){listing}"

    def to_dict(self) -> dict[str, Any]:
        boxes = []
        for box in self:
            entry = box._asdict()
            entry.update(xyxy=[round(value, 2) for value in box.xyxy], confidence=round(box.confidence, 5))
            if (class_confidence := entry.pop("class_confidence")) is not None:
                entry["class_confidence"] = round(class_confidence, 5)
            boxes.append(entry)
        for name, column in (self._outline_columns() | self._station_columns()).items():
            for entry, value in zip(boxes, column, strict=True):
                entry[name] = value
        width, height = self.frame_size
        judge = {"bundle_id": self.bundle_id} if self.bundle_id else {}
        return {"width": width, "height": height, "truncated": self.truncated, **judge, "detections": boxes}

    def _station_columns(self) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {} if self.continuing is None else {"continuing": self.continuing.tolist()}
        if (sizes := self.size_mm) is not None and (areas := self.area_mm2) is not None:
            columns |= {"size_mm": _rounded(sizes, 6), "area_mm2": _rounded(areas, 9)}
        return columns

    def _outline_columns(self) -> dict[str, list[Any]]:
        if (polygons := self.polygons) is not None:
            return {"area": _rounded(self.area, 0), "polygons": [[part.tolist() for part in each] for each in polygons]}
        if self.xywhr is not None:
            return {
                "area": _rounded(self.area),
                "xywhr": _rounded(self.xywhr, 4),
                "xyxyxyxy": _rounded(corners_of(self.xywhr)),
            }
        return {}

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def to_coco(self, image_id: int | str = 0) -> list[dict[str, Any]]:
        """Entries of a COCO results file. `category_id` is the class id."""
        entries: list[dict[str, Any]] = [
            {
                "image_id": image_id,
                "category_id": class_id,
                "bbox": [round(v, 2) for v in (x1, y1, x2 - x1, y2 - y1)],
                "score": round(confidence, 5),
            }
            for (x1, y1, x2, y2), confidence, class_id, *_ in self
        ]
        if self.mask_crops is not None:
            size = self.frame_size
            outlines: list[Any] = [
                {"size": [*size[::-1]], "counts": to_run_lengths(crop, size)} for crop in self.mask_crops
            ]
        elif self.xywhr is not None:
            outlines = _rounded(corners_of(self.xywhr).reshape(-1, 1, 8))
        else:
            return entries
        columns = zip(entries, outlines, _rounded(self.area), strict=True)
        return [entry | {"segmentation": outline, "area": area} for entry, outline, area in columns]

    def to_yolo(self, *, confidence: bool = False) -> str:
        """The text of a YOLO label file: the class; the box, corners or polygon; and the score if asked."""
        polygons, corners, lines = self.polygons, self.xyxyxyxy, []
        for index, ((x1, y1, x2, y2), score, class_id, *_) in enumerate(self):
            points: Any = [[(x1 + x2) / 2, (y1 + y2) / 2], [x2 - x1, y2 - y1]] if corners is None else corners[index]
            if polygons is not None:
                points = one_polygon(polygons[index]) if polygons[index] else [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]
            values = np.divide(points, self.frame_size).reshape(-1).tolist() + [score] * confidence
            lines.append(" ".join([str(class_id), *(f"{value:.6f}" for value in values)]) + "\n")
        return "".join(lines)

    def draw(self, frame: FrameLike, *, color: Color = "bgr", bit_depth: int | None = None) -> NDArray[np.uint8]:
        """An 8-bit copy of the frame with the boxes on it. `color` is the order of an array given, and of the copy."""
        from edgesdk.images.drawing import draw_box, draw_mask

        picture = self._own(as_frame(frame, color, bit_depth)).to_bgr()
        shown = self[::-1]  # the best ends up on top
        if shown.mask_crops is not None:
            for crop, class_id in zip(shown.mask_crops, shown.class_id.tolist(), strict=True):
                draw_mask(picture, crop, class_id)
        corners = shown.xyxyxyxy
        for index, box in enumerate(shown):
            draw_box(
                picture,
                box.xyxy,
                box.class_name,
                box.class_id,
                box.confidence,
                None if corners is None else corners[index],
            )
        return picture if color == "bgr" else np.ascontiguousarray(picture[..., ::-1])


def moved(found: Detections, right: int, down: int, frame_size: Size) -> Detections:
    """The result for a part of a frame, as one for the frame in which that part has this origin."""
    changes: dict[str, Any] = {"frame_size": frame_size}
    if len(found):
        changes["xyxy"] = found.xyxy + np.array([right, down] * 2, np.float32)
        if found.xywhr is not None:
            changes["xywhr"] = found.xywhr + np.array([right, down, 0, 0, 0], np.float32)
        if found.mask_crops is not None:
            changes["mask_crops"] = as_column([crop.moved(right, down) for crop in found.mask_crops])
    return dataclasses.replace(found, **changes)


def concatenated(results: Sequence[Detections]) -> Detections:
    """Several results of one model for one frame, in the order given."""
    names = [name for name, value in vars(results[0]).items() if isinstance(value, np.ndarray)]
    columns: dict[str, Any] = {name: np.concatenate([getattr(each, name) for each in results]) for name in names}
    return dataclasses.replace(results[0], truncated=any(each.truncated for each in results), **columns)


def _rounded(values: NDArray[Any], digits: int = 2) -> list[Any]:
    rounded: list[Any] = values.astype(np.float64).round(digits).tolist()
    return rounded
