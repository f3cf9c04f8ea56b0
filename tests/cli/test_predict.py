import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk.bundle import read_bundle, write_bundle
from edgesdk.images import write_image
from edgesdk.writers.growing_json import growing_json
from tests.streams.sources import PASSWORD, http_camera, numbered_jpegs, write_video
from tests.support import COLOURS, patch_frame, plain_frame, run_cli

pytestmark = pytest.mark.usefixtures("_nothing_is_left_running")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame_count(video):
    return cv2.VideoCapture(str(video)).get(cv2.CAP_PROP_FRAME_COUNT)


def test_every_format_tells_the_same_story(tmp_path, default_detector):
    detector = default_detector
    write_image(tmp_path / "in/a.png", patch_frame())
    write_image(tmp_path / "in/clean.png", plain_frame())
    (tmp_path / "in/empty.png").touch()
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/empty.txt").touch()
    outputs = ("--csv", "out/t.csv", "--coco", "out/c.json", "--yolo", "labels")
    run_cli("predict", COLOURS, "in", *outputs, status=1)
    found = detector.predict(patch_frame())

    table = list(csv.DictReader((tmp_path / "out/t.csv").read_text().splitlines()))
    assert [row["status"] for row in table] == ["found"] * len(found) + ["clean", "error"]
    assert [float(row["x2"]) for row in table[:-2]] == pytest.approx(found.xyxy[:, 2], abs=0.01)
    coco = json.loads((tmp_path / "out/c.json").read_text())
    assert [image["file_name"] for image in coco["images"]] == ["a.png", "clean.png"]
    assert [category["name"] for category in coco["categories"]] == ["red", "green", "blue"]
    assert [{key: box[key] for key in found.to_coco()[0]} for box in coco["annotations"]] == found.to_coco(1)
    labels = {path.name: path.read_text() for path in (tmp_path / "labels").iterdir()}
    assert f"{Path('in/empty.png')},,error" in labels.pop("not-inspected.csv")
    assert labels == {"a.txt": found.to_yolo(), "clean.txt": ""}


def test_names_that_look_like_formulas_stay_text(tmp_path):
    write_bundle(read_bundle(COLOURS).with_manifest(names=("=SUM(A1)", " @x", "-1+2")), tmp_path / "odd.edge")
    write_image(tmp_path / "+cmd.png", patch_frame())
    run_cli("predict", "odd.edge", "+cmd.png", "--csv", "t.csv")
    table = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert {row["class_name"] for row in table} == {"'=SUM(A1)", "' @x", "'-1+2"}
    assert {row["source"] for row in table} == {"'+cmd.png"}


def test_inputs_of_one_name_get_outputs_of_their_own(tmp_path):
    for name in ("in/a.png", "in/a.bmp"):
        write_image(tmp_path / name, patch_frame())
    videos = [write_video(tmp_path / "in/a.avi", 3), write_video(tmp_path / "in/a.mp4", 4, "mp4v")]
    printed = run_cli("predict", COLOURS, "in", *videos, "--json", "--save", "out", "--yolo", "out").stdout
    assert [json.loads(line).get("index") for line in printed.splitlines()] == [None, None, 0, 1, 2, 0, 1, 2, 3]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("a.png", "a.bmp", "a.mp4", "a-2.mp4"),
        *("a.txt", "a-2.txt", "a.avi-frames", "a.mp4-frames"),
    }
    assert [frame_count(tmp_path / "out" / name) for name in ("a.mp4", "a-2.mp4")] == [3, 4]
    assert len(list((tmp_path / "out/a.mp4-frames").iterdir())) == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--save", "."), "overwrite the input"),
        (("--csv", "a.mp4"), "overwrite the input"),
        (("--coco", "m.edge"), "overwrite the input"),
        (("--csv", "x", "--coco", "x"), "its own file"),
        (("0", "a.mp4"), "never ends"),
    ],
)
def test_a_clash_is_refused_before_anything_is_written(tmp_path, options, words):
    write_video(tmp_path / "a.mp4", 2, "mp4v")
    (tmp_path / "m.edge").write_bytes(COLOURS.read_bytes())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert words in run_cli("predict", "m.edge", "a.mp4", *options, status=1).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_truncated_video_is_reported_and_the_rest_is_done(tmp_path):
    video = write_video(tmp_path / "cut.avi")
    video.write_bytes(video.read_bytes()[:-9000])
    write_image(tmp_path / "a.png", patch_frame())
    result = run_cli("predict", COLOURS, video, "absent.mp4", "a.png", "--json", status=1)
    *frames, cut, absent, image = map(json.loads, result.stdout.splitlines())
    assert ("truncated" in cut["error"], cut["index"], "absent.mp4" in absent["error"]) == (True, len(frames), True)
    assert all(line["detections"] for line in (*frames, image))


def test_a_url_in_the_bundles_place_is_not_quoted():
    assert PASSWORD not in run_cli("predict", f"rtsp://admin:{PASSWORD}@127.0.0.1/a", COLOURS, status=1).output


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGHUP", 129), ("SIGINT", 1), ("SIGKILL", -9)])
@pytest.mark.slow
def test_a_signal_releases_a_stalled_camera_and_finishes_the_files(tmp_path, name, status):
    with http_camera(numbered_jpegs(range(40)), stall=True) as url:
        # A suite started in the background ignores SIGINT, and its children would inherit that.
        as_in_a_terminal = "import signal; signal.signal(2, signal.default_int_handler); "
        as_in_a_terminal += "signal.signal(1, signal.SIG_DFL); import edgesdk.__main__ as m; m.run()"
        command = [sys.executable, "-c", as_in_a_terminal, "predict", COLOURS, url, "--json", "--backlog", "99"]
        command += ["--timeout", "99", "--deadline", "99", "--save", ".", "--coco", "c.json", "--csv", "t.csv"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            printed = [process.stdout.readline() for _ in range(40)]  # so each was flushed as it came
            (worker,) = psutil.Process(process.pid).children()
            process.send_signal(getattr(signal, name))
            errors = process.communicate(timeout=30)[1]
        alive = psutil.wait_procs([worker], timeout=5)[1]
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    assert (process.returncode, "Traceback" in errors) == (status, False)
    assert PASSWORD not in "".join([*printed, errors, *(p.name + p.read_text("latin1") for p in tmp_path.iterdir())])
    assert len(json.loads((tmp_path / "c.json").read_text())["images"]) == 40
    assert frame_count("stream-1.mp4") == 40 if name != "SIGKILL" else not (tmp_path / "stream-1.mp4").exists()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("output", [("--csv", "t.csv"), ("--coco", "c.json"), ("--yolo", "out"), ("--save", "out")])
@pytest.mark.parametrize("source", ["a.png", "a.avi"])
def test_earlier_results_are_replaced_only_if_asked(tmp_path, output, source):
    write_image(tmp_path / "a.png", patch_frame())
    write_video(tmp_path / "a.avi", 3)
    run_cli("predict", COLOURS, source, *output)
    before = contents(tmp_path)
    assert "--overwrite" in run_cli("predict", COLOURS, source, *output, "--conf", 1, status=1).stderr
    for asked in ([], ["--overwrite"]):
        run_cli("predict", COLOURS, "mistyped.png", *output, *asked, status=1)
    assert before.items() <= contents(tmp_path).items()
    (tmp_path / "out" / "not-inspected.csv").unlink(missing_ok=True)
    run_cli("predict", COLOURS, source, *output, "--conf", 1, "--overwrite")
    assert contents(tmp_path) != before


def test_a_shorter_run_leaves_no_label_of_a_longer_one(tmp_path):
    write_video(tmp_path / "a.avi", 3)
    run_cli("predict", COLOURS, "a.avi", "--yolo", "out")
    run_cli("predict", COLOURS, "a.avi", "--yolo", "out", "--overwrite", "--max-frames", 1)
    assert [path.name for path in contents(tmp_path / "out")] == ["000000.txt"]


def test_no_output_replaces_a_bundle(tmp_path):
    write_image(tmp_path / "a.png", patch_frame())
    (tmp_path / "other.edge").write_bytes(COLOURS.read_bytes())
    for asked in ([], ["--overwrite"]):
        run_cli("predict", COLOURS, "a.png", "--csv", "other.edge", *asked, status=1)
    assert (tmp_path / "other.edge").read_bytes() == COLOURS.read_bytes()


def test_dropped_frames_are_recorded_in_each_output(tmp_path):
    pictures = [*numbered_jpegs(range(40)), *numbered_jpegs([39, 39]), *numbered_jpegs(range(40, 99))]
    outputs = ("--csv", "t.csv", "--coco", "c.json", "--yolo", "out", "--save", "out", "--json")
    with http_camera(pictures) as url:
        printed = run_cli("predict", COLOURS, url, *outputs, "--backlog", 99, "--max-frames", 42).stdout
    assert [json.loads(line)["dropped"] for line in printed.splitlines()] == [0] * 40 + [2, 0]
    for table in ("t.csv", "out/not-inspected.csv"):
        lines = csv.DictReader((tmp_path / table).read_text().splitlines())
        assert {(row["index"], row["dropped"]) for row in lines if row["dropped"] != "0"} == {("42", "2")}
    assert json.loads((tmp_path / "c.json").read_text())["not_inspected"] == [{"before": "stream-1#42", "dropped": 2}]
    video = cv2.VideoCapture("out/stream-1.mp4")
    redness = [np.ptp(video.read()[1][:8, :99].mean(axis=(0, 1))) for _ in range(42)]
    assert np.flatnonzero(np.array(redness) > 99).tolist() == [40]


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
@pytest.mark.parametrize(("option", "limit"), [("--save", 20_000), ("--yolo", 0), ("--coco", 20_000)])
def test_a_full_disk_is_a_failure_and_leaves_no_broken_file(tmp_path, option, limit):
    write_video(tmp_path / "a.avi", 200)
    (tmp_path / "out").mkdir()
    command = ["prlimit", f"--fsize={limit}", sys.executable, "-B", "-m", "edgesdk", "predict", COLOURS, "a.avi"]
    result = subprocess.run([*command, option, "out/x"], capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    if option == "--coco":
        assert json.loads((tmp_path / "out/x").read_text())["images"]
    else:
        assert not contents(tmp_path / "out")


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.lists(st.text(max_size=9).map(lambda text: 400 * text), max_size=3)))
)
def test_a_growing_json_file_is_whole_after_every_step(tmp_path, steps):
    expected = {"a": [], "b": []}
    with growing_json(tmp_path / "c.json", list(expected)) as document:
        for key, entries in steps:
            document.add(key, entries)
            expected[key] += entries
            assert json.loads((tmp_path / "c.json").read_text()) == expected
    assert json.loads((tmp_path / "c.json").read_text()) == expected


def test_a_threshold_can_be_given_for_a_name_with_a_comma(tmp_path):
    write_bundle(read_bundle(COLOURS).with_manifest(names=("pit, deep", "划痕", "a=b")), tmp_path / "odd.edge")
    write_image(tmp_path / "a.png", patch_frame())
    printed = run_cli("predict", "odd.edge", "a.png", "--json", "--conf", "pit, deep=1, 划痕=0.3,a=b=1").stdout
    assert {box["class_name"] for box in json.loads(printed)["detections"]} == {"划痕"}
