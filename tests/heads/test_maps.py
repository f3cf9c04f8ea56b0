"""A map's regions as detections, alone and where they meet the other features."""

import base64
import json
import pickle

import cv2
import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgesdk
from edgesdk import Detector, InferenceError, OptionError
from edgesdk.bundle import read_bundle, write_bundle
from edgesdk.converters.exporters import export
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.running import Reference
from edgesdk.evaluation.verify import check_device
from edgesdk.heads.maps import MapHead
from edgesdk.images import write_image
from edgesdk.inference.letterbox import fit
from edgesdk.inference.regions import regions_of
from tests.server.served import raw_path, served
from tests.support import run_cli

HALF, NAMES = np.array([0.5], np.float32), np.array(["anomaly"])


def found_in(values, frame, score=None, most=300):
    values = np.asarray(values, np.float32)
    head = MapHead(1, *values.shape[::-1], score is not None)
    outputs = {"map": values[None, None], "score": np.full((1, 1), score, np.float32)}
    return regions_of(head.heat(outputs, fit(frame, (64, 64), "stretch")), frame, NAMES, HALF, most)


@given(st.integers(0, 999), st.tuples(*[st.integers(1, 12)] * 2), st.tuples(*[st.integers(1, 90)] * 2))
def test_the_masks_are_the_pixels_over_the_threshold(seed, cells, frame):
    values = np.random.default_rng(seed).random(cells, np.float32) * 0.7
    found = found_in(values, frame)
    assert found.heat_map == pytest.approx(cv2.resize(values, frame), abs=1e-4)
    assert found.score == values.max()
    assert len(found) == cv2.connectedComponents((values > 0.5).view(np.uint8))[0] - 1
    covered = found.mask.any(axis=0)
    assert covered[found.heat_map > 0.5001].all()
    assert np.sum(covered[found.heat_map < 0.4999]) <= len(found)  # a peak between pixels gets one pixel
    assert (found.area >= 1).all()
    assert list(found.confidence) == sorted(found.confidence, reverse=True)


@pytest.mark.parametrize(("peak", "score", "count"), [(0.9, 0.4, 0), (0.3, 0.6, 1), (0.9, 0.6, 1), (0.9, 0.5, 0)])
def test_a_frames_own_score_decides(peak, score, count):
    found = found_in([[0, 0, 0], [0, peak, 0]], (30, 20), score)
    assert (found.score, found.heat_map.max()) == (pytest.approx(score), pytest.approx(peak, abs=0.05))
    assert found.confidence.tolist() == [found.score] * count


def test_too_many_regions_leave_the_best_and_say_so():
    found = found_in([[0.6, 0, 0.9, 0, 0.7]], (50, 10), most=2)
    assert (found.confidence.tolist(), found.truncated) == (pytest.approx([0.9, 0.7]), True)


def redness_model(path):
    """Over 0.5 where red leads green by 64. Pure blue makes it NaN."""
    new, image = Builder(""), ir.val("image", ir.DataType.FLOAT, (1, 3, 64, 96))
    lead = new.Conv(image, np.reshape([2.0, -2, 0], (1, 3, 1, 1)))
    poison = new.Sqrt(new.Conv(image, np.reshape([1.0, 1, -1], (1, 3, 1, 1)), np.array([0.9])))
    ir.save(new.model([image], {"heat": new.Add(lead, new.Sub(poison, poison))}), path)
    return path


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("map")
    edgesdk.convert(redness_model(folder / "m.onnx"), folder / "m.edge", family="patchcore", names=["anomaly"])
    return folder / "m.edge"


def part(*spots, size=(96, 64), seed=0):
    """A spot is a window, and its score."""
    frame = np.random.default_rng(seed).integers(60, 120, (*size[::-1], 1), np.uint8).repeat(3, axis=2)
    for left, top, right, bottom, score in spots:
        frame[top:bottom, left:right] = 60, 60, 60 + round(score * 127.5)
    return frame


def test_every_back_end_gives_the_regions_and_raises_for_nan(bundle, backend):
    frame = part((10, 20, 30, 28, 0.8), (60, 5, 64, 9, 0.6), (70, 40, 80, 50, 0.4))
    with Detector(bundle, backend=backend, precision="fp32") as detector:
        found = detector.predict(frame)
        assert found.xyxy.tolist() == [[10, 20, 30, 28], [60, 5, 64, 9]]
        assert found.area.tolist() == [160, 16]
        assert (found.score, found.heat_map[45, 75]) == pytest.approx((0.8, 0.4), abs=0.005)
        assert len(detector.predict(frame, conf=0.3)) == 3
        assert check_device(detector, [frame]).passed
        frame[:4, :4] = 255, 0, 0
        with pytest.raises(InferenceError, match="NaN"):
            detector.predict(frame)


def test_a_good_part_has_a_score_in_its_json_and_heat_in_its_picture(bundle):
    frame = part((70, 40, 80, 50, 0.4))
    with Detector(bundle) as detector:
        found = detector.predict(frame)
        assert found != detector.predict(part())
    assert (found.to_dict()["detections"], found.to_dict()["score"]) == ([], pytest.approx(0.4))
    assert pickle.loads(pickle.dumps(found)) == found
    assert np.array_equal(found.draw(frame, heat_map=False), frame)
    assert np.array_equal((found.draw(frame) != frame).any(axis=2), found.heat_map > 0.2)


def test_tiles_join_a_region_and_their_maps(bundle):
    frame = part((40, 70, 250, 76, 0.8), (5, 5, 9, 9, 0.3), size=(300, 150))
    with Detector(bundle, tile=True) as detector:
        found = detector.predict(frame)
    assert (found.xyxy.tolist(), found.area.tolist()) == ([[40, 70, 250, 76]], [1260])
    assert found.heat_map == pytest.approx((frame[..., 2] - frame[..., 1]) / 127.5, abs=1e-4)


def test_a_region_of_interest_cuts_the_map(bundle):
    frame = part((20, 20, 36, 26, 0.8), (2, 2, 9, 9, 0.9))
    with Detector(bundle, roi=(28, 16, 60, 48)) as detector:
        found = detector.predict(frame)
        frame[60:, 90:] = 255, 0, 0
        with pytest.raises(InferenceError, match="NaN"):  # so the network did see the whole frame
            detector.predict(frame)
    assert (found.xyxy.tolist(), found.score) == ([[28, 20, 36, 26]], pytest.approx(0.8))
    assert np.array_equal(found.heat_map > 0.5, found.mask[0])


def test_a_small_frame_is_repeated_to_fill_a_tile_and_its_copies_are_not_reported(bundle):
    frame = part((2, 4, 8, 10, 0.8), size=(32, 32))
    with Detector(bundle, tile=True) as detector:
        assert np.sum(detector.raw_outputs(frame)["map"] > 0.5) == 6 * 36
        assert detector.predict(frame).xyxy.tolist() == [[2, 4, 8, 10]]


def test_a_strip_reports_a_region_once_and_forgets_old_maps(bundle):
    strip = part((10, 100, 16, 190, 0.8), size=(96, 1000))
    with Detector(bundle) as detector:
        parts = list(detector.strip(np.array_split(strip, 25)))
    boxes = [[box.xyxy[1] + each.first_row, box.xyxy[3] + each.first_row] for each in parts for box in each.detections]
    assert boxes == [[100, 190]]
    assert max(len(each.detections.heat) for each in parts) <= 5
    assert parts[-1].detections.score == pytest.approx(0, abs=1e-4)


@pytest.fixture
def parts(tmp_path):
    """One of the four pairs of a good and a bad part is in the wrong order, unless the corner is ignored."""
    spots = {"good/a": (2, 2, 8, 8, 0.45), "good/b": (40, 30, 50, 40, 0.1), "bad/a": (40, 30, 50, 40, 0.3)}
    for seed, (name, spot) in enumerate({**spots, "bad/b": (40, 30, 50, 40, 0.9)}.items()):
        write_image(tmp_path / f"set/{name}.png", part(spot, seed=seed))
    return tmp_path / "set"


@pytest.mark.parametrize(
    ("options", "auroc"), [((), 0.75), (("--ignore-zone", "0,0,20,0,20,20,0,20"), 1), (("--tile",), 0.75)]
)
def test_auroc_ranks_the_parts_under_the_threshold_too(bundle, parts, options, auroc):
    result = json.loads(run_cli("eval", bundle, parts, "--json", *options).stdout)
    assert (result["auroc"], result["parts"]["bad_let_through"]) == (auroc, 1)


def test_a_threshold_is_chosen_for_a_target(bundle, parts, tmp_path):
    zone, targets = (0, 0, 20, 0, 20, 20, 0, 20), {"max_escapes": 0.1, "max_false_rejects": 0.1}
    manifest = edgesdk.configure(bundle, tmp_path / "c.edge", data=parts, ignore_zone=zone, **targets)
    assert 0.1 < manifest.thresholds[0] < 0.3


def test_an_export_gives_the_map(bundle, tmp_path):
    (file,) = export(bundle, tmp_path / "out.onnx", to="onnx")
    frame = part((10, 20, 30, 28, 0.8))
    outputs = Reference(ir.load(file))(np.ascontiguousarray(frame.transpose(2, 0, 1)[None, ::-1]))
    assert outputs["map"][0, 0, 24, 20] == pytest.approx(0.8)
    with pytest.raises(OptionError, match="masks"):
        export(bundle, tmp_path / "whole.onnx", to="onnx", whole=True)


@pytest.fixture
def stains(tmp_path):
    for seed in range(4):
        write_image(tmp_path / f"stains/images/val/{seed}.png", part((40, 30, 50, 40, 0.9), seed=seed))
        (tmp_path / "stains/labels/val").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"stains/labels/val/{seed}.txt").write_text(f"0 {45 / 96} {35 / 64} {10 / 96} {10 / 64}\n")
    (tmp_path / "stains/data.yaml").write_text("val: images/val\nnames: [stain]\n")
    return tmp_path / "stains"


def test_only_a_model_of_good_parts_stands_for_every_class_whatever_its_name(bundle, stains, tmp_path):
    write_bundle(read_bundle(bundle).with_manifest(names=("odd",)), renamed := tmp_path / "renamed.edge")
    write_bundle(read_bundle(bundle).with_manifest(family="generic"), trained := tmp_path / "trained.edge")
    assert json.loads(run_cli("eval", renamed, stains, "--json").stdout)["recall"] == 1
    assert "stain" in run_cli("eval", trained, stains, status=1).output


def test_a_detector_and_a_model_of_good_parts_are_compared_without_classes(bundle, stains, tmp_path):
    write_bundle(read_bundle(bundle).with_manifest(family="generic", names=("stain",)), old := tmp_path / "old.edge")
    total = json.loads(run_cli("compare", old, bundle, stains, "--json").stdout)["total"]
    assert (total["found_after"], total["false_alarms_after"]) == (4, 0)


def test_the_servers_page_shows_the_heat_of_a_good_part(bundle):
    pytest.importorskip("fastapi")
    frame = part((70, 40, 80, 50, 0.48))
    with served(bundle) as server:
        assert server.call(raw_path(frame), frame.tobytes())[1]["detections"] == []
        (tile,) = server.call("/recent?pictures_after=0")[1]["last"]
    picture = cv2.imdecode(np.frombuffer(base64.b64decode(tile["picture"]), np.uint8), cv2.IMREAD_COLOR)
    assert picture[42:48, 72:78, 2].mean() > frame[45, 75, 2] + 12
