"""Checkpoints as forks and their users really save them."""

import argparse
import os
import pathlib
import socket
import sys
import types
from unittest import mock

import numpy as np
import pytest

import edgesdk
from edgesdk import ConversionError, OptionError
from edgesdk.images import read_image, write_image

torch = pytest.importorskip("torch")

from tests.converters.support import FORK, assert_same_answers, assert_tensorrt_builds, strip_frames  # noqa: E402


def test_a_one_class_yolov7_from_a_windows_gpu_run(fork, tmp_path, monkeypatch):
    torch.manual_seed(0)
    stale, averaged = (fork.Model(["pit"]).eval().half() for _ in range(2))
    averaged.model[-1].export = True  # as its export script leaves it
    options = argparse.Namespace(save_dir=pathlib.PureWindowsPath(r"C:\runs\exp"))
    optimiser = torch.optim.Adam(stale.parameters()).state_dict()
    contents = {
        "model": stale,
        "ema": averaged,
        "optimizer": optimiser,
        "best_fitness": np.array([0.5]),
        "opt": options,
    }
    checkpoint = tmp_path / "exp" / "weights" / "best.pt"
    checkpoint.parent.mkdir(parents=True)
    with (
        mock.patch.object(pathlib.PureWindowsPath, "__reduce__", lambda path: (pathlib.WindowsPath, path.parts)),
        mock.patch("torch.serialization.location_tag", return_value="cuda:0"),
    ):
        torch.save(contents, checkpoint)
    (tmp_path / "exp" / "opt.yaml").write_text("img_size:\n- 128\n- 256\nhyp: !!python/tuple [1, 2]\n")

    # At 128x64 a frame needs no letterbox, so the fork's own answer is its network and its NMS.
    files = strip_frames(tmp_path, (512, 256))
    for file in files:
        write_image(file, read_image(file)[::4, ::4])
    averaged.model[-1].export = False
    with torch.no_grad():
        tensors = [torch.from_numpy(read_image(file)).expand(1, 3, -1, -1) / 255 for file in files]
        own = [fork.non_max_suppression(averaged.float()(tensor)[0])[0].numpy() for tensor in tensors]
    for rows in own:
        rows[:, :4] = rows[:, :4].clip(0, [128, 64, 128, 64])

    hosts = {name: types.ModuleType(name) for name in ("models", "utils")}
    for name, module in hosts.items():
        monkeypatch.setitem(sys.modules, name, module)
    with socket.create_server(("127.0.0.1", 0)) as font_server:
        monkeypatch.setenv("FORK_FONT_SERVER", str(font_server.getsockname()[1]))
        report = edgesdk.convert(checkpoint, tmp_path / "m.edge", source=FORK, frame=(128, 64))
        font_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            font_server.accept()
    assert (report.manifest.family, report.manifest.geometry.imgsz) == ("yolov7", 128)
    assert_same_answers(tmp_path / "m.edge", files, own)
    assert_tensorrt_builds(tmp_path / "m.edge")
    assert all(sys.modules[name] is module and not hasattr(module, "yolo") for name, module in hosts.items())


def test_missing_code_and_a_missing_size_are_asked_for(fork, tmp_path):
    torch.save({"model": fork.Model(["pit", "dent"])}, tmp_path / "best.pt")
    with pytest.raises(ConversionError, match=r"models\.yolo\.IDetect, models\.yolo\.Model.*--source"):
        edgesdk.convert(tmp_path / "best.pt", tmp_path / "m.edge")
    with pytest.raises(OptionError, match="--imgsz"):
        edgesdk.convert(tmp_path / "best.pt", tmp_path / "m.edge", source=FORK)
    assert not (tmp_path / "m.edge").exists()


class Call:
    """Pickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def load_here(path):
    """The child's loader, in this process, to spare each case the start of a new one."""
    from edgesdk.converters.importers.fork_code import ForkCode
    from edgesdk.converters.importers.safe_pickle import load_checkpoint

    return load_checkpoint(path, ForkCode(None))


@pytest.mark.parametrize(
    "payload",
    [
        lambda marker: Call(os.system, f"echo > {marker}"),
        lambda marker: Call(eval, f"open({marker!r}, 'w')"),
        lambda marker: Call(np.save, marker, 1),
        lambda marker: Call(torch.save, 1, marker),
        lambda marker: Call(torch.nn.Linear, 1, 1),
        lambda marker: Call(getattr, torch.nn.ReLU(), "__class__"),
    ],
)
def test_a_pickle_that_calls_anything_is_refused(tmp_path, payload):
    marker = tmp_path / "ran.npy"
    torch.save({"model": payload(str(marker))}, tmp_path / "best.pt")
    with pytest.raises(ConversionError, match="Refused"):
        load_here(tmp_path / "best.pt")
    assert not marker.exists()


def test_activations_and_fused_forwards_kept_as_attributes_load(tmp_path):
    layer = torch.nn.ReLU()
    layer.activation, layer.alias = torch.nn.functional.gelu, layer.forward
    torch.save(layer, tmp_path / "best.pt")
    loaded = load_here(tmp_path / "best.pt")
    assert (loaded.activation, loaded.alias) == (torch.nn.functional.gelu, loaded.forward)


def test_a_cut_file_is_named(tmp_path):
    torch.save(torch.nn.Linear(9, 9), tmp_path / "best.pt")
    (tmp_path / "best.pt").write_bytes((tmp_path / "best.pt").read_bytes()[:900])
    with pytest.raises(ConversionError, match="cut short"):
        load_here(tmp_path / "best.pt")


def test_a_state_dict_is_named(tmp_path):
    weights = torch.nn.Linear(2, 2).state_dict()
    torch.save(weights, tmp_path / "best.pt")
    for model in (weights, tmp_path / "best.pt"):
        with pytest.raises(ConversionError, match="state_dict"):
            edgesdk.convert(model, tmp_path / "m.edge", imgsz=64)
