"""How `auto` and `doctor` find a GPU, and say what is missing."""

import json
import logging
import os
import subprocess
import sys

import pytest

from edgesdk import BackendError, Detector
from edgesdk.runtimes import open_runtime
from edgesdk.runtimes.tensorrt import library, system
from tests.runtimes.tensorrt.machines import doubled
from tests.support import COLOURS, run_cli

posix_only = pytest.mark.skipif(os.name != "posix", reason="describes a Linux system")


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    """Makes the files of a system. Those under bin/ are tools that print their content."""

    def write(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#!/bin/sh\nprintf '%s' '{content}'" if name.startswith("bin/") else content)
            path.chmod(0o755)

    monkeypatch.setattr(system, "ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return write


@posix_only
@pytest.mark.parametrize(
    ("files", "present"),
    [
        ({}, False),
        ({"dev/nvidiactl": ""}, True),
        ({"etc/nv_tegra_release": ""}, True),
        ({"sys/bus/pci/devices/1/vendor": "0x10de\n", "sys/bus/pci/devices/1/class": "0x030000\n"}, True),
        ({"sys/bus/pci/devices/1/vendor": "0x10de\n", "sys/bus/pci/devices/1/class": "0x060400\n"}, False),
        ({"sys/bus/pci/devices/1/vendor": "0x8086\n", "sys/bus/pci/devices/1/class": "0x030000\n"}, False),
    ],
)
def test_a_gpu_shows_even_without_its_driver(lay_out, files, present):
    lay_out(files)
    assert system.has_nvidia_gpu() == present


@pytest.mark.skipif(system.has_nvidia_gpu(), reason="needs a machine with no NVIDIA GPU")
def test_a_cpu_start_loads_nothing_of_cuda_and_warns_of_nothing():
    script = (
        "import logging, sys, edgesdk; logging.basicConfig(); edgesdk.Detector(sys.argv[1]);"
        "print(*[name for name in sys.modules if 'cuda.bindings' in name or 'tensorrt' in name])"
    )
    started = subprocess.run([sys.executable, "-c", script, COLOURS], capture_output=True, text=True, check=True)
    assert set(started.stdout.split()) == {"edgesdk.runtimes.tensorrt", "edgesdk.runtimes.tensorrt.system"}
    assert started.stderr == ""


@pytest.mark.parametrize(
    ("missing", "reason"),
    [
        ("cuda.bindings.driver", r"\[tensorrt\] extra"),
        ("tensorrt", "pip install tensorrt"),
        ("driver", "CUDA cannot start.*CUDA_ERROR_NO_DEVICE"),
        ("libraries", "does not load: libnvinfer.so.10"),
        ("a newer driver", "built for CUDA 13, and the driver offers 12.6.*tensorrt-cu12"),
        ("a newer card", "no longer supports the Double RTX"),
        ("a start", "does not start.*initialization failure"),
    ],
)
def test_an_unusable_gpu_is_a_warning_or_when_asked_for_an_error(
    machine, monkeypatch, caplog, tmp_path, missing, reason
):
    caplog.set_level("WARNING", "edgesdk")
    monkeypatch.setattr(system, "ROOT", tmp_path)
    if missing == "driver":
        machine.driver.refuse = lambda name: "CUDA_ERROR_NO_DEVICE"
    elif missing == "a newer driver":
        machine.driver.version = 12060
        monkeypatch.setattr(library, "package_versions", lambda *_: {"tensorrt-cu13-libs": "11.4.0"})
    elif missing == "a newer card":
        machine.driver.cards[0].capability = (6, 1)
    elif missing == "a start":
        machine.trt._failing.add("Runtime")
    elif missing == "libraries":
        (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.10: cannot open shared object file')")
        monkeypatch.syspath_prepend(tmp_path)
        del sys.modules["tensorrt"]
    else:
        sys.modules[missing] = None  # the machine fixture puts both back
    with pytest.raises(BackendError, match=reason) as refusal:
        Detector(COLOURS, backend="tensorrt")
    assert open_runtime().name != "tensorrt"
    assert [(each.levelno, str(refusal.value) in each.message) for each in caplog.records] == [(logging.WARNING, True)]


def test_an_old_tensorrt_is_refused():
    with doubled(version="8.5.2.2"), pytest.raises(BackendError, match=r"8\.5\.2\.2 is too old"):
        open_runtime("tensorrt")


def test_asking_for_the_cpu_leaves_the_gpu_alone(machine, caplog):
    caplog.set_level("WARNING", "edgesdk")
    assert open_runtime(device="CPU").name != "tensorrt"
    assert not machine.driver.calls
    assert not caplog.records


@posix_only
def test_doctor_on_a_jetson_without_tensorrt(lay_out, machine):
    lay_out(
        {
            "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic, EABI: aarch64\n",
            "proc/device-tree/model": "NVIDIA Jetson Orin Nano\0",
            "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  540.4.0  Release",
            "bin/nvpmodel": "NV Power Mode: 15W\n0\n",
            "bin/dpkg-query": "6.2+b77",
        }
    )
    sys.modules["tensorrt"] = None
    report = json.loads(run_cli("doctor", "--json").stdout)
    facts = [report["machine"][key] for key in ("jetson", "jetson linux", "jetpack", "nvidia driver", "power mode")]
    assert facts == ["NVIDIA Jetson Orin Nano", "36.4.3", "6.2+b77", "540.4.0", "15W"]
    assert "--system-site-packages" in report["backends"]["tensorrt"]["detail"]


@posix_only
def test_doctor_on_a_workstation(lay_out, machine):
    lay_out({"bin/nvidia-smi": "NVIDIA GeForce RTX 3060, 580.65.06, 170.00 W\n"})
    printed = run_cli("doctor").stdout
    assert all(fact in printed for fact in ("580.65.06", "power limit 170.00 W", "ready: 10.3.0 on cuda:0"))


@pytest.mark.parametrize(
    ("files", "version", "is_used"),
    [
        ({"etc/nv_tegra_release": ""}, "1.23.2", False),
        ({"etc/nv_tegra_release": ""}, "1.20.1", True),
        ({"sys/devices/system/cpu/present": "0-7", "sys/devices/system/cpu/online": "0-3"}, "1.21.0", False),
        ({"sys/devices/system/cpu/present": "0-7", "sys/devices/system/cpu/online": "0-7"}, "1.23.2", True),
    ],
)
def test_no_onnx_runtime_that_can_abort_is_imported_on_arm(lay_out, tmp_path, cache, files, version, is_used):
    pytest.importorskip("onnxruntime")
    lay_out(files)
    script = f"""
import pathlib, platform, sys
sys.modules["openvino"] = None
from edgesdk.runtimes import onnxruntime_faults as faults
platform.machine, faults.system.ROOT = lambda: "aarch64", pathlib.Path({str(tmp_path)!r})
faults.package_versions = lambda *_: {{"onnxruntime": {version!r}}}
import edgesdk
from edgesdk.evaluation import doctor, verify
doctor.check_backends()
print(verify.open_reference(edgesdk.Detector(sys.argv[1], device="CPU")).backend, "onnxruntime" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, COLOURS], text=True)
    assert printed.split() == (["onnxruntime", "True"] if is_used else ["native", "False"])
