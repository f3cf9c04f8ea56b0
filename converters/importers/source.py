"""What conversion needs from a trained model, whatever form it came in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import onnx_ir as ir

from edgesdk.bundle.findings import Rewrite
from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.models import simplify, to_float32
from edgesdk.converters.graph.opset import check_standard_operators, to_opset
from edgesdk.errors import ConversionError
from edgesdk.shapes.outlines import OutlineKind
from edgesdk.system.arrays import Floats

_OTHER_TASKS = {
    "pose": "pose",
    "keypoint": "pose",
    "classify": "classification",
    "depth": "depth",
}
_OUTLINES: dict[str, OutlineKind] = {"segment": "masks", "obb": "oriented boxes"}


class Facts(msgspec.Struct, kw_only=True):
    """What the model records about itself. None means that it does not."""

    family: Family | None = None
    names: tuple[str, ...] | None = None
    imgsz: int | None = None
    stride: int | None = None
    channels: int = 3
    fixed_size: tuple[int, int] | None = None
    """The only width and height that a static graph runs at."""
    fixed_batch: bool = False
    task: str = ""
    """The framework's word for what the model does, or the name of its head's class."""
    crop_rules: dict[str, Any] = msgspec.field(default_factory=dict)
    """For a classifier: the fields of `Classifier` that say how crops are made."""
    rules: dict[str, Any] = msgspec.field(default_factory=dict)
    """The model's own departures from its family's `Rules`."""
    inputs: dict[str, Any] = msgspec.field(default_factory=dict)
    """The same for its input, under the names of the options of `convert`."""
    knows_input: bool = False
    """Its own framework fixes how a frame is prepared, or it records that."""
    class_slots: tuple[int, ...] | None = None
    """The columns of its scores that `names` name, if some are spare."""
    resizes_in_float: bool = False
    """Its training resized frames to `fixed_size` without rounding them, and its answers depend on that."""
    learnt_frames: tuple[bytes, ...] = ()
    """The fingerprints of the frames that it learnt from, or that set its threshold."""
    notes: list[str] = msgspec.field(default_factory=list)


class SourceModel(ABC):
    facts: Facts
    second_stage: "SourceModel | None" = None
    """A classifier that was saved with the detector."""
    substitutions: Sequence[Rewrite] = ()
    """What the last export swapped for something that can be traced."""
    unused_weights: Sequence[str] = ()
    """The layers with weights that did not run for the last export."""

    @abstractmethod
    def export(self, width: int, height: int, batch: int = 1) -> ir.Model:
        """The whole model, decoding included, for images of this size."""

    @abstractmethod
    def run(self, tensor: Floats) -> list[Floats]:
        """The model's own answer, as the outputs of the export."""

    def first_misexported(self, tensor: Floats) -> str | None:
        """The first layer whose exported form gives another output than the layer itself."""
        return None

    def close(self) -> None:  # noqa: B027 (most sources hold nothing)
        pass


def check_task(task: str, head_finds: OutlineKind | None = None) -> None:
    """Refuse a model that does more than its bundle would."""
    for word, kind in _OTHER_TASKS.items():
        if word in task.lower():
            raise ConversionError(
                f"This is a {kind} model ({task}). edgesdk converts models that find boxes, masks or oriented boxes."
            )
    for word, outline in _OUTLINES.items():
        if word in task.lower() and head_finds not in (None, outline):
            raise ConversionError(f"This model finds {outline} ({task}), which edgesdk converts only from YOLO models.")


def class_names(recorded: object) -> tuple[str, ...] | None:
    if isinstance(recorded, Mapping):
        recorded = [recorded[key] for key in sorted(recorded, key=int)]
    if isinstance(recorded, Sequence) and not isinstance(recorded, str) and recorded:
        return tuple(str(name) for name in recorded)
    return None


def long_side(recorded: object) -> int | None:
    if isinstance(recorded, list | tuple) and recorded:
        recorded = max(recorded)
    return recorded if isinstance(recorded, int) and recorded > 0 else None


def static_graph(trained: SourceModel, width: int, height: int, batch: int = 1) -> ir.Model:
    """The whole model at one size: standard operators, opset 17, constants folded."""
    exported = trained.export(width, height, batch)
    check_standard_operators(exported)
    return to_opset(simplify(to_float32(exported)))
