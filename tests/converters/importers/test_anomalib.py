"""anomalib's checkpoints and exports, against the predictions of its own engine."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import edgesdk
from edgesdk import ConversionError, Detector
from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip
from tests.support import anomalib_packages

torch = pytest.importorskip("torch")

from edgesdk.converters.importers.anomalib_checkpoint import AnomalibCheckpoint  # noqa: E402
from tests.converters.support import assert_native_takes, assert_tensorrt_builds  # noqa: E402

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anomalib")
    for seed in range(18):
        kind, defects = ("good", 0) if seed < 14 else ("bad", 2)
        write_image(folder / f"set/{kind}/{seed}.png", steel_strip(250, 150, seed=seed, defects=defects).image)
    script, environment = Path(__file__).with_name("anomalib_models.py"), {"PYTHONPATH": str(anomalib_packages())}
    subprocess.run([sys.executable, script, folder], env=os.environ | environment, check=True, cwd=folder)
    return folder


def differences(bundle, predictions):
    """The largest of the scores, and how many verdicts differ."""
    own = np.load(predictions)
    assert 0 < own["pred_label"].sum() < len(own["pred_label"])
    with Detector(bundle, check_exposure=False) as detector:
        results = detector.predict_batch(own["image_path"].tolist())
    scores, verdicts = np.array([(found.score, len(found) > 0) for found in results]).T
    # One frame's score is the threshold itself, and there anomalib's own verdict changes with its batch size.
    is_tie = np.abs(own["pred_score"].ravel() - 0.5) < 1e-5
    assert is_tie.sum() == 1
    return np.abs(scores - own["pred_score"].ravel()).max(), np.sum(verdicts != (own["pred_label"].ravel() & ~is_tie))


@pytest.mark.parametrize(
    ("name", "file", "has_anomalib"),
    [
        ("patchcore", "patchcore.ckpt", True),
        ("patchcore", "weights/onnx/patchcore.onnx", False),
        ("padim", "padim.ckpt", False),
        ("padim", "weights/onnx/padim.onnx", False),
        ("stfpm", "stfpm.ckpt", True),
    ],
)
def test_a_bundle_gives_anomalibs_own_scores(trained, tmp_path, monkeypatch, name, file, has_anomalib):
    if has_anomalib:
        monkeypatch.setenv("PYTHONPATH", str(anomalib_packages()))
    report = edgesdk.convert(trained / file, bundle := tmp_path / "m.edge", frame="250x150")
    score, verdicts = differences(bundle, trained / f"{name}.npz")
    assert (score < 0.002, verdicts) == (True, 0)
    notes = " ".join(report.notes)
    assert ("anomalib is not installed" in notes) == (file == "padim.ckpt")
    assert ("does not inspect the border" in notes) == (name == "padim")
    if name == "stfpm":
        own = np.load(trained / "stfpm.npz")
        with Detector(bundle) as detector:
            heat = detector.predict(str(own["image_path"][0])).heat_map
        assert heat == pytest.approx(cv2.resize(own["anomaly_map"][0].squeeze(), (250, 150)), abs=0.002)
    if file == "patchcore.ckpt":
        assert_native_takes(report)
        assert_tensorrt_builds(bundle)


def test_with_no_frame_size_it_says_that_the_scores_move(trained, tmp_path):
    report = edgesdk.convert(trained / "weights/onnx/padim.onnx", tmp_path / "m.edge")
    assert "resized in 8 bits" in report.notes[0]
    assert 0.002 < differences(tmp_path / "m.edge", trained / "padim.npz")[0] < 0.1


class Deletes:
    def __reduce__(self):
        return os.remove, ("nothing",)


def test_a_checkpoint_cannot_run_anything(trained, tmp_path):
    torch.save(torch.load(trained / "padim.ckpt") | {"callbacks": Deletes()}, tmp_path / "m.ckpt")
    with pytest.raises(ConversionError, match=r"Refused: .* names os.remove"):
        edgesdk.convert(tmp_path / "m.ckpt", tmp_path / "m.edge")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"anomalib_pre_processor_config": {"transform": None}}, "does not record how its frames were resized"),
        ({"anomalib_post_processor_config": {"enable_normalization": False}}, "does not normalise"),
    ],
)
def test_a_checkpoint_that_cannot_be_followed_is_refused(trained, change, message):
    with pytest.raises(ConversionError, match=message):
        AnomalibCheckpoint(torch.load(trained / "padim.ckpt") | change, "m.ckpt")
