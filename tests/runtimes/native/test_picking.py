"""The operators whose indices come from the data, on each instruction set against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from edgesdk import BackendError
from tests.runtimes.native.graphs import ISAS, Builder, check, compiled, run_native
from tests.runtimes.native.test_kernels import check_bit_for_bit, pairs, thread_counts

shapes = st.lists(st.integers(1, 9), min_size=1, max_size=4)


def as_floats(graph, integers):
    return graph.add("Cast", integers, to=TensorProto.FLOAT)


@settings(max_examples=40)
@given(shapes | st.just([2, 900]), st.data(), st.booleans(), st.booleans(), thread_counts)
def test_the_top_values_and_their_places(shape, data, largest, has_ties, threads):
    graph, axis = Builder(shape), data.draw(st.integers(-len(shape), len(shape) - 1))
    if has_ties:
        graph.tensor = graph.tensor.round()
    count = data.draw(st.integers(1, shape[axis]))
    values, places = graph.add("TopK", graph.input, [count], axis=axis, largest=largest, outputs=2)
    first = graph.add("ArgMax" if largest else "ArgMin", graph.input, axis=axis, keepdims=len(shape) == 1 or has_ties)
    check_bit_for_bit(graph.model(values, as_floats(graph, places), as_floats(graph, first)), graph.tensor, threads)


def test_nan_is_picked_first_so_that_a_fault_shows():
    graph = Builder((1, 6))
    graph.tensor[0] = [1, -np.inf, np.inf, -np.nan, 5, np.nan]
    values, places = graph.add("TopK", graph.input, [6], outputs=2)
    model = graph.model(values, as_floats(graph, places))
    for isa in ISAS:
        expected = [[[np.nan, np.nan, np.inf, 5, 1, -np.inf]], [[3, 5, 2, 4, 0, 1]]]
        np.testing.assert_array_equal([*run_native(model, graph.tensor, isa).values()], expected)


def test_a_detr_picks_its_queries():
    graph = Builder((2, 50, 12))
    _, places = graph.add("TopK", graph.add("ReduceMax", graph.input, axes=[-1], keepdims=0), [7], outputs=2)
    column = graph.add("Unsqueeze", places, [-1])
    tokens = graph.add("GatherElements", graph.input, graph.add("Tile", column, [1, 1, 12]), axis=1)
    anchors = graph.random.normal(size=(2, 50, 4))
    boxes = graph.add("GatherElements", anchors, graph.add("Expand", column, [2, 7, 4]), axis=1)
    rows = graph.add("Gather", graph.add("Flatten", graph.input, axis=2), graph.add("Add", places, [[0], [-50]]))
    check_bit_for_bit(graph.model(tokens, boxes, rows), graph.tensor, 2)


@pytest.mark.parametrize(("shift", "is_inside"), [(-5, False), (-4, True), (3, True), (4, False), (2**40, False)])
def test_an_index_outside_its_axis_gives_nan(shift, is_inside):
    graph = Builder((4,))
    graph.tensor[:] = [9, 1, 2, 3]
    model = graph.model(graph.add("Gather", graph.input, graph.add("Add", graph.add("ArgMax", graph.input), [shift])))
    for isa in ISAS:
        (result,) = run_native(model, graph.tensor, isa).values()
        np.testing.assert_equal(result, [graph.tensor[shift] if is_inside else np.nan])


def test_nan_can_be_replaced_as_exported_attention_does():
    graph = Builder((1, 9))
    graph.tensor[0] = [np.nan, -np.nan, 0, -0.0, -1, -0.5, 7, np.inf, -np.inf]
    model = graph.model(graph.add("Where", graph.add("IsNaN", graph.input), 3.0, graph.input))
    for isa in ISAS:
        (result,) = run_native(model, graph.tensor, isa).values()
        np.testing.assert_equal(result[0], [3, 3, 0, 0, -1, -0.5, 7, np.inf, -np.inf])


def test_regions_choose_between_values_that_may_be_infinite():
    graph = Builder((1, 4, 5, 9))
    is_member = graph.add("Equal", graph.add("ArgMax", graph.input, axis=1), np.arange(4)[:, None, None])
    masked = graph.add("Where", graph.add("Not", is_member), -np.inf, graph.input)
    signs = graph.add("Where", graph.add("Greater", graph.input, 0.5), 1.0, graph.input)
    fixed = graph.add(
        "Where", np.arange(9) % 2 == 0, graph.input, as_floats(graph, graph.add("Less", graph.input, 0.0))
    )
    outputs = as_floats(graph, is_member), graph.add("Softmax", masked, axis=1), signs, fixed
    check_bit_for_bit(graph.model(*outputs), graph.tensor, 2)


@settings(max_examples=40)
@given(st.integers(1, 3), st.sampled_from([1, 3, 8, 20]), pairs(1, 9), pairs(1, 12), st.booleans(), thread_counts)
def test_samples_of_a_map(batch, channels, size, points, align_corners, threads):
    graph = Builder((batch, channels, *size))
    spread = graph.random.uniform(-1.4, 1.4, (batch, *points, 2))
    grid = graph.add("Add", graph.add("Mul", graph.add("ReduceMax", graph.input), 0.1), spread)
    model = graph.model(graph.add("GridSample", graph.input, grid, align_corners=align_corners))
    check_bit_for_bit(model, graph.tensor, threads)


def test_samples_far_from_the_map_are_zero_and_those_at_nan_are_nan():
    far = [np.inf, -np.inf, 3e38, -3e38, 1e10, 1.25, -1.25]
    graph = Builder((1, 2, len(far) + 1, 2))
    graph.tensor[:] = 0
    graph.tensor[0, 0, :, 0] = graph.tensor[0, 1, :, 1] = [*far, np.nan]
    model = graph.model(graph.add("GridSample", np.ones((1, 9, 4, 4)), graph.input))
    for isa in ISAS:
        (result,) = run_native(model, graph.tensor, isa).values()
        np.testing.assert_equal(result, np.broadcast_to([0] * len(far) + [np.nan], result.shape))


@pytest.mark.parametrize(
    ("reason", "make"),
    [
        ("computes on integers", lambda g: as_floats(g, g.add("Div", g.add("ArgMax", g.input), 2))),
        ("is not FP32", lambda g: g.add("ArgMax", g.input)),
        ("is not FP32", lambda g: g.add("Gather", g.input, g.add("Cast", g.input, to=TensorProto.INT64))),
        ("last of equal values", lambda g: as_floats(g, g.add("ArgMax", g.input, select_last_index=1))),
        ("compares floats", lambda g: as_floats(g, g.add("Equal", g.input, 0.0))),
        ("samples by nearest", lambda g: g.add("GridSample", g.input, g.input, mode="nearest")),
        ("samples by bilinear, border", lambda g: g.add("GridSample", g.input, g.input, padding_mode="border")),
    ],
)
def test_other_forms_are_refused(reason, make):
    graph = Builder((1, 2, 2, 2))
    with pytest.raises(BackendError, match=reason):
        compiled(graph.model(make(graph)), graph.tensor)


def test_an_index_that_became_a_float_is_still_an_index_elsewhere():
    graph = Builder((5, 3))
    places = graph.add("ArgMax", graph.input)
    check(graph.model(graph.add("Div", as_floats(graph, places), 2.0)), graph.tensor)
    with pytest.raises(BackendError, match="computes on integers"):
        compiled(graph.model(as_floats(graph, places), as_floats(graph, graph.add("Div", places, 2))), graph.tensor)
