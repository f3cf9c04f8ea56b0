"""A detector and a classifier in one bundle."""

import math

import cv2
import numpy as np
import pytest

import edgesdk
from edgesdk import Detector, OptionError
from tests.support import COLOURS, patch_frame, plain_frame, run_cli

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
nn = torch.nn

from tests.colour_model import colour_model  # noqa: E402

CROPS = {"crop_size": 16, "crop_margin": 0.2, "crop_mean": (0.4, 0.5, 0.6), "crop_std": (0.2, 0.3, 0.25)}
KINDS = ["rust", "moss", "ink"]


@pytest.fixture
def finder(tmp_path):
    onnx.save(colour_model(), tmp_path / "finder.onnx")
    return tmp_path / "finder.onnx"


def classifier():
    """Names a crop by its strongest colour, with some regard to every pixel."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 3, 16), nn.Flatten())
    model[0].weight.data += torch.eye(3)[..., None, None] / 20
    return model.eval()


def literal_probabilities(frame, box, resize):
    x1, y1, x2, y2 = box
    dx, dy = 0.2 * (x2 - x1), 0.2 * (y2 - y1)
    crop = frame[max(math.floor(y1 - dy), 0) : math.ceil(y2 + dy), max(math.floor(x1 - dx), 0) : math.ceil(x2 + dx)]
    height, width = (round(16 * side / max(crop.shape[:2])) if resize == "letterbox" else 16 for side in crop.shape[:2])
    square, top, left = np.full((16, 16, 3), 114), (16 - height) // 2, (16 - width) // 2
    square[top : top + height, left : left + width] = cv2.resize(crop, (width, height))
    tensor = torch.tensor((square[..., ::-1] / 255 - CROPS["crop_mean"]) / CROPS["crop_std"]).float()
    return classifier()(tensor.permute(2, 0, 1)[None]).softmax(1)[0].detach().numpy()


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_boxes_are_the_detectors_and_names_the_classifiers(finder, tmp_path, resize, monkeypatch):
    bundle, frame = tmp_path / "m.edge", patch_frame(3, (1024, 768))
    edgesdk.convert(
        finder, bundle, frame=(1024, 768), classifier=classifier(), classifier_names=KINDS, crop_resize=resize, **CROPS
    )
    with Detector(bundle) as detector, Detector(COLOURS) as one_stage:
        found, boxes = detector.predict(frame), one_stage.predict(frame)
        assert len(found) > 4
        assert len(found) % 4  # so both batch sizes ran
        np.testing.assert_allclose(found.xyxy, boxes.xyxy, atol=0.01)
        np.testing.assert_allclose(found.confidence, boxes.confidence, atol=1e-5)
        expected = np.array([literal_probabilities(frame, box.xyxy, resize) for box in found])
        assert found.class_name.tolist() == [KINDS[label] for label in expected.argmax(axis=1)]
        np.testing.assert_allclose(found.class_confidence, expected.max(axis=1), atol=1e-3)
        assert set(found.class_name) == set(KINDS)
        assert "class_confidence" in found.to_dict()["detections"][0]
        assert detector.predict(frame, conf={"moss": 1}) == found[found.class_name != "moss"]

        monkeypatch.setattr("edgesdk.inference.second_stage.write_crop", lambda *_: pytest.fail("classified nothing"))
        assert detector.predict(plain_frame((1024, 768))).class_confidence.shape == (0,)


def test_an_onnx_classifier_that_ends_in_softmax(finder, tmp_path):
    model = nn.Sequential(classifier(), nn.Softmax(1))
    torch.onnx.export(model, (torch.zeros(1, 3, 16, 16),), tmp_path / "namer.onnx", dynamo=False)
    command = ["convert", finder, "-o", tmp_path / "m.edge", "--classifier", tmp_path / "namer.onnx"]
    assert "--crop-margin (crop_margin=), --crop-resize" in run_cli(*command, status=1).stderr
    command += ["--crop-margin", 0.2, "--crop-resize", "stretch", "--crop-mean", *CROPS["crop_mean"]]
    command += ["--crop-std", *CROPS["crop_std"]]
    assert "--classifier-names" in run_cli(*command, status=1).stderr
    assert "crops of 16 px" in run_cli(*command, "--classifier-names", ",".join(KINDS)).stdout
    with Detector(tmp_path / "m.edge") as detector:
        box = next(iter(detector.predict(patch_frame())))
    assert box.class_confidence == pytest.approx(
        literal_probabilities(patch_frame(), box.xyxy, "stretch").max(), abs=1e-3
    )


def test_a_timm_model_brings_its_own_crop_rules(finder, tmp_path):
    model = pytest.importorskip("timm").create_model("test_efficientnet", num_classes=3)
    with pytest.raises(OptionError, match="--classifier-names"):
        edgesdk.convert(finder, tmp_path / "m.edge", classifier=model)
    model.pretrained_cfg["label_names"] = KINDS
    rules, config = (
        edgesdk.convert(finder, tmp_path / "m.edge", classifier=model).manifest.classifier,
        model.pretrained_cfg,
    )
    assert (rules.names, rules.size, rules.mean) == (tuple(KINDS), config["input_size"][1], config["mean"])
    assert (rules.resize, 1 + 2 * rules.margin) == ("center", pytest.approx(config["crop_pct"]))
