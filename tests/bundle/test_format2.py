"""A bundle of format 2, which every later release must open and run with the same results. Never make it again.

It is a tiny untrained model with a stated layout, stretched and antialiased BGR input, and shared weights.
"""

import json

import pytest

from edgesdk import Detector
from edgesdk.bundle import read_bundle
from tests.support import ROOT, patch_frame

BUNDLE, RESULTS = (ROOT / "tests" / "data" / f"format2.{suffix}" for suffix in ("edge", "json"))


def test_it_opens_whole():
    bundle = read_bundle(BUNDLE)
    assert (bundle.manifest.format_version, bundle.manifest.pixels.channels) == (2, "bgr")
    assert sum(map(len, bundle.files.values())) > BUNDLE.stat().st_size


def test_it_gives_the_recorded_results(backend):
    with Detector(BUNDLE, backend=backend, precision="fp32") as detector:
        for box, expected in zip(detector.predict(patch_frame()), json.loads(RESULTS.read_text()), strict=True):
            assert box.class_name == expected["class_name"]
            assert [*box.xyxy, 100 * box.confidence] == pytest.approx(
                [*expected["xyxy"], 100 * expected["confidence"]], abs=0.02
            )
