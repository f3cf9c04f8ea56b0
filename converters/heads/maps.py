"""Converting a model that ends in a map: of anomaly scores, or of the classes of a semantic segmentation."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Manifest
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import set_outputs, values_of
from edgesdk.converters.graph.nodes import RESHAPING, dims, maker, source
from edgesdk.converters.graph.resampling import add_resize, resized
from edgesdk.converters.heads.kind import Found
from edgesdk.converters.heads.source_output import OutputReader
from edgesdk.detections import Detections
from edgesdk.errors import ConversionError, OptionError
from edgesdk.evaluation.agreement import Cells, Deviation, decode_cells, deviation
from edgesdk.heads.maps import MAP, SCORE, MapHead
from edgesdk.heads.rules import Rules
from edgesdk.inference.letterbox import Placement
from edgesdk.inference.regions import regions_of
from edgesdk.inference.second_stage import softmax
from edgesdk.system.arrays import Floats, Size

_END_IN_LOGITS = ("Conv", "ConvTranspose", "BatchNormalization", "Add", "LogSoftmax")
# anomalib's threshold is the very score of one validation frame, which it passes. Rounding must not reject that frame.
_TIE = 1e-4


@dataclasses.dataclass(frozen=True, kw_only=True)
class MapReader(OutputReader):
    """Does in NumPy to the source's outputs what `read_map` adds to its graph."""

    size: Size
    """Of the input."""
    channels_last: bool
    logits: bool
    exclusive: bool
    """The classes compete, as in a softmax. Each is then scored against its best rival, so over 0.5 it is the best."""

    def detections(
        self, outputs: Sequence[Floats], placement: Placement, manifest: Manifest, rules: Rules
    ) -> Detections:
        assert isinstance(manifest.head, MapHead)
        heat, names = manifest.head.heat(self._as_ours(outputs), placement), np.array(manifest.names)
        return regions_of(heat, placement.frame, names, np.full(len(names), rules.conf, np.float32), rules.max_det)

    def deviation(self, outputs: Sequence[Floats], ours: Cells, rules: Rules) -> Deviation:
        theirs = self._as_ours(outputs)
        _, classes, rows, columns = theirs[MAP].shape
        return deviation(decode_cells(theirs, MapHead(classes, columns, rows, SCORE in theirs), rules), ours)

    def _as_ours(self, outputs: Sequence[Floats]) -> dict[str, Floats]:
        planes = outputs[0].transpose(0, 3, 1, 2) if self.channels_last else outputs[0]
        if self.logits:
            planes = resized(planes, self.size)
            planes = softmax(planes) if self.exclusive else np.exp(-np.logaddexp(0, -planes))
        if self.exclusive:
            second, best = np.sort(planes, axis=1)[0, -2:]
            planes = planes / (planes + np.where(planes < best, best, second))
        kept = planes[:, self.kept] if self.kept else planes
        return dict(zip((MAP, SCORE), (kept, *(score.reshape(1, 1) for score in outputs[1:])), strict=False))


def ends_in_map(model: ir.Model, task: str) -> bool:
    """A coarser output may be the raw head of a detector, so its model must say that it is a map."""
    size, shape = dims(model.graph.inputs[0])[2:], dims(model.graph.outputs[0])
    return "semantic" in task.lower() or (len(shape) == 4 and size in (shape[2:], shape[1:3]))


def read_map(model: ir.Model, stated: str | None) -> Found:
    """`stated` is the last word of a layout. Every channel is taken for a class."""
    network, new = model.clone(), Builder("head/")
    (planes, *score), (_, _, height, width) = network.graph.outputs, dims(network.graph.inputs[0])
    shape = dims(planes)
    channels_last = shape[1:3] == (height, width) != shape[2:]
    shape = (shape[0], shape[3], *shape[1:3]) if channels_last and len(shape) == 4 else shape
    # Convolutions with no padding leave a border out. A model with a score resizes its input, and covers all of it.
    if len(shape) != 4 or not all(shape) or (not score and (height % shape[2] or width % shape[3])):
        raise ConversionError(
            f"The model's output, of shape {dims(planes)}, is no map of its {width}x{height} input. A map is "
            "1 x classes x rows x columns, and covers the whole input with cells of whole pixels."
        )
    _, classes, rows, columns = shape
    logits, exclusive = _kind_of_scores(planes, classes, stated)
    if channels_last:
        planes = new.Transpose(planes, perm=[0, 3, 1, 2])
    if logits:
        if (rows, columns) != (height, width):  # before the softmax, as the frameworks do
            planes, rows, columns = add_resize(new, planes, (width, height)), height, width
        planes = new.Softmax(planes, axis=1) if exclusive else new.Sigmoid(planes)
    if exclusive and classes > 2:
        others = (new.Mul(planes, 1 - np.eye(classes)[own].reshape(-1, 1, 1)) for own in range(classes))
        rivals = new.Concat(*(new.ReduceMax(each, axes=[1]) for each in others), axis=1)
        planes = new.Div(planes, new.Add(planes, rivals))
    results = {MAP: new.Identity(planes)}
    if score:
        results[SCORE] = new.Sub(new.Reshape(score[0], [1, 1]), _TIE)
    for value in values_of(network).values():
        value.name = f"source/{value.name}" if value.name in results else value.name
    network.graph.extend(new.nodes)
    reader = MapReader("scores", size=(width, height), channels_last=channels_last, logits=logits, exclusive=exclusive)
    return Found(set_outputs(network, results), MapHead(classes, columns, rows, bool(score)), reader, lambda: "generic")


def _kind_of_scores(planes: ir.Value, classes: int, stated: str | None) -> tuple[bool, bool]:
    """Whether they are logits, and whether their classes compete."""
    while moved := maker(planes, *RESHAPING, "Resize", "Slice"):
        planes = source(moved)
    if maker(planes, "Sigmoid", "Softmax"):
        if stated not in (None, "scores"):
            raise OptionError(f"The model's map already runs from 0 to 1, so it is not {stated!r}. Leave out --layout.")
        return False, bool(maker(planes, "Softmax")) and classes > 1
    if stated is None and not maker(planes, *_END_IN_LOGITS):
        raise OptionError(
            "This model ends in a map, but does not show what its values are. Pass --layout map,scores if they run "
            "from 0 to 1, map,logits if they come before a sigmoid, or map,softmax if they come before a softmax."
        )
    return stated != "scores", stated in (None, "softmax") and classes > 1


def check_stated_scores(outputs: Sequence[Floats]) -> None:
    """Logits that are taken for scores would be cut at 0.5 and not at 0, and verification would take that on trust."""
    if outputs[0].min() < 0 or outputs[0].max() > 1 + 1e-5:
        raise OptionError(
            f"The model's map runs from {outputs[0].min():.3g} to {outputs[0].max():.3g}, and not from 0 to 1. If it "
            "comes before a sigmoid or a softmax, pass --layout map,logits or map,softmax."
        )


def without_background(classes: dict[int, str], channels: int, exclusive: bool) -> dict[int, str]:
    """`classes` are the names by channel. The background, as a class, would reject every part."""
    kept = {at: name for at, name in classes.items() if name.lower() != "background"}
    if not kept or (exclusive and len(kept) == channels):
        raise OptionError(
            f"The model's map has these channels: {', '.join(classes.values())}. In --names, write _ for the "
            "background, and name each kind of defect. If the channels do not compete in a softmax, and each has a "
            "sigmoid of its own, pass --layout map,logits."
        )
    return kept
