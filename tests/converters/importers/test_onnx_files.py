import json

import numpy as np
import pytest

import edgesdk
import edgesdk.demo
from edgesdk import ConversionError, Detector, FrameError, OptionError
from edgesdk.converters.graph.models import parse
from edgesdk.images import write_image
from tests.support import COLOURS, patch_frame, run_cli, shared

onnx = pytest.importorskip("onnx")

from onnx import helper  # noqa: E402

from edgesdk.converters.graph.opset import to_opset  # noqa: E402
from edgesdk.converters.graph.running import Reference  # noqa: E402
from tests.colour_model import NAMES, colour_model  # noqa: E402


def convert(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    return edgesdk.convert(folder / "model.onnx", folder / "m.edge", **options)


def test_the_command_converts_external_data_and_reports(tmp_path):
    onnx.save(
        colour_model(), tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=999
    )
    write_image(tmp_path / "frames" / "a.png", patch_frame().astype(np.uint16) << 2)
    arguments = ("convert", tmp_path / "model.onnx", "-o", tmp_path / "m.edge", "--data", tmp_path / "frames")
    assert "--bit-depth" in run_cli(*arguments, status=1).stderr
    assert "Verified" in run_cli(*arguments, "--bit-depth", "10").stdout
    report = json.loads(run_cli(*arguments, "--bit-depth", "10", "--json").stdout)
    assert all(check["detections"] > 0 and check["box_error"] < 0.1 for check in report["verification"])
    with Detector(tmp_path / "m.edge") as new, Detector(COLOURS) as stored:
        found, expected = new.predict(tmp_path / "frames" / "a.png"), stored.predict(patch_frame())
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)

    (tmp_path / "weights").unlink()
    assert "external data" in run_cli(*arguments, "--bit-depth", "10", status=1).stderr


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (None, "red, green ,blue"),
        ("classes.txt", "\ufeffred\r\ngreen \r\n\r\nblue"),
        ("data.yaml", "names:\n  2: blue\n  0: red\n  1: green\n"),
        ("data.YML", "\ufeffnc: 3\r\nnames: [red, green, blue]\r\n"),
    ],
)
def test_names_as_users_give_them(tmp_path, file, content):
    if file:
        (tmp_path / file).write_bytes(content.encode())
    names = str(tmp_path / file) if file else content
    assert convert(colour_model(metadata=False), tmp_path, names=names).manifest.names == NAMES


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"names": None}, OptionError, "no class names.*--names"),
        ({"names": ["one"]}, OptionError, "3 columns of scores, and these names are too few"),
        ({"names": "a,b,c,d"}, OptionError, "3 classes, but has 4"),
        ({"imgsz": 640}, OptionError, "fixed to 128x96"),
        ({"frame": (96, 128)}, FrameError, "fitted to 128x96"),
        ({"crop_size": 64}, OptionError, "--classifier"),
        ({"data": "no such folder"}, edgesdk.DatasetError, "no such folder"),
    ],
)
def test_mistakes(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        convert(colour_model(metadata=False), tmp_path, **{"names": NAMES} | options)


def test_a_fixed_size_that_wastes_work_is_noted(tmp_path):
    assert "128x32" in convert(colour_model(), tmp_path, frame=(4000, 900)).notes[0]


@pytest.mark.parametrize(
    ("operator", "domain", "words"),
    [("NonMaxSuppression", "", "NMS built in"), ("EfficientNMS_TRT", "TRT", "NMS built in"), ("Magic", "lab", "Magic")],
)
def test_operators_that_cannot_stay(tmp_path, operator, domain, words):
    model = colour_model()
    model.graph.node.append(helper.make_node(operator, [model.graph.output[0].name], ["more"], domain=domain))
    with pytest.raises(ConversionError, match=words):
        convert(model, tmp_path)


def test_a_quantised_file_is_refused(tmp_path):
    with pytest.raises(ConversionError, match="already quantised"):
        edgesdk.convert(shared("models/odd/yolov8n-neu-det-dynamic-int8.onnx"), tmp_path / "m.edge")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1"])
def test_what_is_not_onnx_is_named(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ConversionError, match=r"model\.onnx"):
        edgesdk.convert(tmp_path / "model.onnx", tmp_path / "m.edge")


def test_newer_operators_come_down_to_opset_17():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        graph (float[1,4,4,4] x) => (float[1,2,1,1] y) <int64[2] axes = {2, 3}, float[4] twice = {1, 1, 2, 2}> {
            a, b = Split<axis = 1, num_outputs = 2>(x)
            c = Mish(a)
            d = Gelu(b)
            e = Mul(c, d)
            f = Resize<mode = "nearest", antialias = 0, keep_aspect_ratio_policy = "stretch">(e, , twice)
            g = AveragePool<kernel_shape = [3, 3], dilations = [1, 1]>(f)
            y = ReduceMean<noop_with_empty_axes = 0>(g, axes)
        }""")
    lowered, tensor = to_opset(parse(model)), np.random.default_rng(0).normal(size=(1, 4, 4, 4)).astype(np.float32)
    assert lowered.opset_imports == {"": 17}
    np.testing.assert_allclose(Reference(lowered)(tensor)["y"], Reference(parse(model))(tensor)["y"], rtol=1e-5)

    model.graph.node[4].attribute[1].i = 1
    with pytest.raises(ConversionError, match="antialias"):
        to_opset(parse(model))


def test_a_bundle_does_not_replace_another_kind_of_file(tmp_path):
    (tmp_path / "data.yaml").write_text("names: [pit]")
    with pytest.raises(edgesdk.OptionError, match="Name a new file"):
        edgesdk.convert(edgesdk.demo.ONNX_MODEL, tmp_path / "data.yaml")
