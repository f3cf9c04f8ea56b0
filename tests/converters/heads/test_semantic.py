"""Semantic segmentation: a U-Net as a module and as ONNX, and Ultralytics' -sem."""

import numpy as np
import pytest

import edgesdk
from edgesdk import ConversionError, Detector, OptionError, VerificationError
from edgesdk.converters.heads import maps
from edgesdk.images import read_image, write_image
from tests.support import patch_frame

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from tests.converters.support import assert_native_takes, assert_tensorrt_builds, enliven, strip_frames  # noqa: E402


class UNet(nn.Module):
    def __init__(self, classes, end=None):
        super().__init__()
        torch.manual_seed(0)
        self.down, self.deep = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 16, 3, padding=1)
        self.up, self.norm = nn.ConvTranspose2d(16, 8, 2, 2), nn.BatchNorm2d(16, momentum=1)
        self.last, self.end = nn.Conv2d(16, classes, 1), end or nn.Identity()
        self(as_tensor(patch_frame(size=(96, 64))))
        self.eval()

    def forward(self, x):
        skip = self.down(x).relu()
        deep = self.up(self.deep(nn.functional.max_pool2d(skip, 2)).relu())
        return self.end(self.last(self.norm(torch.cat([skip, deep], 1))))


def as_tensor(frame):
    return torch.tensor(frame[..., ::-1].copy()).permute(2, 0, 1)[None] / 255


def class_map(bundle, frame):
    """-1 for the background."""
    with Detector(bundle, max_det=10_000) as detector:
        found = detector.predict(frame)
    classes = np.full(frame.shape[:2], -1)
    for class_id, mask in zip(found.class_id, found.mask_crops, strict=True):
        classes[mask.place][mask.pixels] = class_id
    return classes


@pytest.mark.parametrize(
    ("classes", "end", "names", "ids"),
    [(1, None, "pit", [-1, 0]), (3, None, "pit,_,crack", [0, -1, 1]), (2, nn.Softmax(1), "background,pit", [-1, 0])],
)
def test_a_u_net_gives_each_pixel_its_own_class(tmp_path, classes, end, names, ids):
    model, frame = UNet(classes, end), patch_frame(size=(96, 64))
    report = edgesdk.convert(model, tmp_path / "m.edge", imgsz=96, frame="96x64", names=names)
    own = model(as_tensor(frame))[0].detach().numpy()
    expected = np.take(ids, own.argmax(axis=0) if classes > 1 else (own[0] > 0).astype(int))
    assert len(np.unique(expected)) == len(ids)
    assert np.mean(class_map(tmp_path / "m.edge", frame) != expected) < 0.001
    assert_native_takes(report)


@pytest.mark.parametrize("end", [lambda x: x.argmax(1), lambda x: x.permute(0, 2, 3, 1)], ids=["classes", "last"])
def test_an_onnx_file_may_end_in_classes_or_have_its_channels_last(tmp_path, end):
    model, frame = UNet(3), patch_frame(size=(96, 64))
    expected = model(as_tensor(frame))[0].argmax(0).numpy() - 1
    model.register_forward_hook(lambda _module, _inputs, output: end(output))
    torch.onnx.export(model, (as_tensor(frame),), tmp_path / "m.onnx", dynamo=False)
    edgesdk.convert(tmp_path / "m.onnx", tmp_path / "m.edge", names="_,pit,crack")
    assert np.mean(class_map(tmp_path / "m.edge", frame) != expected) < 0.001


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        ((2,), {"names": "pit,crack"}, OptionError, "write _ for the background"),
        ((3,), {"names": "pit,crack"}, OptionError, "--names _,pit,crack"),
        ((1, nn.Tanh()), {}, OptionError, "does not show what its values are"),
        ((1,), {"layout": "map,scores"}, OptionError, "not from 0 to 1"),
        ((1, nn.Sigmoid()), {"layout": "map,logits"}, OptionError, "already runs from 0 to 1"),
        ((1, nn.AvgPool2d(4)), {}, ConversionError, "--layout map,softmax"),
        ((1, nn.Conv2d(1, 1, 5)), {"layout": "map,logits"}, ConversionError, "covers the whole input"),
        ((1,), {"nms": "greedy"}, OptionError, "cannot overlap"),
    ],
)
def test_what_cannot_be_known_is_asked_for(tmp_path, model, options, error, message):
    with pytest.raises(error, match=message):
        edgesdk.convert(UNet(*model), tmp_path / "m.edge", **{"imgsz": 64, "names": "pit", **options})


def test_a_wrong_map_fails_the_check(tmp_path, monkeypatch):
    resize = maps.add_resize
    monkeypatch.setattr(maps, "add_resize", lambda new, planes, size: new.Mul(resize(new, planes, size), 1.05))
    with pytest.raises(VerificationError, match="of the map"):
        edgesdk.convert(UNet(1, nn.AvgPool2d(4)), tmp_path / "m.edge", imgsz=64, names="pit", layout="map,logits")


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "form"), [(3, "pt"), (1, "onnx")])
def test_ultralytics_semantic_models_give_their_own_classes(tmp_path, classes, form):
    ultralytics, tasks = map(pytest.importorskip, ("ultralytics", "ultralytics.nn.tasks"))
    torch.manual_seed(0)
    model = enliven(tasks.SemanticSegmentationModel("yolo26n-sem.yaml", nc=classes, verbose=False))
    model.names = dict(enumerate(["pit", "crack", "background"][:classes]))
    (file,) = strip_frames(tmp_path, (256, 120), 1)
    last = model.model[-1].classifier[-1]
    with torch.no_grad():  # so that each class wins somewhere
        frame = np.dstack([read_image(file).reshape(120, 256, -1)[..., 0]] * 3)
        last.weight *= 30
        last.bias -= model(as_tensor(frame[:96])).mean((0, 2, 3))
    write_image(file, frame)
    torch.save({"model": model, "train_args": {"imgsz": 256, "task": "semantic"}}, source := tmp_path / "m.pt")
    own = ultralytics.YOLO(source).predict(file, verbose=False)[0].semantic_mask.data.numpy()
    if form == "onnx":
        source = ultralytics.YOLO(source).export(format="onnx", imgsz=(128, 256), simplify=False)
    edgesdk.convert(source, tmp_path / "m.edge", frame="256x120")
    expected = np.take([0, 1, -1] if classes > 1 else [-1, 0], own)
    assert len(np.unique(expected)) == max(classes, 2)
    assert np.mean(class_map(tmp_path / "m.edge", frame) != expected) < 0.001
    if form == "pt":
        assert_tensorrt_builds(tmp_path / "m.edge")
