"""Bringing anomalib's ONNX export to a plain model: one resized picture in, its map and its score out."""

from pathlib import Path

import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import set_outputs, simplify
from edgesdk.converters.graph.nodes import attribute, constant, dims, maker, operands, source
from edgesdk.converters.importers.source import Facts
from edgesdk.errors import ConversionError
from edgesdk.heads.maps import ANOMALY
from edgesdk.system.arrays import Size

NO_MAP = "{} gives a score but no map, so it cannot say where a defect is. Train a model that does, such as PatchCore."
NOT_NORMALISED = (
    "{} has no threshold, or does not normalise its scores. Train it with a validation set and anomalib's default "
    "post-processor."
)
# No model is trained at this size, so the export's own resize stays in the graph.
_ODD_SIDE = 509


def anomalib_facts(size: Size, antialias: bool, is_cropped: bool) -> Facts:
    crop = "The model was trained on the centre of each frame. It does not inspect the border around that."
    return Facts(
        family="anomalib",
        names=(ANOMALY,),
        imgsz=max(size),
        fixed_size=size,
        knows_input=True,
        resizes_in_float=True,
        inputs={"antialias": antialias},
        notes=[crop] if is_cropped else [],
    )


def is_anomalib_export(model: ir.Model) -> bool:
    return "pred_score" in (value.name for value in model.graph.outputs)


def plain_model(model: ir.Model, path: Path) -> tuple[ir.Model, Facts]:
    """The export turns off the antialiasing of its training, so its resize is cut off, to be made again."""
    batch, _, height, width = dims(model.graph.inputs[0])
    for _ in range(2):  # onnxsim drops the first Reshape, and gives the input its unknown size
        model.graph.inputs[0].shape = ir.Shape((batch or 1, 3, height or _ODD_SIDE, width or _ODD_SIDE))
        model = simplify(model)
    graph, ahead, new = model.graph, Builder("picture/"), Builder("first/")
    outputs = {value.name: value for value in graph.outputs}
    if "anomaly_map" not in outputs:
        raise ConversionError(NO_MAP.format(path))
    heat, score = (_before_clipping(outputs[name], path) for name in ("anomaly_map", "pred_score"))
    resized = _after_resize(graph.inputs[0], path, is_fixed=bool(height and width))
    batch, _, height, width = dims(resized)
    rows, columns = dims(outputs["anomaly_map"])[-2:]
    is_cropped = any(node.op_type == "Slice" for node in resized.consumers())
    facts = anomalib_facts((width, height), True, is_cropped)

    picture = ir.val("picture/input", ir.DataType.FLOAT, (1, 3, height, width))
    resized.replace_all_uses_with(ahead.Concat(*[picture] * batch, axis=0))
    graph.inputs[0] = picture
    graph.insert_before(graph[0], ahead.nodes)
    if batch > 1:
        facts.notes.append(
            f"anomalib fixed this export to batches of {batch}, so each frame is computed {batch} times. For more "
            "speed, convert the checkpoint."
        )
    heat, score = (new.Slice(value, [0], [1], [0]) for value in (heat, score))
    heat = new.Reshape(heat, [1, 1, rows, columns])
    if is_cropped:
        top, left = round((height - rows) / 2), round((width - columns) / 2)
        heat = new.Pad(heat, [0, 0, top, left, 0, 0, height - rows - top, width - columns - left])
    graph.extend(new.nodes)
    return set_outputs(model, {"first/map": heat, "first/score": score}), facts


def _after_resize(value: ir.Value, path: Path, is_fixed: bool) -> ir.Value:
    while len(readers := value.consumers()) == 1 and readers[0].op_type in ("Reshape", "Identity", "Resize"):
        value = readers[0].outputs[0]
        if readers[0].op_type == "Resize":
            if attribute(readers[0], "mode") == "linear":
                return value
            is_fixed = False
    if not is_fixed:
        raise ConversionError(f"{path} does not begin with a bilinear resize. Train it with anomalib's default resize.")
    return value


def _before_clipping(value: ir.Value, path: Path) -> ir.Value:
    """A clipped score would hide NaN, and would leave nothing to verify on a frame that scores 0 or 1."""
    while node := maker(value, "Where", "Identity"):
        choice = constant(node.inputs[0])
        if node.op_type == "Where" and (choice is None or choice.size != 1):
            break
        value = source(node, 0 if choice is None else 1 if choice.item() else 2)
    if not (clip := maker(value, "Clip")):
        raise ConversionError(NOT_NORMALISED.format(path))
    return operands(clip)[0]
