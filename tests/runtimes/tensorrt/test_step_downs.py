"""When the fastest way fails on a GPU, on the doubles."""

import json

import pytest

from edgesdk import BackendError, Detector, SelfCheckError
from tests.bundle.test_format1 import BUNDLE as FORMAT_1
from tests.runtimes.tensorrt.driver_double import DriverDouble
from tests.runtimes.tensorrt.machines import doubled
from tests.support import COLOURS, patch_frame, run_cli


def start(bundle=COLOURS, **options):
    with Detector(bundle, backend="tensorrt", **options) as detector:
        assert set(detector.predict(patch_frame()).class_name) == {"red", "green", "blue"}
        return detector.precision, [message.partition(".")[0] for message in detector.step_downs]


ALL_CELLS = "In FP16, all cells are copied from the GPU and not only the best"


@pytest.mark.parametrize("fault", ["build", "cells", "logits", "values"])
def test_without_the_top_cells_and_remembered_until_warm(machine, caplog, fault):
    def tamper(outputs):
        if (name := f"shortlist/{fault}") in outputs:
            outputs[name] += 1

    tried = []
    machine.trt._tamper = tamper
    machine.trt._builds_model = lambda model: tried.append(model) or fault != "build" or b"TopK" not in model
    for count in (1, 2):
        assert start() == ("fp16", [ALL_CELLS])
        assert (
            len(tried),
            sum(ALL_CELLS in each.message for each in caplog.records if each.levelname == "WARNING"),
        ) == (2, count)
    assert ALL_CELLS in run_cli("doctor").stdout
    machine.trt._tamper, machine.trt._builds_model = lambda outputs: None, lambda model: True
    run_cli("warm", COLOURS)
    assert start() == ("fp16", [])
    assert json.loads(run_cli("doctor", "--json").stdout)["step_downs"] == []


def spoil_fp16(machine):
    def tamper(outputs):
        if b"/fp16" in machine.trt._builds[-1].network._model:
            outputs["scores8"] *= 1.5

    machine.trt._tamper = tamper


def test_from_fp16_to_fp32_unless_it_was_named(machine):
    spoil_fp16(machine)
    for _ in range(2):
        assert start() == ("fp32", ["The model runs in FP32 and not in FP16"])
    assert len(machine.trt._builds) == 3
    with pytest.raises(SelfCheckError, match="fp16 graph is off"):
        start(precision="fp16")


def test_bench_shows_the_step_and_times_what_runs(machine, monkeypatch):
    monkeypatch.setattr("edgesdk.evaluation.benchmark._first_result", lambda *_: (1, 1))  # a process with no double
    spoil_fp16(machine)
    assert "Stepped down  The model runs in FP32" in run_cli("bench", COLOURS, "--runs", 2).stdout


def test_a_fault_that_stops_every_way_raises_and_is_not_remembered(machine):
    machine.trt._builds_model = lambda model: False
    with pytest.raises(BackendError, match="any implementation"):
        start()
    machine.trt._builds_model = lambda model: True
    assert start() == ("fp16", [])


def test_without_a_cuda_graph_that_does_nothing(machine, monkeypatch):
    monkeypatch.setattr(DriverDouble, "cuGraphLaunch", lambda self, *_: (self.CUresult.CUDA_SUCCESS,))
    assert start() == ("fp16", ["The engine runs without a CUDA graph"])
    assert len(machine.trt._builds) == 1


def test_int8_of_format_1_gives_way_to_fp16_on_8_6(cache):
    pytest.importorskip("onnx")
    with doubled(version="8.6"), Detector(FORMAT_1, backend="tensorrt") as detector:
        assert detector.precision == "fp16"
        assert "Only activation types" in detector.step_downs[0]
