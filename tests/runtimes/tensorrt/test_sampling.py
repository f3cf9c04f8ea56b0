"""A TensorRT that miscomputes GridSample: the probe must see it, and gathers take its place."""

import numpy as np
import pytest

import edgesdk
from edgesdk import Detector, SelfCheckError
from edgesdk.bundle import read_bundle
from edgesdk.bundle.gathers import gathers_file
from edgesdk.bundle.probe import check_probe, probe_input
from edgesdk.images import list_images
from edgesdk.runtimes.onnxruntime import open_session
from tests.runtimes.tensorrt.machines import doubled
from tests.support import shared

onnx = pytest.importorskip("onnx")

pytestmark = pytest.mark.slow
FAULTS = {"corners": ("align_corners", 1), "nearest": ("mode", "nearest"), "border": ("padding_mode", "border")}


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    bundle = tmp_path_factory.mktemp("detr") / "m.edge"
    edgesdk.convert(shared("models/deimv2-atto.onnx"), bundle, names=shared("coco/data.yaml"))
    return bundle


def sampling_wrongly(content, fault):
    model, (name, value) = onnx.load_from_string(content), FAULTS[fault]
    for attribute in (each for node in model.graph.node if node.op_type == "GridSample" for each in node.attribute):
        if attribute.name == name:
            attribute.CopyFrom(onnx.helper.make_attribute(name, value))
    return model.SerializeToString()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_probe_fails_when_the_sampling_is_wrong(detr, precision, fault):
    bundle = read_bundle(detr)
    graph = bundle.graph("detector", precision, "tensorrt")
    session = open_session(sampling_wrongly(bundle.files[graph.model_file], fault))
    names = [output.name for output in graph.outputs]
    outputs = dict(zip(names, session.run(names, {graph.input.name: probe_input(graph)}), strict=True))
    with pytest.raises(SelfCheckError, match="is off by"):
        check_probe(graph, outputs, bundle.files[graph.probe_file], "a faulty device")


@pytest.mark.parametrize(("version", "precision"), [("10.3", "fp32"), ("8.6", "fp16")])
def test_gathers_take_its_place_in_the_same_precision(detr, cache, monkeypatch, version, precision):
    frame = list_images(shared("coco/images/val"))[0]
    with Detector(detr, backend="onnxruntime") as detector:
        expected = detector.predict(frame, conf=0.4)
    monkeypatch.setattr(
        "tests.runtimes.tensorrt.tensorrt_double.open_session",
        lambda model, **options: open_session(sampling_wrongly(model, "corners"), **options),
    )
    with doubled(version=version) as machine:
        for _ in range(2):
            with Detector(detr, backend="tensorrt", precision=precision) as detector:
                found, (step,) = detector.predict(frame, conf=0.4), detector.step_downs
            assert step.startswith(f"In {precision.upper()}, the model samples with gathers")
            assert len(found) == len(expected) > 0
            np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1)
        assert [b"\x22\x0aGridSample" in build.network._model for build in machine.trt._builds] == [True, False]


def test_a_sound_tensorrt_keeps_grid_sample(detr, machine):
    with Detector(detr, backend="tensorrt") as detector:
        assert (detector.precision, list(detector.step_downs)) == ("fp16", [])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_real_builder_takes_the_gathers(detr, precision):
    pytest.importorskip("tensorrt_rtx_bindings")
    from tests.runtimes.tensorrt.real_builds import build

    bundle = read_bundle(detr)
    assert b"boxes" in build(bundle.files[gathers_file(bundle.graph("detector", precision, "tensorrt"))])
