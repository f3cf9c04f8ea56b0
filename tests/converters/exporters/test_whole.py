"""`export --whole`, in plain ONNX Runtime, against `predict`."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import edgesdk
from edgesdk import Detector, FrameError, OptionError, SelfCheckError, configure, demo
from edgesdk.bundle import read_bundle, write_bundle
from edgesdk.images import list_images, read_image
from edgesdk.images.frame import as_frame
from edgesdk.inference.letterbox import write_frame
from edgesdk.inference.regions import passes
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS, MAGENTA, patch_frame, run_cli, shared

ir = pytest.importorskip("onnx_ir")

from edgesdk.converters.exporters import export, whole  # noqa: E402
from edgesdk.converters.exporters.frame_graph import FrameGraph  # noqa: E402
from edgesdk.converters.graph.builder import Builder  # noqa: E402
from edgesdk.converters.graph.running import Reference  # noqa: E402
from edgesdk.runtimes.onnxruntime import ort  # noqa: E402


def exported(bundle, folder):
    run_cli("export", bundle, "--to", "onnx", "--whole", "-o", folder / "whole.onnx")
    session = ort.InferenceSession(folder / "whole.onnx")
    return lambda frame: session.run(["boxes", "scores", "class_ids"], {"frame": frame})


def assert_same(run, bundle, frames):
    with Detector(bundle, precision="fp32") as detector:
        results = detector.predict_batch(frames)
    for frame, found in zip(frames, results, strict=True):
        ours = np.column_stack(run(frame))
        theirs = np.column_stack([found.xyxy, found.confidence, found.class_id])
        assert len(ours) == len(theirs)
        assert all((np.abs(theirs - row) <= [0.05] * 4 + [1e-4, 0]).all(axis=1).any() for row in ours)
    assert sum(map(len, results)) > 2


@pytest.mark.parametrize("resize", ["letterbox", "top-left", "stretch"])
def test_the_graph_makes_the_very_pixels_that_the_c_does(resize):
    manifest, new = read_bundle(COLOURS).manifest, Builder("")
    manifest = replace(manifest, geometry=replace(manifest.geometry, resize=resize))
    frame = ir.val("frame", ir.DataType.UINT8, ("height", "width", 3))
    placed = FrameGraph(new).placed(frame, manifest)
    run = Reference(
        new.model([frame], {"pixels": placed.pixels} | {f"fault{at}": fault for at, fault in enumerate(placed.faults)})
    )

    @given(st.integers(1, 700), st.integers(1, 400))
    def check(width, height):
        pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
        ours, *faults = run(pixels).values()
        try:
            ((seen, placement),) = passes(as_frame(pixels), manifest)
        except FrameError:
            assert any(fault.any() for fault in faults)
            return
        write_frame(seen, theirs := np.empty_like(ours[0]), placement.rectangle, 114)
        assert (np.array_equal(ours[0], theirs), any(fault.any() for fault in faults)) == (True, False)

    check()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"conf": {"red": 0.99, "blue": 0.01}, "iou": 0.2},
        {"agnostic": True, "conf": 0.02},
        {"nms": "none", "max_det": 900},
        {"roi": (9, 20, 240, 170)},
    ],
)
def test_it_holds_the_stored_settings(tmp_path, settings):
    configure(COLOURS, tmp_path / "m.edge", **settings)
    run = exported(tmp_path / "m.edge", tmp_path)
    assert_same(run, tmp_path / "m.edge", [patch_frame(1), patch_frame(2, (333, 201))])
    assert run(np.full((192, 256, 3), MAGENTA, np.uint8))[2].tolist() == [-1]


def test_a_clean_part_has_no_boxes_and_a_fault_has_one(tmp_path):
    run, clean = exported(demo.BUNDLE, tmp_path), np.dstack([steel_strip(640, 320, seed=0, defects=0).image] * 3)
    assert [each.shape for each in run(clean)] == [(0, 4), (0,), (0,)]
    for frame in (clean // 20, clean | 255, clean[:, :100], clean[:1, :1]):
        assert [each.tolist() for each in run(frame)] == [[[0, 0, *frame.shape[1::-1]]], [1], [-1]]


@pytest.mark.parametrize(
    ("settings", "words"), [({"tile": True}, "tiles"), ({"nms": "merge"}, "'merge'"), ({"bit_depth": 12}, "12 bits")]
)
def test_what_it_cannot_hold_is_refused_with_the_reason(tmp_path, settings, words):
    configure(COLOURS, tmp_path / "m.edge", **settings)
    with pytest.raises(OptionError, match=words):
        export(tmp_path / "m.edge", tmp_path / "m.onnx", to="onnx", whole=True)


def test_a_wrong_graph_is_not_written(tmp_path, monkeypatch):
    honest = whole._kept
    monkeypatch.setattr(whole, "_kept", lambda new, boxes, *rest: honest(new, new.Add(boxes, 1.0), *rest))
    with pytest.raises(SelfCheckError, match="differs from predict"):
        export(COLOURS, tmp_path / "m.onnx", to="onnx", whole=True)
    assert not list(tmp_path.iterdir())


def test_onnx_is_fp32_unless_int8_is_asked_for(tmp_path):
    write_bundle(read_bundle(demo.BUNDLE).with_manifest(precision="int8"), tmp_path / "m.edge")
    for is_whole, precision in itertools.product((False, True), (None, "int8")):
        (file,) = export(tmp_path / "m.edge", tmp_path, to="onnx", whole=is_whole, precision=precision)
        assert (b"QuantizeLinear" in file.read_bytes()) == bool(precision)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "frames", "options"),
    [
        ("yolo11n-neu-det.pt", "gc10-det/images", {"imgsz": 640}),
        ("yolox-nano.onnx", "coco/images/val", {"names": list(map(str, range(80)))}),
    ],
)
def test_trained_models_on_real_frames(tmp_path, model, frames, options):
    pytest.importorskip("ultralytics")
    edgesdk.convert(shared(f"models/{model}"), tmp_path / "m.edge", data=shared(frames), **options)
    pictures = [as_frame(read_image(file)).to_bgr() for file in list_images(shared(frames))[:10]]
    assert_same(exported(tmp_path / "m.edge", tmp_path), tmp_path / "m.edge", pictures)
