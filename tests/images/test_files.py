"""Image files as they are found: damaged, with several pages, and in untidy folders."""

import io
import os
import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile

from edgesdk import DatasetError, FrameError
from edgesdk.images import list_images, read_image, write_image
from tests.support import COLOURS, patch_frame, plain_frame, run_cli, shared

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF data", "ignore:Truncated File Read")
CLEAN = plain_frame()


def encoded(pages, kind, **options):
    first, *rest = (Image.fromarray(page if page.ndim == 2 else page[..., ::-1]) for page in pages)
    first.save(file := io.BytesIO(), kind, **options, **({"save_all": True, "append_images": rest} if rest else {}))
    return file.getvalue()


def saved(path, content):
    path.write_bytes(content)
    return path


def with_hole(content):
    half = len(content) // 2
    return content[:half] + bytes(3000) + content[half + 3000 :]


JPEG = encoded([patch_frame()], "JPEG", quality=95)
DAMAGED = {
    "cut-and-closed.jpg": JPEG[: len(JPEG) // 2] + b"\xff\xd9",
    "cut-then-another.jpg": JPEG[: len(JPEG) // 2] + JPEG,
    "zeros-and-closed.jpg": JPEG[: len(JPEG) // 2] + bytes(3 * len(JPEG)) + b"\xff\xd9",
    "hole.jpg": with_hole(JPEG),
    "hole.png": with_hole(encoded([patch_frame()], "PNG")),
    "cut.jp2": encoded([patch_frame()], "JPEG2000")[:-3000],
    "cut-raw.tif": encoded([patch_frame()], "TIFF")[:-3000],
    "second-page-missing.tif": encoded([CLEAN, patch_frame()], "TIFF")[: CLEAN.size + 150],
    **{
        f"hole-{kind}.tif": with_hole(encoded([patch_frame()], "TIFF", compression=kind))
        for kind in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    },
    **{
        f"hole-16-bits-{number}-{pixels.ndim}.tif": with_hole(
            cv2.imencode(".tif", pixels.astype(np.uint16) * 257, [cv2.IMWRITE_TIFF_COMPRESSION, number])[1].tobytes()
        )
        for number in (5, 8)
        for pixels in (patch_frame(), patch_frame()[..., 0])
    },
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_raises(tmp_path, name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as many training scripts leave it
    with pytest.raises(FrameError, match=f"{name}.*truncated"):
        read_image(saved(tmp_path / name, DAMAGED[name]))


def test_a_damaged_jpeg_that_pillow_has_only_opened_raises(tmp_path, default_detector):
    with Image.open(saved(tmp_path / "a.jpg", DAMAGED["cut-and-closed.jpg"])) as image, pytest.raises(FrameError):
        default_detector.predict(image)


@pytest.mark.parametrize(
    "name", ["cut-then-another.jpg", "hole-lzw.tif", "defects-in-frame-2.png", "defects-on-page-2.tif"]
)
def test_real_faults_raise(default_detector, name):
    with pytest.raises(FrameError, match=name):
        default_detector.predict(shared(f"faults/{name}"))


GOOD = {
    "progressive.jpg": encoded([patch_frame()], "JPEG", progressive=True),
    "grey.jpg": encoded([patch_frame()[..., 0]], "JPEG"),
    "restarts.jpg": cv2.imencode(".jpg", patch_frame(), [cv2.IMWRITE_JPEG_RST_INTERVAL, 4])[1].tobytes(),
    "440.jpg": cv2.imencode(".jpg", patch_frame(), [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, 0x121111])[1].tobytes(),
    "411.jpg": cv2.imencode(".jpg", patch_frame(), [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, 0x411111])[1].tobytes(),
    "padded-by-a-usb-camera.jpg": JPEG[:-2] + bytes(37) + JPEG[-2:],
    "with-a-trailer.jpg": JPEG + b"a phone's video" * 99,
    "with-a-preview.jpg": encoded([patch_frame(), CLEAN], "MPO"),
    "lossless.jp2": encoded([patch_frame()], "JPEG2000"),
    "big.tif": encoded([patch_frame()], "TIFF", big_tiff=True),
    "bilevel.tif": encoded([patch_frame()[..., 0] > 110], "TIFF", compression="group4"),
    **{f"{kind}.tif": encoded([patch_frame()], "TIFF", compression=kind) for kind in ("tiff_lzw", "packbits", "jpeg")},
    **{
        f"turned-{turn}.{kind}": encoded([patch_frame()], kind, exif=exif.tobytes(), compression="tiff_lzw")
        for kind in ("jpeg", "tiff")
        for turn in range(1, 9)
        for exif in [Image.Exif()]
        if not exif.update({0x0112: turn})
    },
    **{
        f"deep{suffix}": cv2.imencode(suffix, patch_frame().astype(np.uint16) << 4)[1].tobytes()
        for suffix in (".png", ".tif", ".ppm")
    },
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_file_gives_opencvs_pixels(tmp_path, name):
    expected = cv2.imdecode(np.frombuffer(GOOD[name], np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    actual = read_image(saved(tmp_path / name, GOOD[name]))
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert actual.flags.writeable


def test_a_tiff_beyond_pillows_own_limit_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(read_image(saved(tmp_path / "a.tif", GOOD["tiff_lzw.tif"])), patch_frame())


@pytest.mark.parametrize(
    ("kind", "options"),
    [("tiff", {}), ("tiff", {"compression": "tiff_lzw"}), ("png", {}), ("webp", {"lossless": True})],
)
def test_predict_refuses_several_pages_and_a_stream_inspects_each(tmp_path, default_detector, kind, options):
    pages = [CLEAN, patch_frame(1), patch_frame(2)]
    file = saved(tmp_path / f"pages.{kind}", encoded(pages, kind, **options))
    write_image(tmp_path / "single.png", CLEAN)
    with pytest.raises(FrameError, match="3 pages"):
        default_detector.predict(file)
    results = list(default_detector.stream(tmp_path))
    assert [(result.index, result.page) for result in results] == [(0, 0), (1, 1), (2, 2), (3, None)]
    assert [result.detections for result in results] == default_detector.predict_batch([*pages, CLEAN])

    printed = run_cli("predict", COLOURS, file, "--yolo", tmp_path / "out", "--save", tmp_path / "out").stdout
    assert ["nothing found" in line for line in printed.splitlines()] == [True, False, False]
    assert f"{file} page 2" in printed
    assert len(list((tmp_path / "out" / f"{file.name}-frames").iterdir())) == 6


def test_a_damaged_page_does_not_hide_the_next(tmp_path, default_detector):
    content = with_hole(encoded([patch_frame(seed) for seed in range(3)], "TIFF", compression="tiff_lzw"))
    results = default_detector.stream(saved(tmp_path / "a.tif", content), on_error="yield")
    assert [result.error is None for result in results] == [True, False, True]


def test_a_tiffs_thumbnail_is_no_page(tmp_path):
    content = encoded([patch_frame(), CLEAN[::8, ::8]], "TIFF", tiffinfo={254: 0})
    before, tag, after = content.rpartition(struct.pack("<HHII", 254, 4, 1, 0))
    file = saved(tmp_path / "a.tif", before + tag[:-4] + struct.pack("<I", 1) + after)
    np.testing.assert_array_equal(read_image(file), patch_frame())


@pytest.mark.skipif(sys.platform != "linux", reason="limits memory")
def test_a_huge_file_is_refused_from_its_header(tmp_path):
    bmp = bytearray(encoded([CLEAN], "BMP"))
    bmp[18:26] = struct.pack("<ii", 40_000, 40_000)
    os.truncate(saved(tmp_path / "huge.bmp", bmp), 3 * 40_000**2)
    command = ["prlimit", f"--data={2 << 30}", sys.executable, "-m", "edgesdk", "predict", COLOURS, tmp_path]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert ("40000x40000 is beyond" in errors, "Traceback" in errors) == (True, False)


@pytest.mark.skipif(sys.platform == "win32", reason="makes links")
def test_nothing_in_a_folder_is_skipped_in_silence(tmp_path, monkeypatch, default_detector):
    folder = tmp_path / "frames"
    write_image(tmp_path / "elsewhere" / "a.png", patch_frame())
    write_image(folder / "locked" / "b.png", patch_frame())
    for suffix, kind in {"pnm": "PPM", "jpe": "JPEG", "jfif": "JPEG", "jp2": "JPEG2000", "dib": "BMP"}.items():
        saved(folder / f"c.{suffix}", encoded([patch_frame()], kind))
    for name in ("notes.txt", "photo.heic", "._c.jpe"):
        (folder / name).touch()
    for name, target in {"linked": tmp_path / "elsewhere", "loop": folder, "unmounted": tmp_path / "gone"}.items():
        (folder / name).symlink_to(target)
    scandir = os.scandir

    def as_another_user(path):  # root may read any folder
        if os.fspath(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", as_another_user)
    errors = run_cli("predict", COLOURS, folder, status=1).stderr
    assert all(word in errors for word in ("6 inspected, 2 failed, 3 ignored", "locked", "unmounted", "photo.heic"))
    assert sum(bool(result.error) for result in default_detector.stream(folder, on_error="yield")) == 2
    with pytest.raises(DatasetError, match="locked"):
        list_images(folder)
