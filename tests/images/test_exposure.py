import numpy as np
import pytest

from edgesdk import Detector, ExposureError, OptionError
from edgesdk.bundle import read_bundle
from edgesdk.images.exposure import measure_exposure
from edgesdk.images.frame import as_frame
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS


def steel(seed, **options):
    return steel_strip(256, 192, seed=seed, **options).image


@pytest.fixture(scope="module")
def checking():
    exposure = measure_exposure(as_frame(steel(seed)) for seed in range(8))
    with Detector(read_bundle(COLOURS).with_manifest(exposure=exposure), check_exposure=True, bit_depth=12) as detector:
        yield detector


def test_ordinary_frames_pass_at_any_depth(checking):
    frames = [steel(seed, defects=seed % 3) for seed in range(100, 130)]
    assert len(checking.predict_batch([*frames, frames[0].astype(np.uint16) << 4, np.dstack([frames[0]] * 4)])) == 32


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (steel(1) // 8, "brightness"),
        (np.maximum(steel(1), 250), "brightness"),
        (np.full((192, 256), 128, np.uint8), "contrast"),
        (np.random.default_rng(0).integers(0, 256, (192, 256), np.uint8), "contrast"),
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
