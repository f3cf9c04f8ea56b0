"""A result as JSON. `to_dict`, the server's OpenAPI document and the CSV files all come from these structs."""

from msgspec import UNSET, Struct, UnsetType


class Detection(Struct, forbid_unknown_fields=True):
    xyxy: list[float]
    confidence: float
    class_id: int
    class_name: str
    class_confidence: float | UnsetType = UNSET
    area: float | UnsetType = UNSET
    polygons: list[list[list[int]]] | UnsetType = UNSET
    xywhr: list[float] | UnsetType = UNSET
    xyxyxyxy: list[list[float]] | UnsetType = UNSET
    continuing: bool | UnsetType = UNSET
    size_mm: list[float] | UnsetType = UNSET
    area_mm2: float | UnsetType = UNSET


class Result(Struct, forbid_unknown_fields=True):
    """The frame was inspected. With no detections, nothing was found."""

    width: int
    height: int
    truncated: bool
    bundle_id: str | UnsetType
    detections: list[Detection]
    score: float | UnsetType = UNSET
