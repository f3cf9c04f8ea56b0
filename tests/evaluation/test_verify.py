"""`verify` looks at every tile, and at both set-ups of a back end."""

import numpy as np
import pytest

from edgesdk.images import write_image
from edgesdk.runtimes.openvino import OpenVinoRuntime, OpenVinoSlot
from tests.support import COLOURS, RED, patch_frame, run_cli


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
