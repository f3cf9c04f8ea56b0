"""`export --whole`, in plain ONNX Runtime, against `predict`."""

import itertools

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

import edgesdk
from edgesdk import Detector, FrameError, OptionError, SelfCheckError, configure, demo
from edgesdk.bundle import read_bundle, write_bundle
from edgesdk.images import list_images, read_image
from edgesdk.images.exposure import measure, measure_exposure
from edgesdk.images.frame import as_frame
from edgesdk.inference.letterbox import write_frame
from edgesdk.inference.views import Views
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS, MAGENTA, patch_frame, plain_frame, run_cli, shared, trained_on

ir = pytest.importorskip("onnx_ir")

from edgesdk.converters.exporters import export, whole  # noqa: E402
from edgesdk.converters.exporters.frame_graph import FrameGraph  # noqa: E402
from edgesdk.converters.exporters.picture_graph import picture_figures  # noqa: E402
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
@pytest.mark.parametrize(
    ("known", "roi"),
    [
        (None, None),
        ((300, 200), None),
        (None, (5, 9, 90, 80)),
        ((300, 200), (5, 9, 290, 80)),
        ((90, 70), (0, 0, 99, 70)),
    ],
)
def test_the_graph_makes_the_very_pixels_that_the_c_does(resize, known, roi):
    manifest, new = (trained_on(known) if known else read_bundle(COLOURS)).with_settings(roi=roi).manifest, Builder("")
    manifest = replace(manifest, camera_sizes=manifest.frame_sizes)
    manifest = replace(manifest, geometry=replace(manifest.geometry, resize=resize))
    frame = ir.val("frame", ir.DataType.UINT8, ("height", "width", 3))
    placed = FrameGraph(new).placed(frame, manifest, check_exposure=False)
    run = Reference(
        new.model([frame], {"pixels": placed.pixels} | {f"fault{at}": fault for at, fault in enumerate(placed.faults)})
    )

    @given(st.integers(1, 900), st.integers(1, 400))
    @example(200, 300)
    @example(300, 200)
    def check(width, height):
        pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
        ours, *faults = run(pixels).values()
        try:
            ((seen, placement),) = Views(manifest).passes(as_frame(pixels))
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
    assert run(plain_frame(colour=MAGENTA))[2].tolist() == [-1]


def test_the_graph_measures_what_the_c_does():
    new, frame = Builder(""), ir.val("frame", ir.DataType.UINT8, ("height", "width", 3))
    run = Reference(new.model([frame], picture_figures(new, frame, new.Identity(3))))

    @given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 300), st.integers(1, 256))
    def check(width, height, lost, most):
        pixels = np.random.default_rng(width).integers(0, most, (height, width, 3), np.uint8)
        pixels[lost // 3 : lost], pixels[lost + 9 : lost + 30] = 0, 0 if most % 2 else 7
        ours, theirs = run(pixels), measure(as_frame(pixels), 1 / 3)._asdict()
        assert {name: value.item() for name, value in ours.items()} == pytest.approx(
            {name: theirs[name] for name in ours}, rel=1e-4, abs=1e-3
        )

    check()


@pytest.mark.parametrize("roi", ["all", (100, 60, 300, 160)])
def test_it_refuses_what_predict_refuses(tmp_path, roi):
    known = measure_exposure((as_frame(steel_strip(640, 320, seed=seed).image), 0.5) for seed in range(32))
    write_bundle(read_bundle(demo.BUNDLE).with_manifest(exposure=known), tmp_path / "m.edge")
    configure(tmp_path / "m.edge", tmp_path / "m.edge", roi=roi, int8=False)
    run, good = exported(tmp_path / "m.edge", tmp_path), np.dstack([steel_strip(640, 320, seed=99).image] * 3)
    noise = np.random.default_rng(0).integers(0, 256, good.shape, np.uint8)
    faults = (
        noise,
        cv2.GaussianBlur(good, (0, 0), 8),
        good * (np.arange(320) < 120)[:, None, None],
        good.reshape(640, 320, 3),
    )
    assert [-1 in run(frame)[2] for frame in (good, *faults)] == [False, True, True, True, True]


def test_a_result_that_max_det_cut_says_so(tmp_path):
    with Detector(COLOURS) as detector:
        count = len(detector.predict(patch_frame()))
    for most in (count - 1, count):
        configure(COLOURS, tmp_path / "m.edge", max_det=most)
        exported(tmp_path / "m.edge", tmp_path)
        scores, truncated = ort.InferenceSession(tmp_path / "whole.onnx").run(
            ["scores", "truncated"], {"frame": patch_frame()}
        )
        assert (len(scores), truncated.tolist()) == (most, [most < count])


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
