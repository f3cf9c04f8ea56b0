"""The writers, as a program uses them."""

import csv
import json

import cv2
import numpy as np
import pytest

from edgesdk import Detector, LostRows, OptionError
from edgesdk.images import write_image
from edgesdk.writers import frame_writer, strip_writer
from tests.streams.sources import write_video
from tests.support import COLOURS, patch_frame


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def write_all(detector, source, **outputs):
    with frame_writer(detector, source, **outputs) as write:
        for result in detector.stream(source, on_error="yield"):
            write(result)


@pytest.mark.parametrize("source", ["in", ["in/a.png", "./in/empty.png"]])
def test_image_files_name_their_outputs(default_detector, tmp_path, source):
    write_image(tmp_path / "in/a.png", patch_frame())
    (tmp_path / "in/empty.png").touch()
    found = default_detector.predict(patch_frame())
    write_all(default_detector, source, csv="t.csv", coco="c.json", yolo="labels", save="drawn", crops="crops")
    assert [row["status"] for row in table(tmp_path / "t.csv")] == ["found"] * len(found) + ["error"]
    assert {row["bundle_id"] for row in table(tmp_path / "t.csv")} == {default_detector.bundle_id}
    assert [each["file_name"] for each in json.loads((tmp_path / "c.json").read_text())["images"]] == ["a.png"]
    assert (tmp_path / "labels/a.txt").read_text() == found.to_yolo()
    assert np.array_equal(cv2.imread("drawn/a.png"), found.draw(patch_frame()))
    assert len(list((tmp_path / "crops/a.png-defects").iterdir())) == len(found)


def test_arrays_are_numbered_like_the_frames_of_a_camera(default_detector, tmp_path):
    write_all(default_detector, (patch_frame() for _ in range(3)), yolo="out", save="out")
    assert sorted(path.stem for path in (tmp_path / "out/stream-1-frames").iterdir()) == ["000000", "000001", "000002"]
    assert cv2.VideoCapture("out/stream-1.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 3


def test_a_video_gets_a_label_for_each_frame_and_is_not_taken_for_an_image(default_detector, tmp_path):
    write_video(tmp_path / "a.avi", 2)
    write_all(default_detector, "./a.avi", yolo="out")
    assert len(list((tmp_path / "out/a.avi-frames").iterdir())) == 2
    with frame_writer(default_detector, ["a.avi"], yolo="other") as write, pytest.raises(OptionError, match="same"):
        write(*list(default_detector.stream("a.avi"))[:1])


def test_inputs_and_earlier_results_are_safe(default_detector, tmp_path):
    write_image(tmp_path / "in/a.png", patch_frame())
    with pytest.raises(OptionError, match="overwrite the input"):
        write_all(default_detector, "in", save="in", overwrite=True)
    write_all(default_detector, "in", csv="t.csv")
    with pytest.raises(OptionError, match="exists"):
        write_all(default_detector, "in", csv="t.csv")
    write_all(default_detector, "in", csv="t.csv", overwrite=True)


def test_a_strip_has_its_gaps_and_ends_only_if_the_program_did_not_fail(tmp_path):
    chunks, height = [patch_frame(), LostRows(7), patch_frame()], len(patch_frame())
    with Detector(COLOURS, tile=True) as detector:
        with strip_writer(detector, csv="whole.csv", crops="crops") as write:
            for part in detector.strip(chunks):
                write(part)
        with pytest.raises(TimeoutError), strip_writer(detector, csv="cut.csv"):
            raise TimeoutError
    rows = table(tmp_path / "whole.csv")
    others = [(row["status"], int(row["y2"])) for row in rows if row["status"] != "found"]
    assert others == [("error", height + 7), ("end", 2 * height + 7)]
    assert 0 < len(rows) - 2 == len(list((tmp_path / "crops").iterdir()))
    assert not table(tmp_path / "cut.csv")
