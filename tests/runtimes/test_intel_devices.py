"""Which graph OpenVINO's GPU and NPU get. The CPU stands in for both, so this proves edgesdk's logic only."""

import pytest

from edgesdk import BackendError, Detector, demo
from edgesdk.bundle import read_bundle
from edgesdk.runtimes.openvino import ov

pytest.importorskip("onnx")

from edgesdk.converters.graph.halves import lower
from edgesdk.converters.packing import add_graph, read_graph


@pytest.fixture(autouse=True)
def _every_device_is_the_cpu(monkeypatch, cache):
    compile_model = ov.Core.compile_model
    monkeypatch.setattr(ov.Core, "get_property", lambda *_: "a stand-in")
    monkeypatch.setattr(
        ov.Core,
        "compile_model",
        lambda core, model, *_: compile_model(core, model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}),
    )


def with_layers_in_fp32(count):
    bundle = read_bundle(demo.BUNDLE)
    model = read_graph(bundle, bundle.graph("detector", "fp32", ""))
    return add_graph(bundle, "detector", "fp16", lower(model, list(model.graph)[5 : 5 + count]))


def test_the_gpu_takes_guarded_fp16_where_the_bundle_has_it():
    bundle = with_layers_in_fp32(1)
    without = bundle.with_manifest(graphs=tuple(each for each in bundle.manifest.graphs if each.precision != "fp16"))
    with Detector(bundle, device="GPU") as half, Detector(without, device="GPU.1") as full:
        assert (half.precision, full.precision) == ("fp16", "fp32")


def test_the_npu_refuses_a_graph_with_parts_in_fp32():
    with Detector(with_layers_in_fp32(0), device="NPU") as detector:
        assert detector.precision == "fp16"
    with pytest.raises(BackendError, match="needs FP32 in some layers"):
        Detector(with_layers_in_fp32(1), device="NPU")
