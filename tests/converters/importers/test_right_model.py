"""A bundle can equal the model that was loaded, and that can still be the wrong one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import edgesdk
from edgesdk import ConversionError, Detector, VerificationError
from tests.support import run_cli, shared

torch = pytest.importorskip("torch")

from tests.converters.importers.stand_ins import WithHeads, made  # noqa: E402
from tests.converters.support import strip_frames  # noqa: E402

NAMES = ["scratch", "pit", "inclusion"]


@pytest.fixture(scope="module")
def patched_checkpoint(tmp_path_factory):
    """As an Ultralytics saves it whose Bottleneck was given an attention layer in place."""
    ultralytics = pytest.importorskip("ultralytics")
    from tests.converters.importers.test_families import untrained

    checkpoint = untrained("yolov8n", tmp_path_factory.mktemp("patched"))
    contents = torch.load(checkpoint, weights_only=False)
    contents["model"].model[2].m[0].attention = ultralytics.nn.modules.CBAM(16).half()
    torch.save(contents, checkpoint)
    return checkpoint


def test_layers_that_the_installed_code_does_not_run_are_an_error(patched_checkpoint, tmp_path):
    with pytest.raises(ConversionError, match=r"never runs.*model\.2\.m\.0\.attention\..*--source"):
        edgesdk.convert(patched_checkpoint, tmp_path / "m.edge")
    assert not (tmp_path / "m.edge").exists()


@pytest.mark.slow
@pytest.mark.parametrize("runs_it", [True, False])
def test_with_its_source_they_run_or_are_listed(patched_checkpoint, tmp_path, runs_it):
    package = Path(pytest.importorskip("ultralytics").__file__).parent
    copy = shutil.copytree(package, tmp_path / "fork" / "ultralytics")
    with (copy / "nn" / "modules" / "block.py").open("a") as code:
        code.write(
            "\nplain = Bottleneck.forward\n"
            "Bottleneck.forward = lambda self, x: getattr(self, 'attention', nn.Identity())(plain(self, x))\n" * runs_it
        )
    report = edgesdk.convert(patched_checkpoint, tmp_path / "m.edge", source=tmp_path / "fork")
    assert any("model.2.m.0.attention" in note for note in report.notes) != runs_it


def test_of_two_heads_yolov9_takes_the_main_one_and_nothing_else_guesses(tmp_path):
    dual = made(WithHeads, lambda auxiliary, main: ([auxiliary, main], None), 2)
    options, frame = {"imgsz": 128, "names": NAMES}, strip_frames(tmp_path)[0]
    with pytest.raises(ConversionError, match=r"2 outputs that may be its boxes.*--family yolov9"):
        edgesdk.convert(dual, tmp_path / "dual.edge", **options)
    assert edgesdk.convert(dual, tmp_path / "dual.edge", family="yolov9", **options).manifest.rules.iou == 0.45
    dual.arrange = lambda auxiliary, main: main
    edgesdk.convert(dual, tmp_path / "main.edge", family="yolov9", **options)
    with Detector(tmp_path / "dual.edge") as ours, Detector(tmp_path / "main.edge") as main:
        assert len(main.predict(frame))
        assert ours.predict(frame) == main.predict(frame)


class TrainedOn255(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, image):
        return self.inner(image / 255)[0]


@pytest.mark.slow
def test_labels_expose_a_model_that_was_trained_on_other_pixels(tmp_path):
    trained = pytest.importorskip("ultralytics").YOLO(shared("models/yolo11n-neu-det.pt"))
    module, page = TrainedOn255(trained.model), tmp_path / "report.html"
    options = {"imgsz": 224, "names": list(trained.names.values()), "data": shared("neu-det"), "report": page}
    with pytest.raises(VerificationError, match=r"RGB in 0\.\.1\).*--input-range 255"):
        edgesdk.convert(module, tmp_path / "m.edge", **options)
    assert "Passed" not in page.read_text()
    assert edgesdk.convert(module, tmp_path / "m.edge", input_range=255, **options).accuracy.recall > 0.5
    assert "RGB in 0..255" in page.read_text()
    assert "recall" in run_cli("info", tmp_path / "m.edge").output


def test_channels_range_mean_and_deviation_reach_the_model(tmp_path):
    model, mean, std = made(WithHeads, lambda answer: answer), (100.0, 120.0, 140.0), (200.0, 250.0, 300.0)
    inputs = {"channels": "bgr", "input_range": 255, "mean": mean, "std": std}
    edgesdk.convert(model, tmp_path / "m.edge", imgsz=64, names=NAMES, resize="stretch", **inputs)
    frame = np.random.default_rng(0).integers(0, (90, 170, 256), (64, 64, 3), np.uint8)
    with torch.no_grad(), Detector(tmp_path / "m.edge") as detector:
        scores = model(torch.tensor((frame - mean) / std, dtype=torch.float32).permute(2, 0, 1)[None])[0, 4:]
        assert detector.predict(frame, conf=0.01).confidence[0] == pytest.approx(float(scores.max()), abs=1e-4)
