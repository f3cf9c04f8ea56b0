"""Segmentation and oriented-box models, against their own frameworks and with every other feature."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import edgesdk
from edgesdk import Detections, Detector, OptionError, VerificationError
from edgesdk.datasets import load_labelled_set
from edgesdk.detections import moved
from edgesdk.evaluation import evaluate, evaluate_detector
from edgesdk.evaluation.verify import check_device
from edgesdk.images import list_images, read_image
from edgesdk.inference import sparse_head
from edgesdk.shapes.masks import MaskCrop, as_column
from tests.support import ROOT, run_cli, shared, yolov5_source

torch = pytest.importorskip("torch")
ultralytics = pytest.importorskip("ultralytics")

from ultralytics.nn import tasks  # noqa: E402

from tests.converters.support import assert_native_takes, assert_tensorrt_builds, enliven, strip_frames  # noqa: E402

pytestmark = pytest.mark.slow


def own_results(checkpoint, files, **options):
    peer = ultralytics.YOLO(checkpoint)
    for file in files:
        result = peer.predict(str(file), verbose=False, retina_masks=True, **options)[0]
        boxes = result.boxes if result.obb is None else result.obb
        labels = boxes.cls.numpy().astype(np.int64)
        if result.obb is None:
            masks = result.masks.data.numpy() if result.masks else []
            outlines = {"mask_crops": as_column([MaskCrop.of(mask) for mask in masks])}
        else:
            outlines = {"xywhr": boxes.xywhr.numpy()}
        names = np.array([*result.names.values()])[labels]
        yield Detections(boxes.xyxy.numpy(), boxes.conf.numpy(), labels, names, result.orig_shape[::-1], **outlines)


def assert_same_outlines(found, expected):
    ious, corners, total = [], [0], 0
    for ours, theirs in zip(found, expected, strict=True):
        total += max(len(ours), len(theirs))
        same = np.abs(ours.confidence[:, None] - theirs.confidence) < 1e-3
        same &= np.abs(ours.xyxy[:, None] - theirs.xyxy).max(axis=2) < 1
        for row in np.flatnonzero(same.any(axis=1)):
            one, other = ours[row], theirs[same[row]]
            ious.append(one.outlines.overlaps(other.outlines).max() if one.area[0] or other.area.any() else 1)
            corners += [] if one.xywhr is None else [np.abs(one.xyxyxyxy - other.xyxyxyxy).max(axis=(1, 2)).min()]
    assert len(ious) >= max(0.97 * total, 5)
    assert np.mean(ious) > 0.99
    assert max(corners) < 1
    print(f"{len(ious)} of {total} matched; mean overlap {np.mean(ious):.5f}; corners within {max(corners):.4f} px")


@pytest.fixture(scope="module", params=["seg", "obb"])
def trained(request, tmp_path_factory):
    checkpoint, folder = shared(f"models/yolo11n-{request.param}-magnetic-tile.pt"), tmp_path_factory.mktemp("trained")
    options = {"precision": "int8", "max_drop": 0.08, "report": folder / "report.html"}
    report = edgesdk.convert(checkpoint, folder / "m.edge", data=shared("magnetic-tile"), **options)
    assert_native_takes(report)
    return checkpoint, folder / "m.edge", report


@pytest.fixture(scope="module")
def files():
    return list_images(shared("magnetic-tile/images/val"))


def test_trained_checkpoints_give_ultralytics_outlines(trained, files, backend):
    with Detector(trained[1], backend=backend, precision="fp32") as detector:
        assert_same_outlines(detector.predict_batch(files), own_results(trained[0], files, rect=False))


def test_eval_scores_outlines_as_it_scores_ultralytics_own(trained, files):
    labelled = load_labelled_set(shared("magnetic-tile"))
    theirs = evaluate(list(own_results(trained[0], files, rect=False, conf=0.001)), labelled)
    with Detector(trained[1], precision="fp32") as detector:
        ours = evaluate_detector(detector, labelled)
    print(ours.compared, ours.map50, theirs.map50, ours.map, theirs.map)
    assert ours.compared == detector.bundle.manifest.head.finds != "boxes"
    assert (ours.map50, ours.map) == pytest.approx((theirs.map50, theirs.map), abs=0.01)
    assert abs(ours.map - ours.upright_boxes.map) > 0.03
    assert trained[2].int8[0].map50.before == pytest.approx(ours.map50, abs=1e-3), "INT8 is gated on the outlines"


def test_other_precisions_exports_and_the_report(trained, files, tmp_path):
    bundle = trained[1]
    assert trained[2].fp16
    assert "<polygon" in bundle.with_name("report.html").read_text()
    for precision in ("fp32", "int8"):
        with Detector(bundle, precision=precision) as detector:
            assert check_device(detector, files[::3]).passed
    for target in ("onnx", "openvino"):
        run_cli("export", bundle, "--to", target, "--precision", "fp32", "-o", tmp_path)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "m.onnx")
    assert [output.name for output in session.get_outputs()][2:] in (["angles"], ["coefficients", "prototypes"])
    assert_tensorrt_builds(bundle)


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_written_labels_read_back_as_the_same_outlines(trained, files, tmp_path, kind):
    (tmp_path / "images").mkdir()
    copies = [shutil.copy(file, tmp_path / "images") for file in files[::4]]
    output = tmp_path / ("all.json" if kind == "coco" else "labels")
    lines = run_cli("predict", trained[1], tmp_path / "images", f"--{kind}", output, "--json").stdout.splitlines()
    boxes = [box for line in lines for box in json.loads(line)["detections"]]
    assert all(box["area"] > 0 and (box.get("polygons") or len(box["xyxyxyxy"]) == 4) for box in boxes)
    with Detector(trained[1]) as detector:
        (tmp_path / "data.yaml").write_text(f"val: images\nnames: {list(detector.names)}")
        scores = evaluate_detector(detector, load_labelled_set(output if kind == "coco" else tmp_path))
        assert any(
            (detector.predict(file).draw(file)[..., 0] != read_image(file)).any()
            for file in copies
            if read_image(file).ndim == 2
        )
    assert (scores.boxes, scores.recall) == (len(boxes), 1)
    assert scores.map > (0.99 if kind == "coco" else 0.9)


def test_a_defect_across_a_seam_is_one(trained, files):
    ious, counts = [], []
    with Detector(trained[1], precision="fp32") as plain:
        results = plain.predict_batch(files)
    for single, file in zip(results, files, strict=True):
        (width, height), side = single.frame_size, max(single.frame_size)
        if len(single) == 1 and np.ptp(single.xyxy[0, ::2]) > side / 4:  # wider than the overlap of two tiles
            frame = np.full((height, 2 * side - side // 5), 114, np.uint8)
            left = np.clip(frame.shape[1] // 2 - round(single.xyxy[0, ::2].mean()), 0, frame.shape[1] - width)
            frame[:, left : left + width] = np.atleast_3d(read_image(file))[..., 0]
            with Detector(trained[1], precision="fp32", tile=True, tile_scale=256 / side) as tiled:
                found = tiled.predict(frame)
            ious.append(found.outlines.overlaps(moved(single, int(left), 0, found.frame_size).outlines).max(initial=0))
            counts.append(len(found))
    assert len(ious) >= 8
    assert (np.median(ious) > 0.85, np.median(counts)) == (True, 1)


def test_a_thin_crack_that_two_tiles_see_is_one(tmp_path):
    edgesdk.convert(shared("models/yolo11n-obb-magnetic-tile.pt"), tmp_path / "m.edge")
    frame = read_image(shared("faults/crack-on-a-seam.png"))
    with Detector(tmp_path / "m.edge", tile=True) as tiled:
        for shift in (-40, -20, 0):
            shifted = np.roll(frame, shift, axis=0)
            assert tiled.predict(shifted).class_name.tolist().count("crack") == 1


def test_prototypes_are_computed_only_for_detections_and_exactly(files, tmp_path, monkeypatch):
    checkpoint = shared("models/yolo11n-seg-magnetic-tile.pt")
    edgesdk.convert(checkpoint, tmp_path / "m.edge", imgsz=448)
    calls, covering = [], sparse_head.blocks_covering
    monkeypatch.setattr(sparse_head, "blocks_covering", lambda *given: calls.append(covering(*given)) or calls[-1])
    with Detector(tmp_path / "m.edge") as detector:
        found = [detector.predict(file) for file in files]
    assert 0 < len(calls) == sum(map(bool, map(len, found))) < len(files)
    assert np.median([len(blocks) for blocks in calls]) <= 4
    assert_same_outlines(found, own_results(checkpoint, files, rect=False, imgsz=448))


def test_wrong_masks_fail_the_verification(tmp_path, monkeypatch):
    whole = sparse_head.SparseBranch.for_every_cell

    def a_little_off(own, tensors):
        whole(own, tensors)[...] *= 1.01 if own.sparse.part else 1

    monkeypatch.setattr(sparse_head.SparseBranch, "for_every_cell", a_little_off)
    with pytest.raises(VerificationError, match="mask coefficients or prototypes"):
        edgesdk.convert(shared("models/yolo11n-seg-magnetic-tile.pt"), tmp_path / "m.edge")


@pytest.mark.parametrize(
    ("architecture", "form"),
    [
        *(("yolov8n-seg", "pt"), ("yolov8n-obb", "onnx"), ("yolo11n-seg", "onnx"), ("yolo26n-seg", "pt")),
        *(("yolo26n-obb", "pt"), ("yolo26n-seg", "nms-free onnx"), ("yolo26n-obb", "nms-free pt")),
    ],
)
def test_untrained_heads(tmp_path, architecture, form):
    torch.manual_seed(0)
    files = strip_frames(tmp_path)
    model = (tasks.SegmentationModel if "seg" in architecture else tasks.OBBModel)(
        f"{architecture}.yaml", nc=3, verbose=False
    )
    head = enliven(model).model[-1]
    for branch in [*head.cv3, *getattr(head, "one2one_cv3", [])]:
        branch[-1].weight.data = 8 * (branch[-1].weight.data - branch[-1].weight.data.mean(1, keepdim=True))
        branch[-1].bias.data[:] = -2
    for branch in [*head.cv4, *getattr(head, "one2one_cv4", [])]:
        branch[-1].weight.data = 8 * (branch[-1].weight.data - branch[-1].weight.data.mean(1, keepdim=True))
    task = "segment" if "seg" in architecture else "obb"
    torch.save({"model": model.half(), "train_args": {"imgsz": 128, "task": task}}, given := tmp_path / "best.pt")
    nms = False if "nms-free" in form else None
    if "onnx" in form:
        given = ultralytics.YOLO(given).export(format="onnx", simplify=False, nms=nms)
    report = edgesdk.convert(given, tmp_path / "m.edge", data=tmp_path, nms="none" if nms is False else None)
    assert_native_takes(report)
    with Detector(tmp_path / "m.edge") as detector:
        expected = own_results(tmp_path / "best.pt", files, rect="onnx" not in form, nms=nms)
        assert_same_outlines(detector.predict_batch(files), expected)
    if task == "obb":
        with pytest.raises(OptionError, match="cannot average oriented"):
            Detector(tmp_path / "m.edge", nms="merge")


def test_yolov5_seg(tmp_path):
    (file,) = strip_frames(tmp_path, (640, 640), 1)
    subprocess.run(
        [sys.executable, "-m", "tests.converters.importers.yolov5_seg", yolov5_source(), tmp_path], cwd=ROOT, check=True
    )
    boxes, masks = np.load(tmp_path / "own.npz").values()
    labels, crops = boxes[:, 5].astype(np.int64), as_column([MaskCrop.of(mask > 0) for mask in masks])
    own = Detections(boxes[:, :4].clip(0, 640), boxes[:, 4], labels, labels.astype(str), (640, 640), mask_crops=crops)
    for model, options in (("best.pt", {"source": yolov5_source()}), ("best.onnx", {"names": list("abcdefghi")})):
        report = edgesdk.convert(tmp_path / model, tmp_path / "m.edge", imgsz=640, **options)
        assert "prototypes" in [branch.part for branch in report.manifest.sparse]
        with Detector(tmp_path / "m.edge") as detector:
            assert_same_outlines([detector.predict(file)], [own])
    assert_tensorrt_builds(tmp_path / "m.edge")
