"""`edgesdk export`: the files, run by the plain runtimes as docs/export.md describes, against `Detector`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import edgesdk
from edgesdk import Detector, OptionError, SelfCheckError
from edgesdk.evaluation.agreement import BOX_TOLERANCE, SCORE_TOLERANCE, decode_cells
from edgesdk.heads.rules import Rules
from edgesdk.images import write_image
from edgesdk.inference.letterbox import letterbox
from edgesdk.inference.second_stage import write_crop
from edgesdk.system.telemetry import import_without_telemetry
from tests.runtimes.tensorrt.machines import doubled
from tests.support import COLOURS, ROOT, patch_frame, run_cli, shared

onnx = pytest.importorskip("onnx")

from edgesdk.converters import exporters  # noqa: E402
from edgesdk.converters.graph.models import serialize  # noqa: E402
from edgesdk.converters.heads import tails  # noqa: E402
from tests.colour_model import colour_model  # noqa: E402
from tests.heads.random_heads import HEADS, bare_head, manifest_of, random_outputs, run_model  # noqa: E402

ort = import_without_telemetry("onnxruntime")


def open_onnx(path):
    session = ort.InferenceSession(path.read_bytes())
    names = [output.name for output in session.get_outputs()]
    metadata = session.get_modelmeta().custom_metadata_map
    return lambda pixels: dict(zip(names, session.run(names, {"pixels": pixels}), strict=True)), metadata


def open_openvino(path):
    core = import_without_telemetry("openvino").Core()
    model = core.read_model(path)
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    metadata = {key: model.get_rt_info(["model_info", key]).astype(str) for key in ("names", "precision")}
    return lambda pixels: {port.any_name: values for port, values in compiled({"pixels": pixels}).items()}, metadata


RUNTIMES = {"onnx": open_onnx, "openvino": open_openvino}


def assert_same_cells(run, bundle, frame):
    with Detector(bundle, precision="fp32") as detector:
        manifest = detector.bundle.manifest
        pixels = np.empty((1, 3, manifest.geometry.height, manifest.geometry.width), np.uint8)
        letterbox(detector.read(frame), manifest.geometry, pixels[0])
        cells = decode_cells(detector.raw_outputs(frame), manifest.head, manifest.rules)
    outputs = run(pixels)
    assert list(outputs) == ["boxes", "scores"]
    assert cells.scores.max() > manifest.rules.conf
    np.testing.assert_allclose(outputs["boxes"][0], cells.boxes, rtol=0, atol=BOX_TOLERANCE)
    np.testing.assert_allclose(outputs["scores"][0], cells.scores, rtol=0, atol=SCORE_TOLERANCE)


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
@pytest.mark.parametrize("rules", [Rules(), Rules(objectness_only=True)])
def test_every_kind_of_head_decodes_in_the_graph_as_it_does_in_c(head, rules):
    raw = {name: values + 5 for name, values in random_outputs(head).items()}
    model = tails.with_decoding(bare_head(raw), manifest_of(head, rules))
    outputs, cells = run_model(serialize(model), raw), decode_cells(raw, head, rules)
    np.testing.assert_allclose(outputs["boxes"][0], cells.boxes, rtol=0, atol=1e-3)
    np.testing.assert_allclose(outputs["scores"][0], cells.scores, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("to", "files"), [("onnx", ["模型 1.onnx"]), ("openvino", ["模型 1.xml", "模型 1.bin"])])
def test_the_plain_runtime_gives_the_detectors_cells_and_names(tmp_path, to, files):
    printed = run_cli("export", COLOURS, "--to", to, "-o", tmp_path / files[0], "--json").stdout
    assert json.loads(printed) == {"files": [str(tmp_path / name) for name in files]}
    run, metadata = RUNTIMES[to](tmp_path / files[0])
    assert (json.loads(metadata["names"]), metadata["precision"]) == (["red", "green", "blue"], "fp32")
    assert_same_cells(run, COLOURS, patch_frame())


@pytest.mark.slow
def test_a_trained_checkpoint_exports(tmp_path):
    pytest.importorskip("ultralytics")
    edgesdk.convert(shared("models/yolo11n-neu-det.pt"), tmp_path / "steel.edge", imgsz=224)
    frame = min(shared("neu-det/images").rglob("patches*.jpg"))
    for to, open_model in RUNTIMES.items():
        model, *_ = exporters.export(tmp_path / "steel.edge", tmp_path, to=to)
        assert_same_cells(open_model(model)[0], tmp_path / "steel.edge", frame)


def test_the_example_finds_the_detectors_boxes_without_edgesdk(tmp_path):
    program = (ROOT / "examples" / "exported_model.py").read_text()
    frame = patch_frame(2, size=(256, 160))
    write_image(tmp_path / "part.png", frame)
    exporters.export(COLOURS, tmp_path / "steel.onnx", to="onnx")
    program = f"import sys; sys.modules['edgesdk'] = None\n{program}"
    printed = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    rows = [line.split() for line in printed.stdout.splitlines()]
    with Detector(COLOURS, precision="fp32") as detector:
        found = detector.predict(frame)
    assert [row[0] for row in rows] == found.class_name.tolist()
    assert len(set(found.class_name)) == 3
    numbers = np.array([row[1:] for row in rows], float)
    np.testing.assert_allclose(numbers[:, 0], found.confidence, atol=0.01)  # its resize is OpenCV's
    np.testing.assert_allclose(numbers[:, 1:], found.xyxy, atol=1)


def test_an_engine_is_the_bare_plan_with_its_metadata_beside_it_and_warms_the_cache(tmp_path, cache):
    with doubled() as machine:
        engine, metadata = exporters.export(COLOURS, tmp_path / "out", to="tensorrt")
        Detector(COLOURS, backend="tensorrt").close()
        assert len(machine.trt._builds) == 2
        exact, _ = exporters.export(COLOURS, tmp_path / "model.plan", to="tensorrt", precision="fp32")
    assert engine == tmp_path / "out" / "colours.engine"
    assert json.loads(metadata.read_text()).items() >= {"precision": "fp16", "width": 128, "height": 96}.items()
    (tmp_path / "inside.onnx").write_bytes(exact.read_bytes().split(b"\n", 2)[2])  # the double's plan
    assert_same_cells(open_onnx(tmp_path / "inside.onnx")[0], COLOURS, patch_frame())


def test_a_two_stage_bundle_gives_two_models_and_says_so(tmp_path):
    weights = onnx.numpy_helper.from_array(np.float32([[3, 0], [0, 2], [-1, 1]]), "w")
    classifier = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,3,16,16] x) => (float[1,2] y)'
        "{ mean = GlobalAveragePool(x)  row = Flatten(mean)  y = MatMul(row, w) }"
    )
    classifier.graph.initializer.append(weights)
    onnx.save(classifier, tmp_path / "namer.onnx")
    onnx.save(colour_model(), tmp_path / "finder.onnx")
    crops = {"crop_margin": 0.1, "crop_resize": "stretch", "crop_mean": (0.5,) * 3, "crop_std": (0.25,) * 3}
    bundle = tmp_path / "two.edge"
    edgesdk.convert(
        tmp_path / "finder.onnx", bundle, classifier=tmp_path / "namer.onnx", classifier_names=["rust", "moss"], **crops
    )
    assert "two stages" in run_cli("export", bundle, "--to", "onnx", "-o", tmp_path).stderr
    assert open_onnx(tmp_path / "two.onnx")[1]["two_stage"] == "true"
    run, metadata = open_onnx(tmp_path / "two.classifier.onnx")
    assert metadata.items() >= {"names": '["rust", "moss"]', "crop_size": "16", "crop_resize": "stretch"}.items()
    with Detector(bundle, precision="fp32") as detector:
        frame, pixels = detector.read(patch_frame()), np.empty((1, 3, 16, 16), np.uint8)
        found = detector.predict(frame)
        assert set(found.class_name) == {"rust", "moss"}
        for box, label, confidence in zip(found.xyxy, found.class_id, found.class_confidence, strict=True):
            write_crop(frame, box, detector.bundle.manifest.classifier, pixels[0])
            assert run(pixels)["probabilities"][0, label] == pytest.approx(confidence, abs=SCORE_TOLERANCE)


@pytest.mark.parametrize(
    ("bundle", "to", "output"),
    [
        ("m.edge", "onnx", "m.edge"),
        ("m.xml", "openvino", "."),
        ("m.bin", "openvino", "m.xml"),
        ("m.json", "tensorrt", "."),
    ],
)
def test_the_bundle_is_never_overwritten(tmp_path, bundle, to, output):
    shutil.copy(COLOURS, tmp_path / bundle)
    assert (
        "overwrite the bundle"
        in run_cli("export", tmp_path / bundle, "--to", to, "-o", tmp_path / output, status=1).stderr
    )
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [(bundle, COLOURS.read_bytes())]


def test_an_earlier_export_is_replaced_but_the_trained_model_is_not(tmp_path):
    (first,) = exporters.export(COLOURS, tmp_path, to="onnx")
    content = first.read_bytes()
    assert exporters.export(COLOURS, tmp_path, to="onnx")[0].read_bytes() == content
    onnx.save(colour_model(), first)
    with pytest.raises(OptionError, match="may be the trained model"):
        exporters.export(COLOURS, first, to="onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--to", "openvino", "-o", "best.pt"], "a folder, or a .xml file"),
        (["--to", "onnx", "-o", "m.onnx", "--precision", "int8"], "no int8 graph"),
        (["--to", "tensorrt", "-o", "m.engine", "--device", "CPU"], "GPU's number"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in run_cli("export", COLOURS, *arguments, status=1).stderr
    assert not list(tmp_path.iterdir())


def test_a_model_that_decodes_wrongly_is_not_written(tmp_path, monkeypatch):
    grid = tails._grid
    monkeypatch.setattr(tails, "_grid", lambda *given: grid(*given) + 1)
    with pytest.raises(SelfCheckError, match="exported"):
        exporters.export(COLOURS, tmp_path, to="onnx")
    assert not list(tmp_path.iterdir())
