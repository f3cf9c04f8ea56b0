"""Frames as callers really pass them."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from edgesdk import Detector, FrameError, OptionError
from edgesdk.images import list_images, read_image, write_image
from tests.support import COLOURS, patch_frame


@pytest.fixture(scope="module")
def detector():
    with Detector(COLOURS) as opened:
        yield opened


def test_every_form_of_a_colour_picture_gives_the_same_boxes(detector, tmp_path):
    frame = patch_frame()
    expected, rgb = detector.predict(frame), Image.fromarray(frame[..., ::-1])
    assert set(expected.class_name) == {"red", "green", "blue"}
    files = [tmp_path / name for name in ("钢板 1.png", "B.BMP", "c.tif")]
    for file in files:
        write_image(file, frame)
    rgb.convert("RGBA").save(tmp_path / "alpha.png")
    forms = [np.dstack([frame, frame[..., 0]]), rgb, rgb.convert("RGBA"), *files, str(tmp_path / "alpha.png")]
    assert detector.predict_batch(forms) == [expected] * len(forms)
    with Detector(COLOURS, color="rgb") as other:
        assert other.predict_batch([frame[..., ::-1], rgb, files[0]]) == [expected] * 3


def test_every_form_of_a_grey_picture_gives_the_same_boxes(detector, tmp_path):
    grey = patch_frame()[..., 0]
    write_image(tmp_path / "grey.png", grey)
    forms = [grey, grey[..., None], np.dstack([grey] * 3), Image.fromarray(grey), tmp_path / "grey.png"]
    first, *others = detector.predict_batch(forms, conf=0.0001)
    assert len(first) > 0
    assert others == [first] * 4


def test_a_palette_png(detector, tmp_path):
    picture = Image.fromarray(patch_frame()[..., ::-1]).quantize(16)
    picture.save(tmp_path / "palette.png")
    expected = detector.predict(picture.convert("RGB"))
    assert detector.predict_batch([picture, tmp_path / "palette.png"]) == [expected] * 2


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_deep_frames_need_their_bit_depth(detector, tmp_path, suffix):
    frame, file = patch_frame(), tmp_path / f"deep{suffix}"
    deep = frame.astype(np.uint16) << 4
    write_image(file, deep)
    with Detector(COLOURS, bit_depth=12) as twelve, Detector(COLOURS, bit_depth=10) as ten:
        assert twelve.predict_batch([deep, file, frame]) == [detector.predict(frame)] * 3
        assert twelve.predict(Image.fromarray(deep[..., 0]), conf=0) == detector.predict(frame[..., 0], conf=0)
        for wrong in (detector, ten):
            for form in (deep, file):
                with pytest.raises(FrameError, match="bit_depth"):
                    wrong.predict(form)


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_exif_rotation_gives_the_upright_frame(detector, tmp_path, orientation):
    upright, exif = patch_frame(), Image.Exif()
    exif[0x0112] = orientation
    stored = np.rot90(upright[..., ::-1], {3: 2, 6: 1, 8: 3}[orientation])
    Image.fromarray(stored).save(file := tmp_path / "photo.JPG", exif=exif, quality=100, subsampling=0)
    found = detector.predict(file)
    assert found.frame_size == (256, 192)
    assert found.draw(file).shape == upright.shape
    np.testing.assert_allclose(np.sort(found.xyxy, 0), np.sort(detector.predict(upright).xyxy, 0), atol=1)
    with Image.open(file) as opened:
        assert detector.predict(opened) == found


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (None, "None"),
        (np.zeros((48, 64, 3), np.float32), "float32"),
        (np.zeros((48, 64), np.int16), "int16"),
        (np.zeros((0, 64, 3), np.uint8), "empty"),
        (np.zeros((3, 48, 64), np.uint8), "channels-first"),
        (np.zeros((48, 64, 5), np.uint8), r"\(48, 64, 5\)"),
        (np.zeros((2, 48, 64, 3), np.uint8), "predict_batch"),
        ([[1, 2]], "list"),
        (Image.new("F", (64, 48)), "float32"),
    ],
)
def test_what_is_not_a_frame_is_named(detector, frame, words):
    with pytest.raises(FrameError, match=f"{words}.*HxWx3"):
        detector.predict(frame)


def test_a_portrait_frame_is_refused_with_the_way_out(detector):
    with pytest.raises(FrameError, match="--frame 192x256"):
        detector.predict(patch_frame(size=(192, 256)))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".webp"])
@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_a_truncated_file_is_an_error(tmp_path, suffix, share):
    encoded = cv2.imencode(suffix, patch_frame())[1].tobytes()
    (file := tmp_path / f"cut{suffix}").write_bytes(encoded[: int(len(encoded) * share)])
    with pytest.raises(FrameError, match="cut"):
        read_image(file)


def test_a_jpeg_whose_end_was_never_written_is_an_error(tmp_path):
    encoded = cv2.imencode(".jpg", patch_frame())[1].tobytes()
    half = len(encoded) // 2
    (file := tmp_path / "zeros.jpg").write_bytes(encoded[:half] + bytes(half))
    with pytest.raises(FrameError, match="truncated"):
        read_image(file)


def test_a_huge_header_is_refused_with_the_limit(detector, tmp_path):
    png = bytearray(cv2.imencode(".png", patch_frame())[1].tobytes())
    png[16:24] = struct.pack(">II", 100_000, 100_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "huge.png").write_bytes(png)
    for frame in (tmp_path / "huge.png", np.broadcast_to(np.uint8(0), (100_000, 100_000))):
        with pytest.raises(FrameError, match="1,073,741,824 pixels"):
            detector.predict(frame)


def test_a_folder_lists_only_its_images(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.JPG", "sub/b.tif", "Thumbs.db", "._a.JPG", "notes.txt"):
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / "a.JPG", tmp_path / "sub/b.tif"]


@pytest.mark.parametrize(
    "option",
    [
        {"conf": 25},
        {"conf": float("nan")},
        {"conf": [0.1, 0.2]},
        {"conf": {"pink": 0.1}},
        {"iou": -1},
        {"max_det": 0},
        {"nms": "quick"},
        {"color": "yuv"},
        {"bit_depth": 32},
        {"threads": 0},
        {"precision": "fp8"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(OptionError, match=next(iter(option))):
        Detector(COLOURS, **option)


def test_thresholds_by_call_and_by_class(detector):
    frame = patch_frame()
    everything = detector.predict(frame)
    assert detector.predict(frame, conf=np.float32(0.9)) == everything[everything.confidence > 0.9]
    without_red = everything[everything.class_name != "red"]
    assert detector.predict(frame, conf={"red": 1}) == detector.predict(frame, conf=[1, 0.25, 0.25]) == without_red
    assert len(detector.predict(frame, iou=0)) < len(everything) == len(detector.predict(frame))


def test_a_result_cut_by_max_det_says_so(detector):
    everything = detector.predict(patch_frame())
    for max_det, truncated in ((len(everything), False), (len(everything) - 1, True)):
        with Detector(COLOURS, max_det=max_det) as limited:
            found = limited.predict(patch_frame())
        assert (len(found), found.truncated) == (max_det, truncated)
        assert ("max_det" in repr(found)) == found.to_dict()["truncated"] == truncated
