"""An application that PyInstaller really builds, with no options."""

import subprocess
import sys

import pytest

from edgesdk import Detector, SourceError
from tests.streams.sources import write_video
from tests.support import COLOURS, ROOT

APPLICATION = """
import sys
import edgesdk

with open("starts.txt", "a") as starts:
    starts.write("started ")
for backend in ("auto", "openvino"):
    with edgesdk.Detector(sys.argv[1], backend=backend) as detector:
        print(detector.backend, sum(len(result.detections) > 0 for result in detector.stream("line.avi")))
"""


@pytest.mark.slow
@pytest.mark.skipif((ROOT / "edgesdk").exists(), reason="needs an installed wheel, as in .ci/platforms")
def test_it_finds_its_back_ends_and_streams_without_starting_again(tmp_path):
    pytest.importorskip("PyInstaller")
    (tmp_path / "station.py").write_text(APPLICATION)
    write_video(tmp_path / "line.avi", 5)
    subprocess.run([sys.executable, "-m", "PyInstaller", "--log-level", "WARN", "station.py"], cwd=tmp_path, check=True)
    program = tmp_path / "dist" / "station" / "station"
    output = subprocess.check_output([program, COLOURS], cwd=tmp_path, text=True, timeout=120)
    assert output.split() == ["native", "5", "openvino", "5"]
    assert (tmp_path / "starts.txt").read_text() == "started "


def test_another_freezer_gets_an_error_and_no_second_application(tmp_path, monkeypatch):
    with Detector(COLOURS) as detector:
        monkeypatch.setattr(sys, "frozen", True, raising=False)
        with pytest.raises(SourceError, match="would only start itself again"):
            list(detector.stream(write_video(tmp_path / "line.avi", 2)))
