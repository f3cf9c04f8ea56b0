"""Each kernel, on each isa, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from edgesdk.runtimes.native.steps import RECORD, Kind
from tests.runtimes.native.graphs import ACTIVATIONS, ISAS, Builder, check, compiled, run_native

channel_counts = st.sampled_from([1, 3, 8, 9, 16, 24, 33, 64, 80, 100])
epilogues = st.tuples(st.sampled_from(ACTIVATIONS), st.sampled_from([None, "before", "after"]))
thread_counts = st.integers(1, 5)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def windows(draw):
    kernel = draw(st.sampled_from([(1, 1), (2, 2), (3, 3), (5, 5), (7, 7), (6, 6), (1, 3), (4, 1)]))
    pads = [draw(st.integers(0, side - 1)) for side in kernel * 2]
    dilations = draw(st.sampled_from([(1, 1), (1, 1), (1, 1), (2, 3)]))
    return {"kernel": kernel, "pads": pads, "strides": draw(pairs(1, 3)), "dilations": dilations}


def fits(size, window):
    sides = zip(size, window["kernel"], window["dilations"], window["pads"], window["pads"][2:], strict=False)
    return all(side + before + after > (kernel - 1) * dilation for side, kernel, dilation, before, after in sides)


def with_epilogue(graph, make, epilogue):
    activation, addend = epilogue
    other, result = make(), make()
    result = graph.activate(graph.add("Add", result, other) if addend == "before" else result, activation)
    return graph.model(graph.add("Add", result, other) if addend == "after" else result)


def kinds(model, tensor):
    with compiled(model, tensor) as network:
        return set(np.frombuffer(network.program.steps, RECORD)["kind"])


def check_bit_for_bit(model, tensor, threads):
    reference, *others = check(model, tensor, threads).values()
    for other in others:
        np.testing.assert_equal(other, reference)


@given(
    st.integers(1, 2), pairs(1, 24), channel_counts, channel_counts, windows(), epilogues, st.booleans(), thread_counts
)
def test_convolutions(batch, size, inputs, outputs, window, epilogue, channels_last, threads):
    assume(fits(size, window))
    graph = Builder((batch, inputs, *size))
    source = graph.conv(graph.input, inputs) if channels_last else graph.input
    check_bit_for_bit(
        with_epilogue(graph, lambda: graph.conv(source, outputs, **window), epilogue), graph.tensor, threads
    )


@given(
    st.integers(1, 2),
    pairs(16, 27),
    st.sampled_from([(1, 8), (1, 13), (1, 48), (2, 32), (2, 41)]),
    channel_counts,
    st.lists(st.integers(0, 2), min_size=4, max_size=4),
    epilogues,
    thread_counts,
)
def test_winograd(batch, size, stride_and_inputs, outputs, pads, epilogue, threads):
    stride, inputs = stride_and_inputs
    graph = Builder((batch, inputs, size[0] * stride - 1, size[1] * stride))
    model = with_epilogue(
        graph, lambda: graph.conv(graph.input, outputs, (3, 3), strides=[stride] * 2, pads=pads), epilogue
    )
    assert Kind.WINOGRAD in kinds(model, graph.tensor)
    check_bit_for_bit(model, graph.tensor, threads)


@pytest.mark.skipif("zen4" not in ISAS, reason="needs an AMD processor with AVX-512")
@settings(max_examples=25)
@given(st.booleans(), pairs(16, 19), pairs(128, 165), st.sampled_from([1e-12, 1e-3, 1, 1e4, 1e12]), thread_counts)
def test_products_in_pairs_are_accurate_for_inputs_and_weights_of_any_size(strides, size, channels, gain, threads):
    graph = Builder((1, channels[0], *(np.array(size) * (1 + strides)).tolist()))
    graph.tensor = np.abs(graph.tensor) * np.float32(gain)
    graph.tensor[..., :9, :9] = 0
    weights = graph.random.normal(size=(channels[1], channels[0], *[1 + 2 * strides] * 2))
    weights *= np.logspace(-4, 2, len(weights))[:, None, None, None]
    weights[5] = 0
    model = graph.model(graph.add("Conv", graph.input, weights, strides=[1 + strides] * 2, pads=[int(strides)] * 4))
    with compiled(model, graph.tensor, "zen4") as network:
        assert np.frombuffer(network.program.steps, RECORD)["in_pairs"].any()
    (expected,), (actual,) = (run_native(model, graph.tensor, isa, threads).values() for isa in ("avx512", "zen4"))
    assert (np.abs(actual - expected) <= 2e-5 * np.abs(expected).max(axis=(2, 3), keepdims=True)).all()
    np.testing.assert_equal([*run_native(model, graph.tensor, "zen4", 1).values()], [actual])


@given(
    st.integers(1, 2), pairs(1, 45), channel_counts, st.sampled_from([1, 1, 2, 3]), windows(), epilogues, thread_counts
)
def test_depthwise_and_grouped_convolutions(batch, size, groups, per_group, window, epilogue, threads):
    assume(fits(size, window) and (per_group == 1 or groups <= 16))
    graph = Builder((batch, groups * per_group, *size))
    model = with_epilogue(graph, lambda: graph.conv(graph.input, groups * per_group, group=groups, **window), epilogue)
    check_bit_for_bit(model, graph.tensor, threads)


@given(pairs(7, 45), channel_counts, windows(), st.booleans())
def test_max_pools(size, channels, window, ceil_mode):
    assume(fits(size, window) and window["dilations"] == (1, 1))
    assume(not ceil_mode or (window["kernel"], window["strides"], max(window["pads"])) == ((2, 2), (2, 2), 0))
    graph = Builder((1, channels, *size))
    window["kernel_shape"] = window.pop("kernel")
    check_bit_for_bit(graph.model(graph.add("MaxPool", graph.input, ceil_mode=ceil_mode, **window)), graph.tensor, 2)


@given(st.integers(1, 2), pairs(1, 70), channel_counts, windows(), st.sampled_from(["colour", "grey", "speck"]))
def test_the_stem_takes_its_grey_shortcut_only_where_it_may(batch, size, outputs, window, picture):
    assume(fits(size, window))
    graph = Builder((batch, 3, *size), np.uint8)
    if picture != "colour":
        graph.tensor[:] = graph.tensor[:, :1]
    if picture == "speck":
        graph.tensor[-1, 1 + size[0] % 2, size[0] // 2, -1] ^= 1
    model = graph.model(graph.conv(graph.input, outputs, **window))
    assert (Kind.STEM in kinds(model, graph.tensor)) == (window["dilations"] == (1, 1))
    check_bit_for_bit(model, graph.tensor, 2)


@given(
    st.sampled_from([(), (1,), (3,), (2, 3)]),
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 90)),
    st.booleans(),
    st.booleans(),
)
def test_matrix_products(batch, sides, left_is_turned, right_is_constant):
    rows, depth, columns = sides
    turn = [*range(len(batch)), len(batch) + 1, len(batch)]
    graph = Builder((*batch, depth, rows) if left_is_turned else (*batch, rows, depth))
    left = graph.add("Transpose", graph.input, perm=turn) if left_is_turned else graph.input
    right = graph.random.normal(size=(depth, columns))
    if not right_is_constant:
        right = graph.add("Transpose", graph.add("MatMul", left, graph.random.normal(size=(depth, depth))), perm=turn)
    check(graph.model(graph.add("MatMul", left, right)), graph.tensor)


@settings(max_examples=25)
@given(st.sampled_from([1, 2]), st.integers(33, 70), st.tuples(*[st.integers(1, 20)] * 4), st.booleans())
def test_many_matrices_with_one_partner_on_either_side(batch, channels, sides, after_a_layer):
    rows, columns, new_rows, new_columns = sides
    graph = Builder((batch, channels, rows, columns))
    source = graph.conv(graph.input, channels) if after_a_layer else graph.input
    pooled = graph.add("MatMul", graph.random.normal(size=(new_rows, rows)), source)
    check(graph.model(graph.add("MatMul", pooled, graph.random.normal(size=(columns, new_columns)))), graph.tensor)


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_activations_hold_far_from_zero_and_keep_nan(kind):
    graph = Builder((1, 4001))
    model = graph.model(graph.activate(graph.input, kind))
    for reach in (1, 12, 200, 1e15):
        check(model, np.linspace(-reach, reach, 4001, dtype=np.float32)[None])
    graph.tensor[0, 77] = np.nan
    for isa in ISAS:
        (result,) = run_native(model, graph.tensor, isa).values()
        assert np.flatnonzero(np.isnan(result)).tolist() == [77]


@given(pairs(7, 30), channel_counts, windows(), st.booleans(), st.booleans())
def test_average_pools(size, channels, window, ceil_mode, counts_padding):
    assume(window.pop("dilations") == (1, 1))
    window |= {"ceil_mode": ceil_mode, "count_include_pad": counts_padding, "kernel_shape": window.pop("kernel")}
    graph = Builder((1, channels, *size))
    # ONNX's shape rule and its runtime disagree on a last window that starts in the padding.
    assume(not ceil_mode or (not max(window["pads"][2:]) and min(window["kernel_shape"]) >= max(window["strides"])))
    check(graph.model(graph.add("AveragePool", graph.input, **window)), graph.tensor)


@given(pairs(7, 12), st.sampled_from([(3, 5, 1), (16, 16, 1), (8, 3, 2), (40, 1, 40)]), windows(), st.booleans())
def test_transposed_convolutions(size, widths, window, pads_output):
    assume(window.pop("dilations") == (1, 1))
    (inputs, outputs, groups), graph = widths, Builder((2, widths[0], *size))
    weights = graph.random.normal(size=(inputs, outputs, *window.pop("kernel")))
    window["output_padding"] = [(stride - 1) * pads_output for stride in window["strides"]]
    result = graph.add(
        "ConvTranspose", graph.input, weights, graph.random.normal(size=outputs * groups), group=groups, **window
    )
    check(graph.model(result), graph.tensor)


NORMAL = np.random.default_rng(0).normal


@pytest.mark.parametrize(
    ("shape", "operator", "constants", "options"),
    [
        ((1, 5, 7, 24), "LayerNormalization", [NORMAL(size=24), NORMAL(size=24)], {}),
        ((2, 5, 7, 3), "LayerNormalization", [NORMAL(size=(7, 3))], {"axis": 2, "epsilon": 0.1}),
        ((2, 5, 7, 3), "InstanceNormalization", NORMAL(size=(2, 5)), {}),
        ((1, 1, 64), "Conv", [NORMAL(size=(1, 1, 5))], {"pads": [2, 2]}),
        ((2, 3, 20), "Conv", [NORMAL(size=(4, 3, 3)), NORMAL(size=4)], {"strides": [2], "dilations": [3]}),
        ((1, 40, 6, 6), "Conv", [NORMAL(size=(80, 1, 3, 3))], {"group": 40}),
        ((3, 7), "Gemm", [NORMAL(size=(5, 7)), NORMAL(size=5)], {"transB": 1}),
        ((1, 4, 8, 8), "PRelu", [NORMAL(size=(4, 1, 1))], {}),
        ((1, 4, 8, 8), "Clip", [-0.5, 0.25], {}),
        ((1, 4, 8, 8), "Max", [0.25], {}),
        ((1, 4, 8, 8), "Neg", [], {}),
        ((1, 4, 8, 6), "SpaceToDepth", [], {"blocksize": 2}),
        ((1, 8, 3, 5), "DepthToSpace", [], {"blocksize": 2}),
        ((1, 8, 3, 5), "DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
        ((1, 4, 3, 5), "Resize", ["", "", [1, 4, 9, 10]], {}),
        ((2, 4, 3, 5), "Gather", [-1], {"axis": 2}),
        ((2, 4, 3, 5), "Gather", [[[3, -1], [0, 3], [1, 1]]], {"axis": 1}),
        ((2, 4, 3), "GatherElements", [[[[2, -3]] * 3]], {"axis": 2}),
        ((2, 1, 3, 2), "Tile", [[1, 4, 2, 3]], {}),
        ((2, 5, 7), "MatMul", [NORMAL(size=7)], {}),
        ((2, 4, 3, 5), "GlobalAveragePool", [], {}),
        ((2, 4, 3, 5), "GlobalMaxPool", [], {}),
        ((2, 4, 3, 5), "ReduceSum", [[1, -1]], {"keepdims": 0}),
        ((2, 4, 3, 5), "ReduceSumSquare", [], {"axes": [1]}),
        ((2, 4, 3, 5), "Flatten", [], {"axis": 2}),
        ((2, 4, 3, 5), "Reshape", [[0, -1, 5]], {}),
        ((2, 1, 3, 1), "Squeeze", [], {}),
        ((2, 3), "Unsqueeze", [[0, -1]], {}),
        ((2, 1, 3), "Expand", [[4, 1, 5, 1]], {}),
    ],
)
def test_operators_that_are_made_of_others(shape, operator, constants, options):
    graph = Builder(shape)
    check(graph.model(graph.add(operator, graph.input, *constants, **options)), graph.tensor)


@pytest.mark.parametrize("function", ["Log", "Exp", "Sin", "Cos"])
def test_functions_from_the_c_library_also_follow_a_convolution(function):
    graph = Builder((1, 3, 5, 300))
    result = graph.add("Conv", graph.input, np.full((9, 3, 1, 1), 0.3), np.full(9, 4.0))
    check(graph.model(graph.add(function, result)), graph.tensor)


@settings(max_examples=30)
@given(channel_counts, channel_counts, epilogues, st.sampled_from([(7,), (2, 9)]))
def test_a_product_with_fixed_weights_takes_its_epilogue_in_the_same_step(inputs, outputs, epilogue, rows):
    graph = Builder((*rows, inputs))

    def dense():
        product = graph.add("MatMul", graph.input, graph.random.normal(size=(inputs, outputs)) / inputs**0.5)
        return graph.add("Add", product, graph.random.normal(size=outputs))

    model = with_epilogue(graph, dense, epilogue)
    assert Kind.MAP not in kinds(model, graph.tensor)
    check_bit_for_bit(model, graph.tensor, 2)


@pytest.mark.parametrize(("factor", "steps"), [(0.6, 1), (-0.6, 3)])
def test_a_factor_and_a_shift_after_a_relu_join_the_convolution(factor, steps):
    graph = Builder((1, 5, 9, 9))
    result = graph.add("Add", graph.add("Mul", [factor], graph.add("Relu", graph.conv(graph.input, 12))), [-2.5])
    model = graph.model(graph.add("Transpose", result, perm=[0, 2, 3, 1]))
    with compiled(model, graph.tensor) as network:
        assert len(network.program.layers) == steps
    check(model, graph.tensor)


def test_softmax_takes_large_logits_and_masks():
    graph = Builder((3, 5, 37))
    graph.tensor *= 300
    graph.tensor[..., ::3] = -np.inf
    check(graph.model(graph.add("Softmax", graph.input)), graph.tensor)


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_mean_of_a_large_map_does_not_drift(channels_last):
    graph = Builder((1, 640, 640, 2) if channels_last else (1, 2, 640, 640))
    graph.tensor = graph.tensor / 100 + np.float32(0.7)
    axes = [1, 2] if channels_last else [2, 3]
    expected = graph.tensor.mean(tuple(axes), np.float64, keepdims=True)
    for isa in ISAS:
        (mean,) = run_native(graph.model(graph.add("ReduceMean", graph.input, axes=axes)), graph.tensor, isa).values()
        np.testing.assert_allclose(mean, expected, rtol=1e-5)
