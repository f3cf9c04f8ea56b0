"""Converting an nn.Module."""

import numpy as np
import pytest

import edgesdk
from edgesdk import ConversionError, OptionError, VerificationError
from edgesdk.bundle import read_bundle
from edgesdk.evaluation.doctor import check_backends

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
nn = torch.nn

from tests.converters.support import strip_frames  # noqa: E402


class AnchorFree(nn.Module):
    """Boxes and scores from one convolution, with a row for each cell."""

    names = ("a", "b", "c", "d")

    def __init__(self, extra=None, channels=3, bins=1):
        super().__init__()
        torch.manual_seed(0)
        self.bins = bins
        self.stem = nn.Sequential(nn.Conv2d(channels, 8, 8, 8), extra or nn.ReLU())
        self.heads = nn.ModuleList(nn.Conv2d(8, 4 * bins + 4, step, step) for step in (1, 2))

    def forward(self, image):
        features, rows = self.stem(image), []
        for stride, head in zip((8, 16), self.heads, strict=True):
            raw = head(features)
            grid = torch.meshgrid(torch.arange(raw.shape[3]), torch.arange(raw.shape[2]), indexing="xy")
            centres = torch.stack(grid, -1).view(1, -1, 2) + 0.5
            sides, scores = raw.flatten(2).transpose(1, 2).split([4 * self.bins, 4], -1)
            if self.bins > 1:
                sides = sides.reshape(1, -1, 4, self.bins).softmax(-1) @ torch.arange(self.bins).float()
            corners = torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], -1) * stride
            rows.append(torch.cat([corners, scores.sigmoid()], -1))
        return torch.cat(rows, 1)


@pytest.mark.parametrize("strides", [(16, 8), (4, 8, 16, 32, 64)])
def test_strides_and_anchors_are_read_from_the_model(fork, tmp_path, strides):
    model = fork.Model(["pit", "dent"], strides)
    del model.stride
    manifest = edgesdk.convert(model, tmp_path / "m.edge", imgsz=250, frame=(2048, 1000)).manifest
    assert (manifest.geometry.width, manifest.geometry.height) == (256, 128)
    assert tuple(level.stride for level in manifest.head.levels) == strides
    np.testing.assert_allclose([level.anchors for level in manifest.head.levels], model.model[-1].anchors, atol=1e-3)
    assert model.training


@pytest.mark.parametrize(("channels", "bins"), [(3, 1), (1, 1), (3, 8)])
def test_anchor_free_heads(tmp_path, channels, bins):
    strip_frames(tmp_path)
    report = edgesdk.convert(AnchorFree(channels=channels, bins=bins), tmp_path / "m.edge", imgsz=96, data=tmp_path)
    assert (report.manifest.head.bins, report.manifest.head.num_classes) == (bins, 4)
    backends = ["openvino", "onnxruntime"] + ["native"] * check_backends()["native"].usable
    assert [(check.backend, check.frames) for check in report.verification] == [(name, 3) for name in backends]


def test_mixed_shapes_give_a_square(tmp_path):
    strip_frames(tmp_path / "wide", (500, 230)), strip_frames(tmp_path / "tall", (230, 500))
    geometry = edgesdk.convert(AnchorFree(), tmp_path / "m.edge", imgsz=96, data=tmp_path).manifest.geometry
    assert (geometry.width, geometry.height) == (96, 96)


def test_the_same_inputs_give_the_same_bytes_and_no_paths(tmp_path):
    strip_frames(tmp_path / "frames")
    for name in ("first", "second"):
        edgesdk.convert(AnchorFree(), tmp_path / f"{name}.edge", imgsz=64, data=tmp_path / "frames")
    content = (tmp_path / "first.edge").read_bytes()
    assert content == (tmp_path / "second.edge").read_bytes()
    assert not any(word in content for word in (tmp_path.name.encode(), b"strip0", b"test_modules"))
    graph = onnx.load_from_string(read_bundle(tmp_path / "first.edge").files["graphs/detector.fp32.onnx"])
    assert [entry.version for entry in graph.opset_import] == [17]
    assert "Sigmoid" not in {node.op_type for node in graph.graph.node}


class OtherWhenTraced(nn.Module):
    def forward(self, features):
        return features * (1.02 if torch.onnx.is_in_onnx_export() else 1.0)


def test_a_divergence_writes_nothing_and_says_where(tmp_path):
    (tmp_path / "m.edge").write_text("the bundle in production")
    with pytest.raises(VerificationError, match=r"at stride \d+, row \d+, column \d+"):
        edgesdk.convert(AnchorFree(OtherWhenTraced()), tmp_path / "m.edge", imgsz=64, conf=1)
    assert (tmp_path / "m.edge").read_text() == "the bundle in production"


class Unexportable(nn.Module):
    def forward(self, features):
        return torch.special.erfcx(features)


@pytest.mark.parametrize(
    ("layer", "words"),
    [(Unexportable(), r"layer stem\.1 \(Unexportable\)"), (nn.Linear(3, 3), r"fails at .* layer stem\.1 \(Linear\)")],
)
def test_the_layer_at_fault_is_named(tmp_path, layer, words):
    with pytest.raises(ConversionError, match=words):
        edgesdk.convert(AnchorFree(layer), tmp_path / "m.edge", imgsz=64)


def test_an_unknown_decoding_is_refused(tmp_path):
    model = AnchorFree()
    model.register_forward_hook(lambda _module, _inputs, rows: torch.cat([rows[..., :4] + 4, rows[..., 4:]], -1))
    with pytest.raises(ConversionError, match="No known decoding"):
        edgesdk.convert(model, tmp_path / "m.edge", imgsz=64)


def test_a_classifier_is_named(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    with pytest.raises(ConversionError, match="classifier, not a detector"):
        edgesdk.convert(model, tmp_path / "m.edge", imgsz=64)


@pytest.mark.slow
def test_a_pose_model_is_refused_with_or_without_metadata(tmp_path):
    peer = pytest.importorskip("ultralytics").YOLO("yolo11n-pose.yaml")
    network = peer.model.eval()
    network.model[-1].export, network.model[-1].format = True, "onnx"
    torch.onnx.export(network, (torch.zeros(1, 3, 64, 64),), tmp_path / "bare.onnx", dynamo=False)
    for model in (peer, tmp_path / "bare.onnx"):
        with pytest.raises(ConversionError, match="pose"):
            edgesdk.convert(model, tmp_path / "m.edge", imgsz=64)


def test_a_yolov7_export_is_asked_for_what_it_does_not_record(fork, tmp_path):
    model, file, bundle = fork.Model(["pit"]).eval(), tmp_path / "m.onnx", tmp_path / "m.edge"
    axes = {"images": {0: "batch", 2: "height", 3: "width"}}
    options = {"dynamo": False, "opset_version": 12, "input_names": ["images"], "dynamic_axes": axes}
    torch.onnx.export(model, (torch.zeros(1, 3, 64, 64),), file, **options)
    given = {}
    for option, value in (("imgsz", 128), ("family", "yolov7"), ("names", ["pit"])):
        with pytest.raises(edgesdk.EdgeSDKError, match=f"--{option}"):
            edgesdk.convert(file, bundle, **given)
        given[option] = value
    manifest = edgesdk.convert(file, bundle, frame="2048x1000", **given).manifest
    assert (manifest.rules.objectness_only, manifest.geometry.height) == (True, 64)

    model.model[-1].export = True
    torch.onnx.export(model, (torch.zeros(1, 3, 64, 64),), file, **options)
    with pytest.raises(ConversionError, match=r"not decoded.*--grid"):
        edgesdk.convert(file, bundle, **given)


def test_the_output_may_not_replace_a_model(tmp_path):
    with pytest.raises(OptionError, match=r"model\.edge"):
        edgesdk.convert(AnchorFree(), tmp_path / "best.pt", imgsz=64)
