"""What the builder asks of each version of TensorRT, on the double."""

import logging
import threading

import pytest

from edgesdk import BackendError, Detector
from edgesdk.bundle import read_bundle
from edgesdk.runtimes import open_runtime
from edgesdk.runtimes.tensorrt import builder
from tests.runtimes.tensorrt import models
from tests.runtimes.tensorrt.driver_double import Card
from tests.runtimes.tensorrt.machines import VERSIONS, doubled
from tests.support import COLOURS

pytestmark = pytest.mark.usefixtures("cache")


def build(machine, model):
    runtime = open_runtime("tensorrt")
    builder.build_engine(runtime.library, runtime.gpu, model)
    return machine.trt._builds[-1]


def pinned(built):
    return {layer._node.output[0] for layer in built.network._layers if "precision" in vars(layer)}


@pytest.mark.parametrize("version", ["10.3", "11.4", "rtx"])
@pytest.mark.parametrize("model", [models.FP32_ISLAND, models.INT8], ids=["fp16", "int8"])
def test_newer_versions_take_their_types_from_the_graph_with_tf32_off(version, model):
    with doubled(version=version) as machine:
        built = build(machine, model)
    assert ("get", "NetworkDefinitionCreationFlag", "STRONGLY_TYPED") in machine.trt._uses
    assert (built.network._flags, built.config._flags) == (1 << 1, set())
    assert built.config._workspace < machine.driver.MEMORY_BYTES / 2


@pytest.mark.parametrize(
    ("model", "flags", "layers"),
    [
        (models.FP32_ISLAND, {"FP16", "OBEY_PRECISION_CONSTRAINTS"}, {"square", "bright", "root", "chosen"}),
        (models.INT8, {"INT8"}, set()),
        (models.INT8_WITH_FP16, {"INT8", "FP16", "PREFER_PRECISION_CONSTRAINTS"}, {"relu"}),
    ],
    ids=["fp16", "int8", "both"],
)
def test_8_6_is_given_flags_and_has_its_fp32_layers_pinned(model, flags, layers):
    with doubled(version="8.6") as machine:
        built = build(machine, model)
    assert (built.config._flags, pinned(built)) == (flags, layers)


def test_8_6_keeps_an_fp32_graph_and_the_shortlist_out_of_fp16():
    with doubled(version="8.6") as machine:
        for precision in ("fp32", "fp16"):
            Detector(COLOURS, backend="tensorrt", precision=precision).close()
    exact, half = machine.trt._builds
    assert exact.config._flags == set()
    layers = [layer for layer in half.network._layers if layer._node.op_type != "Cast"]
    assert pinned(half) == {layer._node.output[0] for layer in layers if layer._computes_in == 1}
    assert any("TopK" in name for name in pinned(half))
    assert any(layer._computes_in == 10 for layer in layers)


@pytest.mark.parametrize(("capability", "target"), [((8, 6), "SM86"), ((13, 0), "CURRENT")])
def test_tensorrt_for_rtx_builds_for_this_card(capability, target):
    with doubled(Card(capability=capability), version="rtx") as machine:
        assert build(machine, models.INT8).config._target == target


@pytest.mark.parametrize("version", VERSIONS)
def test_a_parser_error_names_the_node(version):
    with doubled(version=version) as machine, pytest.raises(RuntimeError, match=r"/model.7/odd \[NoSuchOperator\]"):
        build(machine, models.UNKNOWN_OPERATOR)


def test_a_failed_build_gives_tensorrts_own_reason(machine):
    machine.trt._failing.add("build_serialized_network")
    with pytest.raises(BackendError, match=r"cannot compile .*detector\.fp16.* was made to fail"):
        Detector(read_bundle(COLOURS), backend="tensorrt", precision="fp16")


def test_a_build_starts_from_the_timings_of_earlier_ones(machine):
    assert [build(machine, model).earlier_timings for model in (models.INT8, models.FP32_ISLAND) * 2] == [0, 1, 2, 3]


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_long_build_reports_its_step_and_stops_on_ctrl_c(machine, monkeypatch, caplog, interrupted):
    reported, progress = threading.Event(), builder.Progress()

    def report(record):
        if "Timing kernels, step 1 of 2" in record.getMessage():
            reported.set()
            if interrupted:
                raise KeyboardInterrupt
        return True

    def long_step():
        assert reported.wait(10)
        while interrupted and not progress.cancelled:
            threading.Event().wait(0.001)

    caplog.set_level(logging.INFO, "edgesdk")
    monkeypatch.setattr(builder, "REPORT_EVERY_SECONDS", 0.01)
    monkeypatch.setattr(builder, "Progress", lambda: progress)
    monkeypatch.setattr(builder.logger, "filters", [report])
    machine.trt._while_building = long_step
    if interrupted:
        with pytest.raises(KeyboardInterrupt):
            build(machine, models.INT8)
    else:
        build(machine, models.INT8)
    assert len(machine.trt._builds) == (not interrupted)
