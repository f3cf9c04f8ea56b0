"""Endless strips, through the bundle that finds coloured patches and through the demo model."""

import csv
import gc
import itertools
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesdk import (
    BundleError,
    Detections,
    Detector,
    ExposureError,
    FrameError,
    InferenceError,
    LostRows,
    OptionError,
    configure,
    demo,
)
from edgesdk.bundle import read_bundle
from edgesdk.images import read_image, write_image
from edgesdk.inference import network
from edgesdk.shapes.boxes import pairwise_iou
from edgesdk.shapes.masks import MaskCrop, as_column
from edgesdk.synthetic import steel_strip
from tests.support import COLOURS, MAGENTA, RED, patch_frame, plain_frame, run_cli


@pytest.fixture
def perfect(monkeypatch):
    """A detector whose network finds each patch of one grey level exactly, with its mask. It scores by that level."""

    def find(_graphs, frame, *_):
        levels = [level for level in np.unique(frame.pixels).tolist() if level]
        masks = [MaskCrop.of(frame.pixels[..., 0] == level) for level in levels]
        boxes = np.array([mask.hull_within(np.float32(mask.window)) for mask in masks], np.float32).reshape(-1, 4)
        columns = np.float32(levels) / 256, np.zeros(len(levels), np.int64), np.full(len(levels), "red")
        return Detections(boxes, *columns, frame.size, mask_crops=as_column(masks))

    monkeypatch.setattr(network.Network, "find", find)
    with Detector(COLOURS, tile=True, bit_depth=12, check_exposure=False) as detector:
        yield detector


def cut(coil, heights):
    row, buffer = 0, np.empty_like(coil)
    for height in itertools.cycle(heights):
        if row >= len(coil):
            return
        chunk = coil[row : row + height]
        buffer[: len(chunk)], row = chunk, row + height
        yield buffer[: len(chunk)]  # as a camera does, it uses one buffer again


def defects(parts):
    """Level, top, bottom, area and whether it continues."""
    return [
        (
            round(box.confidence * 256),
            part.first_row + int(box.xyxy[1]),
            part.first_row + int(box.xyxy[3]),
            area,
            goes_on,
        )
        for part in parts
        for box, area, goes_on in zip(part.detections, part.detections.area, part.detections.continuing, strict=True)
    ]


spans = st.lists(st.tuples(st.integers(0, 880), st.integers(8, 400)), max_size=6)


def test_each_defect_comes_once_and_whole_however_the_strip_is_cut(perfect):
    @settings(max_examples=40)
    @given(spans, st.lists(st.integers(1, 400), min_size=1, max_size=4), st.sampled_from([0, 10**9 + 7]))
    def check(spans, heights, start):
        coil, expected = np.zeros((900, 300), np.uint8), []
        for number, (top, length) in enumerate(spans):
            coil[top : top + length, 45 * number + 10 : 45 * number + 40] = 100 + number
            bottom = min(top + length, 900)
            expected.append((100 + number, start + top, start + bottom, 30 * (bottom - top), False))
        parts = list(perfect.strip(cut(coil, heights), first_row=start))
        assert sorted(defects(parts)) == expected
        for part in parts:
            assert np.array_equal(part.frame, coil[part.first_row - start :][: part.rows])
            assert [crop.size for crop in part.crops(0)] == part.detections.area.tolist()
        assert parts[-1].first_row + parts[-1].rows == start + 900

    check()


def test_a_defect_is_given_before_the_strip_goes_much_further(perfect):
    coil, fed = np.zeros((2000, 128), np.uint8), []
    coil[100:300, 20:40] = 200
    next(part for part in perfect.strip(fed.append(1) or chunk for chunk in cut(coil, [10])) if part.detections)
    assert 300 < 10 * len(fed) <= 300 + 96 + 10


def test_an_endless_defect_comes_in_bounded_pieces_that_add_up_and_memory_stays_flat(perfect):
    chunk = np.zeros((100, 128), np.uint8)
    chunk[:, 50:60] = 200
    tracemalloc.start()
    pieces, peaks = [], []
    for number, part in enumerate(perfect.strip(itertools.repeat(chunk, 300), max_length=500)):
        pieces += defects([part])
        if number % 60 == 0:
            gc.collect()  # empties Python's lists of free tuples, which would look like growth
        peaks += [tracemalloc.get_traced_memory()[1]] * (number in (60, 290))
    tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    assert [piece[4] for piece in pieces] == [True] * (len(pieces) - 1) + [False]
    assert [piece[1] for piece in pieces] == [0, *(piece[2] for piece in pieces[:-1])]
    assert max(piece[2] - piece[1] for piece in pieces) <= 1000
    assert sum(piece[3] for piece in pieces) == 300_000


@pytest.mark.parametrize(("lost", "rows"), [(LostRows(77), 77), (None, 200), ("no such file.png", 200)])
def test_a_lost_chunk_is_uninspected_length_and_nothing_is_joined_across_it(perfect, lost, rows):
    chunk = np.zeros((200, 128), np.uint8)
    chunk[:, 50:60] = 200
    parts = list(perfect.strip([chunk, lost, chunk]))
    (gap,) = [part for part in parts if part.error]
    assert (gap.first_row, gap.uninspected_rows) == (200, rows)
    with pytest.raises(FrameError, match=f"{rows} rows were not inspected"):
        _ = gap.detections
    parts.remove(gap)
    assert defects(parts) == [(200, 0, 200, 2000, True), (200, 200 + rows, 400 + rows, 2000, False)]


def test_a_sample_beyond_the_depth_costs_only_its_chunk(perfect):
    good = np.zeros((200, 128), np.uint16)
    good[:, 50:60] = 200
    spoilt = good.copy()
    spoilt[77, 3] = 4096
    first, gap, *rest = (part for part in perfect.strip([good, spoilt, good]) if part.error or part.detections)
    assert (gap.first_row, gap.uninspected_rows, "bit_depth=12" in str(gap.error)) == (200, 200, True)
    assert defects([first, *rest]) == [(200, 0, 200, 2000, True), (200, 400, 600, 2000, False)]


def test_a_network_that_fails_loses_no_open_defect():
    chunk = plain_frame((128, 96))
    chunk[64:, 32:64] = RED
    with Detector(COLOURS, tile=True) as detector:
        parts = detector.strip([chunk, plain_frame((128, 96), MAGENTA)])
        assert any(part.detections.continuing.any() for part in parts)
        with pytest.raises(InferenceError, match="NaN"):
            next(parts)


def test_a_bundle_whose_region_is_wider_than_a_running_strip_is_refused(tmp_path):
    configure(COLOURS, tmp_path / "wide.edge", roi=(0, 0, 400, 96))

    def camera():
        yield patch_frame(0, (128, 96))
        with pytest.raises(BundleError, match="strip of 128 columns"):
            detector.reload(tmp_path / "wide.edge")
        yield patch_frame(1, (128, 96))

    with Detector(COLOURS) as detector:
        assert {(part.error, part.bundle_id) for part in detector.strip(camera())} == {(None, read_bundle(COLOURS).id)}


def test_what_was_seen_before_the_camera_failed_is_not_lost(perfect):
    def camera():
        yield np.full((50, 128), 200, np.uint8)
        raise TimeoutError

    parts = perfect.strip(camera())
    assert defects([next(parts)]) == [(200, 0, 50, 6400, True)]
    with pytest.raises(TimeoutError):
        next(parts)


def test_a_reload_takes_over_between_two_chunks(perfect):
    def camera():
        yield np.full((150, 128), 200, np.uint8)
        perfect.reload(read_bundle(COLOURS).with_manifest(family="generic"))
        yield np.full((150, 128), 200, np.uint8)

    parts = [part for part in perfect.strip(camera()) if part.detections]
    assert [piece[1:3] for piece in defects(parts)] == [(0, 150), (150, 300)]
    assert parts[0].bundle_id != parts[1].bundle_id == perfect.bundle_id


def test_a_real_model_finds_what_tiling_the_whole_coil_finds_and_a_dark_chunk_is_a_gap():
    plates = [steel_strip(1280, 500, seed=seed, scale=1) for seed in range(6)]
    coil = np.vstack([plate.image for plate in plates])
    labels = np.vstack([plate.boxes + np.float32([0, 500 * number] * 2) for number, plate in enumerate(plates)])
    with Detector(demo.BUNDLE, tile=True, tile_scale=0.5) as detector:
        whole = detector.predict(coil).xyxy
        parts = detector.strip(cut(coil, [333, 17, 900]))
        boxes = np.vstack([part.detections.xyxy + np.float32([0, part.first_row] * 2) for part in parts])
        (gap,) = detector.strip([np.zeros((40, 1280), np.uint8)])
    hits = [(pairwise_iou(labels, found) > 0.5).any(axis=1).sum() for found in (whole, boxes)]
    assert hits[1] >= hits[0] - 1 >= 5
    assert len(boxes) <= len(whole) + 1
    assert isinstance(gap.error, ExposureError)


def test_the_command_orders_by_number_and_reports_a_missing_file(perfect, tmp_path):
    coil = np.zeros((1200, 128), np.uint8)
    coil[150:1050, 50:60] = 200
    for number in {*range(1, 13)} - {4}:
        write_image(tmp_path / "coil" / f"chunk{number}.png", coil[100 * number - 100 : 100 * number])
    outputs = ("--csv", tmp_path / "a.csv", "--crops", tmp_path / "crops", "--pixel-size", "0.1x0.5", "--json")
    result = run_cli(
        "predict", COLOURS, tmp_path / "coil", "--strip", "--tile", "--no-check-exposure", *outputs, status=1
    )
    assert "1 chunks, of 100 rows together, were not inspected" in result.stderr
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [[row[key] for key in ("status", "y1", "y2", "position_mm", "height_mm", "continuing")] for row in rows] == [
        ["found", "150.0", "300.0", "75.0", "75.0", "True"],
        ["error", "300", "400", "", "", ""],
        ["found", "400.0", "1050.0", "200.0", "325.0", "False"],
        ["end", "", "1200", "", "", ""],
    ]
    assert (read_image(rows[2]["crop"]) == 200).sum() == 6500
    assert all(json.loads(line)["bundle_id"] == perfect.bundle_id for line in result.stdout.splitlines())


def test_what_is_still_open_is_what_a_break_would_give_and_asking_changes_nothing(perfect):
    @settings(max_examples=15)
    @given(spans, st.integers(20, 300))
    def check(places, height):
        coil = np.zeros((900, 300), np.uint8)
        for number, (top, length) in enumerate(places):
            coil[top : top + length, 50 * number + 5 : 50 * number + 35] = 200 + number
        chunks, strip, parts = [chunk.copy() for chunk in cut(coil, [height])], perfect.open_strip(), []
        for count, chunk in enumerate(chunks, 1):
            parts += strip.add(chunk)
            still_open = defects(filter(None, [strip.still_open()]))
            assert all(top >= strip.settled_row for _, top, *_ in still_open)
            if count in (1, len(chunks) // 2):
                broken_off = [part for part in perfect.strip([*chunks[:count], None]) if not part.error]
                assert defects(parts) + still_open == defects(broken_off)
        assert defects(parts + strip.end()) == defects(perfect.strip(chunks))
        with pytest.raises(OptionError, match="has ended"):
            strip.add(chunks[0])

    check()
