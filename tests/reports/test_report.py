"""The page of --report."""

import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

import edgesdk.demo
from edgesdk import Detections
from edgesdk.datasets import Label, LabelledSet, Sample, load_labelled_set
from edgesdk.evaluation import evaluate_detector
from edgesdk.evaluation.scores import Results
from edgesdk.images import write_image
from edgesdk.reports.comparison import Comparison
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
    parts = ["Passed", "By class", "Precision and recall", "Confusion matrix", "Worst frames", "Rewrote", "Latency"]
    places = [page.text.index(part) for part in [*parts, "Hardware and versions"]]
    assert places == sorted(places)
    assert "source model → bundle in FP32" in page.text
    assert all(before == after for before, after in re.findall(r"(\d\.\d\d)\d → (\d\.\d\d)\d", page.text))


def test_it_is_self_contained_and_names_stay_text(converted):
    page = converted[2]
    assert all(address.startswith("data:") for address in page.addresses)
    assert "script" not in page.tags
    plots = [base64.b64decode(address.partition(",")[2]) for address in page.addresses if "svg" in address[:20]]
    drawn = {text for plot in plots for text in ElementTree.fromstring(plot).itertext()}
    assert len(plots) == 3
    assert all(name in page.text and name in drawn for name in NAMES)


def test_eval_suggests_thresholds_that_reach_the_recall(converted):
    bundle, data, _ = converted
    page = data.with_name("eval.html")
    result = json.loads(run_cli("eval", bundle, data, "--recall", 0.7, "--json", "--report", page).stdout)
    assert f"finds {result['recall']:.1%} of {result['boxes']} labelled defects" in Page(page).text
    with edgesdk.Detector(bundle, conf={each["name"]: each["conf"] for each in result["suggestions"]}) as detector:
        scores = evaluate_detector(detector, load_labelled_set(data)).classes
    assert [score.recall for score in scores] == pytest.approx([each["recall"] for each in result["suggestions"]])
    assert min(score.recall for score in scores) >= 0.7
    assert "--conf" in run_cli("eval", bundle, data, "--recall", 0.7).stdout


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
    assert [(each.differences, each.mistakes) for each in comparison.worst_frames()] == [(4, 4), (0, 0)]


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
