"""What a conversion did and measured."""

from collections.abc import Sequence

from msgspec import Struct, field

USER_REPLACEMENT = "your replacement"
CLASS_BOXES = 20
"""A gate judges a class, or a size of defect, on its own only if it has this many boxes."""


class Verification(Struct, frozen=True):
    """The bundle in FP32 on one back end, against the source model."""

    backend: str
    frames: int
    """The user's frames. A generated one is always compared too."""
    detections: int
    box_error: float
    """The largest over every cell, in pixels of the network's input."""
    score_error: float


class Accuracy(Struct, frozen=True):
    """The detector in FP32 against the user's labels. Recall is at the bundle's threshold."""

    map50: float
    recall: float
    frames: int
    boxes: int


class Rewrite(Struct, frozen=True):
    """One change to one layer, or one that was declined."""

    rule: str
    layer: str
    error: float | None = None
    """The relative difference from what it replaced. None where only the whole model is compared."""
    declined: str | None = None
    """Why the layer was left as it is."""
    block: str | None = None
    """The published block that the layer is, such as gnConv."""


class HalfPrecision(Struct, frozen=True):
    """One graph in guarded FP16, rounded after every operator, against the same graph in FP32."""

    graph: str
    frames: int
    """The user's frames on which ranges were measured. With none, every known hazard stays in FP32."""
    error: float
    """Root-mean-square and relative, for the worst output and frame."""
    nodes: int
    kept_in_fp32: dict[str, int]
    """The number of nodes for each reason."""


class Drop(Struct, frozen=True):
    """One figure in float and in INT8, and a 95% confidence interval for the drop, from resampling the frames."""

    before: float
    after: float
    low: float
    high: float

    @property
    def fall(self) -> float:
        return self.before - self.after


class ClassDrop(Struct, frozen=True):
    name: str
    boxes: int
    map50: Drop
    recall: Drop


class Gate(Struct, frozen=True, kw_only=True):
    """One INT8 graph against the float one, on frames that neither calibration nor the search saw."""

    target: str = ""
    simulated: bool = False
    failures: list[str]
    max_drop: float
    thresholds: list[float] = field(default_factory=list)
    """By class. Recall was judged at these."""
    frames: int
    boxes: int
    margin: float | None
    """Without labels, float detections this close to the threshold count neither way. None with labels."""
    map50: Drop
    recall: Drop
    classes: list[ClassDrop]
    attempts: int = 1
    """How many graphs were judged on these frames, this one included."""
    float_layers: list[str] = field(default_factory=list)
    int8_share: float = 1
    """Of the graph's FLOPs."""

    @property
    def drops(self) -> dict[str, Drop]:
        return {"mAP50": self.map50, "recall": self.recall}


class Figure(Struct, frozen=True):
    """One more thing that the pruning gate measures."""

    name: str
    boxes: int
    drop: Drop
    limit: float | None
    """By how much it may get worse. None if there are too few boxes to judge it."""
    is_error: bool = False
    """Whether less is better."""

    @property
    def worsening(self) -> float:
        return -self.drop.fall if self.is_error else self.drop.fall


class PruningGate(Struct, frozen=True):
    """The pruned network in one precision, against the whole model in FP32."""

    precision: str
    plain: Gate
    """On the frames as they are. Its failures include those of the other figures."""
    figures: list[Figure]

    @property
    def name(self) -> str:
        return f"INT8 for {self.plain.target}" if self.plain.target else self.precision.upper()


class Pruning(Struct, frozen=True, kw_only=True):
    flops: tuple[int, int]
    """Before and after."""
    cpu_flops: tuple[int, int]
    """The same without the branches of the sparse head."""
    learning_frames: int
    choosing_frames: int
    distilled_seconds: int
    attempts: int
    gates: list[PruningGate] = field(default_factory=list)
    """In FP32, and then for each target that has INT8."""
    is_current: bool = True
    """False once the bundle has other settings than those at which the gates ran."""


class WorkingPoint(Struct, frozen=True):
    thresholds: list[float]
    escapes: int
    false_rejects: int


class TradeOff(Struct, frozen=True):
    """On the parts that chose the thresholds, in FP32."""

    bad: int
    good: int
    chosen: WorkingPoint
    others: list[WorkingPoint]


class Findings(Struct, kw_only=True):
    """The part of the report that the bundle keeps."""

    verification: list[Verification] = field(default_factory=list)
    accuracy: Accuracy | None = None
    failed_on_labels: bool = False
    """It was written because the user insisted. A note gives the fault."""
    trade_off: TradeOff | None = None
    classifier_error: float | None = None
    """The largest difference in a second stage's probabilities."""
    rewrites: list[Rewrite] = field(default_factory=list)
    pruning: Pruning | None = None
    """With it, `verification` is that of the whole model, before it was pruned."""
    fp16: list[HalfPrecision] = field(default_factory=list)
    int8: list[Gate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    int8_notes: list[str] = field(default_factory=list)
    """Those of `notes` that say why a target has no INT8."""

    def __post_init__(self) -> None:
        if len(self.int8) == 1 and not self.int8_notes:  # in format 2, that was the last note
            self.int8_notes = self.notes[-1:]


def some_of(names: Sequence[str], most: int = 12) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed
