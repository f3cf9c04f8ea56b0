"""Each example, run as its docstring says."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys

import cv2
import pytest

from edgesdk import Detector, demo
from edgesdk.images import list_images, write_image
from edgesdk.synthetic import NAMES, steel_strip
from tests.support import ROOT


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(name, *arguments):
    return [sys.executable, str(ROOT / "examples" / f"{name}.py"), *map(str, arguments)]


def run(name, *arguments, prefix=()):
    done = subprocess.run([*prefix, *command(name, *arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def needs(*packages):
    for package in packages:
        if not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")


def with_no_network():
    """Ray listens on every interface, and pylon looks for cameras. Each gets a namespace with only loopback."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and ip, to keep it off the network")
    return prefix


def test_jetson_csi_on_the_generated_strip():
    assert len(re.findall(r"frame \d+: [1-9]\d* defects", run("jetson_csi", "--frames", 3))) == 3


def test_the_station_passes_only_what_it_inspected_and_found_clean(tmp_path):
    verdicts = dict(re.findall(r"part (\d+): (.*)", run("station")))
    assert list(verdicts) == [str(part) for part in range(10)]
    assert [part for part, verdict in verdicts.items() if verdict == "pass"] == ["0", "1", "3", "6", "9"]
    assert ("brightness" in verdicts["4"], "dropped" in verdicts["7"]) == (True, True)
    assert [int(path.stem) for path in list_images(tmp_path / "rejects")] == [2, 4, 5, 8]


def test_the_line_scan_script_is_short_and_keeps_evidence(tmp_path):
    assert len(run("line_scan").splitlines()) == len(list_images(tmp_path / "defects")) > 10
    assert len((ROOT / "examples" / "line_scan.py").read_text().splitlines()) < 40


def test_a_basler_camera_on_its_emulator():
    needs("pypylon")
    assert (
        len(re.findall(r"frame \d+: [1-9]\d* defects\n", run("basler_camera", "--frames", 5, prefix=with_no_network())))
        == 5
    )


def test_many_cameras():
    reports = re.findall(r"camera (\d): 5 frames inspected, \d+ dropped, [1-9]", run("many_cameras", "--frames", 5))
    assert sorted(reports) == ["0", "1", "2"]


@pytest.mark.slow
def test_a_custom_network_trains_converts_and_runs():
    needs("torch")
    assert "in 160x96" in run("custom_network", "--steps", 3)
    with Detector("custom.edge") as detector:
        assert detector.names == NAMES


@pytest.mark.slow
def test_tracking_counts_each_defect_once():
    needs("supervision", "trackers")
    planted = steel_strip(4 * 640, 320, seed=0, defects=16, scale=1).boxes
    in_view = [int((planted[:, side] < 640 + 4 * 20).sum()) for side in (2, 0)]
    assert 0 < in_view[0] <= int(run("track_with_supervision", "--frames", 20).split()[0]) <= in_view[1]
    assert cv2.VideoCapture("tracked.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 20


@pytest.mark.slow
def test_ray_gives_the_serial_results(tmp_path):
    needs("ray")
    paths = [tmp_path / "archive" / f"{seed}.png" for seed in range(40)]
    for seed, path in enumerate(paths):
        write_image(path, steel_strip(seed=seed).image)
    (broken := tmp_path / "archive" / "empty.png").touch()
    run("rescore_with_ray", "--archive", "archive", prefix=with_no_network())
    lines = [json.loads(line) for line in (tmp_path / "scores.jsonl").read_text().splitlines()]
    scores = {line.pop("source"): line for line in lines}
    assert (len(lines), list(scores.pop(str(broken)))) == (41, ["error"])
    with Detector(demo.BUNDLE, threads=1) as detector:
        assert scores == {str(path): detector.predict(path).to_dict() for path in paths}
