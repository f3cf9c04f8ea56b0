"""A bundle of format 1, which every later release must open and run with the same results. Never make it again.

It is a tiny untrained model with every part that a bundle can have: a sparse head, FP16, INT8 and a second stage.
"""

import json

import pytest

from edgesdk import Detector
from edgesdk.bundle import read_bundle
from edgesdk.evaluation.agreement import has_counterpart
from tests.support import ROOT

BUNDLE, FRAME, RESULTS = (ROOT / "tests" / "data" / f"format1.{suffix}" for suffix in ("edge", "png", "json"))


def test_it_opens_whole():
    manifest = read_bundle(BUNDLE).manifest
    assert (manifest.format_version, manifest.precision, len(manifest.graphs)) == (1, "int8", 12)
    assert manifest.classifier.names == ("rust", "moss", "ink")
    assert [level.most_cells for level in manifest.sparse] == [32, 0]
    assert manifest.exposure
    assert len(manifest.report.int8) == 2


def test_it_gives_the_recorded_results(backend):
    with Detector(BUNDLE, backend=backend, precision="fp32", check_exposure=True) as detector:
        for conf, recorded in json.loads(RESULTS.read_text()).items():
            for box, expected in zip(detector.predict(FRAME, conf=float(conf)), recorded, strict=True):
                assert box.class_name == expected["class_name"]
                assert box.xyxy == pytest.approx(expected["xyxy"], abs=0.02)
                scores = (expected["confidence"], expected["class_confidence"])
                assert (box.confidence, box.class_confidence) == pytest.approx(scores, abs=1e-4)


def test_its_int8_finds_the_same(backend):
    with Detector(BUNDLE, backend=backend) as default, Detector(BUNDLE, backend=backend, precision="fp32") as exact:
        assert default.precision == "int8"
        assert has_counterpart(exact.predict(FRAME), default.predict(FRAME, conf=0.2), 0.9).tolist() == [True]
