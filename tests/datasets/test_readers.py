import json
import logging
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("yaml")

from edgesdk import DatasetError
from edgesdk.datasets import list_frames, load_labelled_set
from edgesdk.images import write_image
from tests.support import shared

YAML = "val: images/val\nnames: [pit, scratch]\n"
ROW = "1 0.25 0.5 0.3 0.4\n"
BOX = [20, 30, 80, 70]


def write(root, files):
    """A value of None stands for a 200x100 picture."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_image(path, np.zeros((100, 200), np.uint8))
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def yolo(root, rows=ROW, description=YAML):
    return write(root, {"data.yaml": description, "images/val/a.png": None, "labels/val/a.txt": rows})


def voc(*objects, size=(200, 100)):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    items = "".join(
        f"<object><name>{name}</name><difficult>1</difficult><bndbox>{corners.format(*box)}</bndbox></object>"
        for name, box in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>wrong</filename>{sides}{items}</annotation>"


def coco(file_name="a.png", **changes):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": file_name, "width": 200, "height": 100}],
            "categories": [{"id": 9, "name": "scratch"}, {"id": 3, "name": "pit"}],
            "annotations": [{"image_id": 7, "category_id": 9, "bbox": [20, 30, 60, 40], **changes}],
        }
    )


def content(labelled):
    return {
        sample.image.stem: [
            (labelled.names[class_id], box)
            for class_id, box in zip(sample.class_ids, sample.boxes.round(2).tolist(), strict=True)
        ]
        for sample in labelled.samples
    }


LAYOUTS = {
    "yolo": {"data.yaml": YAML, "images/val/a.png": None, "labels/val/a.txt": ROW},
    "yolo saved on Windows": {
        "steel.yml": "\ufeffval: images\\val\r\nnames:\r\n  1: scratch\r\n  0: pit\r\n",
        "images/val/a.PNG": None,
        "images/val/Thumbs.db": "x",
        "labels/val/a.txt": "\ufeff1.0\t0.25 0.5 0.3 0.4\r\n\r\n",
    },
    "yolo from Roboflow": {
        "data.yaml": "val: ../valid/images\nnc: 2\nnames: ['pit', 'scratch']\nroboflow: {version: 1}\n",
        "valid/images/a.png": None,
        "valid/labels/a.txt": ROW,
        "../valid/images/of-another-set.png": None,
    },
    "yolo with a path": {
        "data.yaml": f"path: inner\n{YAML}",
        "inner/images/val/a.png": None,
        "inner/labels/val/a.txt": ROW,
    },
    "yolo with its author's path": {
        "data.yaml": f"path: /gone\n{YAML}",
        "images/val/a.png": None,
        "labels/val/a.txt": ROW,
    },
    "yolo with a list": {
        "data.yaml": "val: [val.txt]\nnames: [pit, scratch]",
        "val.txt": "./钢 板/a.png\n",
        "钢 板/a.png": None,
        "钢 板/a.txt": ROW,
    },
    "yolo polygon, twice": {
        "data.yaml": YAML,
        "images/val/a.png": None,
        "labels/val/a.txt": "1 0.1 0.5 0.2 0.3 0.4 0.7\n" * 2,
    },
    "voc side by side, twice": {"a.xml": voc(("scratch", BOX), ("scratch", BOX)), "a.png": None},
    "voc with no size": {"a.xml": voc((" scratch ", BOX), size=(0, 0)), "a.png": None},
    "voc with lists": {
        "Annotations/a.xml": voc(("scratch", BOX)),
        "Annotations/b.xml": voc(("pit", BOX)),
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
        "SegmentationClass/a.png": None,
        "ImageSets/Main/val.txt": "a\r\n",
        "ImageSets/Main/train.txt": "b\n",
    },
    "voc with one stem in two splits": {
        "validation/annotations/a.xml": voc(("scratch", BOX)),
        "validation/images/a.png": None,
        "train/annotations/a.xml": voc(("pit", BOX)),
        "train/images/a.png": None,
    },
    "coco": {
        "annotations/instances_val2017.json": coco(),
        "annotations/instances_train2017.json": coco(category_id=3),
        "val2017/a.png": None,
    },
    "coco from Roboflow": {"valid/_annotations.coco.json": coco(), "valid/a.png": None},
    "coco with a BOM and a foreign path": {"result.json": "\ufeff" + coco("C:\\x\\a.png"), "images/a.png": None},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_box(layout, tmp_path, monkeypatch):
    root = write(tmp_path / "set", LAYOUTS[layout])
    assert content(load_labelled_set(root)) == {"a": [("scratch", BOX)]}
    monkeypatch.chdir(root)
    assert content(load_labelled_set(".")) == {"a": [("scratch", BOX)]}
    assert [frame.stem for frame in list_frames(root)] == ["a"]


@pytest.mark.parametrize(
    "files",
    [
        {
            **LAYOUTS["yolo"],
            "images/val/b.png": None,
            "images/val/c.png": None,
            "labels/val/b.txt": "",
            "labels/val/lost.txt": ROW,
        },
        {"a.xml": voc(("scratch", BOX)), "b.xml": "", "lost.xml": voc(), "a.png": None, "b.png": None, "c.png": None},
    ],
)
def test_missing_labels_are_background_and_missing_images_are_reported(files, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "edgesdk"):
        assert content(load_labelled_set(write(tmp_path, files))) == {"a": [("scratch", BOX)], "b": [], "c": []}
    assert "lost" in caplog.text
    assert "2 of 3 images have no boxes" in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 is not among the 2"),
        ("-1 0.5 0.5 0.1 0.1", "class -1"),
        ("0.5 0.5 0.5 0.1 0.1", "class 0.5"),
        ("0 50 50 10 10", "from 0 to 1"),
        ("0 nan 0.5 0.1 0.1", "from 0 to 1"),
        ("0 0.5 0.5 -0.1 0.1", "negative"),
        ("0 0,5 0,5 0,1 0,1", "expected"),
        ("0 0.5 0.5 0.1 0.1 0.93", "expected"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(row, message, tmp_path):
    with pytest.raises(DatasetError, match=rf"a\.txt, line 2: .*{message}"):
        load_labelled_set(yolo(tmp_path, ROW + row))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "val: images/val"}, "needs `names`"),
        ({"data.yaml": "val: x\nnames: {0: a, 2: b}"}, "no gaps"),
        ({"data.yaml": "val: x\nnames: [a, a]"}, "twice"),
        ({"data.yaml": f"{YAML}nc: 3"}, "nc: 3"),
        ({"data.yaml": "names: [a"}, "not valid YAML"),
        ({"data.yaml": f"{YAML}kpt_shape: [1, 2]"}, "pose set"),
        ({"data.yaml": ""}, "does not describe"),
        ({"data.yaml": YAML}, "which is not at"),
        ({"data.yaml": YAML, "images/val/x.txt": ""}, "Found no images"),
        ({"data.yaml": "train: x\nnames: [a]"}, "no 'val' split. It has: train"),
        ({"a.yaml": YAML, "b.yaml": YAML}, "Name one of them"),
        ({"a.png": None}, "not a labelled set"),
        ({"a.png": None, "a.xml": "<annotation><object>"}, "not valid XML"),
        ({"a.png": None, "a.xml": voc(("pit", ["x", 1, 2, 3]))}, "object 1"),
        ({"a.png": None, "a.xml": voc(("pit", BOX), size=(100, 200))}, "drawn on a picture"),
        ({"a.png": None, "a.xml": voc(("pit", [300, 10, 320, 20]))}, "outside the picture"),
        ({"a.png": None, "a.jpg": None, "a.xml": voc(("pit", BOX))}, "could belong to"),
        ({"a.png": None, "x.json": coco(category_id=1)}, r"annotations\[0\]: category 1"),
        ({"a.png": None, "x.json": coco(bbox=[1, 2])}, "bbox"),
        ({"a.png": None, "x.json": coco()[:-9]}, "not a COCO file"),
    ],
)
def test_mistakes_are_named(files, message, tmp_path):
    with pytest.raises(DatasetError, match=message):
        content(load_labelled_set(write(tmp_path, files)))


def test_names_stay_text(tmp_path):
    labelled = load_labelled_set(yolo(tmp_path, description="val: images/val\nnames: [no, 010, 1e3]"))
    assert labelled.names == ["no", "010", "1e3"]


def test_classes_are_matched_to_a_model_by_name(tmp_path):
    labelled = load_labelled_set(yolo(tmp_path, description="val: images/val\nnames: [unused, rolled-in_scale]"))
    assert labelled.in_order_of(["a", "b", "Rolled in scale"]).samples[0].class_ids.tolist() == [2]
    with pytest.raises(DatasetError, match=r"'unused', 'rolled-in_scale'.*'a', 'scale'"):
        labelled.in_order_of(["a", "scale"])


def test_coco_crowds_are_marked(tmp_path):
    root = write(tmp_path, {"x.json": coco(iscrowd=1.0), "a.png": None})
    assert load_labelled_set(root / "x.json").samples[0].crowd.tolist() == [True]


def test_frames_come_from_a_plain_folder_or_the_split_there_is(tmp_path):
    root = write(tmp_path / "plain", {"b.png": None, "sub/a.png": None, "camera.json": "{}", "camera.xml": "<camera/>"})
    assert list_frames(root) == [root / "b.png", root / "sub" / "a.png"]
    assert [frame.name for frame in list_frames(yolo(tmp_path / "set"), "train")] == ["a.png"]
    for path in (tmp_path / "nowhere", root / "camera.xml"):
        with pytest.raises(DatasetError, match="folder of frames"):
            list_frames(path)


@pytest.fixture(scope="module")
def reused(tmp_path_factory):
    return yolo(tmp_path_factory.mktemp("set"))


@given(st.integers(0, 198), st.integers(0, 98), st.integers(1, 250), st.integers(1, 120))
def test_any_box_survives_normalising_and_is_clipped(reused, left, top, width, height):
    width, height = min(width, 250 - left), min(height, 120 - top)
    row = f"0 {(left + width / 2) / 200:.6f} {(top + height / 2) / 100:.6f} {width / 200:.6f} {height / 100:.6f}"
    (box,) = load_labelled_set(write(reused, {"labels/val/a.txt": row})).samples[0].boxes
    assert box == pytest.approx([left, top, min(left + width, 200), min(top + height, 100)], abs=1e-3)


@given(st.binary(max_size=30) | st.text("01. -e\n", max_size=30))
def test_any_label_file_is_read_or_refused(reused, rows):
    try:
        boxes = load_labelled_set(write(reused, {"labels/val/a.txt": rows})).samples[0].boxes
    except DatasetError:
        return
    assert (boxes[:, 2:] > boxes[:, :2]).all()


def test_neu_det_reads_the_same_from_voc_and_yolo():
    from_yolo, from_voc = (content(load_labelled_set(shared(Path("neu-det", part)))) for part in ("data.yaml", "voc"))
    assert len(from_yolo) == 270
    assert from_voc == from_yolo


def test_gc10_frames_pair_with_their_xml():
    samples = load_labelled_set(shared("gc10-det")).samples
    assert [(sample.size, len(sample.boxes) > 0) for sample in samples] == [((2048, 1000), True)] * 10


@pytest.mark.parametrize(
    "description",
    [
        "train: /content/datasets/steel/images/train\nval: /content/datasets/steel/images/val\n",
        "train: D:\\work\\钢\\images\\train\nval: D:\\work\\钢\\images\\val\\\n",
        "path: /content/datasets\nval: steel/images/val\n",
        "path: C:/datasets/steel/images\ntrain: train\nval: val\n",
        "val: /content/steel/val.txt\n",
    ],
)
def test_paths_of_the_machine_that_trained_it(tmp_path, description):
    clean = content(load_labelled_set(yolo(tmp_path / "clean")))
    write(tmp_path / "moved", {"images/train/a.png": None, "val.txt": "C:\\steel\\images\\val\\a.png\n"})
    moved = yolo(tmp_path / "moved", description=f"{description}names: [pit, scratch]")
    assert content(load_labelled_set(moved)) == clean


def test_a_folder_that_may_be_either_split_is_not_guessed(tmp_path):
    yolo(tmp_path, description="train: /content/train/images\nval: /content/valid/images\nnames: [pit, scratch]")
    with pytest.raises(DatasetError, match="Correct the path"):
        load_labelled_set(tmp_path)


def labelme(*shapes):
    keys = ("label", "shape_type", "points", "group_id")
    shapes = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return json.dumps({"shapes": shapes, "imagePath": "..\\wrong.jpg", "imageWidth": 200, "imageHeight": 100})


@pytest.mark.parametrize(
    ("shapes", "box"),
    [
        ([("scratch", "rectangle", [[80, 30], [20, 70]])], BOX),
        ([("scratch", "polygon", [[20, 50], [50, 30], [80, 70]]), ("__ignore__", "line", [[0, 0], [9, 9]])], BOX),
        ([("scratch", "line", [[20, 30], [30, 40]], 0), ("scratch ", "linestrip", [[70, 60], [80, 70]], 0)], BOX),
        ([("scratch", "circle", [[50, 50], [62, 66]]), ("scratch", "point", [[5, 5]])], [30, 30, 70, 70]),
    ],
)
def test_labelme(tmp_path, shapes, box):
    files = {"val/a.png": None, "val/a.json": labelme(*shapes), "val/clean.png": None, "notes.json": "{}"}
    files |= {"train/b.png": None, "train/b.json": labelme(("pit", "rectangle", [[1, 1], [9, 9]]))}
    labelled = load_labelled_set(write(tmp_path, files))
    assert labelled.names == ["pit", "scratch"]
    assert [(each.class_ids.tolist(), each.boxes.tolist()) for each in labelled.samples] == [([1], [box]), ([], [])]


@pytest.mark.parametrize("damaged", ["", labelme()[:30], labelme(("pit", "polygon", []))])
def test_a_damaged_labelme_file_is_not_a_clean_part(tmp_path, damaged):
    write(tmp_path, {"a.png": None, "a.json": labelme(), "b.png": None, "b.json": damaged})
    with pytest.raises(DatasetError, match=r"b\.json is not a LabelMe file"):
        load_labelled_set(tmp_path)
