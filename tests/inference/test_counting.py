"""The station's rules: which defects count."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import BundleError, Detections, Detector, FrameError, OptionError, configure
from edgesdk.bundle.settings import Settings
from edgesdk.images import write_image
from edgesdk.inference.counting import counted
from edgesdk.shapes.masks import MaskCrop, as_column
from edgesdk.shapes.outlines import Masks, OrientedBoxes, Outlines
from tests.support import BLUE, COLOURS, GREEN, RED, plain_frame, run_cli

LEFT, RIGHT = "0,0,128,0,128,192,0,192", "128,0,256,0,256,192,128,192"
U_SHAPE = np.array([0, 0, 30, 0, 30, 60, 60, 60, 60, 0, 90, 0, 90, 90, 0, 90]).reshape(-1, 2)


def parts():
    """Red on the left, green on the border between the halves, and blue on the right."""
    frame = plain_frame()
    frame[32:48, 32:48], frame[96:112, 112:128], frame[144:160, 208:224] = RED, GREEN, BLUE
    return frame


def found_with(**options):
    with Detector(COLOURS, **options) as detector:
        return set(detector.predict(parts()).class_name)


@pytest.mark.parametrize(
    "options", [{}, {"tile": True, "tile_scale": 0.5}, {"roi": (16, 16, 240, 176)}, {"max_det": 1}]
)
def test_a_defect_counts_if_it_touches_a_zone_unless_it_is_wholly_ignored(options):
    assert found_with(zone=RIGHT, ignore_zone=[(180, 120), (256, 120), (256, 192), (180, 192)], **options) == {"green"}
    assert found_with(zone=[LEFT, RIGHT], ignore_zone=[LEFT, RIGHT], **options) == {"green"}
    assert found_with(zone="200,140 230,140 230,170", **options) == {"blue"}


def test_the_least_size_is_the_longer_side_in_millimetres_also_by_class():
    with Detector(COLOURS, pixel_size=(0.1, 0.5)) as detector:
        longer = detector.predict(parts()).size_mm.max(axis=1)
    sized = {"pixel_size": (0.1, 0.5)}
    assert found_with(min_size=longer.min(), **sized) == {"red", "green", "blue"}
    assert found_with(min_size=1.01 * longer.max(), **sized) == set()
    assert found_with(min_size={"green": 99}, **sized) == {"red", "blue"}
    assert not Settings(min_size=1, **sized).finds_the_same_as(Settings(min_size=1, pixel_size=(1, 1)))


@given(*[st.integers(-20, 100)] * 2, *[st.integers(8, 70)] * 2, st.sampled_from([0, 0.3, 1.2]))
def test_the_share_in_a_concave_zone_is_that_of_a_fine_grid(left, top, width, height, angle):
    def filled(points):
        return cv2.fillPoly(np.zeros((2400, 2400), np.uint8), [np.int32(np.round((points + 80) * 8))], 1)

    box = OrientedBoxes.of([[left + width / 2, top + height / 2, width, height, angle]])
    inside = filled(box.corners()[0])
    expected = (inside & filled(U_SHAPE)).sum() / inside.sum()
    assert box.shares_within(U_SHAPE)[0] == pytest.approx(expected, abs=0.03)
    if not angle:
        mask = Masks(box.xyxy, as_column([MaskCrop.of(np.ones((height, width), bool), left, top)]))
        for other in (mask, Outlines(box.xyxy)):
            assert other.shares_within(U_SHAPE[::-1]) == pytest.approx(box.shares_within(U_SHAPE))


def test_a_mask_is_judged_by_its_pixels_and_a_box_in_a_notch_is_outside():
    corner = "70,0,100,0,100,30"
    crack = {"mask_crops": as_column([MaskCrop.of(np.eye(100, dtype=bool))])}
    for box, outline, zone, count in ((100, {}, corner, 1), (100, crack, corner, 0), (None, {}, U_SHAPE, 0)):
        xyxy = np.float32([[0, 0, box, box] if box else [30, 0, 60, 60]])
        found = Detections(xyxy, np.float32([0.9]), np.int64([0]), np.array(["a"]), (100, 100), **outline)
        assert len(counted(found, Settings().merged({"zone": zone}, ["a"]))) == count


def test_a_strip_takes_a_zone_for_a_band_and_keeps_a_piece_that_continues():
    with Detector(COLOURS, tile=True, tile_scale=0.5, zone="180,0,256,0,256,9,180,9") as detector:
        names = [name for part in detector.strip([parts()] * 5) for name in part.detections.class_name]
    assert (set(names), len(names) >= 2) == ({"blue"}, True)
    with Detector(COLOURS, tile=True, tile_scale=0.5, pixel_size=1, min_size=999) as detector:
        first, _ = detector.strip([parts()[:160], None])
    assert (set(first.detections.class_name), first.detections.continuing.all()) == ({"blue"}, True)
    with Detector(COLOURS, zone="0,0,99,0,0,99") as detector, pytest.raises(OptionError, match="upright rectangle"):
        list(detector.strip([parts()]))


@pytest.mark.parametrize("rule", [{"zone": "900,0,999,0,999,99"}, {"ignore_zone": "0,0,999,0,999,999,0,999"}])
def test_rules_under_which_nothing_could_count_refuse_the_frame_and_the_reload(tmp_path, default_detector, rule):
    with pytest.raises(FrameError, match="inspected region"):
        found_with(**rule)
    configure(COLOURS, tmp_path / "m.edge", **rule)
    default_detector.predict(parts())
    with pytest.raises(BundleError, match="inspected region"):
        default_detector.reload(tmp_path / "m.edge")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_size": 1}, "pixel_size"),
        ({"min_size": -1, "pixel_size": 1}, "min_size"),
        ({"min_size": {"pink": 1}, "pixel_size": 1}, "'pink'"),
        ({"zone": "0,0,99,99"}, "not a polygon"),
        ({"zone": "0,0,9,0,9"}, "not a polygon"),
        ({"zone": "0,0,9,0,nan,9"}, "not a polygon"),
        ({"zone": 5}, "list of polygons"),
        ({"ignore_zone": "0,0,90,0,0,90,99,99"}, "crosses itself"),
    ],
)
def test_bad_rules_are_named(options, words):
    with pytest.raises(OptionError, match=words):
        Detector(COLOURS, **options)


def test_the_commands_store_them_use_them_and_remove_them(tmp_path):
    def names():
        printed = run_cli("predict", bundle, tmp_path / "a.png", "--json").stdout
        return {box["class_name"] for box in json.loads(printed)["detections"]}

    write_image(tmp_path / "a.png", parts())
    rules = ("--zone", LEFT, "--zone", RIGHT, "--ignore-zone", RIGHT, "--min-size", "red=99", "--pixel-size", 0.1)
    run_cli("configure", COLOURS, "-o", bundle := tmp_path / "m.edge", *rules)
    run_cli("configure", bundle, "-o", bundle, "--conf", 0.3)
    assert names() == {"green"}
    assert all(row in run_cli("info", bundle).stdout for row in ("Least size", "Zone", "Ignored zone"))
    run_cli("configure", bundle, "-o", bundle, "--ignore-zone", "none", "--min-size", 0)
    assert names() == {"red", "green", "blue"}
    pytest.importorskip("onnx")
    for whole in ((), ("--whole",)):
        assert "zones" in run_cli("export", bundle, "--to", "onnx", "-o", tmp_path, *whole, status=1).stderr
