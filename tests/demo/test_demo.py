import json
import subprocess
import sys

import pytest

import edgesdk
from edgesdk import demo
from edgesdk.images import read_image
from edgesdk.shapes.boxes import pairwise_iou
from edgesdk.synthetic import NAMES, steel_strip

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "onnxruntime", "yaml"]))
from edgesdk.cli import main
main()
"""


def test_the_packaged_files_stay_under_2_mb():
    assert demo.ONNX_MODEL.stat().st_size + demo.BUNDLE.stat().st_size <= 2_000_000


def test_the_demo_runs_on_a_bare_device_install(tmp_path):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, "demo", "--json", "--threads=1", "--save", tmp_path]
    outcome = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert outcome["found"] == outcome["planted"] == sum(len(frame["detections"]) for frame in outcome["frames"])
    assert outcome["benchmark"]["latency_ms"]["total"]["p50"] > 0
    assert [read_image(file).shape for file in tmp_path.iterdir()] == [(320, 640, 3)] * 6


def test_clean_frames_come_out_clean():
    with edgesdk.Detector(demo.BUNDLE, threads=1) as detector:
        assert sum(len(detector.predict(steel_strip(seed=seed, defects=0).image)) for seed in range(10)) == 0


def test_the_onnx_file_fits_other_frames(tmp_path):
    pytest.importorskip("onnx")
    edgesdk.convert(demo.ONNX_MODEL, tmp_path / "tall.edge", frame=(600, 1000))
    strip = steel_strip(600, 1000, seed=1, defects=4)
    with edgesdk.Detector(tmp_path / "tall.edge", threads=1) as detector:
        found = detector.predict(strip.image)
    overlap = pairwise_iou(strip.boxes, found.xyxy)
    assert overlap.max(axis=1).min() > 0.5
    assert found.class_name[overlap.argmax(axis=1)].tolist() == [NAMES[class_id] for class_id in strip.class_ids]
