import json
import tracemalloc

import numpy as np
import pytest

import edgesdk
from edgesdk import Detector, FrameError, InferenceError, OptionError, demo
from edgesdk.images import write_image
from edgesdk.shapes.boxes import pairwise_iou
from edgesdk.synthetic import steel_strip, write_yolo_set
from edgesdk.system.stopwatch import Stopwatch
from tests.support import COLOURS, GREEN, MAGENTA, RED, patch_frame, plain_frame, run_cli, trained_on

DEMO_SCALE = 0.5
"""The demo model was trained on 640-pixel frames shrunk to 320."""

pytestmark = pytest.mark.usefixtures("_nothing_is_left_running")


def pitted(width, height, *corners):
    frame = plain_frame((width, height))
    for left, top in corners:
        frame[top : top + 12, left : left + 12] = RED
    return frame


def centres(found):
    return (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2


def test_tiles_find_what_shrinking_loses_and_each_only_once():
    strip = steel_strip(3000, 1500, seed=1, defects=60, scale=1)
    with Detector(demo.BUNDLE) as shrinking, pytest.raises(FrameError, match="--tile"):
        shrinking.predict(strip.image)
    with Detector(demo.BUNDLE, tile=True, tile_scale=DEMO_SCALE) as tiling:
        tiled = pairwise_iou(strip.boxes, tiling.predict(strip.image).xyxy) > 0.5
    assert (tiled.sum(axis=1) == 1).sum() >= 54
    assert tiled.shape[1] <= 66


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_a_frame_of_one_tile_gives_the_untiled_result(backend):
    pytest.importorskip(backend)
    with Detector(COLOURS, backend=backend) as plain, Detector(COLOURS, backend=backend, tile=True) as tiled:
        expected, found = (each.predict(patch_frame(0, (128, 96))) for each in (plain, tiled))
    assert len(expected) > 0
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1e-3)
    assert found.class_name.tolist() == expected.class_name.tolist()


@pytest.mark.parametrize("size", [(1, 1), (900, 3), (5, 700), (129, 97)])
@pytest.mark.parametrize("scale", [0.37, 1, 2.5])
def test_boxes_stay_inside_frames_of_any_shape(size, scale):
    with Detector(COLOURS, tile=True, tile_scale=scale, tile_whole=True, conf=0, check_exposure=False) as detector:
        found = detector.predict(pitted(*size))
    assert found.frame_size == size
    assert len(found) > 0
    assert ((found.xyxy >= 0) & (found.xyxy <= size * 2)).all()
    assert (np.diff(found.confidence) <= 0).all()


def test_one_failed_tile_fails_the_frame():
    frame = pitted(1000, 700)
    frame[-32:, -32:] = MAGENTA
    with Detector(COLOURS, tile=True) as detector:
        with pytest.raises(InferenceError, match="NaN"):
            detector.predict(frame)
        assert len(detector.predict(pitted(1000, 700))) == 0


def test_the_bundles_max_det_is_for_a_tile_and_the_callers_for_the_frame():
    frame = pitted(2000, 1000, *((x, y) for x in range(20, 1980, 60) for y in range(20, 980, 60)))
    with Detector(COLOURS, tile=True) as free, Detector(COLOURS, tile=True, max_det=100) as limited:
        every, best = free.predict(frame), limited.predict(frame)
        assert (len(every) > free.rules.max_det, every.truncated) == (True, False)
    assert best.truncated
    np.testing.assert_array_equal(best.xyxy, every.xyxy[:100])
    with Detector(COLOURS, tile=True, max_det=1) as one:
        assert one.predict(pitted(1000, 700, (16, 16), (64, 48))).truncated


@pytest.mark.parametrize("tile", [False, True])
def test_only_the_region_of_interest_is_read(tile):
    frame = pitted(1000, 700, (50, 50), (464, 348))
    frame[600:] = MAGENTA
    with Detector(trained_on((128, 96)), tile=tile, roi=(400, 300, 528, 396)) as detector:
        found = detector.predict(frame)
        with pytest.raises(FrameError, match="beyond this 500x700 frame"):
            detector.predict(frame[:, :500])
    assert found.frame_size == (1000, 700)
    np.testing.assert_allclose(centres(found), [[470, 354]], atol=5)


def test_the_whole_frame_pass_finds_a_defect_too_large_for_tiles():
    strip = steel_strip(5120, 2560, seed=3, defects=3)

    def hits(**options):
        with Detector(demo.BUNDLE, tile=True, tile_scale=DEMO_SCALE, **options) as detector:
            return (pairwise_iou(strip.boxes, detector.predict(strip.image).xyxy) > 0.5).any(axis=1).sum()

    assert hits() < hits(tile_whole=True) == 3


def test_tiles_are_read_in_place():
    frame = np.full((3000, 4000), 110, np.uint8)
    with Detector(demo.BUNDLE, tile=True, tile_scale=DEMO_SCALE, check_exposure=False) as detector:
        stopwatch = Stopwatch()
        tracemalloc.start()
        detector.predict(frame, stopwatch=stopwatch)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < frame.nbytes / 10
    assert min(stopwatch.seconds.values()) > 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tile": True, "tile_overlap": 128}, "tile_overlap"),
        ({"tile": True, "tile_scale": 0}, "tile_scale"),
        ({"tile": 640}, "tile=640"),
        ({"tile_scale": 0.5}, "only with tile=True"),
        ({"roi": (10, 10, 5, 50)}, "empty"),
        ({"roi": (0.1, 0.1, 0.9, 0.9)}, "roi"),
        ({"roi": (1, 2)}, "roi"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(OptionError, match=words):
        Detector(COLOURS, **options)


@pytest.mark.slow
def test_a_second_stage_names_joined_boxes_from_the_frame(tmp_path):
    torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")
    from tests.colour_model import colour_model

    onnx.save(colour_model(), tmp_path / "finder.onnx")
    strongest_colour = torch.nn.Sequential(torch.nn.AvgPool2d(16), torch.nn.Flatten()).eval()
    second = {"classifier": strongest_colour, "classifier_names": ["rust", "moss", "ink"], "crop_size": 16}
    crops = {"crop_margin": 0, "crop_resize": "stretch", "crop_mean": (0, 0, 0), "crop_std": (1, 1, 1)}
    edgesdk.convert(tmp_path / "finder.onnx", tmp_path / "two.edge", **second, **crops)
    frame = pitted(900, 600, (700, 500))
    frame[200:212, 300:312] = GREEN
    options = {"tile": True, "roi": (100, 100, 900, 600)}
    with Detector(tmp_path / "two.edge", **options) as two, Detector(COLOURS, **options) as one:
        named, found = two.predict(frame), one.predict(frame)
    np.testing.assert_allclose(named.xyxy, found.xyxy, atol=0.01)
    assert set(zip(found.class_name, named.class_name, strict=True)) == {("red", "rust"), ("green", "moss")}


@pytest.mark.slow
def test_predict_bench_and_verify_tile(tmp_path):
    write_image(tmp_path / "long.png", frame := pitted(200, 900, (100, 800)))

    def run(command, *options):
        return json.loads(run_cli(command, COLOURS, tmp_path, "--json", "--tile", "--roi=0,8,200,900", *options).stdout)

    with Detector(COLOURS, tile=True, roi=(0, 8, 200, 900)) as detector:
        found = detector.predict(frame)
    assert len(found) > 0
    assert run("predict")["detections"] == json.loads(found.to_json())["detections"]
    assert run("bench", "--runs", "2")["boxes_per_frame"] == len(found)
    assert [run("verify")[key] for key in ("passed", "boxes", "lost", "invented")] == [True, len(found), 0, 0]


def test_eval_tiles(tmp_path):
    data = write_yolo_set(tmp_path, train=0, val=3, width=3000, height=1500, scale=1)
    assert "--tile" in run_cli("eval", demo.BUNDLE, data, status=1).stderr
    tiled = json.loads(run_cli("eval", demo.BUNDLE, data, "--json", "--tile", "--tile-scale", DEMO_SCALE).stdout)
    assert tiled["map50"] > 0.85
