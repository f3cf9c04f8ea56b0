"""Targets, from the command line. Each part is a noisy frame, with a red spot of a chosen score or with none."""

import json
import math
import shutil

import cv2
import msgspec
import numpy as np
import pytest

from edgesdk import Detector, ExposureError, VerificationError, configure
from edgesdk.bundle import Bundle, read_bundle, write_bundle
from edgesdk.bundle.earlier_formats import brought_up_to_date
from edgesdk.bundle.manifest import Manifest
from edgesdk.datasets import Label, Sample, load_labelled_set
from edgesdk.evaluation import evaluate_detector
from edgesdk.evaluation.counting import labels_that_count
from edgesdk.images import write_image
from edgesdk.images.exposure import measure_exposure
from edgesdk.images.frame import as_frame
from tests.support import COLOURS, run_cli

TARGETS = ("--max-escapes", 0.2, "--max-false-rejects", 0.2)


def part(random, score):
    frame = random.integers(90, 130, (96, 128, 1), np.uint8).repeat(3, axis=2)
    if score:
        frame[40:48, 96:104] = 20, 20, round(20 + 255 * (math.log(score / (1 - score)) + 6.5) / 12)
    return frame


def write_set(folder, bad, good, seed=0):
    """`bad` and `good` have a score for each part."""
    random = np.random.default_rng(seed)
    for kind in ("images", "labels"):
        (folder / kind / "val").mkdir(parents=True)
    for kind, scores in (("bad", bad), ("good", good)):
        for index, score in enumerate(scores):
            write_image(folder / f"images/val/{kind}{index}.png", part(random, score))
            label = f"0 {100 / 128} {44 / 96} {22 / 128} {22 / 96}" if kind == "bad" else ""
            (folder / f"labels/val/{kind}{index}.txt").write_text(label)
    (folder / "data.yaml").write_text("val: images/val\nnames: [red, green, blue]\n")
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    pytest.importorskip("yaml")
    return write_set(tmp_path_factory.mktemp("set"), [0.9] * 30, [0.1] * 30)


def judged(bundle, data, *options, status):
    return json.loads(run_cli("eval", bundle, data, "--json", "--backend", "openvino", *options, status=status).stdout)


def test_the_three_answers_and_their_statuses(data):
    assert judged(COLOURS, data, status=0)["acceptance"] is None
    assert judged(COLOURS, data, *TARGETS, "--recall", "red=0.8", status=0)["acceptance"] == "passed"
    assert judged(COLOURS, data, *TARGETS, "--conf", 0.95, status=1)["acceptance"] == "failed"
    thin = judged(COLOURS, data, "--max-escapes", 0.05, status=3)
    assert (thin["acceptance"], thin["targets"][0]["more"]) == ("not proven", 59 - 30)
    assert "29 more bad parts" in run_cli("eval", COLOURS, data, "--max-escapes", 0.05, status=3).stdout
    assert judged(COLOURS, data, "--max-false-rejects", 0, status=3)["targets"][0]["more"] is None


@pytest.mark.parametrize("mistake", [("--max-escapes", 5), ("--max-false-rejects", "nan"), ("--recall", "pink=0.9")])
def test_a_target_that_makes_no_sense_is_an_error(data, mistake):
    assert "Error" in run_cli("eval", COLOURS, data, *mistake, status=1).stderr


def test_a_station_that_rejects_every_good_part_or_none_of_the_bad_never_passes(data):
    assert judged(COLOURS, data, *TARGETS, "--conf", 0.05, status=1)["parts"]["good_rejected"] == 30
    assert "30 of 30 good" in judged(COLOURS, data, "--recall", "red=0.8", "--conf", 0.05, status=3)["reasons"][0]
    assert "30 of 30 bad" in judged(COLOURS, data, *TARGETS[2:], "--conf", 0.95, status=3)["reasons"][0]


def test_one_box_and_classes_with_no_labels_prove_nothing_and_raise_no_threshold(data, tmp_path):
    one = write_set(tmp_path / "one", [0.9], [])
    assert configure(COLOURS, tmp_path / "m.edge", recall=0.99, data=one).thresholds.tolist() == [0.25] * 3
    result = judged(COLOURS, one, "--recall", 0.99, status=3)
    assert [check["more"] for check in result["targets"]] == [298, 299, 299]
    outcomes = [check["outcome"] for check in judged(COLOURS, data, "--recall", 0.8, status=3)["targets"]]
    assert outcomes == ["passed", "not proven", "not proven"]


def test_a_set_with_no_good_parts_proves_nothing_unless_false_rejects_are_waived(tmp_path):
    bad = write_set(tmp_path, [0.9] * 20, [])
    judged(COLOURS, bad, *TARGETS, status=3)
    assert "no good parts" in judged(COLOURS, bad, *TARGETS[:2], status=3)["reasons"][0]
    judged(COLOURS, bad, *TARGETS[:2], "--max-false-rejects", 1, status=0)


def test_the_frames_that_chose_the_thresholds_prove_nothing_under_any_name(data, tmp_path):
    bundle = tmp_path / "m.edge"
    printed = run_cli("configure", COLOURS, "-o", bundle, *TARGETS, "--data", data).stdout
    assert "0 of 30 bad parts escape and 0 of 30 good parts are rejected" in printed
    judged(bundle, data, status=3)
    copy = shutil.copytree(data, tmp_path / "copy")
    for file in list(copy.glob("images/val/*")):
        cv2.imwrite(str(file.with_name(f"new-{file.stem}.jpg")), cv2.imread(str(file)))
        label = copy / f"labels/val/{file.stem}.txt"
        label.rename(label.with_name(f"new-{label.name}"))
        file.unlink()
    configure(bundle, bundle, pixel_size=0.1)
    assert "60 of the 60 frames prove nothing" in judged(bundle, copy, status=3)["reasons"][0]
    judged(bundle, write_set(tmp_path / "new", [0.9] * 15, [0.1] * 15, seed=1), status=0)


def test_configure_refuses_targets_that_no_threshold_meets_and_shows_the_trade_off(tmp_path):
    mixed = write_set(tmp_path / "set", [0.9] * 10 + [0.1] * 10, [0.5] * 10 + [0] * 10)
    with pytest.raises(VerificationError, match=r"(?s)No thresholds meet.*0 of 20 bad parts escape and 10 of 20 good"):
        configure(COLOURS, tmp_path / "m.edge", max_escapes=0.2, max_false_rejects=0.2, data=mixed)
    with pytest.raises(VerificationError, match="Escapes: 20 of 20"):
        configure(COLOURS, tmp_path / "m.edge", max_escapes=0.2, conf=0.95, data=mixed)
    assert not (tmp_path / "m.edge").exists()


def test_targets_are_stored_merged_and_dropped_with_the_settings_that_they_were_for(data, tmp_path):
    bundle = tmp_path / "m.edge"
    configure(COLOURS, bundle, max_escapes=0.2)
    manifest = configure(bundle, bundle, recall={"red": 0.8}, conf={"red": 0.25}, data=data)
    assert manifest.targets.describe() == "at most 20% escapes, a recall of 0.8 for red"
    assert manifest.thresholds[0] == 0.25
    assert not configure(bundle, bundle, iou=0.3).targets


def test_the_recall_target_of_format_2_is_a_target(data, tmp_path):
    bundle = read_bundle(COLOURS)
    stated = msgspec.json.decode(msgspec.json.encode(bundle.manifest)) | {"station": {"recall_target": 0.8}}
    write_bundle(Bundle(msgspec.convert(brought_up_to_date(stated), Manifest), bundle.files), tmp_path / "m.edge")
    result = judged(tmp_path / "m.edge", data, "--conf", 0.95, status=1)
    assert (result["recall_target"], result["reaches_target"]) == (0.8, False)


def test_labels_outside_the_region_are_no_escapes(data):
    assert judged(COLOURS, data, "--tile", "--roi", "0,0,64,96", status=0)["parts"] == {
        "bad": 0,
        "bad_let_through": 0,
        "good": 60,
        "good_rejected": 0,
    }
    sample = Sample(
        next(data.glob("images/val/*")), (Label(0, (0, 0, 9, 9)), Label(1, (50, 0, 80, 9))), marked_bad=True
    )
    with Detector(COLOURS, roi=(60, 0, 128, 96)) as detector:
        assert labels_that_count(sample, detector.settings).labels == (Label(1, (60, 0, 80, 9)),)


@pytest.mark.parametrize(
    ("rule", "bad"),
    [
        (("--zone", "0,0,60,0,60,96,0,96"), 0),
        (("--zone", "0,0,95,0,95,96,0,96"), 30),
        (("--ignore-zone", "70,0,128,0,128,96,70,96"), 0),
        (("--pixel-size", 0.1, "--min-size", "red=5"), 0),
        (("--pixel-size", 0.1, "--min-size", "red=1,blue=5"), 30),
    ],
)
def test_labels_that_the_rules_leave_out_are_no_escapes(data, rule, bad):
    parts = judged(COLOURS, data, *rule, status=0)["parts"]
    assert parts == {"bad": bad, "bad_let_through": 0, "good": 60 - bad, "good_rejected": 0}


def test_configure_teaches_the_frame_checks_and_keeps_what_they_knew(data, tmp_path):
    dim = next(data.glob("images/val/good*"))
    write_image(tmp_path / "dim/a.png", cv2.imread(str(dim)) // 4)
    configure(COLOURS, bundle := tmp_path / "m.edge", data=data)
    with Detector(bundle) as detector:
        for frame in (tmp_path / "dim/a.png", cv2.GaussianBlur(cv2.imread(str(dim)), (0, 0), 3)):
            with pytest.raises(ExposureError):
                detector.predict(frame)
        configure(bundle, bundle, data=tmp_path / "dim")
        detector.reload(bundle)
        assert detector.predict_batch([dim, tmp_path / "dim/a.png"])


def test_a_refused_frame_counts_against_the_bundle_whether_it_is_good_or_bad(data, tmp_path):
    exposure = measure_exposure((as_frame(file), 1) for file in data.glob("images/val/*"))
    write_bundle(read_bundle(COLOURS).with_manifest(exposure=exposure), tmp_path / "m.edge")
    dark = shutil.copytree(data, tmp_path / "dark")
    for name in ("bad0", "good0"):
        write_image(dark / f"images/val/{name}.png", np.zeros((96, 128), np.uint8))
    result = judged(tmp_path / "m.edge", dark, status=1)
    assert (result["parts"]["bad_let_through"], result["parts"]["good_rejected"], len(result["refused"])) == (1, 1, 2)
    judged(tmp_path / "m.edge", dark, "--max-escapes", 0.02, status=1)
    worse = run_cli("compare", COLOURS, tmp_path / "m.edge", dark, "--json", status=0).stdout
    assert json.loads(worse)["new"]["parts"]["good_rejected"] == 1


@pytest.mark.parametrize("has_masks", [False, True])
def test_folders_of_good_and_bad_parts_whose_names_are_no_classes(tmp_path, has_masks):
    random, mask = np.random.default_rng(0), np.zeros((96, 128), np.uint8)
    mask[33:55, 89:111] = 255
    for folder in ("test/good", "test/spot", "ground_truth/spot")[: 2 + has_masks]:
        (tmp_path / "set" / folder).mkdir(parents=True)
    for index in range(20):
        write_image(tmp_path / f"set/test/good/{index}.png", part(random, 0.4))
        write_image(tmp_path / f"set/test/spot/{index}.png", part(random, 0.9))
        if has_masks:
            write_image(tmp_path / f"set/ground_truth/spot/{index}_mask.png", mask)
    result = judged(COLOURS, tmp_path / "set", *TARGETS, "--conf", "red=0.6", status=0)
    assert (result["parts"]["bad"], result["recall"]) == (20, 1 if has_masks else None)
    manifest = configure(COLOURS, tmp_path / "m.edge", max_escapes=0.2, max_false_rejects=0.2, data=tmp_path / "set")
    assert 0.45 < manifest.thresholds[0] < 0.85
    assert "false rejects rise" in run_cli("compare", tmp_path / "m.edge", COLOURS, tmp_path / "set", status=1).stdout
    if has_masks:
        with Detector(COLOURS) as detector:
            assert evaluate_detector(detector, load_labelled_set(tmp_path / "set")).precision == 0.5


def test_compare_fails_on_false_rejects_and_says_so_in_its_first_line(data, tmp_path):
    configure(COLOURS, tmp_path / "low.edge", conf=0.05)
    first = run_cli("compare", COLOURS, tmp_path / "low.edge", data, status=1).stdout.splitlines()[0]
    assert first.startswith("FAILED: The new bundle is worse: false rejects rise from 0 to 30 of 30 good parts")
    assert run_cli("compare", tmp_path / "low.edge", COLOURS, data).stdout.startswith("Not worse")
    assert run_cli("compare", COLOURS, COLOURS, data, *TARGETS).stdout.startswith("Passed")
    assert run_cli("compare", COLOURS, COLOURS, data, "--max-escapes", 0.01, status=3).stdout.startswith("Not proven")


def test_compare_fails_on_false_alarms_and_on_map_where_recall_and_parts_are_the_same(tmp_path):
    data = write_set(tmp_path / "set", [0.6] * 20, [])
    for file in data.glob("images/val/*"):  # a second, stronger spot, with no label
        frame = cv2.imread(str(file))
        frame[40:48, 16:24] = 20, 20, 240
        write_image(file, frame)
    configure(COLOURS, tmp_path / "old.edge", tile=True, roi=(64, 0, 128, 96))
    first = run_cli("compare", tmp_path / "old.edge", COLOURS, data, status=1).stdout.splitlines()[0]
    assert "worse: false alarms rise from 0 to 20; mAP50 drops from 1.000 to 0.500." in first


@pytest.mark.parametrize("command", [("eval", COLOURS), ("compare", COLOURS, COLOURS)])
def test_an_error_replaces_the_earlier_page(tmp_path, command):
    pytest.importorskip("jinja2")
    (page := tmp_path / "r.html").write_text("Passed")
    run_cli(*command, tmp_path / "missing", "--report", page, status=1)
    assert "Passed" not in page.read_text("utf-8")
    assert "does not exist" in page.read_text("utf-8")


@pytest.mark.slow
def test_the_page_names_the_escapes_first_and_says_passed_only_of_a_target(tmp_path):
    pytest.importorskip("matplotlib")
    data, page = write_set(tmp_path / "set", [0.1] + [0.9] * 29, [0.1] * 29 + [0.5]), tmp_path / "r.html"
    result = judged(COLOURS, data, *TARGETS, "--iou", 0.3, "--report", page, status=0)
    text = page.read_text("utf-8")
    order = ["<thead>", "<b>Passed", result["bundle_id"], "</thead>", "<strong>Passed", "iou=0.3", "Signature"]
    order += ["with the working point", "bad0.png", "good29.png", "By class", "Rewrote"]
    assert (places := list(map(text.index, order))) == sorted(places)
    assert all(words in text for words in (">missed red<", ">false red 0.5"))
    judged(COLOURS, data, "--report", page, status=0)
    assert "Passed" not in page.read_text("utf-8")
