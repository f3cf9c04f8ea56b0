"""YOLOX, YOLOv6, the DETRs, and models whose layout the user states."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import edgesdk
from edgesdk import ConversionError, Detector, OptionError
from edgesdk.bundle import read_bundle
from edgesdk.datasets import load_labelled_set
from edgesdk.evaluation import evaluate_detector
from edgesdk.images import list_images, read_image, write_image
from tests.support import ROOT, run_cli, shared

torch = pytest.importorskip("torch")

from tests.converters.importers.stand_ins import WithHeads, Yolox, made  # noqa: E402
from tests.converters.support import (  # noqa: E402
    assert_native_takes,
    assert_same_answers,
    assert_tensorrt_builds,
    enliven,
    strip_frames,
)

NAMES = ["scratch", "pit", "inclusion"]
SMALL = {"imgsz": 128, "names": NAMES}


def rows_of(bundle, files):
    with Detector(bundle) as detector:
        return [np.column_stack([one.xyxy, one.confidence, one.class_id]) for one in map(detector.predict, files)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "family", "map50"), [("yolox-nano", "yolox", 0.525), ("deimv2-atto", "rt-detr", 0.456)]
)
def test_a_published_file_scores_as_with_its_own_code(tmp_path, model, family, map50):
    coco, bundle = shared("coco"), tmp_path / "m.edge"
    report = edgesdk.convert(shared(f"models/{model}.onnx"), bundle, data=coco, names=coco / "data.yaml")
    assert (report.manifest.family, report.manifest.geometry.resize != "letterbox") == (family, True)
    assert report.accuracy.map50 == pytest.approx(map50, abs=0.01)
    assert_native_takes(report)
    for backend in ("openvino", "onnxruntime"):
        with Detector(bundle, backend=backend) as detector:
            assert evaluate_detector(detector, load_labelled_set(coco)).map50 == pytest.approx(map50, abs=0.01)
    assert_tensorrt_builds(bundle)
    run_cli("verify", bundle, coco / "images" / "val")
    run_cli("export", bundle, "--to", "onnx", "-o", tmp_path / "out.onnx")

    # A photograph's corner can be all blurred background, which the frame check refuses.
    with Detector(bundle, check_exposure=False) as whole, Detector(bundle, tile=True, check_exposure=False) as tiled:
        side = read_bundle(bundle).manifest.geometry.width
        pictures = (read_image(file)[:side, :side] for file in list_images(coco / "images" / "val"))
        picture = max(
            (one for one in pictures if one.shape[:2] == (side, side)),
            key=lambda one: whole.predict(one, conf=0.01).confidence.max(),
        )
        best = whole.predict(picture)[0]
        wide = tiled.predict(np.pad(picture, ((0, 0), (2 * side, 0), (0, 0)), constant_values=114))
        assert any(one.class_id == best.class_id and one.xyxy[2] > 2 * side for one in wide)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["yolox-nano", "deimv2-atto"])
def test_their_int8_goes_through_the_gate(tmp_path, model):
    coco, bundle = shared("coco"), tmp_path / "m.edge"
    options = {"data": coco, "names": coco / "data.yaml", "precision": "int8", "max_drop": 0.3}
    report = edgesdk.convert(shared(f"models/{model}.onnx"), bundle, **options)
    assert [gate.int8_share > 0 and gate.map50.after > 0.2 for gate in report.int8] == [True, True]
    assert_tensorrt_builds(bundle)


def test_yolox_gives_the_same_with_its_decoding_inside_or_outside(tmp_path):
    files = strip_frames(tmp_path)
    for decodes in (True, False):
        torch.onnx.export(made(Yolox, decodes), torch.zeros(1, 3, 128, 128), tmp_path / "m.onnx", dynamo=False)
        report = edgesdk.convert(tmp_path / "m.onnx", tmp_path / f"{decodes}.edge", data=tmp_path, names=NAMES)
        assert (report.manifest.family, report.manifest.geometry.resize) == ("yolox", "top-left")
        assert_native_takes(report)
    assert_same_answers(tmp_path / "True.edge", files, rows_of(tmp_path / "False.edge", files))


def corners(answer):
    return torch.cat([answer[:, :2] - answer[:, 2:4] / 2, answer[:, :2] + answer[:, 2:4] / 2], 1)


def with_objectness(answer):
    return torch.cat([answer[:, :4], answer[:, 4:5] * 0 + 1, answer[:, 4:]], 1).transpose(1, 2)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    edgesdk.convert(made(WithHeads, lambda answer: answer), folder / "m.edge", iou=0.45, **SMALL)
    files = strip_frames(folder, (256, 256))
    return files, rows_of(folder / "m.edge", files)


@pytest.mark.parametrize(
    ("layout", "arrange"),
    [
        ("cxcywh,scores", lambda answer: answer),
        ("cxcywh,scores", lambda answer: answer[0].T),
        ("CXCYWH, objectness, scores", with_objectness),
        (
            "xyxy,normalized,logits",
            lambda answer: (corners(answer).transpose(1, 2) / 128, answer[:, 4:].transpose(1, 2).logit()),
        ),
        (
            "xywh,scores",
            lambda a: {
                "scores": a[:, 4:].transpose(1, 2),
                "boxes": torch.cat([corners(a)[:, :2], a[:, 2:4]], 1).transpose(1, 2),
            },
        ),
    ],
)
def test_a_stated_layout_gives_the_boxes_of_the_known_head(tmp_path, plain, layout, arrange):
    report = edgesdk.convert(made(WithHeads, arrange), tmp_path / "m.edge", layout=layout, iou=0.45, **SMALL)
    assert "decoded in the graph" in report.manifest.head.describe()
    assert_same_answers(tmp_path / "m.edge", *plain)


def test_yolov6_has_an_objectness_that_is_always_one(tmp_path, plain):
    def arrange(answer):
        return torch.cat(
            [answer[:, :4].transpose(1, 2), torch.ones(len(answer), answer.shape[2], 1), answer[:, 4:].transpose(1, 2)],
            2,
        )

    torch.onnx.export(made(WithHeads, arrange), torch.zeros(1, 3, 128, 128), tmp_path / "m.onnx", dynamo=False)
    assert edgesdk.convert(tmp_path / "m.onnx", tmp_path / "m.edge", names=NAMES).manifest.family == "yolov6"
    assert_same_answers(tmp_path / "m.edge", *plain)


def test_a_float64_constant_does_not_break_the_export(tmp_path, plain):
    def arrange(answer):
        return (answer + (torch.arange(answer.shape[2], dtype=torch.float64) + 0.5) * 1e-9).float()

    edgesdk.convert(made(WithHeads, arrange), tmp_path / "m.edge", iou=0.45, **SMALL)
    assert_same_answers(tmp_path / "m.edge", *plain)


def test_what_cannot_convert_gets_its_reason_and_a_way_out(tmp_path):
    detection = pytest.importorskip("torchvision.models.detection")
    with pytest.raises(ConversionError, match=r"torchvision detector.*--layout"):
        edgesdk.convert(detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), tmp_path / "m.edge", **SMALL)
    with pytest.raises(ConversionError, match=r"No known decoding.*--layout"):
        edgesdk.convert(made(WithHeads, torch.square), tmp_path / "m.edge", **SMALL)
    with pytest.raises(OptionError, match="xyxy, xywh or cxcywh"):
        edgesdk.convert(made(WithHeads, torch.square), tmp_path / "m.edge", layout="ltrb", **SMALL)
    script = "import torch\nclass Net(torch.nn.Module): pass\ntorch.save(Net(), 'best.pt')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with pytest.raises(ConversionError, match="defined in the script that trained it"):
        edgesdk.convert(tmp_path / "best.pt", tmp_path / "m.edge", source=tmp_path, **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ultralytics-8.0.40.pt", "ultralytics-8.0.145-dill.pt"])
def test_checkpoints_of_old_ultralytics_releases(tmp_path, name):
    pytest.importorskip("ultralytics")
    assert_native_takes(edgesdk.convert(shared(f"models/odd/{name}"), tmp_path / "m.edge", frame=(640, 160)))


@pytest.mark.slow
def test_an_fp16_export_of_ultralytics(tmp_path):
    ultralytics = pytest.importorskip("ultralytics")
    from tests.converters.importers.test_families import untrained

    exported = ultralytics.YOLO(untrained("yolov8n", tmp_path)).export(format="onnx", half=True, simplify=False)
    assert onnx.TensorProto.FLOAT16 in {weights.data_type for weights in onnx.load(exported).graph.initializer}
    strip_frames(tmp_path)
    assert all(check.detections for check in edgesdk.convert(exported, tmp_path / "m.edge", data=tmp_path).verification)


@pytest.mark.slow
@pytest.mark.parametrize("as_onnx", [False, True])
def test_rt_detr_of_ultralytics(tmp_path, as_onnx):
    ultralytics = pytest.importorskip("ultralytics")
    torch.manual_seed(0)
    model = pytest.importorskip("ultralytics.nn.tasks").RTDETRDetectionModel("rtdetr-l.yaml", nc=3, verbose=False)
    model.model[-1].forward = lambda *_: None  # in training, the decoder needs labels
    enliven(model, 160)
    del model.model[-1].forward
    for layer in model.model[-1].dec_score_head:
        layer.bias.data[:] = -1
    model.eval().names = dict(enumerate(NAMES))
    checkpoint, files = tmp_path / "rtdetr.pt", strip_frames(tmp_path)
    torch.save({"model": model, "train_args": {"imgsz": 160}}, checkpoint)
    peer = ultralytics.RTDETR(str(checkpoint))
    own = [peer.predict(file, verbose=False)[0].boxes.data.numpy() for file in files]
    for rows in own:
        rows[:, :4] = rows[:, :4].clip(0, [500, 230] * 2)
    source = peer.export(format="onnx", simplify=False, opset=16) if as_onnx else checkpoint
    assert edgesdk.convert(source, tmp_path / "m.edge", data=tmp_path).manifest.family == "ultralytics-rt-detr"
    assert_same_answers(tmp_path / "m.edge", files, own)


@pytest.mark.slow
def test_rf_detr_from_its_own_package(tmp_path):
    if not (package := ROOT / ".venv" / "rfdetr").is_dir():
        pytest.skip("needs the RF-DETR that `make install` fetches")
    # It resizes in floats. With these the result is whole, so that no grey level tips a tie between its queries.
    files = strip_frames(tmp_path, (192, 192))
    for file in files:
        write_image(file, read_image(file).repeat(2, axis=1))
    script = ROOT / "tests" / "converters" / "importers" / "rf_detr_export.py"
    subprocess.run([sys.executable, script, package, *files], cwd=tmp_path, check=True)
    report = edgesdk.convert(next(tmp_path.glob("*.onnx")), tmp_path / "m.edge", data=tmp_path, names=NAMES)
    assert (report.manifest.family, report.manifest.head.num_classes) == ("rf-detr", 3)
    assert_same_answers(tmp_path / "m.edge", files, np.load(tmp_path / "own.npz").values())
    assert_tensorrt_builds(tmp_path / "m.edge")
