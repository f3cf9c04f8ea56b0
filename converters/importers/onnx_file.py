"""An ONNX file that a detector's framework exported."""

import ast
import functools
import json
import re
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import to_float32
from edgesdk.converters.graph.nodes import attribute, dims, maker, name_of, source
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.importers.anomalib_export import is_anomalib_export, plain_model
from edgesdk.converters.importers.outputs import answer_among, prototypes_among
from edgesdk.converters.importers.source import Facts, SourceModel, class_names, long_side
from edgesdk.errors import ConversionError, reported_as
from edgesdk.system.arrays import Floats

_SIZES_INPUT = "orig_target_sizes"


class OnnxFile(SourceModel):
    def __init__(self, path: Path, family: Family | None = None) -> None:
        with reported_as(ConversionError, f"Cannot read {path} as ONNX (any external data must lie beside it)"):
            self._model = to_float32(ir.from_proto(onnx.load(path, format="protobuf")))
            self._model.graph.sort()  # converters to FP16 put their casts at the end
        graph = self._model.graph
        RemoveInitializersFromInputsPass()(self._model)  # old exporters list every weight as an input too
        self._metadata = self._model.metadata_props
        _check_operators(graph, path)
        self._sizes = graph.inputs.pop() if [value.name for value in graph.inputs[1:]] == [_SIZES_INPUT] else None
        self._reference = functools.cache(lambda shape: Reference(self.export(shape[3], shape[2], shape[0])))
        if is_anomalib_export(self._model):
            self._model, self.facts = plain_model(self._model, path)
            return
        _put_channels_first(graph)
        batch, channels, height, width = _input_shape(graph, path)
        stride, recorded = self._recorded("stride"), self._recorded_family()
        self.facts = Facts(
            family=recorded,
            knows_input=recorded not in (None, "rt-detr", "rf-detr"),  # those vary with the model's size and age
            names=class_names(self._recorded("names")),
            imgsz=max(width, height) if width and height else long_side(self._recorded("imgsz")),
            stride=stride if isinstance(stride, int) else None,
            task=self._metadata.get("task", ""),
            fixed_batch=bool(batch),
            channels=channels or 3,
            fixed_size=(width, height) if width and height else None,
        )
        if "rfdetr_inference" in self._metadata:
            with reported_as(ConversionError, f"Cannot read the metadata of {path}"):
                _add_rf_detr_facts(self.facts, json.loads(self._metadata["rfdetr_inference"]))
        if logits := _before_choice_of_class(graph):
            logits.type, logits.shape = ir.TensorType(ir.DataType.FLOAT), ir.Shape([None] * 4)
            graph.outputs[0], self.facts.task = logits, "semantic"
        shapes, names = [dims(value) for value in graph.outputs], [name_of(value) for value in graph.outputs]
        if len(shapes[0]) == 3 and prototypes_among(shapes):
            self.facts.task = self.facts.task or "segment"
        graph.outputs[:] = [graph.outputs[place] for place in answer_among(shapes, names, family or recorded)]
        # Recorded shapes hold for the size that was traced, even where the axes are dynamic.
        for value in (value for node in graph for value in node.outputs):
            value.shape = ir.Shape([None] * len(dims(value))) if value.is_graph_output() else None

    def export(self, width: int, height: int, batch: int = 1) -> ir.Model:
        if self._sizes is not None:  # so that the boxes come out in pixels of the input
            self._sizes.const_value = ir.tensor([[width, height]] * batch, self._sizes.dtype, self._sizes.name)
            self._sizes.shape = ir.Shape((batch, 2))
            self._model.graph.register_initializer(self._sizes)
        model = self._model.clone()
        model.graph.inputs[0].shape = ir.Shape((batch, self.facts.channels, height, width))
        return model

    def run(self, tensor: Floats) -> list[Floats]:
        return list(self._reference(tensor.shape)(tensor).values())

    def _recorded(self, key: str) -> object:
        try:
            return ast.literal_eval(self._metadata.get(key, "None"))
        except (SyntaxError, ValueError):
            return None

    def _recorded_family(self) -> Family | None:
        graph = self._model.graph
        if self._metadata.get("author") == "Ultralytics":
            is_rt_detr = "rtdetr" in re.sub(r"\W", "", str(self._metadata)).lower()
            return "ultralytics-rt-detr" if is_rt_detr else "ultralytics"
        if self._sizes is not None:
            return "rt-detr"
        if [value.name for value in graph.outputs] == ["dets", "labels"] and len(dims(graph.outputs[1])) == 3:
            return "rf-detr"
        if not {"stride", "names"} <= self._metadata.keys():
            return None
        # YOLOv9 kept YOLOv5's exporter, but has a column for each cell where YOLOv5 has a row.
        classes = len(class_names(self._recorded("names")) or ())
        return "yolov9" if dims(graph.outputs[0])[1:2] == (4 + classes,) else "yolov5"


def _add_rf_detr_facts(facts: Facts, recorded: dict[str, Any]) -> None:
    facts.task, facts.knows_input, facts.rules = recorded["task"], True, {"max_det": recorded["num_select"]}
    facts.inputs = {"mean": recorded["means"], "std": recorded["stds"], "antialias": recorded["resize_antialias"]}
    names = {int(slot): name for slot, name in recorded["class_id_to_name"].items()}
    # The last slot is spare where the classes are numbered from 0 with no gaps. COCO's models use it.
    slots = sorted(names)[: recorded["num_classes"]]
    facts.class_slots, facts.names = tuple(slots) or None, tuple(names[slot] for slot in slots) or None


def _check_operators(graph: ir.Graph, path: Path) -> None:
    for operator in dict.fromkeys(node.op_type for node in ir.traversal.RecursiveGraphIterator(graph)):
        if "QuantizeLinear" in operator or operator.endswith("Integer") or operator.startswith("QLinear"):
            raise ConversionError(
                f"{path} is already quantised (it holds {operator}), so there is no float model to verify against. "
                "Convert the float ONNX file or the checkpoint that it came from."
            )
        if operator == "NonMaxSuppression" or "NMS" in operator:
            raise ConversionError(
                f"{path} has NMS built in ({operator}), with its thresholds fixed. Export it again without NMS "
                "(Ultralytics: leave out nms=True; YOLOv7: --grid without --end2end), or convert the .pt file. For "
                "another model, export the part that ends in boxes and scores, and state their form with --layout."
            )


def _before_choice_of_class(graph: ir.Graph) -> ir.Value | None:
    """The scores of a model that ends in a map of class numbers, as Ultralytics' -sem models do."""
    value = graph.outputs[0]
    if len(graph.outputs) > 1 or len(dims(value)) < 3:
        return None
    while node := maker(value, "Cast", "Squeeze", "Unsqueeze"):
        value = source(node)
    if (node := maker(value, "ArgMax")) and attribute(node, "axis") == 1:
        return source(node)
    if (node := maker(value, "Greater")) and (squeeze := maker(source(node), "Squeeze")):
        return source(squeeze) if _is_zero(node.inputs[1]) else None
    return None


def _is_zero(value: ir.Value | None) -> bool:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return tensor is not None and not tensor.numpy().any()


def _put_channels_first(graph: ir.Graph) -> None:
    """TensorFlow's exports take them last. Most begin with a transpose, which this one then cancels."""
    shape = dims(graph.inputs[0]) if graph.inputs else ()
    if len(shape) != 4 or shape[1] in (1, 3) or shape[3] not in (1, 3):
        return
    last, new = graph.inputs[0], Builder("channels_last/")
    sides = [shape[axis] or None for axis in (0, 3, 1, 2)]
    graph.inputs[0] = first = ir.Value(name="channels_last/planes", type=last.type, shape=ir.Shape(sides))
    last.replace_all_uses_with(new.Transpose(first, perm=[0, 2, 3, 1]))
    graph.insert_before(graph[0], new.nodes)


def _input_shape(graph: ir.Graph, path: Path) -> tuple[int, ...]:
    shapes = [dims(value) for value in graph.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] not in (0, 1, 3) or not graph.outputs:
        raise ConversionError(f"{path} takes inputs of shapes {shapes}, not one image of 1x3xHxW or 1xHxWx3.")
    if shapes[0][0] > 1:
        raise ConversionError(f"{path} is fixed to batches of {shapes[0][0]}. Export it again with a batch of 1.")
    element = graph.inputs[0].dtype
    if element != ir.DataType.FLOAT:
        raise ConversionError(
            f"{path} takes {element} input. Export it again with a float image as its input, and no resizing "
            "inside: edgesdk prepares the frame itself."
        )
    return shapes[0]
