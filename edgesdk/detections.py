"""The result of looking at one frame."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, Meta
from numpy.typing import NDArray

from edgesdk import records
from edgesdk.errors import FrameError
from edgesdk.images.frame import Color, Frame, FrameLike, as_frame
from edgesdk.options import checked
from edgesdk.shapes.heat import Heat, heat_map
from edgesdk.shapes.outlines import Masks, OrientedBoxes, Outlines, rounded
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
    heat: tuple[Heat, ...] = ()
    """Of a model that makes a map: that of each pass of the network. See `score` and `heat_map`."""

    @property
    def score(self) -> float | None:
        """The frame's score, from 0 to 1, if the model makes a map. It is there even if nothing was found."""
        return max((heat.score for heat in self.heat), default=None)

    @property
    def heat_map(self) -> NDArray[np.float32] | None:
        """H x W: the score of each pixel's best class, and 0 outside the region. It is built on each use."""
        return heat_map(self.heat, self.frame_size) if self.heat else None

    @property
    def outlines(self) -> Outlines:
        """The shapes of the defects. Code that works with them asks this object, and not which kind they are."""
        if self.mask_crops is not None:
            return Masks(self.xyxy, self.mask_crops)
        return Outlines(self.xyxy) if self.xywhr is None else OrientedBoxes(self.xyxy, self.xywhr)

    @property
    def xyxyxyxy(self) -> NDArray[np.float32] | None:
        """The N x 4 x 2 corners of oriented boxes."""
        return self.outlines.corners()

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
        return None if self.mask_crops is None else self.outlines.polygons()

    @property
    def area(self) -> NDArray[np.float64]:
        """In pixels: of the mask, or else of the box."""
        return self.outlines.areas()

    @property
    def size_mm(self) -> NDArray[np.float64] | None:
        """N x 2: the width and the height. For an oriented box, the lengths of its own two sides."""
        return None if self.pixel_size is None else self.outlines.sides(self.pixel_size)

    @property
    def area_mm2(self) -> NDArray[np.float64] | None:
        return None if self.pixel_size is None else self.area * math.prod(self.pixel_size)

    def crops(self, frame: FrameLike, margin: float = 0.1) -> list[NDArray[Any]]:
        """A copy of each box's pixels, at the frame's depth. `margin` is a share of its size, added on each side."""
        checked_frame = self._own(as_frame(frame, bit_depth=16))
        margin = checked("margin", margin, Annotated[float, Meta(ge=0, le=100)])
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
        names = vars(self).keys() - {"bundle_id", "heat"} | {"score"}
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def __repr__(self) -> str:
        shown = [f"{box.class_name} {box.confidence:.2f} at {[round(v) for v in box.xyxy]}" for box in self[:10]]
        if len(self) > len(shown):
            shown.append(f"and {len(self) - len(shown)} more")
        cut = ", cut by max_det" if self.truncated else ""
        score = "" if self.score is None else f", score {self.score:.2f}"
        listing = "".join(f"\n  {line}" for line in shown)
        return f"Detections({len(self)} in {self.frame_size[0]}x{self.frame_size[1]}{score}{cut}){listing}"

    def to_dict(self) -> dict[str, Any]:
        result: dict[str, Any] = msgspec.to_builtins(to_record(self))
        return result

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def to_coco(self, image_id: int | str = 0) -> list[dict[str, Any]]:
        """Entries of a COCO results file. `category_id` is the class id."""
        columns = {
            "image_id": [image_id] * len(self),
            "category_id": self.class_id.tolist(),
            "bbox": [[round(v, 2) for v in (x1, y1, x2 - x1, y2 - y1)] for x1, y1, x2, y2 in self.xyxy.tolist()],
            "score": [round(score, 5) for score in self.confidence.tolist()],
        }
        return _as_rows(columns | self.outlines.coco_columns(self.frame_size))

    def to_yolo(self, *, confidence: bool = False) -> str:
        """The text of a YOLO label file: the class; the box, corners or polygon; and the score if asked."""
        lines = []
        for box, points in zip(self, self.outlines.yolo_points(), strict=True):
            values = np.divide(points, self.frame_size).reshape(-1).tolist()
            if confidence:
                values.append(box.confidence)
            lines.append(" ".join([str(box.class_id), *(f"{value:.6f}" for value in values)]) + "\n")
        return "".join(lines)

    def draw(
        self, frame: FrameLike, *, color: Color = "bgr", bit_depth: int | None = None, heat_map: bool = True
    ) -> NDArray[np.uint8]:
        """An 8-bit copy of the frame with the boxes on it. `color` is the order of an array given, and of the copy."""
        from edgesdk.images.drawing import draw_heat, draw_outlines

        picture = self._own(as_frame(frame, color, bit_depth)).to_bgr()
        if heat_map:
            draw_heat(picture, self.heat, self.frame_size)
        shown = self[::-1]  # the best ends up on top
        draw_outlines(picture, shown.outlines, [(box.class_id, box.class_name, box.confidence) for box in shown])
        return picture if color == "bgr" else np.ascontiguousarray(picture[..., ::-1])


def moved(found: Detections, right: int, down: int, frame_size: Size) -> Detections:
    """The result for a part of a frame, as one for the frame in which that part has this origin."""
    changes = vars(found.outlines.moved(right, down)) if len(found) else {}
    # A strip leaves its earlier passes behind.
    heat = tuple(each.moved(right, down) for each in found.heat if each.window[3] + down > 0)
    return dataclasses.replace(found, frame_size=frame_size, heat=heat, **changes)


def concatenated(results: Sequence[Detections]) -> Detections:
    """Several results of one model for one frame, in the order given."""
    names = [name for name, value in vars(results[0]).items() if isinstance(value, np.ndarray)]
    columns: dict[str, Any] = {name: np.concatenate([getattr(each, name) for each in results]) for name in names}
    heat = tuple(dict.fromkeys(heat for each in results for heat in each.heat))
    return dataclasses.replace(results[0], truncated=any(each.truncated for each in results), heat=heat, **columns)


def to_record(found: Detections) -> records.Result:
    columns = {
        "xyxy": [[round(value, 2) for value in box] for box in found.xyxy.tolist()],
        "confidence": [round(score, 5) for score in found.confidence.tolist()],
        "class_id": found.class_id.tolist(),
        "class_name": found.class_name.tolist(),
        **found.outlines.json_columns(),
    }
    if found.class_confidence is not None:
        columns["class_confidence"] = [round(score, 5) for score in found.class_confidence.tolist()]
    if found.continuing is not None:
        columns["continuing"] = found.continuing.tolist()
    if (sizes := found.size_mm) is not None and (areas := found.area_mm2) is not None:
        columns |= {"size_mm": rounded(sizes, 6), "area_mm2": rounded(areas, 9)}
    boxes = [records.Detection(**fields) for fields in _as_rows(columns)]
    score = UNSET if found.score is None else round(found.score, 5)
    return records.Result(*found.frame_size, found.truncated, found.bundle_id or UNSET, boxes, score)


def _as_rows(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
