"""Frames of another size than the bundle was made for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import edgesdk
from edgesdk import Detector, FrameError, demo
from edgesdk.bundle import read_bundle
from edgesdk.datasets import load_labelled_set
from edgesdk.images import write_image
from edgesdk.images.frame import as_frame
from edgesdk.inference.views import Views
from edgesdk.shapes.boxes import pairwise_iou
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS, patch_frame, plain_frame, shared, trained_on


def test_a_frame_that_would_shrink_to_nothing_names_tiling(default_detector):
    with pytest.raises(FrameError, match="tile=True"):
        default_detector.predict(np.full((23, 32738), 110, np.uint8))


@pytest.mark.parametrize("size", [(4000, 200), (1290, 640), (8, 8), (310, 150)])
def test_a_frame_far_from_the_known_size_is_refused_with_the_ways_out(size):
    with Detector(demo.BUNDLE) as detector, pytest.raises(FrameError, match=r"--tile.*--frame"):
        detector.predict(steel_strip(4000, 640).image[: size[1], : size[0]])


@pytest.mark.parametrize("size", [(2048, 1000), (8, 8)])
def test_a_bundle_that_knows_no_size_refuses_only_a_frame_very_far_from_its_input(default_detector, size):
    assert default_detector.predict(patch_frame(size=(600, 400)))
    with pytest.raises(FrameError, match="an input of 128"):
        default_detector.predict(plain_frame(size))


@pytest.mark.parametrize("options", [{}, {"tile": True}, {"roi": (0, 0, 200, 200)}])
def test_swapped_width_and_height_are_refused(options):
    with Detector(demo.BUNDLE, **options) as detector, pytest.raises(FrameError, match="swapped"):
        detector.predict(steel_strip(640, 320).image.reshape(640, 320))


@pytest.mark.parametrize("resize", ["letterbox", "top-left", "stretch"])
@given(st.integers(0, 200), st.integers(0, 150), st.integers(8, 56), st.integers(8, 42), st.booleans())
def test_a_region_is_seen_at_the_scale_of_its_frame(resize, left, top, width, height, has_data):
    manifest = (trained_on((256, 192)) if has_data else read_bundle(COLOURS)).manifest
    manifest = replace(manifest, geometry=replace(manifest.geometry, resize=resize))
    frame = as_frame(plain_frame((256, 200) if resize == "stretch" else (256, 192)))
    ((_, whole),), ((_, part),) = (
        Views(manifest, manifest.settings_with({"roi": roi})).passes(frame)
        for roi in (None, (left, top, left + width, top + height))
    )
    scales = np.divide(whole.canvas, whole.frame) if resize == "stretch" else (whole.scale, whole.scale)
    assert (part.scale, part.scale * part.aspect) == pytest.approx(scales)


def test_a_region_gets_the_scale_of_the_crops_that_the_model_knows():
    crop, frame = patch_frame(size=(128, 96)), plain_frame((2000, 1500))
    frame[700:796, 900:1028] = crop
    with Detector(trained_on((128, 96))) as alone, Detector(alone.bundle, roi=(900, 700, 1028, 796)) as within:
        np.testing.assert_allclose(within.predict(frame).xyxy - [900, 700] * 2, alone.predict(crop).xyxy, atol=1e-3)
    with Detector(alone.bundle, roi=(0, 0, 900, 700)) as too_large, pytest.raises(FrameError, match="--tile"):
        too_large.predict(frame)


def converted(tmp_path, sizes=(), **options):
    pytest.importorskip("onnx")
    for seed, size in enumerate(sizes):
        write_image(tmp_path / "frames" / f"{seed}.png", steel_strip(*size, seed=seed).image)
    edgesdk.convert(demo.ONNX_MODEL, tmp_path / "m.edge", data=tmp_path / "frames" if sizes else None, **options)
    return Detector(tmp_path / "m.edge", precision="fp32")


@pytest.mark.slow
def test_the_input_is_fitted_to_a_region_and_a_strip_finds_the_same_boxes(tmp_path):
    frame = steel_strip(1280, 320, seed=2, defects=12).image
    with converted(tmp_path, frame=(1280, 320), roi=(0, 0, 512, 320), imgsz=640) as detector:
        found, parts = detector.predict(frame), list(detector.strip([frame]))
        assert detector.bundle.manifest.geometry.size == (256, 160)
    boxes = np.vstack([part.detections.xyxy + np.float32([0, part.first_row] * 2) for part in parts])
    assert len(found) > 1
    np.testing.assert_allclose(sorted(boxes.tolist()), sorted(found.xyxy.tolist()), atol=0.01)


@pytest.mark.slow
def test_crops_convert_with_a_region_of_a_larger_camera(tmp_path):
    crop, frame = steel_strip(640, 320, seed=9, defects=3).image, steel_strip(3000, 2000).image
    frame[1000:1320, 1000:1640] = crop
    camera = {"frame": (3000, 2000), "roi": (1000, 1000, 1640, 1320)}
    with converted(tmp_path, [(640, 320)] * 3, report=tmp_path / "page.html", **camera) as detector:
        assert (len(detector.predict(frame)), detector.bundle.manifest.geometry.size) == (3, (320, 160))


@pytest.mark.slow
def test_the_input_is_fitted_to_frames_that_vary_a_little(tmp_path):
    with converted(tmp_path, [(500, 1240), (500, 1282), (500, 1261)]) as detector:
        assert detector.bundle.manifest.geometry.size == (160, 320)
        detector.predict(steel_strip(500, 1290).image)


@pytest.mark.slow
def test_a_small_region_of_a_real_board_keeps_its_defects(tmp_path):
    pytest.importorskip("ultralytics")
    region, boards = np.array([220, 220, 420, 420]), load_labelled_set(shared("deeppcb"))
    edgesdk.convert(
        shared("models/yolov8n-deeppcb.pt"), tmp_path / "m.edge", data=shared("deeppcb/images/train"), roi=region
    )
    inside = found = 0
    with Detector(tmp_path / "m.edge") as detector:
        assert detector.bundle.manifest.geometry.size == (224, 224)
        for board in boards.samples:
            if len(boxes := board.boxes[((board.boxes - region) * [1, 1, -1, -1] >= 0).all(axis=1)]):
                inside += len(boxes)
                found += (pairwise_iou(boxes, detector.predict(board.image).xyxy) > 0.5).any(axis=1).sum()
    assert found > 0.85 * inside > 35
