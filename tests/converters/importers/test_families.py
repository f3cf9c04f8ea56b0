"""Each family from frame to boxes, against its own letterbox and NMS at its own defaults."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import edgesdk
from edgesdk.images import list_images, read_image
from tests.support import shared, yolov5_source

torch = pytest.importorskip("torch")
ultralytics = pytest.importorskip("ultralytics")

from ultralytics.nn.tasks import DetectionModel  # noqa: E402

from tests.converters.support import (  # noqa: E402
    assert_native_takes,
    assert_same_answers,
    assert_tensorrt_builds,
    enliven,
    strip_frames,
)


def own_predictions(model, files, **options):
    peer = ultralytics.YOLO(model, task="detect")
    return [peer.predict(file, verbose=False, **options)[0].boxes.data.numpy() for file in files]


def untrained(architecture, folder):
    torch.manual_seed(0)
    model = enliven(DetectionModel(f"{architecture}.yaml", nc=3, verbose=False))
    head = model.model[-1]
    for branch in [*head.cv3, *getattr(head, "one2one_cv3", [])]:
        scores = branch[-1]
        scores.weight.data = 8 * (scores.weight.data - scores.weight.data.mean(1, keepdim=True))
        scores.bias.data[:] = -2
    model.names = {0: "scratch", 1: "pit", 2: "inclusion"}
    torch.save({"model": model.half(), "train_args": {"imgsz": 128}}, folder / "best.pt")
    return folder / "best.pt"


@pytest.mark.parametrize(
    ("checkpoint", "frames", "imgsz"),
    [
        ("yolo11n-neu-det.pt", "neu-det/images/val", None),
        pytest.param("yolo11n-neu-det.pt", "gc10-det/images", 640, marks=pytest.mark.slow),
        pytest.param("yolov8n-deeppcb.pt", "deeppcb/images/val", None, marks=pytest.mark.slow),
    ],
)
def test_trained_ultralytics_checkpoints(tmp_path, checkpoint, frames, imgsz):
    files = list_images(shared(frames))
    files = files[:: len(files) // 10]
    report = edgesdk.convert(shared(f"models/{checkpoint}"), tmp_path / "m.edge", data=shared(frames), imgsz=imgsz)
    assert_native_takes(report)
    assert all(check.frames == 8 and check.detections for check in report.verification)
    own = own_predictions(shared(f"models/{checkpoint}"), files, **({"imgsz": imgsz} if imgsz else {}))
    for backend in ("openvino", "onnxruntime"):
        assert_same_answers(tmp_path / "m.edge", files, own, backend=backend)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "nms_free"),
    [
        ("yolo26n", True),
        ("yolo26n", False),
        ("yolov10n", False),
        ("yolov10n", True),
        ("yolov8n-p6", False),
    ],
)
def test_ultralytics_heads(tmp_path, architecture, nms_free):
    checkpoint, files = untrained(architecture, tmp_path), strip_frames(tmp_path)
    network = ultralytics.YOLO(checkpoint)
    report = edgesdk.convert(network, tmp_path / "m.edge", data=tmp_path, nms="none" if nms_free else None)
    assert report.manifest.rules.multi_label == nms_free
    assert_native_takes(report)
    assert (report.manifest.geometry.width, report.manifest.geometry.height) == (128, 64)
    assert_same_answers(tmp_path / "m.edge", files, own_predictions(checkpoint, files, nms=False if nms_free else None))
    assert_tensorrt_builds(tmp_path / "m.edge")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "options"),
    [("yolo11n", {}), ("yolo11n", {"dynamic": True, "opset": 12}), ("yolo26n", {"nms": False, "opset": 20})],
)
def test_ultralytics_onnx_exports_convert_without_torch(tmp_path, architecture, options):
    checkpoint, files = untrained(architecture, tmp_path), strip_frames(tmp_path)
    exported = ultralytics.YOLO(checkpoint).export(format="onnx", simplify=False, **options)
    without_torch = "import sys; sys.modules['torch'] = None; from edgesdk.cli import main; main()"
    arguments = ["convert", exported, "-o", tmp_path / "m.edge", "--data", tmp_path]
    subprocess.run([sys.executable, "-c", without_torch, *arguments], check=True)
    own = own_predictions(checkpoint, files, rect=bool(options.get("dynamic")), nms=options.get("nms"))
    assert_same_answers(tmp_path / "m.edge", files, own)


@pytest.mark.slow
def test_classic_yolov5(tmp_path):
    checkpoint = shutil.copy(shared("models/yolov5n.pt"), tmp_path)
    # These sizes scale with rounding, and pad by an odd number of rows.
    files = [file for file in list_images(shared("coco/images/val")) if 416 < _scaled_height(file) <= 448]
    report = edgesdk.convert(checkpoint, tmp_path / "m.edge", source=yolov5_source(), imgsz=640, frame=(640, 427))
    assert (report.manifest.family, report.manifest.rules.iou) == ("yolov5", 0.45)
    assert report.manifest.head.levels[0].anchors == ((10, 13), (16, 30), (33, 23))
    script = Path(__file__).with_name("classic_predict.py")
    own = subprocess.check_output([sys.executable, script, yolov5_source(), checkpoint, "640", *files], cwd=tmp_path)
    assert_same_answers(tmp_path / "m.edge", files, json.loads(own.splitlines()[-1]))


def _scaled_height(file):
    height, width = read_image(file).shape[:2]
    return 640 * height / width
