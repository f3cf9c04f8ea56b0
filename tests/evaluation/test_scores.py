import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import DatasetError, Detections, Detector, OptionError, demo
from edgesdk.cli import main
from edgesdk.datasets import Label, LabelledSet, Sample, load_labelled_set
from edgesdk.evaluation import evaluate, evaluate_detector
from edgesdk.images import write_image
from edgesdk.synthetic import write_yolo_set

NAMES = ["pit", "scratch", "dent"]
SMALL, MEDIUM, LARGE = (0, 0, 10, 10), (20, 20, 70, 70), (80, 80, 200, 200)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    path = tmp_path_factory.mktemp("set") / "a.png"
    write_image(path, np.zeros((200, 200), np.uint8))
    return lambda *images: LabelledSet(NAMES, [Sample(path, tuple(Label(*box) for box in boxes)) for boxes in images])


def found(*rows, names=NAMES):
    class_id = np.array([row[0] for row in rows], np.int64)
    xyxy = np.array([row[1] for row in rows], np.float32).reshape(-1, 4)
    return Detections(
        xyxy, np.array([row[2] for row in rows], np.float32), class_id, np.array(names)[class_id], (200, 200)
    )


def test_a_case_worked_by_hand(labelled):
    truth = labelled([(0, SMALL), (0, MEDIUM), (1, LARGE)], [])
    # Pits by score: a hit, a false alarm on the clean frame, a hit under the threshold. The scratch is called a dent.
    scores = evaluate([found((0, SMALL, 0.9), (2, LARGE, 0.6), (0, MEDIUM, 0.1)), found((0, SMALL, 0.5))], truth)
    pit, scratch, dent = scores.classes
    assert pit.map50 == pytest.approx((51 * 1 + 50 * 2 / 3) / 101)
    assert (pit.precision, pit.recall, scratch.precision, scratch.map50) == (0.5, 0.5, None, 0)
    assert (dent.precision, dent.recall, dent.map50) == (0, None, None)
    assert scores.map50 == pytest.approx(pit.map50 / 2)
    assert (scores.precision, scores.recall, scores.located, scores.named_correctly) == (1 / 3, 1 / 3, 2 / 3, 0.5)
    assert [size.map50 for size in scores.sizes.values()] == pytest.approx([1, 1, 0])


def test_map_counts_the_iou_thresholds_that_are_met(labelled):
    scores = evaluate([found((0, (0, 0, 100, 72), 0.9))], labelled([(0, (0, 0, 100, 100))]))
    assert (scores.map50, scores.map) == pytest.approx((1, 0.5))


def test_finding_nothing_scores_zero(labelled):
    scores = evaluate([found()], labelled([(0, SMALL)]))
    assert (scores.map50, scores.map, scores.precision, scores.recall, scores.named_correctly) == (0, 0, 0, 0, None)


def test_a_second_box_is_a_false_alarm_unless_it_is_in_a_crowd(labelled):
    result = found((0, SMALL, 0.9), (0, SMALL, 0.8), (0, (90, 90, 100, 100), 0.95))
    scores = evaluate([result], labelled([(0, SMALL), (0, LARGE, True)]))
    assert (scores.boxes, scores.precision, scores.recall, scores.map50) == pytest.approx((1, 0.5, 1, 1))


def test_more_than_a_hundred_boxes_in_a_frame_all_count(labelled):
    boxes = [(0, (x, y, x + 8, y + 8)) for x in range(0, 200, 10) for y in range(0, 100, 10)]
    assert evaluate([found(*((*box, 0.9) for box in boxes))], labelled(boxes)).map == pytest.approx(1)


def test_thresholds_apply_by_class(labelled):
    result, truth = found((0, SMALL, 0.4), (1, LARGE, 0.4)), labelled([(0, SMALL), (1, LARGE)])
    assert [score.recall for score in evaluate([result], truth, conf=[0.3, 0.5, 0.5]).classes] == [1, 0, None]


corners = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), *[st.integers(0, 12)] * 2, *[st.integers(20, 40)] * 2)


@given(st.lists(corners, min_size=1, max_size=5), st.lists(corners, min_size=1, max_size=6))
def test_recall_agrees_with_cocos_curve(labelled, truth, detections):
    result = found(*((0, box, 0.9 - index / 100) for index, box in enumerate(detections)))
    scores = evaluate([result], labelled([(0, box) for box in truth]))
    # The area under the curve lies between the rectangles of its last point and of perfect precision.
    assert scores.precision * scores.recall - 0.011 <= scores.map50 <= scores.recall + 0.011


@given(st.integers(0, 2**32 - 1))
def test_map_is_that_of_a_coco_library(labelled, seed):
    coco, random = pytest.importorskip("faster_coco_eval"), np.random.default_rng(seed)

    def boxes(count):
        corners = random.choice([0, 5, 60], (count, 2)) + random.random((count, 2))
        return np.hstack([corners, corners + random.choice([28, 36, 90, 105], (count, 1))]).astype(np.float32).tolist()

    truth = [[(random.integers(2), tuple(box), index == 4) for index, box in enumerate(boxes(5))] for _ in range(3)]
    rows = [[(random.integers(3), box, random.random()) for box in boxes(random.integers(1, 15))] for _ in range(3)]

    def as_coco(images, last):
        flat = [(image, *row) for image, own in enumerate(images) for row in own]
        annotations = [
            {"id": number, "image_id": image, "category_id": int(label), "bbox": [x, y, x2 - x, y2 - y], "iscrowd": 0}
            | {"area": (x2 - x) * (y2 - y), last: value + 0}
            for number, (image, label, (x, y, x2, y2), value) in enumerate(flat, 1)
        ]
        three = [{"id": index} for index in range(3)]
        return coco.COCO({"images": three, "categories": three, "annotations": annotations})

    scorer = coco.COCOeval_faster(
        as_coco(truth, "iscrowd"), as_coco(rows, "score"), "bbox", print_function=lambda *_: None
    )
    scorer.run()
    ours = evaluate([found(*own) for own in rows], labelled(*truth))
    sizes = [-1 if size.map is None else size.map for size in ours.sizes.values()]
    assert [ours.map, ours.map50, *sizes] == pytest.approx(scorer.stats[[0, 1, 3, 4, 5]])


def test_results_that_do_not_fit_the_set_are_refused(labelled):
    with pytest.raises(OptionError, match="2 results for 1 images"):
        evaluate([found(), found()], labelled([(0, SMALL)]))
    with pytest.raises(OptionError, match="in_order_of"):
        evaluate([found((0, SMALL, 0.9), names=NAMES[::-1])], labelled([(0, SMALL)]))
    with pytest.raises(DatasetError, match="no boxes"):
        evaluate([found()], labelled([]))


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    return write_yolo_set(tmp_path_factory.mktemp("strips"), train=0, val=10, seed=5)


@pytest.mark.parametrize("nms", ["greedy", "soft-linear", "merge"])
def test_working_figures_are_those_of_plain_predictions(strips, nms):
    truth = load_labelled_set(strips)
    with Detector(demo.BUNDLE, nms=nms, conf=0.6, threads=1) as detector:
        scores = evaluate_detector(detector, truth.in_order_of(truth.names[::-1]))
        plain = evaluate(detector.predict_batch([sample.image for sample in truth.samples]), truth, conf=0)
    assert (scores.precision, scores.recall) == (plain.precision, plain.recall)
    assert scores.map50 >= plain.map50 > 0.5


def test_the_command_reports_and_refuses(strips):
    def run(*arguments):
        return CliRunner().invoke(main, ["eval", str(demo.BUNDLE), str(strips), "--threads=1", *arguments])

    scores = json.loads(run("--json").stdout)
    with Detector(demo.BUNDLE, threads=1) as detector:
        expected = evaluate_detector(detector, load_labelled_set(strips))
    assert all(scores[key] == getattr(expected, key) for key in ("map50", "map", "precision", "recall"))
    assert (scores["map50"] > 0.9, scores["recall"] > 0.9, scores["split"]) == (True, True, "val")
    assert f"{scores['map']:.3f}" in run().stdout
    refused = run("--split=test")
    assert (refused.exit_code, "no 'test' split" in refused.stderr) == (1, True)
