"""Converting a model whose boxes stay decoded in its graph: a DETR, or any whose layout the user states."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import set_outputs, values_of
from edgesdk.converters.graph.nodes import RESHAPING, dims, maker, operands, source
from edgesdk.converters.heads.kind import Found
from edgesdk.converters.heads.source_output import OutputReader
from edgesdk.converters.importers.families import DEFAULTS
from edgesdk.errors import ConversionError, OptionError
from edgesdk.heads.rows import BOXES, SCORES, Rows
from edgesdk.inference.second_stage import softmax
from edgesdk.system.arrays import Floats, Shape, Size

_SYNTAX = re.compile(r"(xyxy|xywh|cxcywh|map(?!,[no]))(,normali[sz]ed)?(,objectness)?,(scores|logits|softmax)")
# From a box in each form to its corners.
_TO_CORNERS = {
    "xyxy": np.eye(4),
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]], float),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
# A normalised box may reach beyond the input, but most do not by much.
_MOST_NORMALIZED = 4


class Layout(NamedTuple):
    box: str
    normalized: bool
    objectness: bool
    scores: str

    @classmethod
    def parse(cls, text: str) -> "Layout":
        if not (match := _SYNTAX.fullmatch(re.sub(r"[\s,]+", ",", str(text).strip().lower()))):
            raise OptionError(
                f"layout={text!r} is not valid. Give, between commas: xyxy, xywh or cxcywh; normalized, if boxes run "
                "from 0 to 1; objectness, if it comes before the classes; and scores, logits or softmax. For a "
                "model that scores each pixel, give map and one of those three."
            )
        return cls(match[1], bool(match[2]), bool(match[3]), match[4])

    def corners(self, boxes: Floats, size: Size) -> Floats:
        return np.asarray(boxes * (np.tile(size, 2) if self.normalized else 1) @ _TO_CORNERS[self.box], np.float32)

    def probabilities(self, scores: Floats) -> Floats:
        if self.scores != "scores":
            scores = softmax(scores) if self.scores == "softmax" else np.exp(-np.logaddexp(0, -scores))
        return scores[:, :1] * scores[:, 1:] if self.objectness else scores


def read_rows(model: ir.Model, layout: Layout, family: Family) -> Found:
    """Every column of scores is taken for a class."""
    network, new = model.clone(), Builder("head/")
    outputs, (_, _, height, width) = _without_maps(network.graph.outputs), dims(model.graph.inputs[0])
    if picked := _before_top_k(outputs):
        boxes, scores, best_rows = picked
        # RT-DETR's exporter has made corners in pixels by then.
        layout = Layout("xyxy", False, False, "logits") if len(outputs) == 3 else layout._replace(scores="logits")
        arrange = functools.partial(_picked_rows, layout, (width, height))
    else:
        boxes, scores = _boxes_and_scores(new, outputs)
    rows, columns = _rows_and_columns(outputs) if not picked else dims(scores)[1:]
    classes = columns - layout.objectness
    if classes < 1:
        raise ConversionError(f"With this --layout, outputs of shapes {list(map(dims, outputs))} hold no class.")

    if layout.normalized:
        boxes = new.Mul(boxes, np.array([width, height] * 2, float))
    if layout.box != "xyxy":
        place, extent = (new.Slice(boxes, [start], [start + 2], [2]) for start in (0, 2))
        extent = new.Mul(extent, 0.5) if layout.box == "cxcywh" else extent
        boxes = new.Concat(new.Sub(place, extent) if layout.box == "cxcywh" else place, new.Add(place, extent), axis=2)
    are_logits = layout.scores == "logits" and not layout.objectness
    if layout.scores != "scores" and not are_logits:
        scores = new.Sigmoid(scores) if layout.scores == "logits" else new.Softmax(scores, axis=2)
    if layout.objectness:
        scores = new.Mul(new.Slice(scores, [0], [1], [2]), new.Slice(scores, [1], [1 + classes], [2]))
    results = {BOXES: new.Identity(boxes), SCORES: new.Identity(scores)}
    for value in values_of(network).values():
        value.name = f"source/{value.name}" if value.name in results else value.name
    network.graph.extend(new.nodes)
    set_outputs(network, results)

    unordered = any(node.op_type == "TopK" and dims(node.outputs[0])[1:] == (rows,) for node in network.graph)
    kind: Literal["best", "queries", "scores"] = "best"
    if not picked:
        rules = DEFAULTS[family].rules
        best_rows = min(rules.max_det, rows * classes) if rules.multi_label and rules.nms == "none" else 0
        arrange = functools.partial(_own_rows, layout, (width, height))
        kind = "queries" if best_rows or unordered else "scores"
    reader = OutputReader(kind, corners=True, best_rows=best_rows or None, arrange=arrange)
    return Found(network, Rows(classes, rows, are_logits, unordered), reader, lambda: family)


def _without_maps(outputs: Sequence[Any]) -> list[Any]:
    """A map beside the boxes was taken for prototypes, which a stated layout does not have."""
    return [outputs[0], *(output for output in outputs[1:] if len(output.shape) != 4)]


def _before_top_k(outputs: Sequence[ir.Value]) -> tuple[ir.Value, ir.Value, int] | None:
    """The boxes and logits of all queries, if the graph ends by picking the best pairs of query and class."""
    pending = list(outputs)
    tail: dict[ir.Node, None] = {}
    while pending:
        node = pending.pop().producer()
        if node is not None and node not in tail and node.op_type not in ("Conv", "MatMul", "Gemm"):
            tail[node] = None
            pending += operands(node) if node.op_type != "Sigmoid" else []
    for top in (node for node in tail if node.op_type == "TopK"):
        scores = source(top)
        while moved := maker(scores, *RESHAPING):
            scores = source(moved)
        sigmoid = maker(scores, "Sigmoid")
        gathered = (source(node) for node in tail if node.op_type.startswith("Gather"))
        if sigmoid and (boxes := next((each for each in gathered if dims(each) == (*dims(scores)[:2], 4)), None)):
            return boxes, source(sigmoid), dims(top.outputs[0])[-1]
    return None


def _rows_and_columns(outputs: Sequence[ir.Value]) -> Shape:
    """Of the scores. One output has more boxes than numbers for each."""
    shapes = [(1, *dims(output))[-3:] if len(dims(output)) == 2 else dims(output) for output in outputs]
    if len(shapes) > 2 or not all(len(shape) == 3 and all(shape) for shape in shapes):
        raise ConversionError(
            f"The model's outputs, of shapes {shapes}, are not a fixed number of boxes with a score for each class. "
            "Export it without the step that picks the best boxes."
        )
    return shapes[1][1:] if len(shapes) == 2 else (max(shapes[0][1:]), min(shapes[0][1:]) - 4)


def _boxes_and_scores(new: Builder, outputs: Sequence[ir.Value]) -> tuple[ir.Value, ir.Value]:
    rows, columns = _rows_and_columns(outputs)
    if len(outputs) == 2:
        return outputs[0], outputs[1]
    both = outputs[0] if len(dims(outputs[0])) == 3 else new.Unsqueeze(outputs[0], [0])
    both = both if dims(outputs[0])[-2] == rows else new.Transpose(both, perm=[0, 2, 1])
    return new.Slice(both, [0], [4], [2]), new.Slice(both, [4], [4 + columns], [2])


def _picked_rows(layout: Layout, size: Size, outputs: Sequence[Floats]) -> Floats:
    rows = np.column_stack([output[0] for output in outputs]).astype(np.float32)
    return np.hstack([layout.corners(rows[:, :4], size), rows[:, 4:]])[None]


def _own_rows(layout: Layout, size: Size, outputs: Sequence[Floats]) -> Floats:
    rows = _joined(outputs)
    return np.hstack([layout.corners(rows[:, :4], size), layout.probabilities(rows[:, 4:])])[None]


def _joined(outputs: Sequence[Floats]) -> Floats:
    """A row for each box, of its four numbers and its scores."""
    outputs = _without_maps(outputs)
    rows = np.hstack([output.reshape(output.shape[-2:]) for output in outputs])
    return rows.T if len(outputs) == 1 and len(rows) < rows.shape[1] else rows


def check_stated(layout: Layout, found: Found, outputs: Sequence[Floats]) -> None:
    """Refuses a layout that the model's outputs for some frame contradict. Verification would take it on trust."""
    if found.reader.kind == "best":
        if len(outputs) == 3 and layout != Layout.parse("xyxy,scores"):
            raise OptionError(
                "This model picks its best boxes as RT-DETR does, and only --layout xyxy,scores describes its outputs. "
                "Any other would have no effect."
            )
        return
    rows = _joined(outputs)
    boxes, scores = rows[:, :4], rows[:, 4:]
    are_shares = scores.min() >= 0 and scores.max() <= 1 + 1e-5
    if layout.scores == "scores" and not are_shares:
        raise OptionError(
            f"The model's scores run from {scores.min():.3g} to {scores.max():.3g}, and not from 0 to 1. If they come "
            "before a sigmoid or a softmax, end --layout with logits or softmax. If some of these columns are raw "
            "values of boxes, add their decoding to the model and export it again."
        )
    if layout.scores != "scores" and are_shares:
        raise OptionError(
            f"The model's scores already run from 0 to 1, so they are not {layout.scores!r}. End --layout with scores. "
            "In --names, write _ for a column of background."
        )
    reach = float(np.median(np.abs(boxes).max(axis=1)))
    if layout.normalized == (reach > _MOST_NORMALIZED):
        advice = "Take normalized out of" if layout.normalized else "Add normalized to"
        raise OptionError(f"The numbers of the model's boxes are typically up to {reach:.3g}. {advice} --layout.")
