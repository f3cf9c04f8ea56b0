"""Whatever the C entry points are given, they answer within their buffers or refuse."""

from typing import get_args

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgesdk import _imaging
from edgesdk.heads.rules import NmsKind

fuzz = settings(max_examples=200)
sides = st.sampled_from([3, 1, 2, 4, 5, 6, 0])
ints = st.integers(-2, 12) | st.sampled_from([-(2**31), 2**31 - 1])
rectangles = st.tuples(ints, ints, ints, ints) | st.tuples(*[st.integers(1, 6)] * 4)
numbers = st.floats(width=32)


def odd(dtype, *shape):
    """Mostly the array that is wanted; sometimes of another shape, type or layout."""
    wanted = arrays(dtype, shape)
    other = arrays(st.sampled_from(["u1", "u2", "i4", "f4", "f8", ">f4"]), st.lists(sides, max_size=4).map(tuple))
    return st.one_of(wanted, wanted, wanted, wanted, wanted.map(np.flip), other)


@fuzz
@given(
    st.data(), sides, st.integers(0, 40), st.sampled_from([3, 1, 4, 3, 1, 4, 0, 2, 5]), rectangles, st.integers(-1, 9)
)
def test_letterbox(outcomes, data, height, width, channels, rectangle, shift):
    frame = data.draw(odd(data.draw(st.sampled_from(["u1", "u2"])), height, width, channels))
    before, guarded = frame.copy(), np.full((3, 3, 12, 20), 7, np.uint8)
    with outcomes.of_call():
        _imaging.letterbox(frame, guarded[1], rectangle, 114, True, shift, data.draw(st.booleans()))
    with outcomes.of_call("exposure"):
        assert 0 <= _imaging.measure_exposure(frame, shift, 1 + 7 * shift)[0] <= 255
    assert (guarded[::2] == 7).all()
    assert frame.tobytes() == before.tobytes()


@fuzz
@given(st.data(), sides, sides, sides, sides, numbers, st.booleans())
def test_decoding(outcomes, data, classes, count, height, width, stride, flag):
    thresholds, scores = data.draw(odd("f4", classes)), data.draw(odd("f4", classes, height, width))
    with outcomes.of_call("anchor-free"):
        boxes = data.draw(odd("f4", 4 * count, height, width))
        assert len(_imaging.decode_anchor_free(scores, boxes, stride, thresholds, flag)) <= 24 * scores.size
    with outcomes.of_call():
        assert (np.frombuffer(_imaging.select_cells(scores, thresholds), np.int32) < scores[0].size).all()
    with outcomes.of_call("anchor-based"):
        raw, anchors = data.draw(odd("f4", count * (5 + classes), height, width)), data.draw(odd("f4", count, 2))
        assert len(_imaging.decode_anchor_based(raw, anchors, stride, thresholds, flag, not flag)) <= 24 * raw.size
    with outcomes.of_call("YOLOX"):
        boxes = data.draw(odd("f4", 5, height, width))
        assert len(_imaging.decode_yolox(scores, boxes, stride, thresholds, flag)) <= 24 * scores.size
    with outcomes.of_call("rows"):
        rows, boxes = data.draw(odd("f4", count, classes)), data.draw(odd("f4", count, 4))
        assert len(_imaging.decode_rows(rows, boxes, flag, thresholds, not flag)) <= 24 * rows.size


@fuzz
@given(st.data(), st.integers(0, 12), st.sampled_from([*get_args(NmsKind), "gentle"]), numbers, ints)
def test_suppression(outcomes, data, count, kind, iou, room):
    candidates = data.draw(odd("f4", count, 6))
    if candidates.shape == (count, 6) and data.draw(st.integers(0, 9)):
        candidates[:, 5] = 1
    with outcomes.of_call():
        kept, _ = _imaging.suppress(candidates, kind, iou, data.draw(odd("f4", 2)), bool(room % 2), room)
        assert len(kept) <= 24 * min(room, len(candidates))


@fuzz
@given(
    st.data(),
    sides,
    sides,
    sides,
    st.integers(-1, 7),
    st.lists(ints, max_size=4) | st.lists(st.integers(0, 1), max_size=3),
)
def test_patches(outcomes, data, height, width, channels, window, cells):
    guarded = np.full((3, 3, window * window * (channels + 1)), 7, np.float32)
    with outcomes.of_call():
        _imaging.gather_patches(
            data.draw(odd("f4", height, width, channels)), np.array(cells, np.int32), window, guarded[1]
        )
    assert (guarded[::2] == 7).all()


@fuzz
@given(st.data(), sides, sides, sides, st.booleans())
def test_masks(outcomes, data, channels, height, width, flag):
    fitting = st.tuples(
        st.sampled_from([1, 4]), st.just(0), st.just(1), st.integers(4, 2**31 - 1), st.just(0), numbers, numbers
    )
    axis = st.one_of(fitting, fitting, fitting, st.tuples(*[ints] * 5, numbers, numbers))
    guarded = np.full((3, 4, 4), 7, np.uint8)
    with outcomes.of_call():
        arguments = odd("f4", channels, height, width), odd("f4", channels), axis, axis
        assert _imaging.assemble_mask(*map(data.draw, arguments), flag, guarded[1]) == guarded[1].sum()
    assert (guarded[::2] == 7).all()
    with outcomes.of_call("extras"):
        maps = (data.draw(odd("f4", count, height, width)) for count in (1, 4, channels))
        extras = "raw" if flag else ""
        rows = _imaging.decode_anchor_free(next(maps), next(maps), 8, np.zeros(1, "f4"), flag, next(maps), extras)
        assert len(rows) <= 4 * 12 * 36
    with outcomes.of_call("ProbIoU"):
        first, second = data.draw(odd("f4", height, 5)), data.draw(odd("f4", width, 5))
        assert len(_imaging.oriented_overlaps(first, second)) == 4 * len(first) * len(second)
