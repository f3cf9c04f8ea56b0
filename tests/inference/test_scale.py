"""Frames of another size than the bundle was made for."""

import numpy as np
import pytest

import edgesdk
from edgesdk import Detector, FrameError, demo
from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip


def test_a_frame_that_would_shrink_to_nothing_names_tiling(default_detector):
    with pytest.raises(FrameError, match="tile=True"):
        default_detector.predict(np.full((23, 32738), 110, np.uint8))


def test_frames_far_from_the_size_of_conversion_warn_once(tmp_path, caplog):
    pytest.importorskip("onnx")
    write_image(tmp_path / "a.png", steel_strip(320, 320).image)
    edgesdk.convert(demo.ONNX_MODEL, tmp_path / "m.edge", data=tmp_path)
    for size, options, warnings in [
        ((500, 400), {}, 0),
        ((1024, 500), {}, 1),
        ((1024, 500), {"tile": True}, 0),
        ((99, 99), {}, 1),
    ]:
        caplog.clear()
        with Detector(tmp_path / "m.edge", **options) as detector:
            for _ in range(3):
                detector.predict(steel_strip(*size).image)
        assert caplog.text.count("made for frames of 320x320") == warnings


def test_a_bundle_that_knows_no_size_warns_of_a_frame_that_shrinks_very_far(default_detector, caplog):
    default_detector.predict(np.full((400, 600), 110, np.uint8))
    assert "--tile" not in caplog.text
    default_detector.predict(np.full((1000, 2048), 110, np.uint8))
    assert "--tile" in caplog.text
