"""Whatever the C entry points are given, they answer within their buffers or refuse."""

import contextlib

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edgesdk import FrameError, InferenceError, _imaging
from edgesdk.heads.layout import BranchLayout, Decoder, LevelLayout, packed_layout
from edgesdk.heads.rules import Rules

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
        assert 0 <= _imaging.measure_exposure(frame, shift, data.draw(st.floats()))[0] <= 255
    assert (guarded[::2] == 7).all()
    assert frame.tobytes() == before.tobytes()


@fuzz
@given(st.data(), st.sampled_from(Decoder), sides, sides, sides, sides, st.integers(0, 2), st.booleans())
def test_decoding(outcomes, data, decoder, classes, count, height, width, extras, flag):
    cells, anchors = (height * width, 1) if decoder != Decoder.ROWS else (1, count)
    anchors = count if decoder == Decoder.ANCHOR_BASED else anchors
    scores, boxes = [(classes, 4 * count), (5 + classes, 5 + classes), (classes, 5), (classes, 4)][decoder]
    sizes = {"s": anchors * scores, "b": anchors * boxes, "e": anchors * extras, "f": 2}
    tensors = {name: data.draw(arrays("f4", size * cells)) for name, size in sizes.items()}
    tensors |= {"p": np.zeros((2, 3 * 9), "f4"), "v": np.ones((2, anchors * boxes), "f4")}
    if not data.draw(st.integers(0, 4)):
        tensors[data.draw(st.sampled_from("sbefpv"))] = data.draw(odd("f4", 3))
    extras = extras if decoder < Decoder.YOLOX else 0
    level = LevelLayout(decoder, "s", "b", "e" if extras else "", (width, height) if cells > 1 else (1, 1), 8, anchors)
    level = level._replace(bins=count, extra_count=extras, angle="raw" if flag and extras == 1 else "")
    if is_sparse := data.draw(st.booleans()):
        level = level._replace(branches=(BranchLayout("b", "s", "f", "f", "p", "v", 3, data.draw(ints)),))
    with outcomes.of_call(), contextlib.suppress(InferenceError):
        given = Rules(multi_label=flag), data.draw(odd("f4", classes)), (lambda place: None) if is_sparse else None
        assert len(packed_layout((level,), extras).candidates(tensors, *given)) <= tensors["s"].size


@fuzz
@given(st.data(), st.integers(0, 12), st.integers(-1, 6), numbers, ints)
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
    with outcomes.of_call("ProbIoU"):
        first, second = data.draw(odd("f4", height, 5)), data.draw(odd("f4", width, 5))
        assert len(_imaging.oriented_overlaps(first, second)) == 4 * len(first) * len(second)


@fuzz
@given(st.data(), st.integers(0, 9), ints, st.integers(0, 3), sides, st.booleans())
def test_placement_and_zones(outcomes, data, place, number, resize, count, is_whole):
    sizes = [number if at == place else side for at, side in enumerate((9, 6, 9, 6, 12, 8, 12))]
    with outcomes.of_call("placement"):
        placement = _imaging.place(tuple(sizes[:2]), tuple(sizes[2:4]), (*sizes[4:], resize))
        assert min(_imaging.rectangle(*placement)[2:]) >= 1
        _imaging.to_frame(placement, data.draw(arrays("f4", (count, 4 + count % 2))), is_whole)
    points = data.draw(arrays("f8", (3 + count, 2))).tobytes()
    zones = points, np.int32([3 + count if is_whole else number]).tobytes()
    with outcomes.of_call("zones"):
        assert len(_imaging.in_zones(zones, points)) == 2 * (3 + count)
        assert not _imaging.share_within(data.draw(arrays("f4", (4, 2))), points) < 0
        with contextlib.suppress(FrameError):
            _imaging.check_zones_meet(zones, (0, 0, *sizes[:2]))
