"""INT8 from end to end, on the demo model and generated frames."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

import edgesdk
import edgesdk.demo
from edgesdk import DatasetError, Detector, OptionError, VerificationError
from edgesdk.bundle import read_bundle
from edgesdk.evaluation import benchmark
from edgesdk.images import list_images, read_image, write_image
from edgesdk.synthetic import write_yolo_set
from tests.runtimes.tensorrt.machines import VERSIONS, doubled
from tests.support import run_cli, shared

onnx = pytest.importorskip("onnx")
pytest.importorskip("nncf")

from edgesdk.converters.graph.builder import new_constant  # noqa: E402
from edgesdk.converters.graph.nodes import constant, layer  # noqa: E402
from edgesdk.converters.inputs.samples import read_data  # noqa: E402
from edgesdk.converters.int8 import search  # noqa: E402
from edgesdk.converters.int8.splits import split_data  # noqa: E402
from tests.converters.support import assert_tensorrt_builds  # noqa: E402

MODEL = next(Path(edgesdk.demo.__file__).parent.glob("*.onnx"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_yolo_set(tmp_path_factory.mktemp("strip"), train=24, val=80, width=320, height=160)


@pytest.fixture(scope="module")
def converted(data):
    bundle = data.with_name("strip.edge")
    return bundle, edgesdk.convert(MODEL, bundle, data=data, precision="int8", max_drop=0.02)


def graph_for(bundle, backend):
    held = read_bundle(bundle)
    graph = held.graph("trunk", "int8", backend) or held.graph("detector", "int8", backend)
    model = onnx.load_from_string(held.files[graph.model_file])
    return model.graph.node, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def test_the_gate_reports_what_eval_measures(converted, data):
    bundle, report = converted
    assert [(gate.target, gate.simulated, gate.frames) for gate in report.int8] == [
        ("CPUs", False, 80),
        ("TensorRT", True, 80),
    ]
    before, after = (
        json.loads(run_cli("eval", bundle, data, "--json", *more).stdout) for more in (["--precision=fp32"], [])
    )
    assert (before["number_format"], after["number_format"]) == ("fp32", "int8")
    for figure in ("map50", "recall"):
        drop = getattr(report.int8[0], figure)
        assert (drop.before, drop.after) == pytest.approx((before[figure], after[figure]), abs=1e-3)
        assert drop.fall <= 0.02


def test_bench_shows_the_precisions_side_by_side(converted):
    result = json.loads(run_cli("bench", converted[0], "--runs", 3, "--json").stdout)
    assert [each["precision"] for each in (result, *result["other_precisions"])] == ["int8", "fp32"]


def test_the_graph_for_tensorrt_is_symmetric_with_float_biases(converted):
    nodes, constants = graph_for(converted[0], "tensorrt")
    roundings = [node for node in nodes if node.op_type.endswith("uantizeLinear")]
    of_weights = {node.output[0] for node in roundings if node.input[0] in constants}
    of_weights |= {node.output[0] for node in roundings if node.input[0] in of_weights}
    assert roundings
    for node in roundings:
        zero = constants[node.input[2]]
        assert (zero.dtype, zero.any(), zero.ndim) == (np.int8, False, int(node.output[0] in of_weights))
    assert {constants[node.input[2]].dtype.name for node in nodes if node.op_type == "Conv" and node.input[2:]} == {
        "float32"
    }


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_of_tensorrt_takes_the_graph_that_was_written(converted, cache, version):
    with doubled(version=version), Detector(converted[0], backend="tensorrt") as detector:
        assert (detector.precision, detector.step_downs) == ("int8", ())


def test_its_roundings_stand_where_tensorrt_fuses_them(converted):
    nodes, _ = graph_for(converted[0], "tensorrt")
    makers = {output: node.op_type for node in nodes for output in node.output}
    inputs = {
        kind: [[makers.get(name) for name in node.input] for node in nodes if node.op_type == kind]
        for kind in ("Conv", "Add")
    }
    assert all(each[0] == "DequantizeLinear" for each in inputs["Conv"] if each[1] == "DequantizeLinear")
    assert ["DequantizeLinear", "Mul"] in inputs["Add"]
    assert ["DequantizeLinear"] * 2 not in inputs["Add"]


def test_warm_and_bench_say_when_int8_is_the_slower(converted, cache, monkeypatch):
    honest = benchmark.time_each

    def time_each(detector, *given):
        times, boxes = honest(detector, *given)
        return times | {"total": [seeming_ms[detector.precision]] * len(times["total"])}, boxes

    monkeypatch.setattr(benchmark, "time_each", time_each)
    monkeypatch.setattr(benchmark, "_first_result", lambda *_: (1, 1))  # a process with no double
    for int8_ms in (3, 1):
        seeming_ms = {"int8": int8_ms, "fp16": 2, "fp32": 4}
        with doubled():
            for command in (["warm"], ["bench", "--runs", 2]):
                said = run_cli(*command, converted[0]).stderr
                assert ("INT8 is slower than FP16 on this machine: it takes 1.50 times" in said) == (int8_ms == 3)


def test_the_graph_for_openvino_cannot_saturate_and_keeps_activations_fused(converted):
    nodes, constants = graph_for(converted[0], "openvino")
    weights = [constants[n.input[0]] for n in nodes if n.op_type == "DequantizeLinear" and n.input[0] in constants]
    assert max(np.abs(each.astype(int)).max() for each in weights) * 255 * 2 < 2**15
    activated = {node.input[0] for node in nodes if node.op_type in ("Sigmoid", "LeakyRelu", "Relu")}
    assert activated
    assert not activated & {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}


@pytest.mark.parametrize("backend", ["auto", "openvino"])
def test_it_is_right_on_a_processor_without_vnni(converted, data, backend):
    command = [sys.executable, "-m", "edgesdk", "eval", converted[0], data, "--json", "--backend", backend]
    held = {"ONEDNN_MAX_CPU_ISA": "AVX2", "EDGESDK_NATIVE_LEVEL": "avx2"}
    result = json.loads(subprocess.check_output(command, env=os.environ | held))
    assert result["map50"] == pytest.approx(converted[1].int8[0].map50.after, abs=0.005)


def test_the_splits_share_no_frame(data):
    for given, labelled in ((data, True), (data.parent / "images" / "val", False)):
        splits = split_data(read_data(given))
        files = [*splits.calibration, *splits.search, *splits.gate]
        assert all(splits[:3])
        assert len(set(files)) == len(files)
        assert (splits.labelled is not None) == labelled


def test_calibration_with_the_lamp_off_is_refused(data, tmp_path):
    shutil.copytree(data.parent, tmp_path / "set")
    for file in list_images(tmp_path / "set" / "images" / "train"):
        write_image(file, read_image(file) // 64)
    with pytest.raises(VerificationError, match="brightness"):
        edgesdk.convert(MODEL, tmp_path / "m.edge", data=tmp_path / "set", precision="int8", report=tmp_path / "r.html")
    assert not (tmp_path / "m.edge").exists()
    assert "<strong>Failed</strong>" in (tmp_path / "r.html").read_text("utf-8")


def spoil_weights(monkeypatch, which, symmetric=(True, False)):
    """Makes calibration give some layers wrong weights. Returns the names of those layers."""
    honest, spoiled = search.calibrate, set()

    def calibrate(*given, **options):
        model = honest(*given, **options)
        layers = [node for node in model.graph if node.op_type == "Conv" and node.inputs[1].producer()]
        for node in layers[which] * (options["symmetric"] in symmetric):
            scale = node.inputs[1].producer().inputs[1]
            scale.const_value = new_constant(constant(scale) / 50, scale.name).const_value
            spoiled.add(layer(node))
        return model

    monkeypatch.setattr(search, "calibrate", calibrate)
    return spoiled


@pytest.mark.parametrize(
    ("time_limit", "words"),
    [
        (0.001, "within 0.001 s"),
        pytest.param(600, "CPUs. It fails the gate.*TensorRT. It fails.*No bundle", marks=pytest.mark.slow),
    ],
)
def test_a_bad_calibration_is_refused_by_the_gate(data, tmp_path, monkeypatch, time_limit, words):
    spoil_weights(monkeypatch, slice(None))
    with pytest.raises(VerificationError, match=words):
        edgesdk.convert(MODEL, tmp_path / "m.edge", data=data, precision="int8", time_limit=time_limit)
    assert not (tmp_path / "m.edge").exists()


@pytest.mark.slow
def test_the_harmful_layer_goes_back_to_float(data, tmp_path, monkeypatch):
    spoiled = spoil_weights(monkeypatch, slice(1, 2))
    report = edgesdk.convert(MODEL, tmp_path / "m.edge", data=data, precision="int8", max_drop=0.02)
    for gate in report.int8:
        assert {gate.float_layers[0]} == spoiled
        assert gate.attempts <= 2
        assert gate.int8_share > 0.5
    nodes, constants = graph_for(tmp_path / "m.edge", "tensorrt")
    in_float = [
        constants[node.input[1]].dtype for node in nodes if node.op_type == "Conv" and node.input[1] in constants
    ]
    assert set(in_float) == {np.dtype("float16")}
    for version in ("8.6", "11.4"):
        with doubled(version=version), Detector(tmp_path / "m.edge", backend="tensorrt") as detector:
            assert detector.precision == "int8"
    assert_tensorrt_builds(tmp_path / "m.edge")


@pytest.mark.slow
@pytest.mark.parametrize("spoiled", ["TensorRT", "CPUs"])
def test_a_target_that_fails_its_gate_runs_in_float_and_the_other_in_int8(data, tmp_path, monkeypatch, spoiled):
    spoil_weights(monkeypatch, slice(None), [spoiled == "TensorRT"])
    report = edgesdk.convert(MODEL, tmp_path / "m.edge", data=data, precision="int8", max_drop=0.02)
    assert {gate.target for gate in report.int8} == {"TensorRT", "CPUs"} - {spoiled}
    assert any(f"no INT8 for {spoiled}" in note for note in report.notes)
    with doubled(), Detector(tmp_path / "m.edge", backend="tensorrt") as gpu:
        assert gpu.precision == ("fp16" if spoiled == "TensorRT" else "int8")
    for backend in ("auto", "openvino"):
        with Detector(tmp_path / "m.edge", backend=backend, device="CPU") as cpu:
            assert cpu.precision == ("fp32" if spoiled == "CPUs" else "int8")
    run_cli("export", tmp_path / "m.edge", "--to", "openvino", "-o", tmp_path / "m.xml")


@pytest.mark.slow
def test_the_gates_frames_judge_two_graphs_at_most(data, tmp_path, monkeypatch):
    honest, looks = search.judge, []

    def judge(*arguments):
        gate = honest(*arguments)
        looks.extend([gate] * (gate.frames == 80))
        return msgspec.structs.replace(gate, failures=["bad luck"])

    monkeypatch.setattr(search, "judge", judge)
    with pytest.raises(VerificationError, match="bad luck"):
        edgesdk.convert(MODEL, tmp_path / "m.edge", data=data, precision="int8", max_drop=0.02)
    assert len(looks) == 2 * 2


def test_no_data_or_too_little_is_an_error(data, tmp_path):
    with pytest.raises(OptionError, match="--data"):
        edgesdk.convert(MODEL, tmp_path / "m.edge", precision="int8")
    with pytest.raises(DatasetError, match="at least 200"):
        edgesdk.convert(MODEL, tmp_path / "m.edge", precision="int8", data=data.parent / "images" / "train")


@pytest.mark.slow
def test_frames_without_labels(data, tmp_path):
    frames = data.parent / "images"
    report = edgesdk.convert(MODEL, tmp_path / "m.edge", data=frames, precision="int8", max_drop=0.02)
    assert [(gate.margin, gate.recall.before) for gate in report.int8] == [(0.05, 1)] * 2
    assert json.loads(run_cli("verify", tmp_path / "m.edge", frames, "--json").stdout)["precision"] == "int8"


@pytest.mark.slow
def test_the_neu_det_checkpoint_holds_the_default_budget_and_builds(tmp_path):
    pytest.importorskip("ultralytics")
    bundle = tmp_path / "m.edge"
    report = edgesdk.convert(shared("models/yolo11n-neu-det.pt"), bundle, data=shared("neu-det"), precision="int8")
    assert all(max(gate.map50.fall, gate.recall.fall) <= 0.01 and gate.int8_share > 0.5 for gate in report.int8)
    with Detector(bundle) as detector:
        assert detector.precision == "int8"
    pytest.importorskip("tensorrt_rtx_bindings")
    from tests.runtimes.tensorrt.real_builds import assert_builds

    assert_builds(bundle)
