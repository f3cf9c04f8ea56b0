"""Untrained networks that still find boxes, and holding a bundle against a framework's own answers."""

import importlib.util
from pathlib import Path

import numpy as np
import torch

from edgesdk import Detections, Detector
from edgesdk.bundle.probe import probe_pixels
from edgesdk.evaluation.agreement import differing, matches
from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip

FORK = Path(__file__).parent / "fork"


def strip_frames(folder, size=(500, 230), count=3):
    files = [folder / f"strip{seed}.png" for seed in range(count)]
    for seed, file in enumerate(files):
        write_image(file, steel_strip(*size, seed=seed).image)
    return files


def enliven(model, size=128):
    """Fit batch norm to real pixels. As initialised, a deep network puts out the same value in every cell."""
    pictures = [steel_strip(size, size, seed=seed).image for seed in range(4)]
    pictures.append(probe_pixels((size, size)))
    batch = torch.from_numpy(np.stack(pictures))[:, None].expand(-1, 3, -1, -1) / 255
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # Activations in their straight part keep it from turning rounding errors into chaos.
            layer.momentum, layer.weight.data[:], layer.bias.data[:] = 1, 0.3, 1
    with torch.no_grad():
        model.train()(batch)
    return model.eval()


def assert_tensorrt_builds(bundle):
    """TensorRT for RTX builds real engines with no GPU, where it is installed."""
    if importlib.util.find_spec("tensorrt_rtx_bindings"):
        importlib.import_module("tests.runtimes.tensorrt.real_builds").assert_builds(bundle)


def assert_same_answers(bundle, files, own_rows, **options):
    """`own_rows` holds the framework's x1, y1, x2, y2, score and class for each file."""
    tolerances = {"box_tolerance": 1, "score_tolerance": 0.01}
    matched = total = 0
    with Detector(bundle, **options) as detector:
        for file, rows in zip(files, own_rows, strict=True):
            found, rows = detector.predict(file), np.reshape(np.asarray(rows, np.float32), (-1, 6))
            labels = rows[:, 5].astype(int)
            own = Detections(rows[:, :4], rows[:, 4], labels, np.array(detector.names)[labels], found.frame_size)
            assert [len(lone) for lone in differing(own, found, detector.rules, **tolerances)] == [0, 0], (own, found)
            matched += matches(own, found, **tolerances).any(axis=1).sum()
            total += max(len(own), len(found))
    assert total >= 5, "too few boxes to prove anything"
    assert matched >= 0.97 * total, "ties should be rare"


def assert_native_takes(report):
    """Where it is built."""
    if importlib.util.find_spec("edgesdk._engine"):
        assert "native" in [check.backend for check in report.verification], report.notes
