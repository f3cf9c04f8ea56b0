"""Streams from iterables, folders and videos."""

import itertools
import threading
from pathlib import Path

import numpy as np
import pytest

from edgesdk import Detector, DroppedFrameError, FrameError, InferenceError, OptionError, SourceError, Tagged
from edgesdk.images import write_image
from tests.streams.sources import number_of, numbered_frame, write_video
from tests.support import COLOURS, MAGENTA, patch_frame, plain_frame


def camera(count, finished=None):
    """As a camera's SDK does, it fills one buffer again and again."""
    buffer = numbered_frame(0)
    try:
        for number in range(count):
            buffer[...] = numbered_frame(number)
            yield Tagged(buffer, f"trigger {number}")
    finally:
        if finished:
            finished.set()


def test_an_iterable_gives_every_frame_in_order_with_its_tag(detector):
    results = list(detector.stream(camera(40)))
    assert [(r.index, number_of(r.frame), r.tag, r.dropped) for r in results] == [
        (number, number, f"trigger {number}", 0) for number in range(40)
    ]


def test_results_are_those_of_predict(detector):
    frames = [patch_frame(seed) for seed in range(9)]
    expected = detector.predict_batch(frames, conf={"red": 1})
    assert [result.detections for result in detector.stream(np.stack(frames), conf={"red": 1})] == expected
    (grey,) = detector.stream([frames[0][..., 0]])
    assert (grey.frame.shape, grey.draw().shape) == ((192, 256), (192, 256, 3))


def test_a_result_does_not_wait_for_the_next_trigger(detector):
    answered = threading.Semaphore(0)

    def triggered():
        for number in range(5):
            yield numbered_frame(number)
            assert answered.acquire(timeout=30)

    assert len([answered.release() for _ in detector.stream(triggered())]) == 5


def test_reading_ahead_is_bounded_and_breaking_out_closes_the_source(detector):
    drawn, finished = itertools.count(), threading.Event()

    def endless():
        try:
            yield from (patch_frame() for _ in drawn)
        finally:
            finished.set()

    for _ in detector.stream(endless()):
        assert not finished.wait(0.3)
        break
    assert finished.is_set()
    assert next(drawn) <= 2 * detector.workers + 2


@pytest.mark.parametrize("backlog", [1, 5])
def test_a_live_source_keeps_the_newest_and_counts_the_rest(detector, backlog):
    finished, results = threading.Event(), []
    for result in detector.stream(camera(200, finished), live=True, backlog=backlog):
        assert finished.wait(30)
        results.append(result)
    assert len(results) <= 3 + backlog
    assert [result.index for result in results[-backlog:]] == list(range(200 - backlog, 200))
    assert [number_of(result.frame) for result in results] == [result.index for result in results]
    assert list(itertools.accumulate(1 + result.dropped for result in results)) == [r.index + 1 for r in results]


def test_a_drop_can_be_an_error(detector):
    finished = threading.Event()
    with pytest.raises(DroppedFrameError, match="not inspected"):
        all(finished.wait(30) for _ in detector.stream(camera(200, finished), live=True, on_drop="raise"))


@pytest.mark.slow
def test_a_live_iterable_that_stalls_raises(detector):
    woken = threading.Event()

    def stalling():
        yield patch_frame()
        woken.wait(30)

    results = detector.stream(stalling(), live=True, deadline=0.5)
    assert next(results).index == 0
    with pytest.raises(SourceError, match="deadline"):
        next(results)
    woken.set()


def test_a_sources_own_error_comes_after_its_frames(detector):
    def unplugged():
        yield from camera(7)
        raise ConnectionError("cable")

    results = detector.stream(unplugged(), on_error="yield")
    assert len(list(itertools.islice(results, 7))) == 7
    with pytest.raises(ConnectionError, match="cable"):
        next(results)


def test_a_bad_frame_raises_in_its_turn_or_is_a_result_with_no_boxes_to_read(detector):
    frames = [patch_frame(), None, plain_frame(colour=MAGENTA), patch_frame()]
    results = detector.stream(frames)
    assert next(results).index == 0
    with pytest.raises(FrameError, match="Frame 1: Got None"):
        next(results)

    first, unread, failed, last = detector.stream(frames, on_error="yield")
    assert first.detections == last.detections
    assert (unread.frame, type(unread.error), failed.frame.shape) == (None, FrameError, (192, 256, 3))
    with pytest.raises(InferenceError, match="NaN"):
        len(failed.detections)


def test_closing_the_detector_ends_its_streams(detector):
    results = detector.stream(itertools.repeat(patch_frame()), on_error="yield")
    next(results)
    detector.close()
    with pytest.raises(InferenceError, match="closed"):
        next(results)


def test_a_folder(detector, tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(8)]
    for number, path in enumerate(paths):
        write_image(path, numbered_frame(number))
    assert [(r.source, number_of(r.frame)) for r in detector.stream(tmp_path)] == [
        (str(path), number) for number, path in enumerate(paths)
    ]
    with pytest.raises(OptionError, match="never drops"):
        detector.stream(tmp_path, live=True)


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("b.mp4", "mp4v"), ("c.mkv", "mp4v")])
def test_a_video_is_read_whole_and_a_truncated_one_raises(tmp_path, name, codec, capfd):
    video = write_video(tmp_path / name, 60, codec).rename(tmp_path / f"零件 {name}")
    with Detector(COLOURS, color="rgb") as detector:  # which describes arrays, and not videos
        results = list(detector.stream(video))
        assert [(r.index, number_of(r.frame), r.dropped, r.fps) for r in results] == [(n, n, 0, 25) for n in range(60)]
        assert {name for result in results for name in result.detections.class_name} == {"red"}
        video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
        with pytest.raises(SourceError, match="truncated"):
            list(detector.stream(video))
    assert capfd.readouterr() == ("", "")


def test_a_video_cut_between_two_frames_raises(detector, tmp_path):
    video = write_video(tmp_path / "a.avi")
    video.write_bytes(b"00dc".join(video.read_bytes().split(b"00dc")[:12]))
    with pytest.raises(SourceError, match="should hold 20 frames"):
        list(detector.stream(video))


def test_a_video_damaged_in_the_middle_raises(detector, tmp_path):
    content = (video := write_video(tmp_path / "a.avi", 60, "mp4v")).read_bytes()
    key_frame = content.index(b"\x00\x00\x01\xb6", content.index(b"\x00\x00\x01\xb3", len(content) // 2))
    video.write_bytes(content[: key_frame + 200] + bytes(200) + content[key_frame + 400 :])
    with pytest.raises(SourceError, match="damaged"):
        list(detector.stream(video))


@pytest.mark.parametrize(
    ("source", "options", "error", "words"),
    [
        (patch_frame(), {}, OptionError, "call predict"),
        (None, {}, OptionError, "iterable"),
        ("absent.mp4", {}, SourceError, "absent.mp4"),
        (Path(__file__).parent, {}, SourceError, "no images"),
        ([], {"on_drop": "ignore"}, OptionError, "'count', 'raise'"),
        ([], {"backlog": 0}, OptionError, "backlog"),
        ([], {"deadline": -1}, OptionError, "deadline"),
    ],
)
def test_a_mistake_raises_at_the_call(detector, source, options, error, words):
    with pytest.raises(error, match=words):
        detector.stream(source, **options)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_h264_with_uneven_timing_and_longer_sound_is_whole_until_it_is_cut(detector, tmp_path, suffix):
    av, video = pytest.importorskip("av"), tmp_path / f"a{suffix}"
    with av.open(str(video), "w", options={"movflags": "faststart"} if suffix == ".mp4" else {}) as output:
        pictures, sound = output.add_stream("libx264", 25), output.add_stream("aac", 8000, layout="mono")
        pictures.width, pictures.height = 256, 192
        for number in range(50):
            noise = np.random.default_rng(number).integers(30, size=(192, 256, 1), dtype=np.uint8)
            frame = av.VideoFrame.from_ndarray(numbered_frame(number) // 2 + noise, "bgr24")
            frame.pts = number + number // 10 * 3
            output.mux(pictures.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        output.mux([*pictures.encode(), *sound.encode(silence), *sound.encode()])
    assert len(list(detector.stream(video))) == 50
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    with pytest.raises(SourceError, match="truncated"):
        list(detector.stream(video))
