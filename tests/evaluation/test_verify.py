"""`verify` looks at every tile and at both set-ups of a back end, and claims only what it has checked."""

import numpy as np
import pytest

from edgesdk import Detector, demo
from edgesdk.bundle import read_bundle
from edgesdk.evaluation import verify
from edgesdk.images import write_image
from edgesdk.runtimes.openvino import OpenVinoRuntime, OpenVinoSlot
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS, RED, need_native, patch_frame, run_cli


def spoil(monkeypatch, when):
    honest = OpenVinoSlot.run

    def run(slot):
        return {name: values + np.float32(0.1 * when(slot)) for name, values in honest(slot).items()}

    monkeypatch.setattr(OpenVinoSlot, "run", run)


def test_a_fault_in_a_corner_tile_fails(tmp_path, monkeypatch):
    frame = np.full((400, 500, 3), 110, np.uint8)
    frame[-24:, -24:] = RED
    write_image(tmp_path / "a.png", frame)
    arguments = ("verify", COLOURS, tmp_path, "--tile", "--backend", "openvino")
    run_cli(*arguments)
    spoil(monkeypatch, lambda slot: slot.input[0, :, -1, -1].tolist() == list(RED[::-1]))
    assert "FAILED" in run_cli(*arguments, status=1).stdout


def test_a_fault_in_the_set_up_for_batches_fails(tmp_path, monkeypatch):
    if (runtime := OpenVinoRuntime()).for_throughput() is runtime:
        pytest.skip("needs two cores")
    write_image(tmp_path / "a.png", patch_frame())
    monkeypatch.setattr("edgesdk.runtimes.base.check_probe", lambda *_: None)  # a fault that the probe misses
    spoil(monkeypatch, lambda slot: slot._request.get_compiled_model().get_property("NUM_STREAMS") > 1)
    assert "FAILED" in run_cli("verify", COLOURS, tmp_path, "--backend", "openvino", status=1).stdout


CLEAN = np.random.default_rng(0).integers(90, 130, (192, 256, 3), np.uint8)


def check(frame, bundle=COLOURS, **options):
    with Detector(bundle, **{"backend": "openvino", **options}) as detector:
        return verify.check_device(detector, [frame])


@pytest.mark.parametrize(("changes", "passed"), [((200, 2, 0), True), ((200, 3, 0), False), ((0, 0, 1), False)])
def test_fp32_counts_the_final_boxes_that_differ(monkeypatch, changes, passed):
    monkeypatch.setattr(verify, "count_changes", lambda *_: verify.Changes(*changes))
    result = check(patch_frame())
    assert result.passed == passed
    assert "{1} of {0} boxes lost and {2} extra".format(*changes) in result.verdict


def test_fp32_on_clean_parts_claims_only_the_cells(monkeypatch):
    result = check(CLEAN)
    assert (result.passed, result.boxes) == (True, 0)
    assert "no final box was compared" in result.verdict
    monkeypatch.setattr("edgesdk.runtimes.base.check_probe", lambda *_: None)
    spoil(monkeypatch, lambda slot: True)
    assert not check(CLEAN).passed


def test_a_head_whose_empty_cells_cannot_be_compared_needs_defects(default_detector, monkeypatch):
    monkeypatch.setattr(type(default_detector.bundle.manifest.head), "keeps_order", False)  # as a DETR
    assert check(patch_frame()).passed
    result = check(CLEAN)
    assert not result.passed
    assert "add frames with defects" in result.verdict


def test_int8_cannot_pass_where_every_box_may_be_lost(monkeypatch):
    bundle = read_bundle(demo.BUNDLE).with_manifest(int8_changes=0.25)
    monkeypatch.setattr(verify, "count_changes", lambda *_: verify.Changes(1, 1, 0))
    assert not check(steel_strip(*demo.FRAME_SIZE, seed=0).image, bundle, precision="int8").passed


def test_a_comparison_with_itself_says_so(monkeypatch):
    need_native()
    assert check(patch_frame(), backend="native").independent
    monkeypatch.setattr(verify, "installed_cpu_backends", list)
    result = check(patch_frame(), backend="native")
    assert (result.passed, result.independent) == (True, False)
    assert "only the bundle's probe" in result.verdict


def test_an_error_that_does_not_decide_says_so(tmp_path):
    write_image(tmp_path / "a.png", steel_strip(*demo.FRAME_SIZE, seed=0).image)
    output = run_cli("verify", demo.BUNDLE, tmp_path, "--backend", "openvino", "--precision", "int8").stdout
    assert "does not decide" in output.partition("Largest error")[2]
