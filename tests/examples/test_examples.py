"""Each example, run as its docstring says."""

import contextlib
import importlib.util
import json
import re
import shutil
import socket
import subprocess
import sys

import cv2
import pytest

from edgesdk import Detector, demo
from edgesdk.images import list_images, read_image, write_image
from edgesdk.synthetic import NAMES, steel_strip
from tests.server.served import soon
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
    kept = list_images(tmp_path / "rejects/model/rejected")
    assert [json.loads(path.with_suffix(".json").read_text())["part"] for path in kept] == ["2", "5", "8"]
    assert (read_image(kept[0]).squeeze() == steel_strip(*demo.FRAME_SIZE, seed=2, defects=2).image).all()
    assert len(list_images(tmp_path / "rejects/model/uninspected")) == 1


def test_the_line_scan_script_is_short_and_keeps_evidence(tmp_path):
    assert len(run("line_scan").splitlines()) == len(list_images(tmp_path / "defects")) > 10
    assert len((ROOT / "examples" / "line_scan.py").read_text().splitlines()) < 40


def test_a_basler_camera_on_its_emulator():
    needs("pypylon")
    assert (
        len(re.findall(r"frame \d+: [1-9]\d* defects\n", run("basler_camera", "--frames", 5, prefix=with_no_network())))
        == 5
    )


BASLER = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
import basler_camera as example
from edgesdk import Detector, Tagged, demo

camera = example.open_camera(None, pathlib.Path.cwd())
camera.TriggerMode.Value = "On"
camera.Close()
camera.Open()
print(camera.TriggerMode.Value)
example.frames = lambda *_: (Tagged(None, tag) for tag in (65533, 65535, 1, example.NO_ID, 3, 65534, 2))
example.run(Detector(demo.BUNDLE), camera, 7)
"""


@pytest.mark.slow
def test_a_basler_camera_keeps_its_trigger_and_its_losses_are_counted():
    needs("pypylon")
    script = [*with_no_network(), sys.executable, "-c", BASLER, ROOT / "examples"]
    said = subprocess.run(script, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert (said.split()[0], re.findall(r"(\d+) frames: not", said)) == ("On", ["1", "65530", "2"])


@pytest.mark.slow
def test_verdicts_and_the_stations_death_reach_a_subscriber_through_mosquitto(tmp_path):
    needs("paho")
    from paho.mqtt.client import CallbackAPIVersion, Client

    mosquitto = shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto") or pytest.skip("needs mosquitto")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    clean, bad = (steel_strip(640, 320, seed=2, defects=count).image for count in (0, 3))
    for number, frame in enumerate((clean, bad, bad // 20)):
        write_image(tmp_path / f"frames/{number}.png", frame)
    subscriber, heard, subscribed = Client(CallbackAPIVersion.VERSION2), {"verdict": [], "status": []}, []
    subscriber.on_message = lambda _client, _data, message: heard[message.topic.split("/")[-1]].append(message.payload)
    subscriber.on_connect = lambda *_: subscriber.subscribe("line/#", qos=1)
    subscriber.on_subscribe = lambda *_: subscribed.append(True)
    with contextlib.ExitStack() as running:

        def start(program):
            running.callback((process := running.enter_context(subprocess.Popen(program))).kill)
            return process

        start([mosquitto, "-p", str(port)])  # with no configuration, it listens on loopback only
        subscriber.connect_async("127.0.0.1", port)
        subscriber.loop_start()
        running.callback(subscriber.loop_stop)
        running.callback(subscriber.disconnect)
        soon(lambda: subscribed)
        run("mqtt_station", "frames", "--port", port)
        soon(lambda: heard["status"] == [b"running", b"stopped"])
        verdicts = [(each["frame"], each["verdict"]) for each in map(json.loads, heard["verdict"])]
        assert verdicts == [(0, "pass"), (1, "reject"), (2, "not inspected")]
        station = start(command("mqtt_station", "--port", port))
        soon(lambda: len(heard["verdict"]) > 3)
        station.kill()
        soon(lambda: heard["status"][2:] == [b"running", b"stopped"])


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
