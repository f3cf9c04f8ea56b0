"""What a bundle says about itself. `docs/bundle.md` describes the format."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace

from edgesdk.bundle.findings import Findings
from edgesdk.bundle.settings import Settings
from edgesdk.bundle.sign_off import SignOff, Targets
from edgesdk.errors import OptionError
from edgesdk.heads import AnyHead
from edgesdk.heads.maps import MapHead
from edgesdk.heads.rules import Rules
from edgesdk.images.exposure import Exposure
from edgesdk.images.frame import Color
from edgesdk.options import Count, Positive, Share, Side
from edgesdk.system.arrays import Floats, Size

FORMAT_VERSION = 3
DETECTOR = "detector"
TRUNK = "trunk"
"""The detector without the branches that `Manifest.sparse` lists."""
REPEATED = -1
"""As a `pad_value`: the picture again. To a model of good parts, a grey border or a mirror image is a defect."""

Precision = Literal["fp32", "fp16", "int8"]
Resize = Literal["letterbox", "top-left", "stretch"]
Family = Literal[
    "ultralytics",
    "yolov5",
    "yolov6",
    "yolov7",
    "yolov9",
    "yolox",
    "rt-detr",
    "rf-detr",
    "ultralytics-rt-detr",
    "nanodet",
    "picodet",
    "patchcore",
    "anomalib",
    "classic",
    "generic",
]
ANOMALY_FAMILIES = ("patchcore", "anomalib")
SparsePart = Literal["", "extras", "prototypes"]
CropResize = Literal["stretch", "letterbox", "center"]
SizeRange = tuple[tuple[Count, Count], tuple[Count, Count]]
"""The smallest and the largest of some frames, by their long side."""


class Tensor(Struct, frozen=True):
    name: str
    shape: tuple[Count, ...]


class Graph(Struct, frozen=True):
    """One static ONNX graph at one precision."""

    name: str
    precision: Precision
    input: Tensor
    outputs: tuple[Tensor, ...]
    backends: tuple[str, ...] = ()
    """The back ends that this variant was made for; empty means any."""
    input_type: Literal["uint8", "float32"] = "uint8"
    unordered: bool = False
    """The order of its outputs' rows may change with rounding, so the probe compares sorted values."""
    tolerance: Positive | None = None
    """On the probe, where that of the precision would let a fault through."""

    @property
    def model_file(self) -> str:
        return f"graphs/{self._stem}.onnx"

    @property
    def probe_file(self) -> str:
        return f"probes/{self._stem}.f32"

    @property
    def _stem(self) -> str:
        return ".".join((self.name, self.precision, *self.backends))


class Geometry(Struct, frozen=True):
    """The detector's input: planar 8-bit RGB, which the graph itself turns into what the model takes."""

    width: Side
    height: Side
    imgsz: Side
    """The long side to which the source model scales a frame."""
    pad_value: Annotated[int, Meta(ge=REPEATED, le=255)] = 114
    resize: Resize = "letterbox"
    antialias: bool = False

    @property
    def size(self) -> Size:
        return self.width, self.height

    def scales_for(self, frame: Size) -> tuple[float, float]:
        """By how much the source model resizes such a frame, along x and along y."""
        if self.resize == "stretch":
            return self.width / frame[0], self.height / frame[1]
        return self.imgsz / max(frame), self.imgsz / max(frame)


class PixelFormat(Struct, frozen=True):
    """What the source model takes: (pixels from 0 to `input_range` - `mean`) / `std`, in the order of its channels."""

    channels: Color = "rgb"
    input_range: Positive = 1
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[Positive, Positive, Positive] = (1, 1, 1)


class SparseLevel(Struct, frozen=True):
    """A branch of the head that a CPU computes only where a cell passes the threshold."""

    stride: Count
    features: str
    """The trunk's output, channels last, from which the branch starts."""
    logits: str = field(name="gate")
    """The trunk's output of logits that no score of a cell exceeds: its classes, or its anchors' objectness."""
    window: Annotated[int, Meta(ge=1, le=63)]
    """The side of the square of features that one cell's box depends on."""
    most_cells: Annotated[int, Meta(ge=0)]
    """Beyond this many, the whole level is cheaper. At 0 there is no graph for patches."""
    part: SparsePart = ""
    """By default the level's boxes, or its classes. Prototypes have no logits: detections say where they are read."""
    block: Annotated[int, Meta(ge=1, le=63)] = 1
    """The side of the square of cells that one window gives. `most_cells` counts these squares."""

    @property
    def dense_graph(self) -> str:
        return f"branch{self.stride}{self.part}"

    @property
    def patch_graph(self) -> str:
        return f"patches{self.stride}{self.part}"


class Classifier(Struct, frozen=True, kw_only=True):
    """A second stage, which names each box from a square crop."""

    names: Annotated[tuple[str, ...], Meta(min_length=1)]
    size: Side
    margin: Annotated[float, Meta(gt=-0.5, le=10)]
    """The share of a box's width and height that is added on each side."""
    resize: CropResize
    mean: tuple[float, float, float]
    std: tuple[Positive, Positive, Positive]
    """Like `mean`, for RGB in 0..1. The graph applies both."""
    batches: tuple[Count, ...]
    """The bundle holds a graph for each of these numbers of crops."""

    @staticmethod
    def graph_name(batch: int) -> str:
        return f"classifier{batch}"


class Cost(Struct, frozen=True):
    flops: int
    parameters: int


class Manifest(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    family: str
    names: tuple[str, ...]
    geometry: Geometry
    pixels: PixelFormat = PixelFormat()
    """For people: the graphs hold its arithmetic."""
    head: AnyHead
    sparse: tuple[SparseLevel, ...] = ()
    model_rules: Rules = field(name="rules")
    """Those of the model's framework."""
    settings: Settings = Settings()
    sign_off: SignOff = SignOff()
    classifier: Classifier | None = None
    exposure: Exposure | None = None
    """The range of the frames that the conversion was given."""
    data_sizes: SizeRange | None = None
    """Of those frames. A region is seen at their scale."""
    frame_sizes: SizeRange | None = None
    """Of those frames and of the frame size that it was given. A frame far from these is refused."""
    camera_sizes: SizeRange | None = None
    """That frame size, or else those frames if they have nearly one shape."""
    precision: Precision = "fp32"
    """What the model was converted to. INT8 runs by default only where this says so."""
    int8_changes: Share = 0
    """The share of clear boxes that INT8 lost, or invented, at its gate. `edgesdk verify` expects as many."""
    graphs: tuple[Graph, ...]
    source_cost: Cost
    cost: Cost
    tools: dict[str, str] = field(default_factory=dict)
    report: Findings = field(default_factory=Findings)
    """What conversion did and measured. For people: nothing at run time depends on it."""
    checksums: dict[str, str] = field(default_factory=dict)

    @property
    def final_names(self) -> tuple[str, ...]:
        """Those of the results: the classifier's, if there is one."""
        return (self.classifier or self).names

    @property
    def is_anomaly_model(self) -> bool:
        """It has learnt only from good parts, so its one class stands for a defect of any class."""
        return self.family in ANOMALY_FAMILIES

    @property
    def thresholds(self) -> Floats:
        """For each of `final_names`."""
        return self.settings.thresholds(len(self.final_names))

    @property
    def rules(self) -> Rules:
        """Those in force."""
        return self.settings.applied_to(self.model_rules)

    @property
    def targets(self) -> Targets:
        return self.sign_off.targets

    def with_targets(self, targets: Targets) -> "Manifest":
        return replace(self, sign_off=replace(self.sign_off, targets=targets))

    def settings_with(self, given: Mapping[str, Any]) -> Settings:
        if isinstance(self.head, MapHead) and (given.get("nms") not in (None, "none") or given.get("iou") is not None):
            raise OptionError("--nms and --iou have no effect on this model: the regions of a map cannot overlap.")
        settings = self.settings.merged(given, self.final_names)
        if settings.nms == "merge" and self.head.finds == "oriented boxes":
            raise OptionError("nms='merge' cannot average oriented boxes, whose angles differ. Choose another NMS.")
        return settings

    def as_documented(self) -> dict[str, Any]:
        """What is in force, under the keys that the JSON of the commands and the metadata of an export have."""
        settings, recall = self.settings, self.targets.recall
        tiling = {"overlap": settings.tile_overlap, "scale": settings.tile_scale, "whole": settings.tile_whole}
        station = {
            "thresholds": settings.conf if isinstance(settings.conf, tuple) else None,
            "recall_target": None if isinstance(recall, dict) else recall,
            "tiling": tiling if settings.tile else None,
            **{name: getattr(settings, name) for name in ("max_det", "roi", "pixel_size")},
        }
        geometry = asdict(self.geometry) | {"bit_depth": settings.bit_depth}
        return {"geometry": geometry, "rules": asdict(self.rules), "station": station}
