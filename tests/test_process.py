"""Signals, forks, logging and a missing home folder, each in a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from edgesdk import demo
from tests.support import COLOURS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and fork")
START = f"""
import os, signal, sys, numpy as np, edgesdk
BUNDLE, FRAME = {str(demo.BUNDLE)!r}, np.random.default_rng(0).integers(100, 130, (320, 640), np.uint8)
"""


def run(script, start=START, **environment):
    command = [sys.executable, "-c", start + textwrap.dedent(script)]
    given = {name: value for name, value in (os.environ | environment).items() if value is not None}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=given, start_new_session=True
    ) as process:
        try:
            return (*process.communicate(timeout=60), process.returncode)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            pytest.fail("it hangs")


@pytest.mark.parametrize("backend", ["auto", "openvino"])
def test_close_in_a_signal_handler_lets_predict_finish_or_raise(backend):
    output, errors, status = run(f"""
        calls = [lambda: detector.predict(FRAME), lambda: detector.predict_batch([FRAME] * 4)]
        for turn in range(60):
            detector = edgesdk.Detector(BUNDLE, backend={backend!r}, tile=turn % 3 == 2)
            signal.signal(signal.SIGALRM, lambda *_: detector.close())
            signal.setitimer(signal.ITIMER_REAL, 0.002 + 0.00037 * turn)
            try:
                while True:
                    calls[turn % 2]()
            except edgesdk.InferenceError as error:
                print("closed" in str(error))
    """)
    assert (output.split(), status) == (["True"] * 60, 0), errors


@pytest.mark.parametrize("backend", ["auto", "openvino", "onnxruntime"])
def test_a_forked_child_finishes_a_batch_closes_and_exits(backend):
    pytest.importorskip("onnxruntime")
    output, errors, status = run(f"""
        detectors = [edgesdk.Detector(BUNDLE, backend={backend!r}, tile=tile, conf=0.001) for tile in (False, True)]
        expected = [list(map(len, detector.predict_batch([FRAME] * 6))) for detector in detectors]
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        print(expected == [list(map(len, detector.predict_batch([FRAME] * 6))) for detector in detectors])
        detectors[0].close()
    """)
    assert (output, status) == ("True\n", 0), errors


def test_warnings_are_seen_with_no_logging_set_up():
    errors = run(
        """
        from edgesdk.runtimes.tensorrt import system
        system.has_nvidia_gpu = lambda: True
        edgesdk.Detector(BUNDLE)
    """,
        CUDA_VISIBLE_DEVICES="",
    )[1]
    assert "NVIDIA GPU" in errors
    assert "Running on" not in errors


@pytest.mark.parametrize("command", [["warm", str(COLOURS)], ["doctor"], ["cache", "--clear"]], ids=str)
def test_a_user_with_no_home_folder_has_no_cache(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    script = f"""
        import pwd
        pwd.getpwuid = lambda uid: {{}}[uid]
        from edgesdk.cli import main
        main({command!r})
    """
    output, errors, status = run(script, HOME=None, EDGESDK_CACHE=None, XDG_CACHE_HOME=None)
    assert (status, "none" in output, list(tmp_path.iterdir())) == (0, True, []), errors
    assert errors.count("no home folder") == (command[0] == "warm")


@pytest.mark.parametrize("module", ["click", "numpy", "numpy._core._multiarray_umath", "msgspec", "edgesdk.detector"])
def test_ctrl_c_during_imports_is_quiet(module):
    script = f"""
        import os, runpy, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Interrupting:
            def find_spec(self, name, *_):
                if name.replace(".core", "._core") == {module!r}:
                    os.kill(os.getpid(), signal.SIGINT)
        sys.meta_path.insert(0, Interrupting())
        sys.argv = ["edgesdk", "warm", {str(COLOURS)!r}]
        runpy.run_module("edgesdk", run_name="__main__")
    """
    _, errors, status = run(script, start="")
    assert (status, "Traceback" in errors) == (1, False), errors
