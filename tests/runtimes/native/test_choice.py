"""When `auto` takes the native back end, and how its threads behave in a host program."""

import logging
import os
import subprocess
import sys
import time

import psutil
import pytest

import edgesdk
from edgesdk import BackendError, Detector, OptionError, SelfCheckError, demo
from edgesdk.bundle import read_bundle
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import set_outputs
from edgesdk.converters.packing import add_graph, read_graph
from edgesdk.runtimes import choice
from edgesdk.runtimes.native import lowering, runtime, translation
from edgesdk.runtimes.native.runtime import NativeSlot
from tests.support import COLOURS, patch_frame, run_cli


def with_one_more(operator):
    bundle = read_bundle(COLOURS)
    model = read_graph(bundle, bundle.graph("detector", "fp32", ""))
    new, outputs = Builder("/odd/"), {output.name: output for output in model.graph.outputs}
    outputs["scores8"].name = "before"
    outputs["scores8"] = new.add(operator, outputs["scores8"], name="scores8")
    model.graph.extend(new.nodes)
    return add_graph(bundle, "detector", "fp32", set_outputs(model, outputs))


def test_auto_takes_it_for_fp32_on_the_cpu():
    with Detector(COLOURS, device="cpu") as detector:
        assert (detector.backend, detector.device, detector.precision) == ("native", "CPU", "fp32")


def test_a_graph_without_a_kernel_goes_to_openvino_and_is_examined_once(cache, monkeypatch, caplog):
    bundle = with_one_more("Atan")
    for _ in range(2):
        with Detector(bundle, device="CPU") as detector:
            assert detector.backend == "openvino"
        with pytest.raises(BackendError, match=r"in layer scores8 \(Atan\), there is no kernel"):
            Detector(bundle, backend="native")
        monkeypatch.setattr(lowering, "compile_program", lambda *_: pytest.fail("examined again"))
    assert all(record.levelno < logging.WARNING for record in caplog.records)


def test_a_wrong_answer_is_passed_over_aloud(cache, monkeypatch, caplog):
    run = NativeSlot.run
    monkeypatch.setattr(NativeSlot, "run", lambda slot: {name: 1.1 * values for name, values in run(slot).items()})
    with caplog.at_level(logging.WARNING), Detector(COLOURS, device="CPU") as detector:
        assert detector.backend == "openvino"
    assert "Skipping native: Self-check failed" in caplog.text
    with pytest.raises(SelfCheckError):
        Detector(COLOURS, backend="native")


def test_an_unknown_instruction_set_is_named(monkeypatch):
    monkeypatch.setenv("EDGESDK_NATIVE_LEVEL", "abacus")
    with pytest.raises(OptionError, match="EDGESDK_NATIVE_LEVEL is 'abacus'"):
        Detector(COLOURS, device="CPU")


def test_it_needs_no_other_library_even_on_its_first_start(cache):
    hide = "import sys; sys.modules.update(dict.fromkeys(['openvino', 'onnx', 'onnxruntime', 'google']))"
    script = f"{hide}; import edgesdk; print(edgesdk.Detector(sys.argv[1], device='CPU').backend)"
    assert subprocess.check_output([sys.executable, "-c", script, COLOURS], text=True) == "native\n"


def test_a_refusal_ends_with_the_compiler_that_made_it(cache, monkeypatch):
    with monkeypatch.context() as older:
        older.delitem(translation._RULES, "Conv")
        older.setattr(runtime, "compiler_digest", lambda: "older")
        with pytest.raises(BackendError, match="no kernel"):
            Detector(COLOURS, backend="native")
    Detector(COLOURS, backend="native").close()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the state of threads")
def test_helpers_sleep_between_frames_and_end_on_close():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before = threads()
    with Detector(COLOURS, backend="native", threads=4) as detector:
        helpers = threads() - before
        assert len(helpers) == 3
        detector.predict(patch_frame())
        deadline = time.monotonic() + 20
        while any(psutil.Process(helper).status() != "sleeping" for helper in helpers):
            assert time.monotonic() < deadline
    deadline = time.monotonic() + 20
    while threads() & helpers:  # the system lists a thread for a moment after it is joined
        assert time.monotonic() < deadline


def test_it_starts_no_more_threads_than_there_are_cores(monkeypatch):
    monkeypatch.setattr(runtime, "usable_cores", lambda: 2)
    before = psutil.Process().num_threads()
    with Detector(COLOURS, backend="native", threads=16):
        assert psutil.Process().num_threads() <= before + 1


@pytest.fixture
def clock(monkeypatch):
    """The seconds that each back end seems to take, and how often each was timed."""
    seconds, timed = {"Native": 0.010, "OpenVino": 0.010, "OnnxRuntime": 0.010}, []

    def seconds_of(slot):
        timed.append(type(slot).__name__.removesuffix("Slot"))
        return seconds[timed[-1]]

    monkeypatch.setattr(choice, "_seconds", seconds_of)
    return seconds, timed


def backend_of(bundle=COLOURS):
    with Detector(bundle, device="CPU") as detector:
        return detector.backend


def test_auto_times_the_back_ends_once_and_warm_again(cache, clock):
    seconds, timed = clock
    seconds["OpenVino"] = 0.009
    assert (backend_of(), timed) == ("native", ["Native", "OpenVino", "OnnxRuntime"] * 3)
    seconds["OpenVino"] = 0.007
    assert (backend_of(), len(timed)) == ("native", 9)
    assert "openvino" in run_cli("warm", COLOURS, "--device", "CPU").output
    assert (backend_of(), backend_of(read_bundle(COLOURS)), len(timed)) == ("openvino", "openvino", 18)


def test_nothing_is_timed_where_it_cannot_be_remembered(cache, clock):
    cache.write_text("not a folder")
    assert (backend_of(), clock[1]) == ("native", [])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_a_forked_child_gets_the_same_boxes_without_the_helpers():
    with Detector(COLOURS, backend="native", threads=3) as detector:
        expected = detector.predict(patch_frame())
        if not (child := os.fork()):
            try:
                is_same = detector.predict(patch_frame()) == expected
                detector.close()
                os._exit(0 if is_same else 1)
            finally:
                os._exit(2)
        assert psutil.Process(child).wait(30) == 0
        assert detector.predict(patch_frame()) == expected


def test_a_fault_in_the_path_for_grey_frames_fails_the_self_check(cache, monkeypatch):
    honest = lowering.stem_panels

    def wrong_for_grey(weights, isa):
        panels = honest(weights, isa)
        panels[:, :, -weights[0, 0].size :] *= 2
        return panels

    monkeypatch.setattr(lowering, "stem_panels", wrong_for_grey)
    with pytest.raises(SelfCheckError, match="grey"):
        Detector(demo.BUNDLE, backend="native")


def test_a_conversion_reports_a_failed_check(cache, tmp_path, monkeypatch, caplog):
    run = NativeSlot.run
    monkeypatch.setattr(NativeSlot, "run", lambda slot: {name: 1.1 * values for name, values in run(slot).items()})
    report = edgesdk.convert(demo.ONNX_MODEL, tmp_path / "m.edge")
    assert any("native back end computes this model wrongly" in note for note in report.notes)
    assert "computes this model wrongly" in caplog.text


@pytest.mark.parametrize(
    ("native", "openvino", "expected", "message"),
    [
        ([50] * 9, [22, 60, *[22] * 7], "openvino", "it is the fastest (native 50.00 ms, openvino 22.00 ms, onnx"),
        ([50, 50, 50, *[10] * 6], [22, 60, *[22] * 7], "native", "it is the fastest (native 10.00 ms, openvino 22.00"),
        ([10] * 9, [9] * 9, "native", "no other is clearly faster (native 10.00 ms, openvino 9.00 ms"),
    ],
)
def test_a_disturbed_turn_does_not_decide(cache, monkeypatch, caplog, native, openvino, expected, message):
    turns = {"NativeSlot": iter(native), "OpenVinoSlot": iter(openvino), "OnnxRuntimeSlot": iter([70] * 9)}
    monkeypatch.setattr(choice, "_seconds", lambda slot: next(turns[type(slot).__name__]) / 1000)
    with caplog.at_level(logging.INFO, "edgesdk"):
        assert backend_of() == expected
    assert f"{expected} is the CPU back end for this bundle, since {message}" in caplog.text
