"""A whole line on one server: three cameras, a change of product, a camera that fails and a disk that fills."""

import contextlib
import json
import signal
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

pytest.importorskip("fastapi")

from prometheus_client.parser import text_string_to_metric_families

from edgesdk import Detector, LostRows, configure, demo
from edgesdk.images import read_image
from edgesdk.synthetic import steel_strip
from tests.server.served import raw_path, served, soon
from tests.support import COLOURS, patch_frame, plain_frame

CHUNK_ROWS = 100


class Line:
    """`top` sees two products, each with its model. `side` sees plates, and `scan` is a line-scan camera."""

    def __init__(self, server):
        self.server, self.number = server, 0
        self.product, self.side_is_dark, self.loses_chunk = "a", False, False
        self.frames, self.chunks, self.strip_parts = {}, [], []

    def run(self, parts):
        with ThreadPoolExecutor(3) as cameras:
            for _ in range(parts):
                self.number += 1
                for camera in [cameras.submit(each) for each in (self.top, self.side, self.scan)]:
                    camera.result()

    def top(self):
        self.post(self.product, f"top {self.number}", patch_frame(self.number) if self.number % 2 else plain_frame())

    def side(self):
        frame = steel_strip(640, 320, seed=self.number, defects=2 * (self.number % 3 == 0)).image
        self.post("steel", f"../side {self.number}", frame // 20 if self.side_is_dark else frame)

    def scan(self):
        chunk, row = steel_strip(640, CHUNK_ROWS, seed=self.number, defects=1, scale=1).image, len(self.chunks)
        self.chunks.append(LostRows(CHUNK_ROWS) if self.loses_chunk else chunk)
        if not self.loses_chunk:
            path = raw_path(chunk, "/strip", model="coil", part="coil 1", first_row=row * CHUNK_ROWS)
            status, reply = self.server.call(path, chunk.tobytes())
            assert (status == 200) == all("error" not in part for part in reply["parts"])
            self.strip_parts += reply["parts"]
        self.loses_chunk = False

    def post(self, model, part, frame):
        status, reply = self.server.call(raw_path(frame, model=model, part=part), frame.tobytes())
        assert (reply.pop("model"), reply.pop("part"), bool(reply.pop("time"))) == (model, part, True)
        self.frames[part] = model, frame, status, reply

    def health(self):
        return self.server.call("/health")[1]

    def metric(self, name, *labels):
        families = text_string_to_metric_families(self.server.call("/metrics")[1].decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return Counter({tuple(each.labels[label] for label in labels): each.value for each in samples if each.value})


@contextlib.contextmanager
def full_disk(server, folder):
    if sys.platform == "linux":  # writes then fail half way, as they do on a full disk
        process = psutil.Process(server.process.pid)
        usual = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (20_000, usual[1]))
        yield
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
    else:
        away = folder.rename(folder.with_name("away"))
        folder.touch()
        yield
        folder.unlink()
        away.rename(folder)


@pytest.mark.slow
def test_every_part_of_a_line_is_accounted_for(tmp_path):
    configure(COLOURS, tmp_path / "b.edge", conf={"red": 1}, roi=(0, 0, 250, 190))
    bundles = {"a": COLOURS, "b": tmp_path / "b.edge", "steel": demo.BUNDLE, "coil": demo.BUNDLE}
    keep = tmp_path / "keep"
    with served(
        *(f"{name}={path}" for name, path in bundles.items()), "--keep", keep, "--backend", "onnxruntime"
    ) as server:
        line = Line(server)

        def all_are_written():
            to_keep = [reply for *_, reply in line.frames.values()] + line.strip_parts
            wanted = sum(bool(each.get("detections")) or each.get("reason") == "exposure" for each in to_keep)
            soon(lambda: line.metric("edgesdk_keep_frames", "result").total() == wanted)

        line.run(6)
        line.product = "b"
        line.run(4)
        assert line.health()["status"] == "ok"

        line.side_is_dark = line.loses_chunk = True
        line.run(4)
        soon(lambda: server.call("/health")[0] == 503, seconds=5)
        assert [name for name, model in line.health()["models"].items() if model["status"] == "failing"] == ["steel"]
        line.side_is_dark = False
        line.run(4)

        all_are_written()
        with full_disk(server, keep):
            first_on_full_disk = line.number + 1
            line.run(6)
            all_are_written()
            code, health = server.call("/health")
            assert (code, health["status"], "not being kept" in health["problems"]["keep"]) == (200, "degraded", True)
        line.run(4)
        line.strip_parts += server.call("/strip/end?model=coil&part=coil+1", b"")[1]["parts"]
        all_are_written()
        soon(lambda: line.health()["status"] == "ok")
        counted = line.metric("edgesdk_frames_total", "model", "result")
        refusals, keeping = (
            line.metric("edgesdk_refusals_total", "model", "reason"),
            line.metric("edgesdk_keep_frames", "result"),
        )

    # Each verdict is the one that Python gives.
    with contextlib.ExitStack() as opened:
        detectors = {
            name: opened.enter_context(Detector(path, backend="onnxruntime")) for name, path in bundles.items()
        }
        inspected = [(model, frame, reply) for model, frame, status, reply in line.frames.values() if status == 200]
        for model, frame, reply in inspected:
            assert reply == detectors[model].predict(frame).to_dict()
        whole = list(detectors["coil"].strip(line.chunks))
    assert [(part["first_row"], part["rows"], part.get("detections")) for part in line.strip_parts] == [
        (part.first_row, part.rows, None if part.error else part.detections.to_dict()["detections"]) for part in whole
    ]

    # Each frame and each row is counted.
    assert refusals == {("steel", "exposure"): 4, ("coil", "lost_rows"): 1}
    verdicts = Counter((model, "defective" if reply["detections"] else "clean") for model, _, reply in inspected)
    assert {key: count for key, count in counted.items() if key[0] != "coil"} == verdicts
    assert (len(verdicts), len(inspected) + 4) == (6, 2 * line.number)
    assert (counted - verdicts).total() + 1 == len(line.strip_parts)
    covered = {row for part in line.strip_parts for row in range(part["first_row"], part["first_row"] + part["rows"])}
    assert covered == set(range(CHUNK_ROWS * line.number))

    # Each bad frame is on the disk as it came, unless the disk was full, and then it is counted as lost.
    notes = {file: json.loads(file.read_text()) for file in keep.rglob("*") if file.suffix in (".json", ".txt")}
    assert len(notes) == keeping["kept",] == len([file for file in keep.rglob("*") if file.is_file()]) / 2
    stored = {note["part"]: file.with_suffix(".png") for file, note in notes.items() if note["part"] != "coil 1"}
    bad = {part for part, (*_, reply) in line.frames.items() if reply.get("detections") != []}
    assert bad - stored.keys() == {part for part in bad if 0 <= int(part.split()[1]) - first_on_full_disk < 6} != set()
    assert keeping["lost",] >= len(bad - stored.keys())
    for part, file in stored.items():
        model, frame, status, _ = line.frames[part]
        assert file.parent == keep / model / ("rejected" if status == 200 else "uninspected")
        np.testing.assert_array_equal(read_image(file).squeeze(), frame)


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM kills a process there")
def test_a_server_that_is_stopped_keeps_what_was_open_in_a_strip(tmp_path):
    with served(COLOURS, "--keep", tmp_path) as server:
        chunk = patch_frame(size=(256, 60))
        assert server.call(raw_path(chunk, "/strip", first_row=0), chunk.tobytes())[1]["parts"] == []
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
    (labels,) = tmp_path.glob("colours/rejected/*.json")
    assert json.loads(labels.read_text())["first_row"] == 0
