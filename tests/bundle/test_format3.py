"""A bundle of format 3, which every later release must open and run with the same results. Never make it again.

It is the model of colours, with known frames, a region, rules and a target.
"""

import json

import cv2
import pytest

from edgesdk import Detector, ExposureError
from edgesdk.bundle import read_bundle
from tests.support import ROOT, patch_frame

BUNDLE, RESULTS = (ROOT / "tests" / "data" / f"format3.{suffix}" for suffix in ("edge", "json"))


def test_it_opens_whole():
    manifest = read_bundle(BUNDLE).manifest
    assert (manifest.format_version, manifest.targets.max_escapes, manifest.settings.min_size) == (3, 0.05, (0, 99, 0))


def test_it_gives_the_recorded_results_and_refuses_a_lost_focus(backend):
    with Detector(BUNDLE, backend=backend, precision="fp32") as detector:
        for box, expected in zip(detector.predict(patch_frame()), json.loads(RESULTS.read_text()), strict=True):
            assert box.class_name == expected["class_name"]
            assert [*box.xyxy, box.confidence] == pytest.approx([*expected["xyxy"], expected["confidence"]], abs=0.02)
        with pytest.raises(ExposureError, match="out of focus"):
            detector.predict(cv2.GaussianBlur(patch_frame(), (0, 0), 8))
