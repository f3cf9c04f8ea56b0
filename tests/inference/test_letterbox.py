import platform

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgesdk import FrameError, _imaging
from edgesdk.bundle.manifest import Geometry
from edgesdk.images.frame import as_frame
from edgesdk.inference.letterbox import letterbox, place, write_frame

sides = st.integers(1, 300)
on_x86 = pytest.mark.skipif(platform.machine() == "aarch64", reason="OpenCV itself resizes with coarser weights on Arm")


def noise(shape, seed=0, top=256, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, top, shape, dtype)


def resized(frame, width, height, **options):
    canvas = np.zeros((3, height, width), np.uint8)
    write_frame(as_frame(frame, **options), canvas, (0, 0, width, height), 0)
    return canvas


def by_opencv(frame, width, height):
    picture = cv2.resize(np.ascontiguousarray(frame), (width, height)).reshape(height, width, -1)
    return np.broadcast_to(picture[..., :3], (height, width, 3))[..., ::-1].transpose(2, 0, 1).astype(int)


@on_x86
@given(sides, sides, sides, sides, st.sampled_from([1, 3, 4]))
def test_noise_resizes_as_in_opencv(simd, width, height, new_width, new_height, channels):
    frame = noise((height, width, channels))
    assert np.abs(resized(frame, new_width, new_height) - by_opencv(frame, new_width, new_height)).max() <= 1


@on_x86
@pytest.mark.parametrize("size", [(640, 312), (97, 31), (2500, 1300)])
def test_one_pixel_scratches_resize_as_in_opencv(simd, size):
    frame = np.zeros((1000, 2048), np.uint8)
    frame[::37], frame[:, ::29] = 255, 255
    assert np.abs(resized(frame, *size) - by_opencv(frame, *size)).max() <= 1


@given(st.integers(1, 900), sides, st.sampled_from([1, 3, 4]), st.sampled_from([8, 12]))
def test_every_level_gives_the_same_bits(width, new_width, channels, bits):
    frame = noise((9, width, channels), top=1 << bits, dtype=np.uint8 if bits == 8 else np.uint16)
    results = []
    for level in _imaging.instruction_sets():
        _imaging.use_instruction_set(level)
        results.append(resized(frame, new_width, 7, bit_depth=bits))
    np.testing.assert_array_equal(results[0], results[-1])


@given(sides, st.integers(1, 5), st.sampled_from([1, 3, 4]), st.sampled_from([8, 12]), st.sampled_from(["bgr", "rgb"]))
def test_a_frame_of_the_right_size_keeps_its_pixels(simd, width, height, channels, bits, order):
    frame = noise((height, width, channels), top=1 << bits, dtype=np.uint8 if bits == 8 else np.uint16)
    canvas = np.zeros((3, height + 3, width + 5), np.uint8)
    write_frame(as_frame(frame, bit_depth=bits, color=order), canvas, (2, 1, width, height), 114)
    planes = np.broadcast_to(frame[..., :3] >> bits - 8, (height, width, 3)).transpose(2, 0, 1)
    expected = np.pad(planes[::-1] if order == "bgr" else planes, [(0, 0), (1, 2), (2, 3)], constant_values=114)
    np.testing.assert_array_equal(canvas, expected)


VIEWS = {
    "crop": lambda frame: frame[3:-5, 7:-2],
    "flipped": lambda frame: frame[::-1, ::-1],
    "every other": lambda frame: frame[::2, ::3],
    "reversed channels": lambda frame: frame[..., ::-1],
    "one channel": lambda frame: frame[..., 1],
    "without alpha": lambda frame: np.dstack([frame, frame[..., 0]])[..., :3],
    "transposed": lambda frame: frame.transpose(1, 0, 2),
    "planar": lambda frame: frame.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "broadcast": lambda frame: np.broadcast_to(frame[:1, :, :1], frame.shape),
    "one column": lambda frame: frame[:, :1],
    "byte-swapped": lambda frame: frame.astype(frame.dtype.newbyteorder()),
    "unaligned": lambda frame: np.frombuffer(b"x" + frame.tobytes(), frame.dtype, offset=1).reshape(frame.shape),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("bits", [8, 10, 16])
def test_a_view_gives_what_its_copy_does(simd, view, bits):
    picture = noise((61, 83, 3))
    frame = VIEWS[view](picture if bits == 8 else picture.astype(np.uint16) << (bits - 8))
    frame.flags.writeable = False
    expected = resized(np.ascontiguousarray(VIEWS[view](picture)), 50, 70)
    np.testing.assert_array_equal(resized(frame, 50, 70, bit_depth=bits), expected)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_full_range_samples_give_the_8_bit_picture(simd, bits):
    picture = np.arange(256, dtype=np.uint8).reshape(4, 64)
    deep = np.round(picture / 255 * (2**bits - 1)).astype(np.uint16)
    np.testing.assert_array_equal(resized(deep, 64, 4, bit_depth=bits)[0], picture)


@given(st.integers(0, 199), st.integers(0, 99), st.booleans(), st.sampled_from([(8, 8), (100, 200)]))
def test_one_sample_beyond_the_bit_depth_is_an_error_wherever_it_is(simd, row, column, flipped, size):
    frame = np.full((200, 100), 1023, np.uint16)
    frame[row, column] = 1024
    with pytest.raises(FrameError, match="1024, beyond bit_depth=10"):
        resized(frame[:, ::-1] if flipped else frame, *size, bit_depth=10)


@given(st.integers(1, 9000), st.integers(1, 9000), st.sampled_from([224, 640, 1280]))
def test_a_frame_fills_its_rectangle_and_maps_back_onto_itself(width, height, side):
    if min(width, height) * side < max(width, height):
        with pytest.raises(FrameError, match="--tile"):
            place((width, height), Geometry(side, side, side))
        return
    placement = place((width, height), Geometry(side, side, side))
    left, top, filled_width, filled_height = placement.rectangle
    assert min(filled_width, filled_height) >= 1
    assert max(filled_width, filled_height) == side
    assert (side - filled_width - 2 * left, side - filled_height - 2 * top) in {(0, 0), (0, 1), (1, 0)}
    corners = np.array([[left, top, left + filled_width, top + filled_height], [-9, -9, 9999, 9999]], np.float32)
    np.testing.assert_allclose(placement.to_frame(corners), [[0, 0, width, height]] * 2, atol=1e-3)


@pytest.mark.parametrize("size", [(3775, 1571), (1571, 3775), (1281, 719), (333, 777), (8192, 7), (1, 1)])
def test_a_marker_maps_in_and_back_within_half_a_pixel(size):
    width, height = size
    centre = np.array([width * 0.7 if width > 9 else width / 2, height * 0.3 if height > 9 else height / 2])
    across, down = (np.exp(-(((np.arange(n) + 0.5 - c) / 25) ** 2)) for n, c in zip(size, centre, strict=True))
    frame = np.round(255 * np.outer(down, across)).astype(np.uint8)
    canvas = np.empty((3, 1280, 1280), np.uint8)
    placement = letterbox(as_frame(frame), Geometry(1280, 1280, 1280, pad_value=0), canvas)
    x, y = (np.average(np.arange(1280) + 0.5, weights=canvas[0].sum(axis=axis)) for axis in (0, 1))
    np.testing.assert_allclose(placement.to_frame(np.array([[x, y, x, y]], np.float32))[0, :2], centre, atol=0.5)


def test_padding_surrounds_the_frame_whatever_was_there(simd):
    for shape, inside in (((10, 30), np.s_[:, 21:42, :]), ((30, 10), np.s_[:, :, 21:42])):
        canvas, expected = noise((3, 64, 64)), np.full((3, 64, 64), 114)
        letterbox(as_frame(np.full(shape, 7, np.uint8)), Geometry(64, 64, 64), canvas)
        expected[inside] = 7
        np.testing.assert_array_equal(canvas, expected)


def test_a_fitted_input_keeps_the_scale_of_the_source():
    # 1025 rows scale to 320.3, which the frameworks round into an input of 320.
    assert place((2048, 1025), Geometry(640, 320, 640)).rectangle == (0, 0, 640, 320)
    assert place((2048, 1100), Geometry(640, 320, 640)).rectangle == (22, 0, 596, 320)


@given(sides, sides, sides, sides)
def test_antialiasing_is_that_of_pillow(simd, width, height, new_width, new_height):
    frame, canvas = noise((height, width, 3)), np.zeros((3, new_height, new_width), np.uint8)
    write_frame(as_frame(frame), canvas, (0, 0, new_width, new_height), 0, antialias=True)
    expected = np.asarray(Image.fromarray(frame).resize((new_width, new_height), Image.Resampling.BILINEAR))
    assert np.abs(canvas - expected[..., ::-1].transpose(2, 0, 1).astype(int)).max() <= 1


@given(st.integers(40, 300), st.integers(40, 300), st.sampled_from(["top-left", "stretch"]))
def test_other_placements_start_in_the_corner_and_map_back_to_the_frame(width, height, resize):
    canvas = np.zeros((3, 64, 64), np.uint8)
    placement = letterbox(
        as_frame(np.full((height, width), 200, np.uint8)), Geometry(64, 64, 64, resize=resize), canvas
    )
    rows, columns = np.nonzero(canvas[0] == 200)
    assert (rows.min(), columns.min()) == (0, 0)
    assert (canvas == 200).all() or resize == "top-left"
    filled = np.array([[0, 0, columns.max() + 1, rows.max() + 1]], np.float32)
    np.testing.assert_allclose(placement.to_frame(filled), [[0, 0, width, height]], atol=1e-3)
