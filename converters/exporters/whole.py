"""`export --whole`: one ONNX model from a frame to its final boxes."""

import json
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgesdk._version import __version__
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Manifest, Precision
from edgesdk.bundle.probe import probe_pixels
from edgesdk.converters.exporters.frame_graph import FrameGraph
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import serialize, set_outputs
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.heads.tails import with_decoding
from edgesdk.converters.packing import read_graph
from edgesdk.detections import Detections
from edgesdk.detector import Detector
from edgesdk.errors import FrameError, OptionError, SelfCheckError
from edgesdk.evaluation.agreement import BOX_TOLERANCE, SCORE_TOLERANCE, differing, matches
from edgesdk.inference.views import Views
from edgesdk.synthetic import steel_strip

NOT_INSPECTED = -1
"""The class id of the one box that stands for a frame that `predict` would refuse."""
_FLOAT = ir.DataType.FLOAT
_CHECKED_BOXES = 20


def whole_model(bundle: Bundle, precision: Precision, bundle_id: str) -> bytes:
    """It is checked against `predict`: as it is, and with so low a threshold that generated frames have boxes."""
    _check_possible(bundle.manifest)
    frames, manifest = list(_trial_frames(bundle.manifest)), bundle.manifest
    with Detector(bundle, backend="onnxruntime", precision=precision, check_exposure=False) as detector:
        lowest = detector.predict(frames[0], conf=0).confidence[:_CHECKED_BOXES].min(initial=1)
    sensitive = bundle.with_settings(conf=min(0.9 * float(lowest), manifest.rules.conf))
    for each, check_exposure in ((sensitive, False), (bundle, True)):
        model = _build(each, precision, check_exposure)
        checking = None if check_exposure else False
        with Detector(each, backend="onnxruntime", precision=precision, check_exposure=checking) as detector:
            _check_against_predict(model, detector, frames)
    model.metadata_props.update(edgesdk=__version__, bundle_id=bundle_id, precision=precision, input="uint8 BGR, HWC")
    model.metadata_props.update(names=json.dumps(manifest.names), pixel_size=json.dumps(manifest.settings.pixel_size))
    return serialize(model)


def _check_possible(manifest: Manifest) -> None:
    obstacles = {
        "tiles": manifest.settings.tile,
        "a second stage": manifest.classifier,
        manifest.head.finds: manifest.head.finds != "boxes",
        f"the NMS {manifest.rules.nms!r}": manifest.rules.nms not in ("greedy", "none"),
        "an antialiased resize": manifest.geometry.antialias,
        f"frames of {manifest.settings.bit_depth} bits": (manifest.settings.bit_depth or 8) > 8,
    }
    if held := [name for name, is_there in obstacles.items() if is_there]:
        raise OptionError(
            f"--whole cannot hold what this bundle has: {', '.join(held)}. Use `edgesdk serve`, export without "
            "--whole, or change the settings with `edgesdk configure`."
        )


def _build(bundle: Bundle, precision: Precision, check_exposure: bool) -> ir.Model:
    manifest, ahead, new = bundle.manifest, Builder("frame/"), Builder("result/")
    detector = read_graph(bundle, bundle.graph(DETECTOR, precision, "onnxruntime"))
    raw = [value.name for value in detector.graph.outputs]
    model, frame = with_decoding(detector, manifest), ir.val("frame", ir.DataType.UINT8, ("height", "width", 3))
    graph, values = model.graph, ir.convenience.create_value_mapping(model.graph)
    steps = FrameGraph(ahead)
    placed, frame_size = steps.placed(frame, manifest, check_exposure), steps.size_of(frame)
    graph.inputs[0].replace_all_uses_with(placed.pixels)
    graph.inputs[0] = frame
    graph.insert_before(graph[0], ahead.nodes)

    for value in graph.outputs:
        value.name = f"every_cell/{value.name}"
    boxes, scores = (new.Squeeze(value, [0]) for value in graph.outputs)
    boxes, scores, class_ids, truncated = _kept(new, boxes, scores, manifest)
    origin, gain, limit = (new.Tile(new.Cast(pair, to=_FLOAT), [2]) for pair in placed[1:4])
    boxes = new.Min(new.Max(new.Div(new.Sub(boxes, origin), gain), 0.0), limit)
    if roi := manifest.settings.roi:
        boxes = new.Add(boxes, np.array(roi[:2] * 2, float))

    # Infinity times 0 is NaN too.
    broken = [new.IsNaN(new.ReduceSum(new.Mul(values[name], 0.0))) for name in raw if name]
    flags = new.Concat(
        *(new.Reshape(new.Cast(fault, to=ir.DataType.INT64), [-1]) for fault in (*placed.faults, *broken)), axis=0
    )
    is_fault, count = new.ReduceMax(flags), new.Shape(scores)
    # The box for a fault goes first, and the slice takes either that one or the others.
    start, end = new.Sub([1], is_fault), new.Add(new.Mul(count, new.Sub([1], is_fault)), [1])
    everything = new.Unsqueeze(new.Concat(np.zeros(2), new.Cast(frame_size, to=_FLOAT), axis=0), [0])
    columns = {"boxes": (everything, boxes), "scores": (np.ones(1), scores), "class_ids": ([NOT_INSPECTED], class_ids)}
    outputs = {name: new.Slice(new.Concat(*parts, axis=0), start, end, [0]) for name, parts in columns.items()}
    outputs["truncated"] = new.And(truncated, new.Equal(is_fault, [0]))
    graph.extend(new.nodes)
    model = set_outputs(model, outputs)
    shapes: list[list[int | str]] = [["count", 4], ["count"], ["count"], [1]]
    for value, shape in zip(model.graph.outputs, shapes, strict=True):
        value.shape = ir.Shape(shape)
    return model


def _kept(new: Builder, boxes: ir.Value, scores: ir.Value, manifest: Manifest) -> tuple[ir.Value, ...]:
    """From every cell's box and scores to those that pass the thresholds and NMS, best first; and whether more did."""
    rules, classes = manifest.rules, np.arange(manifest.head.num_classes)
    passes = new.Greater(scores, manifest.thresholds)
    if not rules.multi_label:
        best = new.ArgMax(new.Where(passes, scores, -1.0), axis=1)
        passes = new.And(passes, new.Equal(best, classes))
    places = new.NonZero(passes)
    cells, class_ids = (new.Gather(places, axis) for axis in (0, 1))
    boxes, scores = new.Gather(boxes, cells), new.GatherND(scores, new.Transpose(places))
    if rules.nms == "greedy":
        groups = classes[:1] if rules.agnostic else classes
        by_group = new.Where(new.Equal(new.Mul(class_ids, int(not rules.agnostic)), groups[:, None]), scores, -1.0)
        limits = [rules.max_det + 1], np.array([rules.iou], float), np.array([-0.5])
        survivors = new.Gather(
            new.NonMaxSuppression(new.Unsqueeze(boxes, [0]), new.Unsqueeze(by_group, [0]), *limits), 2, axis=1
        )
        boxes, scores, class_ids = (new.Gather(column, survivors) for column in (boxes, scores, class_ids))
    truncated = new.Greater(new.Shape(scores), [rules.max_det])
    scores, order = new.several("TopK", 2, scores, new.Min(new.Shape(scores), [rules.max_det]))
    return new.Gather(boxes, order), scores, new.Gather(class_ids, order), truncated


def _trial_frames(manifest: Manifest) -> Iterator[NDArray[np.uint8]]:
    """Of the bundle's own size first; then larger, smaller and of other shapes; then with faults."""
    width, height = Views(manifest).usual_size
    for across, down in ((1, 1), (1.37, 1.31), (0.61, 0.59), (0.4, 1.2), (height / width, width / height), (0.1, 0.1)):
        size = max(round(width * across), 32), max(round(height * down), 32)
        size = size if (across, down) != (1, 1) else (width, height)
        yield probe_pixels((3, size[1], size[0])).transpose(1, 2, 0).copy()
    yield np.dstack([steel_strip(max(width, 64), max(height, 64), seed=0).image] * 3)
    yield from (np.full((height, width, 3), level, np.uint8) for level in (0, 255))


def _check_against_predict(model: ir.Model, detector: Detector, frames: list[NDArray[np.uint8]]) -> None:
    run = Reference(model, optimize=True)
    for frame in frames:
        boxes, scores, class_ids, truncated = run(frame).values()
        names, size = np.array(detector.names)[class_ids], frame.shape[1::-1]
        found = Detections(boxes, scores, class_ids, names, size, bool(truncated[0]))
        if not _agrees(found, detector, frame):
            raise SelfCheckError(
                f"The whole model differs from predict on a generated frame of {size[0]}x{size[1]}, so it was not "
                "written. Export without --whole."
            )


def _agrees(found: Detections, detector: Detector, frame: NDArray[np.uint8]) -> bool:
    try:
        expected = detector.predict(frame)
    except FrameError:
        return bool(found.class_id.tolist() == [NOT_INSPECTED])
    # Rounding to 8 bits makes more of the small differences between two runs.
    slack = 50 if detector.precision == "int8" else 1
    tolerances = {
        "box_tolerance": slack * BOX_TOLERANCE * max(max(frame.shape) / detector.bundle.manifest.geometry.imgsz, 1),
        "score_tolerance": slack * SCORE_TOLERANCE * min(100 * detector.rules.conf, 1),
    }
    if NOT_INSPECTED in found.class_id or any(map(len, differing(expected, found, detector.rules, **tolerances))):
        return False
    # A tie in NMS excuses a box that has moved, but only on a flat frame can most boxes be ties.
    is_alike = 2 * matches(expected, found, **tolerances).any(axis=1).sum() >= len(expected) - 2
    return bool(is_alike or not np.ptp(frame))
