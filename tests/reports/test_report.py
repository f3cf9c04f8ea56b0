"""The page of --report."""

import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import edgesdk.demo
from edgesdk import Detections
from edgesdk.datasets import Label, LabelledSet, Sample, load_labelled_set
from edgesdk.evaluation import evaluate_detector
from edgesdk.evaluation.scores import Results
from edgesdk.images import write_image
from edgesdk.reports.comparison import Comparison
from edgesdk.reports.pictures import Mark, picture_of
from edgesdk.synthetic import write_yolo_set
from tests.support import COLOURS, run_cli

NAMES = ["<script>alert(1)</script>", "$\\frac{1}$ 划痕", "=SUM(A1)"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    data = write_yolo_set(tmp_path_factory.mktemp("strip"), train=0, val=8, width=320, height=160)
    data.write_text(yaml.safe_dump({"val": "images/val", "names": NAMES}))
    bundle, page = data.with_name("m.edge"), data.with_name("convert.html")
    run_cli("convert", edgesdk.demo.ONNX_MODEL, "-o", bundle, "--data", data, "--names", data, "--report", page)
    return bundle, data, Page(page)


def test_the_verdict_comes_first_and_then_the_evidence(converted):
    page = converted[2]
    parts = ["Verified", "Escapes:", "False rejects:", "By class", "Precision and recall", "Rewrote", "Latency"]
    places = [page.text.index(part) for part in [*parts, "Hardware and versions"]]
    assert places == sorted(places)
    assert "Passed" not in page.text
    assert "source model → bundle in FP32" in page.text
    assert all(before == after for before, after in re.findall(r"(\d\.\d\d)\d → (\d\.\d\d)\d", page.text))


def test_it_is_self_contained_and_names_stay_text(converted):
    page = converted[2]
    assert all(address.startswith("data:") for address in page.addresses)
    assert "script" not in page.tags
    plots = [base64.b64decode(address.partition(",")[2]) for address in page.addresses if "svg" in address[:20]]
    drawn = {text for plot in plots for text in ElementTree.fromstring(plot).itertext()}
    assert len(plots) >= 3
    assert all(name in page.text and name in drawn for name in NAMES)


def test_eval_suggests_thresholds_that_reach_the_recall(converted):
    bundle, data, _ = converted
    page = data.with_name("eval.html")
    result = json.loads(run_cli("eval", bundle, data, "--recall", 0.7, "--json", "--report", page, status=3).stdout)
    assert f"finds {result['recall']:.1%} of {result['boxes']} labelled defects" in Page(page).text
    with edgesdk.Detector(bundle, conf={each["name"]: each["conf"] for each in result["suggestions"]}) as detector:
        scores = evaluate_detector(detector, load_labelled_set(data)).classes
    assert [score.recall for score in scores] == pytest.approx([each["recall"] for each in result["suggestions"]])
    assert min(score.recall for score in scores) >= 0.7


def test_bench_writes_a_page_with_no_frames(tmp_path):
    run_cli("bench", COLOURS, "--runs", 5, "--report", tmp_path / "bench.html")
    text = Page(tmp_path / "bench.html").text
    assert "frames a second" in text
    assert "time by layer" in text
    assert "By class" not in text


def test_a_report_replaces_only_a_page(tmp_path):
    assert "report.html" in run_cli("bench", COLOURS, "--report", tmp_path / "m.edge", status=1).stderr


def test_confusion_and_worst_frames_by_hand(tmp_path):
    write_image(tmp_path / "frame.png", np.zeros((10, 100), np.uint8))
    boxes = np.array([[20 * column, 0, 20 * column + 10, 10] for column in range(4)], np.float32)
    sample = Sample(tmp_path / "frame.png", tuple(map(Label, (0, 0, 1), map(tuple, boxes))))

    def found(columns, classes):
        return Detections(
            boxes[columns], np.full(3, 0.9, np.float32), np.array(classes), np.array(list("ab"))[classes], (100, 10)
        )

    right, wrong = found([0, 1, 2], [0, 0, 1]), found([0, 1, 3], [0, 1, 0])
    results = {"source": Results(*[[right, right]] * 2), "bundle": Results(*[[right, wrong]] * 2)}
    comparison = Comparison(LabelledSet(["a", "b"], [sample] * 2), True, results, np.full(2, 0.25, np.float32), None)
    assert comparison.confusion().tolist() == [[3, 1, 0], [0, 1, 1], [1, 0, 0]]
    (worst,), (different,) = comparison.worst_frames(), comparison.most_different()
    assert (worst.caption, different.caption) == ("2 missed, 2 false", "2 lost, 2 added")
    assert [mark.kind for mark in worst.picture.marks] == ["missed", "missed", "false", "false", "found"]


def test_the_worst_frames_are_shown_though_the_precisions_differ_more_on_others(tmp_path):
    boxes = np.array([[20 * column, 0, 20 * column + 10, 10] for column in range(4)], np.float32)
    samples = [Sample(tmp_path / f"{index}.png", tuple(Label(0, tuple(box)) for box in boxes)) for index in range(9)]
    for sample in samples:
        write_image(sample.image, np.zeros((10, 100), np.uint8))

    def found(count):
        return Detections(
            boxes[:count], np.full(count, 0.9, np.float32), np.zeros(count, int), np.full(count, "a"), (100, 10)
        )

    results = {"FP32": Results(*[[found(4)] * 8 + [found(1)]] * 2), "INT8": Results(*[[found(3)] * 8 + [found(1)]] * 2)}
    comparison = Comparison(LabelledSet(["a"], samples), True, results, np.float32([0.25]), None)
    assert comparison.worst_frames()[0].name == "8.png"


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 50)), max_size=30))
def test_names_stand_beside_the_frame_each_on_its_own_line(tmp_path, places):
    write_image(tmp_path / "frame.png", np.zeros((60, 100), np.uint8))
    marks = [Mark("false", [np.add([[0, 0], [9, 0], [9, 9]], place)], "pit", 0.5) for place in places]
    picture = picture_of(Sample(tmp_path / "frame.png"), marks, None)
    heights = sorted(mark.text_y for mark in picture.marks if mark.text)
    assert len(heights) + picture.unnamed == len(marks)
    assert (np.diff([-6.5, *heights, picture.height + (-6.5 if picture.unnamed else 6.5)]) >= 13).all()


def test_the_matrix_agrees_with_recall_where_a_better_box_has_the_wrong_class(tmp_path):
    write_image(tmp_path / "frame.png", np.zeros((10, 100), np.uint8))
    labelled = LabelledSet(["a", "b"], [Sample(tmp_path / "frame.png", (Label(0, (0, 0, 10, 10)),))])
    found = Detections(
        np.float32([[0, 0, 10, 10]] * 2), np.float32([0.9, 0.5]), np.array([1, 0]), np.array(["b", "a"]), (100, 10)
    )
    comparison = Comparison(labelled, True, {"bundle": Results([found], [found])}, np.float32([0.25] * 2), None)
    assert (comparison.scores["bundle"].recall, comparison.confusion().tolist()) == (
        1,
        [[1, 0, 0], [0, 0, 0], [0, 1, 0]],
    )
