import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import Detector, ExposureError, OptionError, demo
from edgesdk.bundle import read_bundle
from edgesdk.images import list_images
from edgesdk.images.exposure import measure_exposure
from edgesdk.images.frame import as_frame
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS, run_cli, shared


def steel(seed, **options):
    return steel_strip(256, 192, seed=seed, **options).image


@pytest.fixture(scope="module")
def checking():
    exposure = measure_exposure(as_frame(steel(seed)) for seed in range(8))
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
        (np.random.default_rng(0).integers(0, 256, (192, 256), np.uint8), "too noisy"),
    ],
    ids=["dead lamp", "glare", "covered lens", "noise"],
)
def test_a_frame_far_outside_is_refused(checking, default_detector, frame, words):
    assert len(default_detector.predict(frame)) == 0
    with pytest.raises(ExposureError, match=words):
        checking.predict(frame)
    with pytest.raises(ExposureError, match=words):
        list(checking.stream([frame]))


@pytest.mark.parametrize("shape", [(1, 1), (4, 8192), (130, 3)])
def test_any_shape_is_measured(shape):
    exposure = measure_exposure([as_frame(np.full(shape, 77, np.uint8))])
    assert (exposure.brightness, exposure.contrast) == ((77, 77), (0, 0))


def test_a_bundle_converted_without_frames_cannot_check():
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
    exposure = measure_exposure([as_frame(pixels, bit_depth=depth)])
    assert (exposure.brightness[0], exposure.contrast[0]) == pytest.approx((grey.mean(), grey.std()), abs=0.006)


@pytest.mark.parametrize("name", ["neu-det", "deeppcb", "gc10-det", "wood", "coco", "magnetic-tile"])
def test_no_good_frame_of_a_real_set_is_refused_and_every_gross_fault_is(name):
    """With the range of only eight frames, as a hurried conversion has it, and then of all."""
    frames = [as_frame(file) for file in list_images(shared(name))]
    few, every = measure_exposure(frames[:: max(len(frames) // 8, 1)]), measure_exposure(frames)
    side = min(min(frame.size) for frame in frames[:9])
    mosaic = np.vstack([frame.to_bgr()[:side, :side] for frame in frames[:9]])
    for frame in (*frames, as_frame(mosaic)):
        few.check(frame)
        every.check(frame)
    for pixels in (frame.pixels for frame in frames[:: max(len(frames) // 40, 1)]):
        for fault in (0 * pixels, pixels | 255, pixels // 12, pixels.astype(np.uint16) << 4):
            with pytest.raises(ExposureError):
                every.check(as_frame(fault, bit_depth=16))


def test_a_conversion_without_frames_says_that_the_check_is_off(tmp_path):
    pytest.importorskip("onnx")
    printed = run_cli("-q", "convert", demo.ONNX_MODEL, "-o", tmp_path / "m.edge")
    assert "exposure check is off" in printed.stderr
    assert "Exposure check" in run_cli("info", tmp_path / "m.edge").stdout
