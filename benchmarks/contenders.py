"""edgesdk and its peers behind one call: a BGR frame and a threshold in, rows of box, score and class out."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cv2
import numpy as np
from numpy.typing import NDArray

import edgesdk
from benchmarks.own_code import Network, Predict, deim, yolox
from benchmarks.untrained import write_untrained
from benchmarks.workloads import EXPORTS, YOLOV5_SOURCE, Workload
from edgesdk.bundle.manifest import Manifest
from edgesdk.converters.graph.models import serialize
from edgesdk.converters.importers import open_model
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.runtimes.onnxruntime import ort
from edgesdk.runtimes.openvino import ov

Rows = NDArray[Any]
Shape = tuple[int, int]

AS_IT_COMES, SAME_SHAPE, BEST_PRECISION = "as it comes", "same shape, FP32", "same shape, best precision"
_OWN_CODE = {"yolox": yolox, "rt-detr": deim}
_FP32 = {"INFERENCE_PRECISION_HINT": "f32"}


class Contender(NamedTuple):
    name: str
    comparisons: frozenset[str]
    predict: Predict

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("edgesdk")


def keep_ultralytics_offline() -> None:
    EXPORTS.mkdir(parents=True, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(EXPORTS), YOLO_VERBOSE="false")


def bundle_of(workload: Workload) -> Path:
    """With INT8 too where there are enough labels to gate it."""
    bundle = workload.folder / "model.edge"
    if workload.architecture and not workload.checkpoint.exists():
        write_untrained(workload)
    has_int8 = workload.labelled and workload.family == "ultralytics"
    if not bundle.exists():
        edgesdk.convert(
            workload.checkpoint,
            bundle,
            data=workload.labelled or workload.frames,
            source=YOLOV5_SOURCE if workload.family == "yolov5" else None,
            imgsz=workload.imgsz,
            names=workload.labelled / "data.yaml" if workload.labelled and workload.family in _OWN_CODE else None,
            max_drop=1 if workload.architecture and has_int8 else 0.01,  # an untrained model has no accuracy to lose
            insist=bool(workload.architecture and workload.labelled),
            precision="int8" if has_int8 else "fp32",
        )
    return bundle


def ours(bundle: Path, backend: str, precision: Any, *comparisons: str) -> Contender:
    detector = edgesdk.Detector(bundle, backend=backend, device="CPU", precision=precision, check_exposure=False)

    def predict(frame: NDArray[np.uint8], conf: float) -> Rows:
        found = detector.predict(frame, conf=conf)
        return np.column_stack([found.xyxy, found.confidence, found.class_id])

    return Contender(f"edgesdk {precision.upper()} {detector.backend}", frozenset(comparisons), predict)


def peers(workload: Workload, manifest: Manifest, only_openvino: bool = False) -> Iterator[Contender]:
    """`only_openvino` spares the time of exports that will not be used."""
    if workload.family != "ultralytics":
        own_code = _OWN_CODE.get(workload.family)
        exported = workload.checkpoint if own_code else _plain_export(workload, manifest)
        for name, network, *comparisons in (
            ("plain OpenVINO", _openvino(exported, {}), AS_IT_COMES),
            ("plain OpenVINO FP32", _openvino(exported, _FP32), SAME_SHAPE),
            ("plain ONNX Runtime", _onnxruntime(exported), AS_IT_COMES, SAME_SHAPE),
        ):
            predict = own_code(network, workload.imgsz) if own_code else _plain(network, manifest)
            yield Contender(name, frozenset(comparisons), predict)
        return

    square, fitted = (workload.imgsz,) * 2, (manifest.geometry.height, manifest.geometry.width)
    yield _ultralytics("PyTorch", workload.checkpoint, square, AS_IT_COMES, SAME_SHAPE)  # it fits the shape itself
    for shape in dict.fromkeys((square, fitted)):
        note = "" if shape == square else ", fitted"
        default = [AS_IT_COMES] if shape == square else []
        for name, kind in () if only_openvino else (("ONNX Runtime", "onnx"), ("ncnn", "ncnn")):
            exact = [SAME_SHAPE] if shape == fitted else []
            yield _ultralytics(name + note, ultralytics_export(workload, kind, shape), shape, *default, *exact)
        # By default OpenVINO computes in BF16 where the processor has it.
        best = [BEST_PRECISION] if shape == fitted else []
        yield _ultralytics("OpenVINO" + note, ultralytics_export(workload, "openvino", shape), shape, *default, *best)
    exported = ultralytics_export(workload, "openvino", fitted)
    with openvino_in_fp32():
        exact_peers = [_ultralytics("OpenVINO FP32", exported, fitted, SAME_SHAPE), _model_api(exported)]
    yield from exact_peers
    plain = _plain(_onnxruntime(ultralytics_export(workload, "onnx", fitted)), manifest)
    yield Contender("plain ONNX Runtime", frozenset([SAME_SHAPE]), plain)
    if workload.labelled:
        yield _ultralytics_in_int8(workload, fitted)


def fastest_peers(workload: Workload, manifest: Manifest) -> list[Contender]:
    """Ultralytics on OpenVINO at edgesdk's input size: in INT8, and in its own choice of BF16 or FP32."""
    fitted = manifest.geometry.height, manifest.geometry.width
    in_float = _ultralytics("OpenVINO", ultralytics_export(workload, "openvino", fitted), fitted, BEST_PRECISION)
    return [in_float, _ultralytics_in_int8(workload, fitted)]


def _ultralytics_in_int8(workload: Workload, shape: Shape) -> Contender:
    return _ultralytics("OpenVINO INT8", ultralytics_export(workload, "openvino", shape, True), shape, BEST_PRECISION)


def ultralytics_export(workload: Workload, kind: str, shape: Shape, int8: bool = False) -> Path:
    from ultralytics import YOLO

    suffix = ".onnx" if kind == "onnx" else f"_{kind}_model"
    kept = workload.folder / f"{shape[1]}x{shape[0]}{'_int8' if int8 else ''}{suffix}"
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            options = {}
            if int8 and workload.labelled:
                # It calibrates on `val` and writes beside the labels, so it gets a copy with train as val.
                data = Path(shutil.copytree(workload.labelled, f"{folder}/data"), "data.yaml")
                data.write_text(data.read_text().replace("val: images/val", "val: images/train"))
                options = {"int8": True, "data": data}
            model = YOLO(shutil.copy(workload.checkpoint, folder))
            shutil.move(model.export(format=kind, imgsz=shape, **options), kept)
    return kept


def _ultralytics(name: str, model: Path, shape: Shape, *comparisons: str) -> Contender:
    from ultralytics import YOLO

    peer = YOLO(model, task="detect")

    def predict(frame: NDArray[np.uint8], conf: float) -> Rows:
        return peer.predict(frame, conf=conf, imgsz=shape, verbose=False)[0].boxes.data.numpy()

    predict(np.zeros((*shape, 3), np.uint8), 0.25)  # it compiles on first use
    return Contender(f"Ultralytics {name}", frozenset(comparisons), predict)


def openvino_in_fp32() -> contextlib.AbstractContextManager[Any]:
    """Neither Ultralytics nor model_api has an option for it."""
    compile_model = ov.Core.compile_model

    def in_fp32(core: Any, model: Any, device_name: str, config: dict[str, Any] | None = None) -> Any:
        return compile_model(core, model, device_name, {**(config or {}), **_FP32})

    return mock.patch.object(ov.Core, "compile_model", in_fp32)


def _model_api(exported: Path) -> Contender:
    from model_api.models import Model

    @functools.cache
    def at(conf: float) -> Any:
        with openvino_in_fp32():
            xml = str(next(exported.glob("*.xml")))
            return Model.create_model(xml, "YOLOv8", device="CPU", configuration={"confidence_threshold": conf})

    def predict(frame: NDArray[np.uint8], conf: float) -> Rows:
        found = at(conf)(frame)
        return np.column_stack([found.bboxes, found.scores, found.labels])

    return Contender("model_api FP32", frozenset([SAME_SHAPE]), predict)


def _plain_export(workload: Workload, manifest: Manifest) -> Path:
    """The whole model as `torch.onnx.export` writes it."""
    exported = workload.folder / "plain.onnx"
    if not exported.exists():
        with contextlib.closing(open_model(workload.checkpoint, YOLOV5_SOURCE)) as model:
            exported.write_bytes(serialize(model.export(*manifest.geometry.size)))
    return exported


def _openvino(exported: Path, options: dict[str, str]) -> Network:
    request = ov.Core().compile_model(exported, "CPU", options).create_infer_request()
    return lambda *inputs: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def _onnxruntime(exported: Path) -> Network:
    session = ort.InferenceSession(exported, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def opencv_tensor(frame: NDArray[np.uint8], width: int, height: int) -> tuple[Rows, float, int, int]:
    """The usual letterbox in OpenCV and NumPy, with its scale and its left and top padding."""
    scale = min(width / frame.shape[1], height / frame.shape[0])
    resized = cv2.resize(frame, (round(frame.shape[1] * scale), round(frame.shape[0] * scale)))
    across, down = width - resized.shape[1], height - resized.shape[0]
    left, top = across // 2, down // 2
    padded = cv2.copyMakeBorder(resized, top, down - top, left, across - left, cv2.BORDER_CONSTANT, value=(114,) * 3)
    planes = np.broadcast_to(padded, (3, height, width)) if padded.ndim == 2 else padded[..., ::-1].transpose(2, 0, 1)
    tensor = np.ascontiguousarray(planes[None], np.float32)
    tensor /= 255
    return tensor, scale, left, top


def _plain(network: Network, manifest: Manifest) -> Predict:
    """What a careful user writes by hand around a runtime."""
    geometry, rules = manifest.geometry, manifest.rules

    def predict(frame: NDArray[np.uint8], conf: float) -> Rows:
        tensor, scale, left, top = opencv_tensor(frame, geometry.width, geometry.height)
        output = network(tensor)[0][0]
        if isinstance(manifest.head, AnchorFree):
            rows = output[:, output[4:].max(axis=0) > conf].T
            scores = rows[:, 4:]
        else:
            rows = output[output[:, 4] > conf]
            scores = rows[:, 5:] * rows[:, 4:5]
        corner, size = (rows[:, :2] - rows[:, 2:4] / 2 - (left, top)) / scale, rows[:, 2:4] / scale
        best, labels = scores.max(axis=1), scores.argmax(axis=1)
        kept = cv2.dnn.NMSBoxesBatched(np.hstack([corner, size]), best, labels, conf, rules.iou)
        corners = np.hstack([corner, corner + size]).clip(0, frame.shape[1::-1] * 2)
        return np.column_stack([corners, best, labels])[np.asarray(kept, int)[: rules.max_det]]

    return predict
