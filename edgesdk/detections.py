"""The result of looking at one frame."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk.errors import FrameError
from edgesdk.images.frame import Color, FrameLike, as_frame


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

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[Detection]:
        columns: list[NDArray[Any]] = [self.confidence, self.class_id, self.class_name]
        if self.class_confidence is not None:
            columns.append(self.class_confidence)
        for box, *rest in zip(self.xyxy.tolist(), *(column.tolist() for column in columns), strict=True):
            yield Detection(tuple(box), *rest)

    def __getitem__(self, index: int | slice | list[int] | list[bool] | NDArray[Any]) -> "Detections":
        """The boxes that a mask, slice, index or list of indices picks."""
        picked = np.atleast_1d(np.arange(len(self))[index])
        columns: dict[str, Any] = {name: v[picked] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return dataclasses.replace(self, **columns)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return NotImplemented
        return all(np.array_equal(value, getattr(other, name)) for name, value in vars(self).items())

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
        width, height = self.frame_size
        return {"width": width, "height": height, "truncated": self.truncated, "detections": boxes}

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def to_coco(self, image_id: int | str = 0) -> list[dict[str, Any]]:
        """Entries of a COCO results file. `category_id` is the class id."""
        return [
            {
                "image_id": image_id,
                "category_id": class_id,
                "bbox": [round(v, 2) for v in (x1, y1, x2 - x1, y2 - y1)],
                "score": round(confidence, 5),
            }
            for (x1, y1, x2, y2), confidence, class_id, *_ in self
        ]

    def to_yolo(self, *, confidence: bool = False) -> str:
        """The text of a YOLO label file: class, centre and size as shares of the frame, and the score if asked."""
        width, height = self.frame_size
        lines = []
        for (x1, y1, x2, y2), score, class_id, *_ in self:
            values = [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height]
            values += [score] if confidence else []
            lines.append(" ".join([str(class_id), *(f"{value:.6f}" for value in values)]) + "\n")
        return "".join(lines)

    def draw(self, frame: FrameLike, *, color: Color = "bgr", bit_depth: int | None = None) -> NDArray[np.uint8]:
        """An 8-bit copy of the frame with the boxes on it. `color` is the order of an array given, and of the copy."""
        from edgesdk.images.drawing import draw_box

        checked = as_frame(frame, color, bit_depth)
        if checked.size != self.frame_size:
            raise FrameError(f"These boxes are for a frame of {self.frame_size}, not of {checked.size}.")
        picture = checked.to_bgr()
        for box in self[::-1]:  # the best ends up on top
            draw_box(picture, box.xyxy, box.class_name, box.class_id, box.confidence)
        return picture if color == "bgr" else np.ascontiguousarray(picture[..., ::-1])
