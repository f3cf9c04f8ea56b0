"""Sets of masks, and of folders of good and bad parts."""

import logging
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgesdk import DatasetError
from edgesdk.datasets import list_frames, load_labelled_set
from edgesdk.datasets.mask_images import regions
from edgesdk.datasets.samples import as_one_class
from tests.support import shared

PHOTO = np.random.default_rng(0).integers(60, 200, (60, 90), np.uint8)
FIRST, SECOND = [11, 9, 30, 21], [50, 35, 77, 52]


def mask(first=255, second=255, background=0, dtype=np.uint8):
    pixels = np.full((60, 90, *np.shape(first)), background, dtype)
    for (left, top, right, bottom), value in ((FIRST, first), (SECOND, second)):
        pixels[top:bottom, left:right] = value
    return pixels


def with_palette(numbers, colours):
    image = Image.fromarray(numbers).convert("P")
    image.putpalette(colours)
    return image


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return root


def labels(labelled):
    return [
        [(labelled.names[label.class_id], list(label.xyxy)) for label in sample.labels] for sample in labelled.samples
    ]


@pytest.mark.parametrize(
    ("frame", "its_mask"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("a.png", "ground_truth/a.png"),
        ("img/a.png", "labels/a.png"),
        ("Images/a.JPG", "GT/a_GT.png"),
        ("a.png", "a_mask.png"),
        ("a.png", "mask_a.png"),
        ("a.png", "a_GT.png"),
        ("a_img.png", "a_mask.png"),
        ("kos01/Part0.jpg", "kos01/Part0_label.bmp"),
        ("part7/image.png", "part7/mask.png"),
        ("MT_Crack/Imgs/a.jpg", "MT_Crack/Imgs/a.png"),
        ("images/a.jpg", "masks/a.jpg.png"),
        ("Test/a.PNG", "Test/Label/a_label.PNG"),
        ("val_images/a.jpg", "val_masks/a.gif"),
        ("val/a.png", "valannot/a.png"),
        ("test_img/a.jpg", "test_lab/a.png"),
        ("line2/left/a.jpg", "left_masks/left/a.png"),
        ("img_dir/val/a.jpg", "ann_dir/val/a.png"),
    ],
)
def test_a_mask_labels_its_frame_and_is_never_a_frame(frame, its_mask, tmp_path):
    labelled = load_labelled_set(write(tmp_path, {frame: PHOTO, its_mask: mask()}))
    assert labels(labelled) == [[("defect", FIRST), ("defect", SECOND)]]
    assert not labelled.has_classes
    assert list_frames(tmp_path) == [tmp_path / frame]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.png", mask(1, 1)),
        ("a.png", mask(1, 2)),
        ("a.png", mask(85, 255)),
        ("a.png", mask() > 0),
        ("a.png", mask(1, 40000, dtype=np.uint16)),
        ("a.png", mask((0, 0, 128), (0, 255, 0))),
        ("a.png", mask((0, 0, 0, 255), (0, 0, 0, 255), 0)),
        ("a.png", mask((255, 0, 0, 255), (255, 0, 0, 255), (255, 255, 255, 0))),
        ("a.png", with_palette(mask(1, 2), [0, 0, 0, 128, 0, 0, 0, 128, 0])),
        ("a.png", with_palette(mask(1, 1), [68, 1, 84, 250, 230, 30])),
        ("a.png", with_palette(mask(0, 0, 1), [255, 255, 255, 0, 0, 0])),
        ("a.png", np.maximum(mask(), cv2.dilate(mask(64, 64), None))),
        ("a.jpg", mask()),
        ("a.jpg", mask(90, 255)),
        ("a.png", cv2.imdecode(cv2.imencode(".jpg", mask(), [cv2.IMWRITE_JPEG_QUALITY, 60])[1], 0)),
    ],
)
def test_every_kind_of_mask_gives_the_same_defects(name, content, tmp_path):
    labelled = load_labelled_set(write(tmp_path, {"images/a.png": PHOTO, f"masks/{name}": content}))
    assert labels(labelled) == [[("defect", FIRST), ("defect", SECOND)]]
    assert [label.outline.area for label in labelled.samples[0].labels] == [19 * 12, 27 * 17]


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "pit\ncrack\n", "masks/a.png": mask(2, 1)},
        {"class_names.txt": "_background_\npit\ncrack", "masks/a.png": with_palette(mask(2, 1), [0] * 3 + [9] * 6)},
        {"_classes.csv": "Pixel Value, Class\n0, background\n1, pit\n2, crack", "masks/a.png": mask(2, 1)},
        {
            "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\npit:9,0,200::\ncrack:200,0,9::\n",
            "SegmentationClass/a.png": mask((200, 0, 9), (9, 0, 200)),
            "SegmentationObject/a.png": mask(1, 2),
        },
    ],
)
def test_a_file_of_classes_names_the_values(files, tmp_path):
    labelled = load_labelled_set(write(tmp_path, {"images/a.png": PHOTO, **files}))
    assert (labelled.names, labelled.has_classes) == (["pit", "crack"], True)
    assert sorted(labels(labelled)[0]) == [("crack", FIRST), ("pit", SECOND)]


def test_a_frame_may_have_numbered_masks(tmp_path):
    files = {"a.png": PHOTO, "a_mask1.png": mask(255, 0), "a_mask2.png": mask(0, 255)}
    assert labels(load_labelled_set(write(tmp_path, files))) == [[("defect", FIRST), ("defect", SECOND)]]


def test_lists_beside_the_folders_give_the_splits(tmp_path):
    files = {
        f"{folder}/{stem}.png": PHOTO if folder == "images" else mask()
        for folder in ("images", "masks")
        for stem in "abc"
    }
    write(tmp_path, files | {"train.txt": "a\n", "val.txt": "/old/images/b.png /old/masks/b.png\r\nc.png\n"})
    assert [frame.stem for frame in list_frames(tmp_path)] == ["b", "c"]
    with pytest.raises(DatasetError, match="Found no images"):
        load_labelled_set(write(tmp_path, {"val.txt": ""}))


def test_the_magnetic_tiles_as_their_authors_lay_them_out(tmp_path):
    files = {"MT_Crack/Imgs/a.png": mask(255, 0), "MT_Free/Imgs/b.png": mask(0, 0), "MT_Uneven/Imgs/c.png": mask(0, 0)}
    files |= {name.replace("png", "jpg"): PHOTO for name in files} | {"figure.png": mask(), "figure.jpg": mask()}
    labelled = load_labelled_set(write(tmp_path, files))
    assert labels(labelled) == [[("Crack", FIRST)], [], []]
    assert [sample.is_bad for sample in labelled.samples] == [True, False, True]


def test_what_is_left_out_is_counted_aloud(tmp_path, caplog):
    files = {"images/a.png": PHOTO, "masks/a.png": mask(1, 255), "masks/lost.png": mask(), "new/b.png": PHOTO}
    assert labels(load_labelled_set(write(tmp_path, files))) == [[("defect", FIRST)]]
    for words in ("255 beside class numbers", "lost.png", "b.png"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"masks/a.png": PHOTO}, "looks like a photograph"),
        ({"masks/seg7.png": mask()}, "no image has its name"),
        ({"targets/a.png": mask()}, "put the masks in a folder named `masks`"),
        ({"images/a_target.png": mask()}, "looks like a mask of"),
        ({"masks/a.png": mask(0, 0, 255)}, "background of 0"),
        ({"masks/a.jpg": mask(1, 2)}, "JPEG does not keep"),
        ({"masks/a.png": mask(), "gt/a.png": mask()}, "two masks"),
        ({"masks/a.png": mask()[:55]}, "drawn on a picture"),
        ({"masks/a.png": mask(1, 2), "classes.txt": "steel\npit\ncrack"}, "the value 0 or 1"),
        ({"masks/a.png": mask(1, 3), "classes.txt": "pit\ncrack"}, "the value 3"),
        ({"masks/a.png": mask(), "images/b.png": PHOTO, "masks/b.png": "cut"}, "b.png cannot be read"),
        ({"good/b.png": PHOTO, "good/b_mask.png": mask()}, "folder of good parts"),
        ({"x/b.png": PHOTO, "y/b.png": PHOTO, "masks/b.png": mask()}, "could belong to"),
    ],
)
def test_what_is_ambiguous_is_named(files, message, tmp_path):
    with pytest.raises(DatasetError, match=message):
        [sample.boxes for sample in load_labelled_set(write(tmp_path, {"images/a.png": PHOTO, **files})).samples]


@pytest.mark.parametrize(
    "files",
    [
        {"a.jpg": PHOTO, "a.png": PHOTO},
        {"a.jpg": mask(), "a.png": mask()},
        {"1_label.png": PHOTO, "1_cap.png": PHOTO},
        {"labels/1.png": PHOTO, "caps/2.png": PHOTO},
        {"good/1.png": PHOTO, "2.png": PHOTO},
    ],
)
def test_frames_that_are_only_named_like_masks_stay_frames(files, tmp_path):
    assert list_frames(write(tmp_path, files)) == sorted(tmp_path / name for name in files)


def test_masks_in_a_set_of_another_format_are_no_frames(tmp_path):
    pytest.importorskip("yaml")
    files = {"data.yaml": "val: val\nnames: [pit]", "val/a.png": PHOTO, "val/a_mask.png": mask(), "val/a.txt": ""}
    assert list_frames(write(tmp_path, files)) == [tmp_path / "val" / "a.png"]


def test_the_mvtec_layout(tmp_path, caplog):
    frames = ["train/good/000.png", "test/crack/000.png", "test/crack/001.png", "test/good/000.png", "test/pit/000.png"]
    masks = {"ground_truth/crack/000_mask.png": mask(255, 0), "ground_truth/pit/000_mask.png": mask(0, 255)}
    write(tmp_path, dict.fromkeys(frames, PHOTO) | masks)
    with caplog.at_level(logging.INFO, "edgesdk"):
        labelled = load_labelled_set(tmp_path)
    assert "Of bad parts: crack, pit" in caplog.text
    assert (labelled.split, labelled.has_classes) == ("test", True)
    assert labels(labelled) == [[("crack", FIRST)], [], [], [("pit", SECOND)]]
    assert [sample.is_bad for sample in labelled.samples] == [True, True, False, True]
    assert list_frames(tmp_path) == [tmp_path / frames[0]]

    assert labelled.in_order_of(["Pit", "crack"]).has_classes
    assert not labelled.in_order_of(["anomaly"]).has_classes
    with pytest.raises(DatasetError, match="no class 'pit'"):
        labelled.in_order_of(["crack"])

    shutil.rmtree(tmp_path / "ground_truth")
    labelled = load_labelled_set(tmp_path)
    for each in (labelled, labelled.in_order_of(["anomaly"]), as_one_class(labelled, ["anomaly"])):
        assert [sample.is_bad for sample in each.samples] == [True, True, False, True]
        assert (each.split, each.has_classes, each.has_boxes) == ("test", False, False)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("OK", "NOK"),
        ("0_good", "not good"),
        ("Images/Normal", "Images/Anomaly"),
        ("ok_front", "def_front"),
        ("good", "torn_label"),
        ("good", "solder_mask"),
    ],
)
def test_other_names_for_good_and_bad(good, bad, tmp_path):
    samples = load_labelled_set(write(tmp_path, {f"{good}/a.png": PHOTO, f"{bad}/a.png": PHOTO})).samples
    assert {sample.image.parent: sample.is_bad for sample in samples} == {tmp_path / good: False, tmp_path / bad: True}


@given(st.lists(st.booleans(), min_size=42, max_size=42))
def test_the_regions_of_a_mask_hold_each_pixel_once(values):
    pixels, counts = np.reshape(values, (6, 7)), np.zeros((6, 7), int)
    for region in regions(pixels):
        counts[region.place] += region.pixels
    assert (counts == pixels).all()


@pytest.mark.parametrize(("name", "train", "good", "bad"), [("bottle", 209, 20, 63), ("commutators", 140, 97, 35)])
def test_real_sets_in_the_mvtec_layout(name, train, good, bad):
    samples = load_labelled_set(shared(name)).samples
    assert [sum(not each.is_bad for each in samples), sum(bool(each.labels) for each in samples)] == [good, bad]
    assert [frame.parent.name for frame in list_frames(shared(name))] == ["good"] * train
