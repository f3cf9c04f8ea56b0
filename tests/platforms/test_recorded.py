"""A real checkpoint gives the boxes that it gave on Linux x86-64. `.ci/platforms` runs this on each platform."""

import json

import numpy as np
import pytest

from edgesdk import Detector
from tests.support import ROOT

_engine = pytest.importorskip("edgesdk._engine")

RECORDED = ROOT / "recorded"
pytestmark = pytest.mark.skipif(not (RECORDED / "int8.json").exists(), reason="needs what record.py writes")


@pytest.mark.parametrize("level", [name for name, *_ in _engine.instruction_sets()[1:]])
@pytest.mark.parametrize(("precision", "pixels", "score"), [("fp32", 0.01, 1e-4), ("int8", 3, 0.03)])
def test_each_kernel_level_finds_the_recorded_boxes(monkeypatch, level, precision, pixels, score):
    monkeypatch.setenv("EDGESDK_NATIVE_LEVEL", level)
    recorded = json.loads((RECORDED / f"{precision}.json").read_text())
    assert sum(map(len, recorded.values())) >= 6
    with Detector(RECORDED / "steel.edge", backend="native", precision=precision) as detector:
        for name, rows in recorded.items():
            found = detector.predict(RECORDED / name)
            actual = np.column_stack([found.xyxy, found.confidence, found.class_id])
            assert len(actual) == len(rows)
            for row in rows:
                assert (np.abs(actual - row) <= [*[pixels] * 4, score, 0]).all(axis=1).any(), (name, row, actual)
