"""What Windows users do. Most of it runs everywhere."""

import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from edgesdk import BundleError, Detector
from edgesdk.bundle import read_bundle, write_bundle
from edgesdk.images import write_image
from edgesdk.runtimes.cache import cached_files, clear_cache
from edgesdk.system.files import replacing
from tests.streams.sources import http_camera, numbered_jpegs, write_video
from tests.support import COLOURS, patch_frame, run_cli

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows has this")


@pytest.fixture
def station(tmp_path, monkeypatch):
    folder = tmp_path / "产线 一"
    monkeypatch.setenv("EDGESDK_CACHE", str(folder / "缓 存"))
    write_bundle(read_bundle(COLOURS).with_manifest(names=("划痕", "凹坑", "Öl")), folder / "模 型.edge")
    write_image(folder / "图 片" / "零件 1.png", patch_frame())
    shutil.move(write_video(tmp_path / "line.avi", 5), folder / "录 像.avi")
    return folder


def test_paths_with_spaces_and_chinese_characters(station):
    run_cli(
        "predict", station / "模 型.edge", station / "图 片", "--save", station / "结 果", "--csv", station / "表.csv"
    )
    assert [path.stem for path in (station / "结 果").iterdir()] == ["零件 1"]
    assert "划痕" in (station / "表.csv").read_text("utf-8-sig")
    run_cli("predict", station / "模 型.edge", station / "录 像.avi", "--save", station / "视 频")
    assert [path.stat().st_size > 0 for path in (station / "视 频").iterdir()] == [True]
    assert cached_files()


@pytest.mark.parametrize("code_page", ["cp1252", "cp936"])
def test_a_pipe_in_a_legacy_code_page_loses_nothing(station, code_page):
    def output(*arguments):
        command = [sys.executable, "-m", "edgesdk", "predict", station / "模 型.edge", station / "图 片", *arguments]
        environment = os.environ | {"PYTHONIOENCODING": code_page}
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout.decode(code_page)

    assert "划痕".encode(code_page, "backslashreplace").decode(code_page) in output()
    assert {box["class_name"] for box in json.loads(output("--json"))["detections"]} == {"划痕", "凹坑", "Öl"}


@on_windows
def test_a_bundle_that_is_held_open_is_replaced_soon_after_or_kept_whole(station):
    path, other = station / "模 型.edge", read_bundle(COLOURS)
    with Detector(path), path.open("rb") as held:
        with pytest.raises(BundleError, match="another program has it open"):
            write_bundle(other, path)
        assert read_bundle(path).manifest.names[0] == "划痕"
        threading.Timer(0.3, held.close).start()
        write_bundle(other, path)
    assert read_bundle(path).manifest.names == other.manifest.names
    assert not list(station.glob(".*"))


@on_windows
def test_a_new_file_that_a_virus_scanner_holds_is_written_soon_after(tmp_path):
    with replacing(tmp_path / "first.json") as partial:
        partial.write_text("{}")
        threading.Timer(0.3, partial.open("rb").close).start()
    assert [file.name for file in tmp_path.iterdir()] == ["first.json"]


@on_windows
def test_a_cache_entry_that_is_held_open_stops_nothing(cache, monkeypatch):
    Detector(COLOURS, backend="native").close()
    with cached_files()[0].open("rb"):
        clear_cache()
        monkeypatch.setenv("EDGESDK_CACHE_MB", "0")
        for backend in ("native", "openvino"):
            with Detector(COLOURS, backend=backend) as detector:
                assert set(detector.predict(patch_frame()).class_name) == {"red", "green", "blue"}


@on_windows
@pytest.mark.usefixtures("_nothing_is_left_running")
def test_ctrl_c_ends_a_wait_for_a_stalled_camera():
    import _thread

    with http_camera(numbered_jpegs(range(60)), stall=True) as url, Detector(COLOURS) as detector:
        results = detector.stream(url, timeout=600, deadline=None)
        next(results)
        threading.Timer(4, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            list(results)
