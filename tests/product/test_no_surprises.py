"""What edgesdk does to the machine and the program around it."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS, shared

PROGRAM = """
import logging, os, signal, sys
import cv2

def host_settings():
    threads = {name: value for name, value in os.environ.items() if "THREADS" in name or name.startswith("OPENCV")}
    affinity = os.sched_getaffinity(0)
    return cv2.getNumThreads(), threads, affinity, signal.getsignal(signal.SIGINT), list(logging.root.handlers)

cv2.setNumThreads(3)
before = host_settings()
import edgesdk, edgesdk.demo

model, data, output = sys.argv[1:]
edgesdk.convert(model, output + "/m.edge", imgsz=64)
int8 = {"precision": "int8", "max_drop": 1, "report": output + "/report.html"}
edgesdk.convert(edgesdk.demo.ONNX_MODEL, output + "/m.edge", data=data, **int8)
for backend in ("openvino", "onnxruntime"):
    with edgesdk.Detector(output + "/m.edge", backend=backend) as detector:
        assert any([len(result.detections) for result in detector.stream(data)])
assert host_settings() == before, (before, host_settings())
"""


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_no_connection_no_stray_file_no_printing_and_no_changed_setting(tmp_path):
    pytest.importorskip("ultralytics")
    checkpoint = shared("models/yolo11n-neu-det.pt")
    for name in ("home", "temp", "cwd", "frames", "out"):
        (tmp_path / name).mkdir()
    for seed in range(8):
        write_image(tmp_path / "frames" / f"{seed}.png", steel_strip(320, 160, seed=seed).image)
    given = files_in(tmp_path / "frames")

    # None of the opt-outs that this suite or a CI service sets: the defaults are on trial.
    environment = {"PATH": os.environ["PATH"], "HOME": tmp_path / "home", "TMPDIR": tmp_path / "temp"}
    isolated = ["unshare", "--net"] if subprocess.run(["unshare", "--net", "true"]).returncode == 0 else []
    watch = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=connect,sendto,sendmmsg", "-o", tmp_path / "calls"]
    command = [*isolated, *watch, sys.executable, "-c", PROGRAM, checkpoint, tmp_path / "frames", tmp_path / "out"]
    result = subprocess.run(command, cwd=tmp_path / "cwd", env=environment, capture_output=True, text=True)

    warning = "No frames were given, so the exposure check refuses only a blank frame. Pass some as --data.\n"
    assert (result.returncode, result.stdout, result.stderr) == (0, "", warning)
    assert not re.findall(r".*AF_INET.*", (tmp_path / "calls").read_text())
    assert files_in(tmp_path / "out") == ["m.edge", "report.html"]
    caches = (".cache/edgesdk/", ".cache/matplotlib/fontlist")  # the second comes with a report
    assert [name for name in files_in(tmp_path / "home") if not name.startswith(caches)] == []
    assert files_in(tmp_path / "temp") == files_in(tmp_path / "cwd") == []
    assert files_in(tmp_path / "frames") == given


LIMITS = """
import resource, struct, sys, zipfile
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
import cv2, numpy, edgesdk

def refused(call, *arguments):
    try:
        call(*arguments)
    except edgesdk.EdgeSDKError as error:
        print("limit" in str(error))

bitmap = bytearray(cv2.imencode(".bmp", numpy.zeros((4, 4), "u1"))[1].tobytes())
bitmap[18:26] = struct.pack("<ii", 100_000, 100_000)
open("huge.bmp", "wb").write(bitmap)
with zipfile.ZipFile("bomb.edge", "w") as archive:
    archive.writestr("manifest.json", "{}")
    archive.writestr("graphs/detector.fp32.onnx", "x")
    archive.filelist[-1].file_size = 1 << 40

with edgesdk.Detector(sys.argv[1]) as detector:
    refused(detector.predict, "huge.bmp")
    refused(detector.predict, numpy.broadcast_to(numpy.uint8(0), (1 << 16, 1 << 16)))
refused(edgesdk.Detector, "bomb.edge")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with setrlimit")
def test_input_past_the_limits_is_refused_within_two_gigabytes(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", LIMITS, COLOURS], cwd=tmp_path, text=True, timeout=120)
    assert output.split() == ["True"] * 3
