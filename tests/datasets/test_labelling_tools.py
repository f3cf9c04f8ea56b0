"""Sets as CVAT, Label Studio and other tools save them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("yaml")

import edgesdk
from edgesdk import DatasetError
from edgesdk.datasets import list_frames, load_labelled_set
from edgesdk.datasets.outlines import box_around, rectangle
from edgesdk.shapes.boxes import corners_of, oriented
from tests.datasets.test_readers import BOX, ROW, coco, content, write
from tests.support import run_cli, shared

UPRIGHT = '<box label="scratch" xtl="20" ytl="30" xbr="80" ybr="70"/>'
PAINTED = {"size": [100, 200], "counts": [2030, 40, 17930]}


def cvat(*shapes, name="a.png", subset="default"):
    labels = "".join(f"<label><name>{each}</name></label>" for each in ("pit", "scratch"))
    image = f'<image id="0" name="{name}" subset="{subset}" width="200" height="100">{"".join(shapes)}</image>'
    return f"<annotations><meta><task><labels>{labels}</labels></task></meta>{image}</annotations>"


def one_sample(root, file, text):
    (sample,) = load_labelled_set(write(root, {"images/a.png": None, file: text})).samples
    return sample


LAYOUTS = {
    "cvat": {"annotations.xml": cvat(UPRIGHT), "images/a.png": None},
    "cvat in UTF-16": {"annotations.xml": cvat(UPRIGHT).encode("utf-16"), "a.png": None},
    "cvat project": {
        "annotations.xml": cvat(UPRIGHT, subset="Validation"),
        "more.xml": cvat(subset="Train"),
        "images/Validation/a.png": None,
        "images/Train/a.png": None,
    },
    "cvat frames of a video": {"annotations.xml": cvat(UPRIGHT, name="a"), "images/a.PNG": None},
    "label studio": {
        "classes.txt": "pit\nscratch\n",
        "notes.json": '{"categories": [{"id": 0, "name": "pit"}], "info": {}}',
        "images/a.png": None,
        "labels/a.txt": ROW,
    },
    "labelimg": {"classes.txt": "\ufeffpit\r\nscratch\r\n\r\n", "a.png": None, "a.txt": f"\ufeff{ROW}"},
    "darknet": {
        "obj.names": "pit\nscratch",
        "obj_valid_data/a.png": None,
        "obj_valid_data/a.txt": ROW,
        "obj_train_data/b.png": None,
    },
    "a moved list": {
        "generated/data.yaml": "path: /old/set/generated\nval: /old/set/generated/val.txt\nnames: [pit, scratch]",
        "generated/val.txt": "/old/set/images/a.png",
        "images/a.png": None,
        "labels/a.txt": ROW,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_box(layout, tmp_path, monkeypatch):
    root = write(tmp_path, LAYOUTS[layout])
    assert load_labelled_set(root).names == ["pit", "scratch"]
    assert content(load_labelled_set(root)) == {"a": [("scratch", BOX)]}
    monkeypatch.chdir(root)
    assert content(load_labelled_set(".")) == {"a": [("scratch", BOX)]}


@pytest.mark.parametrize(
    ("shapes", "is_outlined"),
    [
        (UPRIGHT, False),
        ('<box label="scratch" xtl="30" ytl="20" xbr="70" ybr="80" rotation="90"/>', True),
        ('<polygon label="scratch" points="20,50;50,30;80,70"/>', True),
        ('<polyline label="scratch" points="20,50;50,30;80,70"/>', False),
        ('<ellipse label="scratch" cx="50" cy="50" rx="20" ry="30" rotation="270"/>', True),
        ('<mask label="scratch" rle="0, 1, 2398, 1" left="20" top="30" width="60" height="40"/>', True),
        (
            '<polygon label="scratch" points="20,30;30,30;30,40" group_id="3"/>'
            '<mask label="scratch" rle="0, 4" left="78" top="68" width="2" height="2" group_id="3"/>',
            True,
        ),
    ],
)
def test_cvat_shapes(shapes, is_outlined, tmp_path):
    sample = one_sample(tmp_path, "annotations.xml", cvat(shapes))
    assert sample.boxes.round(3).tolist() == [BOX]
    assert bool(sample.labels[0].outline) == is_outlined


def test_a_cvat_mask_runs_along_its_rows(tmp_path):
    shape = '<mask label="pit" rle="5, 2, 3, 2" left="10" top="20" width="4" height="3"/>'
    mask = one_sample(tmp_path, "annotations.xml", cvat(shape)).labels[0].outline
    assert (mask.window, mask.pixels.tolist()) == ((11, 21, 14, 23), [[1, 1, 0], [0, 1, 1]])


@pytest.mark.parametrize(
    ("shape", "is_bad", "counted"),
    [
        ('<points label="pit" points="5,5"/>', True, "1 <points>"),
        ('<polyline label="pit" points="5,5;9,5"/>', True, "no area"),
        ('<tag label="NOK"/>', True, "1 <tag>"),
        ('<tag label="night shift"/>', False, "1 <tag>"),
    ],
)
def test_a_cvat_label_that_is_left_out_is_counted_and_the_part_stays_bad(shape, is_bad, counted, tmp_path, caplog):
    sample = one_sample(tmp_path, "annotations.xml", cvat(shape))
    assert (sample.labels, sample.is_bad) == ((), is_bad)
    assert counted in caplog.text


def test_a_painted_mask_is_no_crowd_and_a_crowd_is_counted_aloud(tmp_path, caplog):
    painted = coco(iscrowd=1, segmentation=PAINTED, attributes={"occluded": False})
    assert one_sample(tmp_path, "x.json", painted).crowd.tolist() == [False]
    assert "crowd" not in caplog.text
    assert one_sample(tmp_path, "x.json", coco(iscrowd=1, segmentation=PAINTED)).crowd.tolist() == [True]
    assert "1 of 1 labels are crowd regions" in caplog.text


@pytest.mark.parametrize("degrees", [30, "30", -330.0])
def test_a_rotation_is_clockwise_about_the_centre(degrees, tmp_path):
    sample = one_sample(tmp_path, "x.json", coco(attributes={"rotation": degrees}))
    assert sample.polygons(sample.labels[0])[0][0].tolist() == pytest.approx([34.019, 17.679], abs=1e-3)


@given(st.floats(1, 300), st.floats(1, 300), st.floats(-360, 360))
def test_a_turned_label_has_the_corners_of_a_turned_detection(width, height, degrees):
    box = (5, 7, 5 + width, 7 + height)
    (corners,) = corners_of(oriented(np.array([box]), np.radians([degrees])))
    assert box_around([rectangle(box, degrees)]) == pytest.approx(
        [*corners.min(axis=0), *corners.max(axis=0)], abs=1e-3
    )
    assert np.abs(np.reshape(rectangle(box, degrees), (4, 1, 2)) - corners).sum(axis=2).min(axis=1).max() < 1e-3


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.xml": '<annotations><track label="pit"/></annotations>'}, "tracks of a video"),
        ({"x.xml": cvat(UPRIGHT)[:-20]}, "not valid XML"),
        ({"x.xml": cvat(UPRIGHT.replace("20", "20,5"))}, "a.png, shape 1"),
        ({"x.xml": cvat('<polygon label="pit" points="1,5,2,5;3,5,4,5"/>')}, "x,y;x,y"),
        ({"x.xml": cvat('<mask label="pit" rle="1, 2" left="0" top="0" width="4" height="3"/>')}, "do not add up"),
        ({"x.xml": cvat(UPRIGHT), "y.xml": cvat()}, "a second time"),
        ({"x.json": coco(attributes={"rotation": "left"})}, "not a number of degrees"),
        ({"classes.txt": "pit\n\nscratch", "labels/a.txt": ROW}, "no empty line"),
        ({"classes.txt": "pit\nscratch", "labels/7f3a-a.txt": ROW}, "must have the name of its image"),
        (
            {"classes.txt": "pit\nscratch", "labels/classes.txt": "scratch\npit", "labels/a.txt": ROW},
            "different classes",
        ),
        ({"classes.txt": "pit\nscratch", "labels/a.txt": "1,0.25,0.5,0.3,0.4"}, "line 1: expected"),
        ({"data.yaml": "val: images\nnames: [pit]", "labelTxt/a.txt": "1 1 9 1 9 9 1 9 pit 0"}, "labelTxt"),
    ],
)
def test_mistakes_are_named(files, message, tmp_path):
    with pytest.raises(DatasetError, match=message):
        list_frames(write(tmp_path, {"images/a.png": None, **files}))


@pytest.fixture(scope="module")
def reused(tmp_path_factory):
    return tmp_path_factory.mktemp("set")


@given(st.sampled_from(["polygon", "polyline", "mask"]), st.text("0139.,;-e ", max_size=20))
def test_any_cvat_shape_is_read_or_refused(reused, tag, text):
    shape = f'<{tag} label="pit" points="{text}" rle="{text}" left="1" top="1" width="3" height="3"/>'
    try:
        sample = one_sample(reused, "annotations.xml", cvat(shape))
        boxes = sample.boxes
    except DatasetError:
        return
    assert sample.is_bad
    assert (boxes[:, 2:] > boxes[:, :2]).all()


def found(name):
    return load_labelled_set(shared(f"sets-as-found/{name}"))


@pytest.mark.parametrize(
    ("name", "clean", "pixels"),
    [
        ("cvat-brush", "polygons", 0),
        ("cvat-rotated", "corners", 0.01),
        ("cvat-xml", "polygons", 0.1),
        ("label-studio", "polygons", 0.1),
        ("moved-list-file", "polygons", 0.1),
        ("mask-pngs", "polygons", 1.6),
    ],
)
def test_real_sets_have_the_boxes_of_their_clean_form(name, clean, pixels):
    labelled, expected = found(name), content(found(clean))
    assert len(labelled.samples) == (1 if name == "moved-list-file" else 12)
    assert not any(sample.crowd.any() for sample in labelled.samples)
    for stem, labels in content(labelled).items():
        assert [each for each, _ in labels] == [
            each if labelled.has_classes else "defect" for each, _ in expected[stem]
        ]
        ours, theirs = (np.array(sorted(box for _, box in each)) for each in (labels, expected[stem]))
        assert np.abs(ours - theirs).max() <= pixels + 1e-4


def test_real_masks_are_no_frames():
    assert [frame.parent.name for frame in list_frames(shared("sets-as-found/mask-pngs"))] == ["images"] * 12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("obb", {"corners": (14, 0.732), "cvat-rotated": (14, 0.732)}),
        (
            "seg",
            {"polygons": (14, 0.475), "cvat-brush": (14, 0.475), "cvat-xml": (14, 0.482)}
            | {"label-studio": (14, 0.585), "moved-list-file": (1, 1)},
        ),
    ],
)
def test_real_sets_through_eval(kind, expected, tmp_path):
    pytest.importorskip("ultralytics")
    edgesdk.convert(shared(f"models/yolo11n-{kind}-magnetic-tile.pt"), bundle := tmp_path / "tiles.edge")
    for name, (boxes, map50) in expected.items():
        result = json.loads(run_cli("eval", bundle, shared(f"sets-as-found/{name}"), "--json").stdout)
        assert (result["boxes"], result["map50"]) == (boxes, pytest.approx(map50, abs=0.005)), name
