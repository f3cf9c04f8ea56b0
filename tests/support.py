"""Paths and frames that tests share."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from edgesdk import BackendError
from edgesdk.bundle import read_bundle
from edgesdk.cli import main
from edgesdk.runtimes import open_runtime

ROOT = Path(__file__).resolve().parent.parent
COLOURS = ROOT / "tests" / "data" / "colours.edge"
"""A 128x96 bundle that finds red, green and blue patches; see colour_model.py."""

RED, GREEN, BLUE, MAGENTA = (20, 20, 240), (20, 240, 20), (240, 20, 20), (255, 0, 255)


def shared(relative):
    """A real image set or checkpoint. They are not ours to ship, so a test skips without them."""
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{relative}")
    return path


def yolov5_source():
    folder = ROOT / ".venv" / "peers" / "yolov5"
    if not folder.is_dir():
        pytest.skip("needs the YOLOv5 source that `make install` fetches")
    return folder


def anomalib_packages():
    folder = ROOT / ".venv" / "anomalib"
    if not folder.is_dir():
        pytest.skip("needs the anomalib that `make install` fetches")
    return folder


def patch_frame(seed=0, size=(256, 192)):
    """A noisy BGR frame with one patch of each colour, somewhere else for each seed."""
    random = np.random.default_rng(seed)
    width, height = size
    frame = random.integers(90, 130, (height, width, 3), np.uint8)
    for third, colour in enumerate((RED, GREEN, BLUE)):
        left = third * width // 3 + random.integers(width // 6)
        top = random.integers(height * 3 // 4)
        frame[top : top + height // 6, left : left + width // 8] = colour
    return frame


def plain_frame(size=(256, 192), colour=110):
    """Of one colour but for a corner, since a blank frame is refused."""
    frame = np.full((size[1], size[0], 3), colour, np.uint8)
    frame[0, 0] = 112
    return frame


def trained_on(size):
    """The bundle of colours, as if it had been converted with frames of this size."""
    return read_bundle(COLOURS).with_manifest(**dict.fromkeys(("data_sizes", "frame_sizes"), (size, size)))


def run_cli(*arguments, status=0):
    """Run an `edgesdk` command in this process. A traceback fails the test."""
    result = CliRunner().invoke(
        main, [str(argument) for argument in arguments], prog_name="edgesdk", catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def need_native():
    try:
        return open_runtime("native")
    except BackendError as error:
        pytest.skip(str(error))
