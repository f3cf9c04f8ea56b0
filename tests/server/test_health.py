"""`/health` and the page's data say when parts are not being inspected."""

import asyncio
import contextlib
import itertools
import os
import shutil
import sys
import threading
import time

import numpy as np
import pytest

pytest.importorskip("fastapi")

from edgesdk.server import workers
from edgesdk.server.health import Misses
from edgesdk.server.health import status_of as rating
from tests.server.served import raw_path, served, soon
from tests.streams.sources import encode_video, http_camera, jpeg, numbered_jpegs, write_video
from tests.support import COLOURS, patch_frame

FRAME = patch_frame()
BLACK = np.zeros_like(FRAME)
FEW_SECONDS = 8


def status_of(server):
    code, health = server.call("/health")
    return code, health["status"]


@pytest.mark.slow
def test_posted_frames_that_are_all_refused():
    with served(COLOURS) as server:
        soon(
            lambda: server.call(raw_path(BLACK), BLACK.tobytes()) and status_of(server) == (503, "failing"), FEW_SECONDS
        )
        assert server.call(raw_path(FRAME), FRAME.tobytes())[0] == server.call("/health")[0] == 200


@pytest.mark.slow
def test_a_camera_whose_frames_are_all_refused():
    with (
        http_camera(numbered_jpegs(range(4000))) as url,
        served(COLOURS, "--source", url, "--roi", "0,0,999,99") as server,
    ):
        soon(lambda: server.call("/recent")[1]["refusals"].get("bad_frame"))
        soon(lambda: status_of(server) == (503, "failing"), FEW_SECONDS)
        assert "reaches beyond" in server.call("/health")[1]["problems"]["frames"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["lost", "black"])
def test_a_camera_that_fails_and_comes_back(fault):
    failed, mended, numbers = threading.Event(), threading.Event(), itertools.count()

    def pictures():
        while True:
            if fault == "lost" and failed.is_set():
                mended.wait(60)
            is_black = failed.is_set() and not mended.is_set()
            yield from [jpeg(BLACK)] if is_black else numbered_jpegs([next(numbers)])

    with http_camera(*(pictures() for _ in range(9))) as url, served(COLOURS, "--source", url) as server:
        try:
            soon(lambda: server.call("/recent")[1]["frames"].get("defective"))
            failed.set()
            soon(lambda: status_of(server) == (503, "failing"), FEW_SECONDS)
            recent = server.call("/recent")[1]
            assert "hunter2" not in str(recent)
            if fault == "black":
                assert (recent["refusals"]["camera"] > 20, "blank" in recent["last"][0]["error"]) == (True, True)
        finally:
            mended.set()
        soon(lambda: server.call("/health")[0] == 200)


def test_a_failed_swap_is_not_ok(tmp_path):
    with served(bundle := shutil.copy(COLOURS, tmp_path / "m.edge")) as server:
        bundle.write_bytes(b"half a bundle")
        soon(lambda: "reload" in server.call("/health")[1]["problems"])
        assert status_of(server) == (200, "degraded")


@pytest.mark.slow
def test_a_video_that_is_cut_is_inspected_once(tmp_path):
    video = write_video(tmp_path / "line.avi", 20)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    with served(COLOURS, "--source", video) as server:
        soon(lambda: "truncated" in server.call("/health")[1]["problems"].get("source", ""))
        counts = server.call("/recent")[1]["frames"]
        time.sleep(4)
        assert (server.call("/recent")[1]["frames"], status_of(server)) == (counts, (503, "failing"))
        assert 0 < counts["defective"] < 20


@pytest.mark.slow
def test_the_advice_on_a_damaged_video_can_be_followed(tmp_path):
    video = encode_video(tmp_path / "line.ts", "libx264")
    whole = video.read_bytes()
    video.write_bytes(whole[: 188 * 60] + whole[188 * 62 :])
    with served(COLOURS, "--source", video) as server:
        soon(lambda: "--harmless" in server.call("/health")[1]["problems"].get("source", ""))
    with served(COLOURS, "--source", video, "--harmless", ".") as server:
        soon(lambda: sum(server.call("/recent")[1]["frames"].values()) > 50)


def test_every_refused_frame_gets_a_tile():
    with served(COLOURS, "--max-mb", 0.2) as server:
        for path, body in (("/predict", bytes(200_001)), (raw_path(FRAME), b"short"), ("/predict?width=x", b"1")):
            server.call(raw_path(FRAME), FRAME.tobytes())
            error = server.call(path, body)[1]["error"]
            assert server.call("/recent")[1]["last"][0].get("error") == error


def test_a_few_misses_degrade_and_a_run_of_them_fails_until_a_good_frame_or_a_long_pause():
    now = [0.0]
    misses = Misses(lambda: now[0])

    def after(seconds, missed=0, then_good=False):
        for _ in range(missed):
            misses.add("Dark.")
        if then_good:
            misses.end_run()
        now[0] += seconds
        return rating(filter(None, [misses.problem()]))

    assert [after(3, 1, then_good=True), after(1, 1), after(9)] == ["ok", "ok", "degraded"]
    assert [after(1, 2), after(60), after(1, then_good=True)] == ["failing", "degraded", "ok"]
    # Of two cameras on one model, one is dark.
    assert [after(1, 1, then_good=True) for _ in range(4)] == ["ok", "ok", "degraded", "degraded"]


def test_a_back_end_that_hangs_is_failing(monkeypatch):
    monkeypatch.setattr(workers, "_STUCK_SECONDS", 0.05)
    released, pool = threading.Event(), workers.Workers(1, 1)
    with contextlib.closing(asyncio.new_event_loop()) as loop, contextlib.closing(pool):
        caller = threading.Thread(target=loop.run_until_complete, args=(pool.run(lambda: released.wait(30)),))
        caller.start()
        soon(lambda: pool.problem() and pool.problem().is_failing)
        released.set()
        caller.join()
    assert pool.problem() is None


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only names that are text")
def test_a_folder_is_inspected_once_whatever_its_files_are_called(tmp_path):
    (tmp_path / os.fsdecode(b"\xff1.jpg")).write_bytes(jpeg(FRAME))
    (tmp_path / os.fsdecode(b"\xff2.jpg")).touch()
    with served(COLOURS, "--source", tmp_path) as server:
        soon(lambda: "has ended" in server.call("/health")[1]["problems"].get("source", ""))
        tiles = server.call("/recent?pictures_after=0")[1]["last"]
    assert [(tile["part"][-5:], "picture" in tile) for tile in tiles] == [("2.jpg", False), ("1.jpg", True)]
