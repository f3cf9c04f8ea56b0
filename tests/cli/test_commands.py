import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edgesdk import Detector
from edgesdk.cli import COMMANDS
from edgesdk.evaluation.doctor import check_backends
from edgesdk.images import read_image, write_image
from edgesdk.inference.network import Network
from tests.support import COLOURS, patch_frame, run_cli


@pytest.fixture
def frames(tmp_path):
    for seed, name in enumerate(("a/part.png", "b/part.png", "b/零件 [2].BMP")):
        write_image(tmp_path / "frames" / name, patch_frame(seed))
    (tmp_path / "frames" / "Thumbs.db").write_bytes(b"junk")
    return tmp_path / "frames"


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_predict_prints_what_the_api_finds(frames):
    printed = lines(run_cli("predict", COLOURS, frames, "--json", "--conf", "red=1", "--iou", "0.3"))
    with Detector(COLOURS, conf={"red": 1}, iou=0.3) as detector:
        assert printed == [
            {"source": line["source"], "time": line["time"], **detector.predict(line["source"]).to_dict()}
            for line in printed
        ]
    assert len(printed) == 3


def test_a_bad_file_is_reported_and_the_others_are_done(frames):
    (frames / "a" / "empty.jpg").touch()
    result = run_cli("predict", COLOURS, frames, frames / "absent.png", "--json", status=1)
    assert [("error" in line, "detections" in line) for line in lines(result)] == [
        (True, False),
        *[(False, True)] * 3,
        (True, False),
    ]
    assert "empty.jpg" in result.stderr
    assert "2 of 5" in result.stderr


def test_saved_pictures_overwrite_neither_inputs_nor_each_other(frames, tmp_path):
    run_cli("predict", COLOURS, frames, "--save", tmp_path / "out")
    first, second = (read_image(tmp_path / "out" / folder / "part.png") for folder in "ab")
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, patch_frame(0))
    assert "overwrite" in run_cli("predict", COLOURS, frames, "--save", frames, status=1).stderr
    np.testing.assert_array_equal(read_image(frames / "a" / "part.png"), patch_frame(0))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("predict", "absent.edge", "x.png"), "absent.edge"),
        (("predict", COLOURS, "x.png", "--conf", "7"), "conf"),
        (("predict", COLOURS, Path(__file__).parent), "no images"),
        (("info", __file__), "not a bundle"),
        (("bench", COLOURS, "--frame", "big"), "2048x1000"),
    ],
)
def test_a_mistake_ends_with_one_message(arguments, words):
    result = run_cli(*arguments, status=1)
    assert words in result.stderr.splitlines()[-1]
    assert not result.stdout


def test_info_and_doctor():
    assert "red, green, blue" in run_cli("info", COLOURS).stdout
    assert lines(run_cli("info", COLOURS, "--json"))[0]["geometry"]["width"] == 128
    assert "openvino" in run_cli("doctor").stdout
    assert lines(run_cli("doctor", "--json"))[0]["backends"]["openvino"]["usable"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert f"edgesdk {command}" in run_cli(command, "--help").stdout


def test_verify_passes_and_fails(frames, monkeypatch):
    (check,) = lines(run_cli("verify", COLOURS, frames, "--json"))
    assert (check["passed"], check["frames"], check["lost"]) == (True, 3, 0)
    assert check["boxes"] > 0

    honest, calls = Network.raw_outputs, iter(range(99))

    def drifting(*given):
        drift = 0.02 * (next(calls) % 2)
        return {name: output + np.float32(drift) for name, output in honest(*given).items()}

    monkeypatch.setattr(Network, "raw_outputs", drifting)
    assert "FAILED" in run_cli("verify", COLOURS, frames, status=1).stdout


def test_bench_reports_every_stage(frames):
    (result,) = lines(run_cli("bench", COLOURS, frames, "--runs", "20", "--json"))
    assert list(result["latency_ms"]) == ["preprocess", "inference", "postprocess", "total"]
    assert all(0 < row["p50"] <= row["p90"] <= row["p99"] <= row["max"] for row in result["latency_ms"].values())
    assert result["latency_ms"]["total"]["max"] == max(result["total_ms"])
    assert (result["frame_size"], result["generated_frames"]) == ([256, 192], False)
    assert min(result["throughput_fps"], result["cold_start_s"], result["peak_memory_mb"], result["cost"]["flops"]) > 0
    assert "300x200 generated" in run_cli("bench", COLOURS, "--runs", "2", "--frame", "300x200").stdout


def test_the_cache_is_bounded_and_can_be_cleared(cache, monkeypatch):
    Detector(COLOURS, backend="openvino").close()
    assert lines(run_cli("cache", "--json"))[0]["entries"] == 1
    assert lines(run_cli("cache", "--clear", "--json"))[0]["entries"] == 0
    monkeypatch.setenv("EDGESDK_CACHE_MB", "0")
    Detector(COLOURS).close()
    assert lines(run_cli("cache", "--json"))[0]["entries"] == 0


def test_processes_that_start_at_once_agree(frames, cache):
    command = [sys.executable, "-m", "edgesdk", "predict", os.fspath(COLOURS), os.fspath(frames), "--json"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (re.sub(rb'"time": ".*?"', b"", process.communicate(timeout=120)[0]) for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert first == second != b""
    assert (
        len(list(cache.glob("*.compiled"))) == sum(status.usable for status in check_backends().values()) + 1
    )  # and the choice


def test_predicting_on_arrays_imports_nothing_heavy():
    script = (
        "import sys, numpy, edgesdk; edgesdk.Detector(sys.argv[1]).predict(99 * numpy.eye(96, 128, dtype='u1'));"
        "print(*sorted({'torch', 'onnx', 'cv2', 'openvino_telemetry', 'yaml'} & sys.modules.keys()))"
    )
    result = subprocess.run([sys.executable, "-c", script, COLOURS], capture_output=True, text=True, check=True)
    assert (result.stdout.strip(), result.stderr) == ("", "")
