import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import Detector, ExposureError, OptionError, demo
from edgesdk.bundle import read_bundle
from edgesdk.images import list_images, read_image, write_image
from edgesdk.images.exposure import Exposure, check_picture, measure, measure_exposure, packed_limits
from edgesdk.images.frame import as_frame
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS, run_cli, shared


def steel(seed, **options):
    return steel_strip(256, 192, seed=seed, **options).image


@pytest.fixture(scope="module")
def checking():
    exposure = measure_exposure((as_frame(steel(seed)), 0.5) for seed in range(32))
    with Detector(read_bundle(COLOURS).with_manifest(exposure=exposure), bit_depth=12) as detector:
        yield detector


def test_ordinary_frames_pass_at_any_depth(checking):
    frames = [steel(seed, defects=seed % 3) for seed in range(100, 130)]
    assert len(checking.predict_batch([*frames, frames[0].astype(np.uint16) << 4, np.dstack([frames[0]] * 4)])) == 32


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (steel(1) // 8, "too dark"),
        (np.maximum(steel(1), 250), "too bright"),
        (np.full((192, 256), 128, np.uint8), "too flat"),
        (np.random.default_rng(0).integers(0, 256, (192, 256, 3), np.uint8), "too noisy"),
        (cv2.GaussianBlur(steel(1), (0, 0), 4), "out of focus"),
        (np.vstack([steel(1)[:150], np.zeros((42, 256), np.uint8)]), "lost rows"),
        (np.where(np.arange(192)[:, None] % 16 < 4, np.uint8(128), steel(1)), "lost rows"),
        (np.hstack([steel(1)[:, :128], steel(1)[:, 128:] // 5]), "dark on one side"),
    ],
    ids=["dead lamp", "glare", "covered lens", "noise", "blur", "lost end", "lost packets", "half a lamp"],
)
def test_a_frame_far_outside_is_refused(checking, frame, words):
    with Detector(checking.bundle, tile=True, tile_scale=0.5) as tiled, pytest.raises(ExposureError, match=words):
        tiled.predict(frame)
    assert words in str(next(checking.strip([frame])).error)
    with pytest.raises(ExposureError, match=words):
        checking.predict(frame)
    with pytest.raises(ExposureError, match=words):
        list(checking.stream([frame]))


@pytest.mark.parametrize("shape", [(1, 1), (4, 8192), (130, 3)])
def test_any_shape_is_measured(shape):
    exposure = measure_exposure([(as_frame(np.full(shape, 77, np.uint8)), 1)])
    assert (exposure.brightness, exposure.contrast) == ((77, 77), (0, 0))


@pytest.mark.parametrize("tile", [False, True])
def test_only_the_region_is_judged(checking, tile):
    lit_region, dark_region = np.zeros((192, 256), np.uint8), steel(1)
    lit_region[40:120, 40:140], dark_region[40:120, 40:140] = dark_region[40:120, 40:140], 0
    with Detector(checking.bundle, roi=(40, 40, 140, 120), tile=tile) as detector:
        assert not detector.predict(lit_region)
        assert [part.error for part in detector.strip([lit_region[40:120]])] == [None]
        with pytest.raises(ExposureError, match="too dark"):
            detector.predict(dark_region)


@pytest.mark.parametrize("value", [0, 9, 128, 255, (20, 20, 240)])
def test_a_bundle_that_knows_no_frames_refuses_a_blank_one_but_not_a_lone_defect(default_detector, value):
    frame = np.full((192, 256, 3), value, np.uint8)
    with pytest.raises(ExposureError):
        default_detector.predict(frame)
    frame[0, 0] = 77  # which the grid of samples does not meet
    assert default_detector.predict(frame).frame_size == (256, 192)


def test_a_bundle_of_an_earlier_format_refuses_noise_and_lost_rows():
    known = Exposure((91, 160), (4, 15))
    with Detector(read_bundle(COLOURS).with_manifest(exposure=known)) as detector:
        for frame in (
            np.random.default_rng(0).integers(0, 256, (192, 256), np.uint8),
            steel(1) * (np.arange(192) < 99)[:, None],
        ):
            with pytest.raises(ExposureError, match=r"noisy|lost rows"):
                detector.predict(frame)


def test_the_full_check_needs_frames():
    with pytest.raises(OptionError, match="--data"):
        Detector(read_bundle(COLOURS).with_manifest(exposure=measure_exposure([])), check_exposure=True)


def test_the_check_can_be_turned_off():
    black = np.zeros((320, 640), np.uint8)
    with Detector(demo.BUNDLE) as default, Detector(demo.BUNDLE, check_exposure=False) as unchecked:
        assert len(unchecked.predict(black)) == 0
        with pytest.raises(ExposureError, match="check_exposure=False"):
            default.predict(black)


def test_text_on_a_black_frame_does_not_hide_it(checking):
    frame = np.zeros((192, 256), np.uint8)
    frame[:4, :60] = 255
    with pytest.raises(ExposureError, match="too dark"):
        checking.predict(frame)


@given(st.integers(0, 999), st.integers(1, 64), st.integers(1, 64), st.sampled_from([1, 3, 4]), st.integers(8, 16))
def test_the_figures_are_numpys(seed, height, width, channels, depth):
    pixels = np.random.default_rng(seed).integers(0, 2**depth, (height, width, channels), np.uint16)[::-1, ::-1]
    grey = (pixels[..., :3] >> (depth - 8)).mean(axis=2)
    green = (pixels[..., min(channels - 1, 1)] >> (depth - 8)).astype(float)
    around = np.pad(green, 1, "edge")
    second = [2 * green - around[1:-1, :-2] - around[1:-1, 2:], 2 * green - around[:-2, 1:-1] - around[2:, 1:-1]]
    figures = measure(as_frame(pixels, bit_depth=depth), 1)
    assert (figures.brightness, figures.contrast, figures.sharpness, figures.roughness) == pytest.approx(
        (grey.mean(), grey.std(), np.sqrt(np.square(second).mean()), np.abs(green - around[1:-1, 2:]).mean())
    )


def checked_like(pictures, imgsz):
    """The check of a bundle that was converted with these frames."""
    known = measure_exposure((as_frame(each), imgsz / max(each.shape)) for each in pictures)

    def passes(pixels):
        region, scale = as_frame(pixels, bit_depth=16), imgsz / max(pixels.shape)
        try:
            check_picture(region, scale, packed_limits(known))
        except ExposureError:
            return False
        return True

    return passes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "imgsz"),
    [("neu-det", 224), ("magnetic-tile", 256), ("bottle", 256), ("coco", 416)]
    + [(name, 640) for name in ("deeppcb", "commutators", "gc10-det", "wood")],
)
def test_no_good_frame_of_a_real_set_is_refused_and_every_gross_fault_is(name, imgsz):
    files = [file for file in list_images(shared(name)) if "ground_truth" not in file.parts]
    pictures = [read_image(file) for file in files]
    training = [each for each, file in zip(pictures, files, strict=True) if "train" in file.parts] or pictures[::2]
    # Eight frames are what a hurried conversion has.
    few, passes = (checked_like(training[:: -(-len(training) // count)], imgsz) for count in (8, 256))
    for check in (few, passes):
        assert all(check(each) and check(cv2.convertScaleAbs(each, alpha=0.85)) for each in pictures)
    blurred, random = [], np.random.default_rng(0)
    for pixels in pictures[:: max(len(pictures) // 20, 1)]:
        half_lost = pixels.copy()
        half_lost[len(pixels) // 2 :] = 0
        noise = random.integers(0, 256, pixels.shape, np.uint8)
        assert not any(
            map(passes, (0 * pixels, pixels | 255, pixels // 12, pixels.astype(np.uint16) << 4, noise, half_lost))
        )
        blurred.append(passes(cv2.GaussianBlur(pixels, (0, 0), 8)))
    assert np.mean(blurred) <= 0.05


def test_a_conversion_says_what_the_check_cannot_do(tmp_path):
    pytest.importorskip("onnx")
    printed = run_cli("-q", "convert", demo.ONNX_MODEL, "-o", tmp_path / "m.edge")
    assert "refuses only a blank frame" in printed.stderr
    assert "only for a blank frame" in run_cli("info", tmp_path / "m.edge").stdout
    write_image(tmp_path / "frames/good.png", steel(0))
    write_image(tmp_path / "frames/lamp-off.png", 0 * steel(0))
    printed = run_cli("-q", "convert", demo.ONNX_MODEL, "-o", tmp_path / "m.edge", "--data", tmp_path / "frames")
    assert "blank, such as lamp-off.png" in printed.stderr
