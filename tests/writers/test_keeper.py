"""The raw frames of rejected and uninspected parts, as a set under a size."""

import dataclasses
import json
import shutil
import threading

import numpy as np
import pytest

from edgesdk import Detector, FrameError
from edgesdk.datasets import load_labelled_set
from edgesdk.images import read_image
from edgesdk.shapes.masks import MaskCrop, as_column
from edgesdk.writers import Keeper, capped_folder, keeper
from tests.server.served import soon
from tests.support import COLOURS, patch_frame, plain_frame, run_cli

FRAME = patch_frame()


@pytest.fixture(scope="module")
def found():
    with Detector(COLOURS) as detector:
        return detector.predict(FRAME)


def files_in(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file())


def parts_in(folder):
    return [json.loads(file.read_text())["part"] for file in sorted(folder.glob("*.json"))]


def test_eval_reads_the_set_and_no_uninspected_frame_passes_for_a_good_one(tmp_path):
    pytest.importorskip("jinja2")
    with Detector(COLOURS) as detector, Keeper(tmp_path) as kept:
        for part, frame in enumerate([plain_frame(), *map(patch_frame, range(4))]):
            kept.add(frame, detector.predict(frame), part)
        for frame in (FRAME * 0, b"half a file", None):
            kept.add(frame, FrameError("Dark."))
    assert parts_in(tmp_path / "model/rejected") == list("1234")
    assert sorted(file.suffix for file in files_in(tmp_path / "model/uninspected")) == [".bin", ".png", ".txt", ".txt"]
    for folder in (tmp_path, tmp_path / "model/rejected"):
        assert [sample.is_bad for sample in load_labelled_set(folder).samples] == [True] * 4
    assert json.loads(run_cli("eval", COLOURS, tmp_path, "--json").stdout)["map50"] > 0.99
    for labels in tmp_path.rglob("*.json"):  # LabelMe opens the picture by this
        assert labels.with_name(json.loads(labels.read_text())["imagePath"]).is_file()


@pytest.mark.parametrize("color", ["bgr", "rgb"])
@pytest.mark.parametrize("frame", [FRAME, FRAME[..., 0], FRAME.astype(np.uint16) * 13], ids=["colour", "grey", "deep"])
def test_pixels_are_kept_as_they_were_when_they_were_added(tmp_path, found, frame, color):
    buffer = (frame[..., ::-1] if color == "rgb" and frame.ndim == 3 else frame).copy()
    with Keeper(tmp_path, color=color) as kept:
        kept.add(buffer, found)
        buffer[:] = 0
    np.testing.assert_array_equal(read_image(next(tmp_path.rglob("*.png"))).squeeze(), frame)


def test_masks_and_oriented_boxes_keep_their_outlines(tmp_path, found):
    two_parts, thin = np.zeros((2, 192, 256), bool)
    two_parts[10:30, 10:30] = two_parts[50:70, 50:70] = thin[100, 5:50] = True
    masks = dataclasses.replace(found[:2], mask_crops=as_column([MaskCrop.of(two_parts), MaskCrop.of(thin)]))
    with Keeper(tmp_path) as kept:
        kept.add(FRAME, masks)
        kept.add(FRAME, dataclasses.replace(found[:1], xywhr=np.float32([[100, 100, 60, 20, 0.5]])))
    assert [[len(label.outline) for label in each.labels] for each in load_labelled_set(tmp_path).samples] == [
        [2, 0],
        [1],
    ]


def test_the_oldest_go_first_across_restarts_and_only_untouched_files_of_its_own(tmp_path, found):
    def keep(parts):
        with Keeper(tmp_path, 1) as kept:
            for part in parts:
                kept.add(FRAME, found, part)

    keep(range(3))
    folder = tmp_path / "model/rejected"
    corrected = min(folder.glob("*.json"))
    corrected.write_text(corrected.read_text().replace('"red"', '"blue"'))
    (folder / "000000000-20200101-000000-00000000.png").write_bytes(b"a name like ours")
    (folder / "notes.txt").write_text("mine")
    copies = files_in(shutil.copytree(folder, tmp_path / "backup/rejected"))
    theirs = [corrected, corrected.with_suffix(".png"), *folder.glob("000000000-*"), folder / "notes.txt", *copies]
    keep(range(3, 30))
    assert all(file.exists() for file in theirs)
    first, *newest = parts_in(folder)
    assert (first, newest) == ("0", [str(part) for part in range(30 - len(newest), 30)])
    assert 0.8e6 < sum(file.stat().st_size for file in files_in(tmp_path) if file not in theirs) <= 1e6


def test_no_text_becomes_a_path(tmp_path, found):
    with Keeper(tmp_path / "a/b/keep") as kept:
        kept.add(FRAME, found, "../../<stem>\0", "../..")
    assert {file.parent for file in files_in(tmp_path)} == {tmp_path / "a/b/keep/_/rejected"}
    assert parts_in(tmp_path / "a/b/keep/_/rejected") == ["../../<stem>\0"]


def test_a_disk_that_hangs_holds_nobody_up_and_shows(tmp_path, found, monkeypatch):
    released, write = threading.Event(), capped_folder.write_atomically
    monkeypatch.setattr(capped_folder, "write_atomically", lambda *given: released.wait(30) and write(*given))
    monkeypatch.setattr(keeper, "_MOST_WAITING_BYTES", 2.5 * FRAME.nbytes)
    monkeypatch.setattr(keeper, "_SLOW_SECONDS", 0)
    with Keeper(tmp_path) as kept:
        kept.add(FRAME, found)
        soon(lambda: "is slow" in (kept.problem or ""))
        for _ in range(9):
            kept.add(FRAME, found)
        assert (kept.kept, kept.lost, "7 are lost" in kept.problem) == (0, 7, True)
        released.set()
    assert kept.kept == 3


def test_what_cannot_be_kept_is_counted_and_removes_nothing(tmp_path, found):
    with Keeper(tmp_path, 0.1) as kept:
        kept.add(plain_frame(), found)
        kept.add(FRAME.astype(float), FrameError("Floats."))
        kept.add(FRAME, found)
    assert (kept.kept, kept.lost, len(files_in(tmp_path)), "beyond the limit" in kept.problem) == (1, 2, 2, True)
