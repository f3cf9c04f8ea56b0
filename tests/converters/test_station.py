"""Stored settings, thresholds for a recall, and comparing two bundles."""

import csv
import datetime
import json
import shlex

import numpy as np
import pytest

import edgesdk
from edgesdk import Detector, OptionError, VerificationError, configure, demo
from edgesdk.bundle import read_bundle
from edgesdk.datasets import load_labelled_set
from edgesdk.evaluation import evaluate_detector
from edgesdk.images import read_image, write_image
from edgesdk.synthetic import NAMES, write_yolo_set
from tests.reports.test_report import Page
from tests.support import COLOURS, patch_frame, run_cli


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_yolo_set(tmp_path_factory.mktemp("set"), train=12, val=24, width=640, height=320, seed=3)


@pytest.fixture(scope="module")
def plain(data):
    configure(demo.BUNDLE, data.with_name("plain.edge"), int8=False)
    return data.with_name("plain.edge")


def recalls(bundle, data, **options):
    with Detector(bundle, **options) as detector:
        return [score.recall for score in evaluate_detector(detector, load_labelled_set(data)).classes]


def test_stored_settings_are_what_runs_and_can_be_overridden(tmp_path):
    settings = {"conf": {"red": 1}, "iou": 0.3, "nms": "merge", "tile": True, "tile_overlap": 0.3, "max_det": 5}
    settings |= {"roi": (8, 8, 250, 190), "bit_depth": 12, "pixel_size": "0.1x0.4"}
    configure(COLOURS, tmp_path / "m.edge", **settings)
    frame = patch_frame().astype(np.uint16) << 4
    with Detector(COLOURS, **settings) as given, Detector(tmp_path / "m.edge") as stored:
        found = stored.predict(frame)
        assert (found, found.truncated, "red" in found.class_name) == (given.predict(frame), True, False)
        assert found.bundle_id == stored.bundle_id != given.bundle_id
    with Detector(tmp_path / "m.edge", tile=False, roi="all", conf={"green": 0.5}) as changed:
        assert (changed.settings.tile, changed.settings.roi, changed.thresholds.tolist()) == (
            False,
            None,
            [1, 0.5, 0.25],
        )
    shown = run_cli("info", tmp_path / "m.edge").stdout
    assert all(
        words in shown for words in (found.bundle_id, "red 1, green 0.25", "overlap 0.3", "0.1 x 0.4 mm", "right 250")
    )
    assert json.loads(run_cli("bench", tmp_path / "m.edge", "--runs", 1, "--json").stdout)["frame_size"] == [250, 190]
    run_cli("export", tmp_path / "m.edge", "--to", "onnx", "-o", tmp_path)
    metadata = (
        pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map
    )
    assert (json.loads(metadata["thresholds"]), json.loads(metadata["roi"])) == ([1, 0.25, 0.25], [8, 8, 250, 190])


@pytest.mark.parametrize(
    "mistake", [{"pixel_size": "0,1"}, {"pixel_size": 0}, {"pixel_size": "nan"}, {"recall": 0.9}, {"backend": "native"}]
)
def test_a_mistake_writes_nothing(tmp_path, mistake):
    with pytest.raises(OptionError):
        configure(COLOURS, tmp_path / "m.edge", **mistake)
    assert not list(tmp_path.iterdir())


def test_new_thresholds_remove_the_recall_that_was_measured_at_the_old_ones(data, tmp_path):
    bundle = tmp_path / "m.edge"
    assert edgesdk.convert(demo.ONNX_MODEL, bundle, data=data).accuracy
    assert configure(bundle, bundle, pixel_size=0.1).report.accuracy
    assert configure(bundle, bundle, conf=0.4).report.accuracy is None


def test_eval_names_the_thresholds_in_force(plain, data):
    assert "scratch 0.25, pit 0.6, inclusion 0.25" in run_cli("eval", plain, data, "--conf", "pit=0.6").stdout


def test_convert_takes_the_line_that_eval_prints(plain, data, tmp_path):
    line = shlex.split(run_cli("eval", plain, data, "--recall", 0.8).stdout.splitlines()[-1])
    run_cli("convert", demo.ONNX_MODEL, "-o", tmp_path / "a.edge", "--frame", "640x320", *line)
    run_cli("configure", plain, "-o", tmp_path / "b.edge", "--recall", 0.8, "--data", data)
    first, second = (read_bundle(tmp_path / name).manifest.thresholds for name in ("a.edge", "b.edge"))
    assert first.tolist() == second.tolist()
    assert min(recalls(tmp_path / "b.edge", data)) >= 0.8


def test_a_class_that_cannot_reach_the_target_is_an_error_that_gives_its_best(plain, data, tmp_path):
    with pytest.raises(VerificationError, match=r"recall of 0.95: \w+ reaches 0\.\d{3} at best"):
        configure(plain, tmp_path / "m.edge", recall=0.95, data=data, max_det=1)


def test_int8_needs_frames_for_a_change_of_its_results_only(tmp_path):
    for change in ({"conf": 0.6}, {"bit_depth": 12}):
        with pytest.raises(OptionError, match="--data to gate it"):
            configure(demo.BUNDLE, tmp_path / "m.edge", **change)
    assert configure(demo.BUNDLE, tmp_path / "m.edge", max_escapes=0.1, recall=0.5, conf=0.25).report.int8
    deeper = configure(tmp_path / "m.edge", tmp_path / "m.edge", bit_depth=12, int8=False)
    # What the factory signs for holds at any settings, and `eval` judges it again.
    assert (deeper.report.accuracy, deeper.targets.recall, deeper.targets.max_escapes) == (None, None, 0.1)
    assert (
        configure(demo.BUNDLE, tmp_path / "m.edge", pixel_size=0.1).graphs == read_bundle(demo.BUNDLE).manifest.graphs
    )


@pytest.mark.slow
def test_int8_is_gated_at_the_stored_thresholds_and_reaches_the_target(data, tmp_path):
    bundle, options = tmp_path / "m.edge", {"precision": "int8", "max_drop": 0.1, "data": data}
    report = edgesdk.convert(demo.ONNX_MODEL, bundle, recall=0.8, report=tmp_path / "r.html", **options)
    assert all(gate.thresholds == pytest.approx(report.manifest.thresholds) for gate in report.int8)
    in_float = configure(bundle, tmp_path / "float.edge", recall=0.8, data=data, int8=False)
    assert report.manifest.thresholds.tolist() == in_float.thresholds.tolist()
    assert not in_float.sign_off.calibration_frames
    for split in ("train", "val"):  # the first calibrated it, and the second chose its thresholds
        result = json.loads(run_cli("eval", bundle, data, "--split", split, "--json", status=3).stdout)
        assert [check["new_total"] for check in result["targets"]] == [0, 0, 0]
    assert "<strong>Not proven" in (tmp_path / "r.html").read_text("utf-8")
    for running in ({"precision": "fp32"}, {}, {"backend": "onnxruntime"}):
        assert min(recalls(bundle, data, **running)) >= 0.8
    changed = configure(bundle, bundle, conf={NAMES[0]: 0.2}, data=data)
    assert [(gate.thresholds[0], gate.max_drop) for gate in changed.report.int8] == [(0.2, 0.1)] * 2
    assert not changed.targets


@pytest.mark.slow
def test_a_tiled_station_converts_from_its_large_frames(tmp_path):
    large = write_yolo_set(tmp_path, train=4, val=5, width=2600, height=1300, scale=1)
    options = {"tile": True, "tile_scale": 0.5, "precision": "int8", "max_drop": 0.2, "report": tmp_path / "r.html"}
    report = edgesdk.convert(demo.ONNX_MODEL, tmp_path / "m.edge", data=large, recall=0.6, **options)
    assert report.int8[0].map50.after > 0.8
    run_cli("verify", tmp_path / "m.edge", tmp_path / "images" / "val")


@pytest.mark.parametrize("has_labels", [True, False])
def test_compare_fails_when_recall_drops(plain, data, tmp_path, has_labels):
    frames = data if has_labels else data.parent / "images" / "val"
    configure(plain, tmp_path / "new.edge", conf={NAMES[1]: 1})
    same = json.loads(run_cli("compare", plain, plain, frames, "--json").stdout)
    assert (same["total"]["lost"], same["changed_frames"], same["has_labels"]) == (0, 0, has_labels)
    worse = json.loads(
        run_cli(
            "compare", plain, tmp_path / "new.edge", frames, "--json", "--report", tmp_path / "c.html", status=1
        ).stdout
    )
    assert [each["lost"] for each in worse["classes"]] == [0, same["classes"][1]["found_before"], 0]
    assert worse["old"]["median_ms"] > 0 < worse["new"]["median_ms"]
    page = Page(tmp_path / "c.html")
    assert page.tags.count("svg") == 2 * min(worse["changed_frames"], 12) > 0
    assert any(text.startswith("lost pit") for text in page.texts)
    assert "Not worse" in run_cli("compare", tmp_path / "new.edge", plain, frames).stdout
    run_cli("compare", plain, tmp_path / "new.edge", frames, "--max-drop", 1)


def test_the_outputs_of_predict_have_millimetres_crops_the_bundle_and_the_time(tmp_path):
    write_image(tmp_path / "part.png", patch_frame())
    outputs = ("--json", "--csv", tmp_path / "a.csv", "--crops", tmp_path / "crops", "--pixel-size", "0.1x0.4")
    line = json.loads(run_cli("predict", COLOURS, tmp_path / "part.png", *outputs).stdout)
    row, box = next(csv.DictReader((tmp_path / "a.csv").read_text().splitlines())), line["detections"][0]
    x1, y1, x2, y2 = box["xyxy"]
    assert box["size_mm"] == pytest.approx([0.1 * (x2 - x1), 0.4 * (y2 - y1)], abs=0.01)
    assert [float(row["area_mm2"])] * 2 == pytest.approx([box["area_mm2"], np.prod(box["size_mm"])], rel=1e-4)
    assert row["bundle_id"] == line["bundle_id"] == read_bundle(COLOURS).id
    assert abs(datetime.datetime.fromisoformat(row["time"]).timestamp() - (tmp_path / "a.csv").stat().st_mtime) < 60
    crops = sorted((tmp_path / "crops" / "part.png-defects").iterdir())
    assert len(crops) == len(line["detections"])
    assert read_image(crops[0]).shape[1] == pytest.approx(1.2 * (x2 - x1), abs=2)
    assert "--overwrite" in run_cli("predict", COLOURS, tmp_path / "part.png", *outputs[3:], status=1).stderr
