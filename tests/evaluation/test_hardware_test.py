"""`edgesdk doctor --test`."""

import getpass
import io
import json
import sys
from pathlib import Path

import pytest

from edgesdk.evaluation import hardware_test, hardware_trial
from tests.runtimes.tensorrt.machines import doubled
from tests.support import run_cli


@pytest.mark.slow
def test_every_back_end_here_passes_in_every_precision(tmp_path):
    assert "FAILED" not in run_cli("doctor", "--test", "-o", tmp_path / "report.json").stdout
    trials = json.loads((tmp_path / "report.json").read_text())["trials"]
    assert {("openvino", "fp32"), ("openvino", "int8"), ("native", "int8")} <= {
        (t["backend"], t["precision"]) for t in trials
    }
    assert all(len(t["paths"]) >= 2 and all(path["latency_ms"]["p50"] for path in t["paths"].values()) for t in trials)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_every_path_of_tensorrt_passes_on_the_double(cache, monkeypatch, capsys, precision):
    monkeypatch.setenv("EDGESDK_CUDA_GRAPHS", "1")  # so that it is put back
    monkeypatch.setattr(sys, "stdin", io.StringIO(json.dumps({"backend": "tensorrt", "precision": precision})))
    monkeypatch.setattr(hardware_trial, "_ROUNDS", 1)
    with doubled():
        hardware_trial.try_paths()
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    expected = [path for path in hardware_test.PATHS if (path, precision) != ("many boxes", "int8")]
    assert [(result["path"], result["passed"]) for result in results] == [(path, True) for path in expected]


def test_a_crash_is_reported_without_anything_private(tmp_path, monkeypatch):
    log = f"Segmentation fault in {Path.home()}/line 3/x.py and {sys.prefix}/lib, for {getpass.getuser()} on kiln-7"
    monkeypatch.setattr(hardware_test.platform, "node", lambda: "kiln-7")
    monkeypatch.setattr(hardware_test, "_run", lambda *_: (-11, "", log))
    for _ in range(2):  # it replaces its own report
        assert "ended with status -11" in run_cli("doctor", "--test", "-o", tmp_path / "report.json", status=1).stdout
    report = (tmp_path / "report.json").read_text()
    assert "Segmentation fault" in report
    assert not [word for word in (str(Path.home()), sys.prefix, getpass.getuser(), "kiln-7") if word in report]


def test_it_overwrites_no_other_file(tmp_path):
    (tmp_path / "labels.json").write_text("{}")
    assert "no earlier report" in run_cli("doctor", "--test", "-o", tmp_path / "labels.json", status=1).output


def test_a_process_that_tries_nothing_does_not_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware_test, "_run", lambda *_: (0, "", ""))
    assert "FAILED" in run_cli("doctor", "--test", "-o", tmp_path / "report.json", status=1).stdout


def test_a_path_that_finds_none_of_the_planted_defects_does_not_pass(monkeypatch):
    monkeypatch.setattr(hardware_trial, "_FRAMES", 1)
    result = hardware_trial.try_path({"backend": "openvino", "precision": "fp32", "conf": 0.999})
    assert (result["boxes"], result["passed"]) == (0, False)


def test_only_the_native_back_end_is_said_to_have_kernels():
    assert [line for line in run_cli("doctor").stdout.splitlines() if "kernels" in line and "native" not in line] == []
