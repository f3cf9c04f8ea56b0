"""INT8 graphs on each instruction set: equal to the reference kernels, and within one `STEP` of ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from edgesdk.converters.graph.running import Reference
from edgesdk.runtimes.native.steps import RECORD, Kind
from tests.runtimes.native.graphs import ISAS, Builder, compiled, run_native
from tests.runtimes.native.test_kernels import fits, pairs, thread_counts, windows

STEP = 0.0317
needs_avx2 = pytest.mark.skipif("avx2" not in ISAS, reason="needs AVX2")
widths = st.sampled_from([3, 4, 8, 12, 16, 20, 32, 64, 84])


def quantised(graph, source, zero=90, scale=STEP):
    options = [scale, np.uint8(zero)]
    return graph.add("DequantizeLinear", graph.add("QuantizeLinear", source, *options), *options)


def conv(graph, source, channels, kernel=(1, 1), group=1, largest=64, **options):
    shape = (channels, graph.shape(source)[1] // group, *kernel)
    integers = graph.random.integers(-largest, largest + 1, shape).astype(np.int8)
    scales = graph.random.uniform(0.5, 1.5, channels) / (largest * np.sqrt(np.prod(shape[1:])))
    weights = graph.add("DequantizeLinear", integers, scales, np.zeros(channels, np.int8), axis=0)
    options.setdefault("pads", [side // 2 for side in kernel] * 2)
    return graph.add("Conv", source, weights, graph.random.normal(size=channels), group=group, **options)


def steps_of(model, tensor, isa=ISAS[-1]):
    with compiled(model, tensor, isa) as network:
        return np.frombuffer(network.program.steps, RECORD)


def winograd_steps(model, tensor, isa):
    steps = steps_of(model, tensor, isa)
    return ["integers" if step["in"]["is_packed"] else "floats" for step in steps[steps["kind"] == Kind.WINOGRAD]]


def check(model, tensor, threads=2, share=0.01):
    """A value between two quantised values may go to either, and then move those that are computed from it."""
    expected, results = Reference(model)(tensor), {isa: run_native(model, tensor, isa, threads) for isa in ISAS}
    kinds = {isa: winograd_steps(model, tensor, isa).count("floats") for isa in ISAS}
    for isa, actual in results.items():
        for name, values in actual.items():
            error = np.abs(values - expected[name])
            assert error.max() < 2.5 * STEP
            assert (error > 1e-4).sum() <= share * error.size + (4 if share else 0)  # one value reaches four results
        if kinds[isa] == kinds[ISAS[0]]:
            np.testing.assert_equal(actual, results[ISAS[0]], err_msg=isa)


@settings(max_examples=150)
@given(st.data(), pairs(1, 24), widths, widths, windows(), st.sampled_from([1, 1, 1, 2, 4]), thread_counts)
def test_convolutions_with_each_epilogue(data, size, inputs, outputs, window, groups, threads):
    assume(fits(size, window) and inputs % groups == outputs % groups == 0)
    graph = Builder((data.draw(st.integers(1, 2)), inputs, *size))
    source = quantised(graph, graph.input, data.draw(st.sampled_from([0, 9, 127, 255])))
    other, result = (conv(graph, source, outputs, group=groups, **window) for _ in range(2))
    outputs_too = []
    if data.draw(st.booleans()):  # the addend is packed, since an integer layer reads it too
        other = quantised(graph, other)
        outputs_too = [conv(graph, other, 4)]
    addend = data.draw(st.sampled_from([None, "before", "after", "after quantisation"]))
    result = graph.add("Add", result, other) if addend == "before" else result
    result = graph.activate(result, data.draw(st.sampled_from(["SiLU", "SiLU", "Identity", "LeakyRelu"])))
    result = quantised(graph, result, 11, 0.023) if addend == "after quantisation" else result
    result = graph.add("Add", result, other) if addend in ("after", "after quantisation") else result
    end = data.draw(st.sampled_from(["float", "by channel", "packed", "packed"]))
    if end == "by channel":
        result = quantised(
            graph, result, graph.random.integers(0, 99, outputs), graph.random.uniform(0.01, STEP, outputs)
        )
    elif end == "packed":
        # With a rounder scale, one sum of two quantised maps in 290 would be an exact tie.
        result = quantised(graph, result, 40, 0.02903)
        outputs_too.append(conv(graph, result, 4))
    check(graph.model(result, *outputs_too), graph.tensor, threads, share=0.05)


def test_groups_with_one_output_each_are_not_taken_for_a_depthwise_layer():
    graph = Builder((1, 8, 5, 5))
    grouped = quantised(graph, conv(graph, quantised(graph, graph.input), 4, group=4))
    check(graph.model(conv(graph, grouped, 4)), graph.tensor)


def test_the_largest_products_do_not_saturate():
    graph = Builder((1, 64, 5, 5))
    graph.tensor[:] = 99
    integers = np.full((16, 64, 3, 3), 64, np.int8) * np.int8([1, -1] * 8)[:, None, None, None]
    weights = graph.add("DequantizeLinear", integers, 1e-5, np.int8(0))
    check(graph.model(graph.add("Conv", quantised(graph, graph.input, 0), weights)), graph.tensor, share=0)


def test_without_a_dot_product_wide_3x3_layers_go_by_winograd():
    graph = Builder((1, 32, 16, 16))
    inner = quantised(graph, layer(graph, quantised(graph, graph.input), 32, 3))
    model = graph.model(conv(graph, inner, 4))
    assert winograd_steps(model, graph.tensor, ISAS[1]) == ["integers" if ISAS[1] == "avx2" else "floats"]
    check(model, graph.tensor, share=0.05)


@needs_avx2
@settings(max_examples=40)
@given(
    st.integers(1, 2),
    pairs(16, 23),
    st.sampled_from([(1, 8), (1, 12), (1, 24), (1, 36), (1, 64), (1, 68), (1, 72), (2, 64), (2, 72)]),
    widths,
    st.lists(st.integers(0, 2), min_size=4, max_size=4),
    st.sampled_from([0, 9, 255]),
    thread_counts,
)
def test_winograd_in_integers_gives_the_plain_sums(batch, size, stride_and_inputs, outputs, pads, zero, threads):
    stride, inputs = stride_and_inputs
    outputs += 48 * (stride - 1)
    graph = Builder((batch, inputs, size[0] * stride - 1, size[1] * stride))
    graph.tensor *= 5  # many bytes are 0 or 255
    source = quantised(graph, graph.input, zero)
    model = graph.model(conv(graph, source, outputs, (3, 3), strides=[stride] * 2, pads=pads))
    assert winograd_steps(model, graph.tensor, "avx2") == ["integers"]
    plain = run_native(model, graph.tensor, ISAS[0])
    np.testing.assert_equal(run_native(model, graph.tensor, "avx2", threads), plain)
    if "avx512-vnni" in ISAS:
        assert winograd_steps(model, graph.tensor, "avx512-vnni") == ["integers"] * (stride == 1 and inputs >= 32)
        np.testing.assert_equal(run_native(model, graph.tensor, "avx512-vnni", threads), plain)


@needs_avx2
@pytest.mark.parametrize(("inputs", "steps"), [(228, ["integers"]), (232, [])])
def test_winograd_in_integers_takes_the_largest_sums_that_it_can_and_no_larger(inputs, steps):
    graph = Builder((1, inputs, 16, 16))
    graph.tensor[:] = 99
    graph.tensor[..., 8:, :] *= np.outer([1, 1, -1, -1] * 2, [1, -1, -1, 1] * 4)  # and the largest transformed inputs
    integers = np.full((2, inputs, 3, 3), 64, np.int8) * np.int8([1, -1])[:, None, None, None]
    weights = graph.add("DequantizeLinear", integers, 1e-5, np.int8(0))
    model = graph.model(graph.add("Conv", quantised(graph, graph.input, 0), weights, pads=[1] * 4))
    assert winograd_steps(model, graph.tensor, "avx2") == steps
    np.testing.assert_equal(run_native(model, graph.tensor, "avx2"), run_native(model, graph.tensor, ISAS[0]))


@settings(max_examples=30)
@given(pairs(7, 20), st.sampled_from([4, 12, 32, 68]), windows())
def test_pools_on_bytes(size, channels, window):
    assume(fits(size, window) and window.pop("dilations") == (1, 1))
    graph = Builder((2, channels, *size))
    graph.tensor *= 2
    pooled = graph.add("MaxPool", quantised(graph, graph.input), kernel_shape=window.pop("kernel"), **window)
    model = graph.model(conv(graph, pooled, 4))
    assert steps_of(model, graph.tensor)["in"]["is_packed"].sum() == 2
    check(model, graph.tensor)


@settings(max_examples=60)
@given(st.data(), pairs(7, 26), st.sampled_from([4, 8, 20, 84]), windows(), thread_counts)
def test_depthwise_layers_read_bytes(data, size, channels, window, threads):
    if usual := data.draw(st.sampled_from([None, (3, 1), (3, 2), (5, 1), (7, 1)])):
        window = {"kernel": (usual[0],) * 2, "strides": (usual[1],) * 2}
    else:
        assume(fits(size, window))
    graph = Builder((2, channels, *size))
    by_channel = graph.random.integers(0, 256, channels), graph.random.uniform(0.01, STEP, channels)
    source = quantised(graph, graph.input, *data.draw(st.sampled_from([(), by_channel])))
    result = quantised(graph, conv(graph, source, channels, group=channels, largest=127, **window), 40, 0.02903)
    model = graph.model(conv(graph, result, 4))
    assert steps_of(model, graph.tensor)["in"]["is_packed"].sum() == 2
    check(model, graph.tensor, threads, share=0.05)


def test_a_map_with_a_scale_for_each_channel_stays_in_floats_if_a_plain_layer_reads_it_too():
    graph = Builder((1, 8, 9, 9))
    source = quantised(graph, graph.input, graph.random.integers(0, 256, 8), graph.random.uniform(0.01, STEP, 8))
    model = graph.model(conv(graph, source, 8, (3, 3), group=8), conv(graph, source, 4))
    assert not steps_of(model, graph.tensor)["in"]["is_packed"].any()
    check(model, graph.tensor)


def test_weights_of_eight_bits_run_in_float():
    graph = Builder((1, 16, 9, 9))
    model = graph.model(conv(graph, quantised(graph, graph.input), 16, largest=127))
    assert not steps_of(model, graph.tensor)["in"]["is_packed"].any()
    check(model, graph.tensor)


def layer(graph, source, channels, kernel=1):
    return graph.activate(conv(graph, source, channels, (kernel, kernel)), "SiLU")


def test_maps_stay_in_bytes_from_the_pixels_to_the_last_layer():
    graph = Builder((1, 3, 12, 20), np.uint8)
    graph.tensor //= 64
    stem = quantised(graph, layer(graph, quantised(graph, graph.input, 0, 1.0), 32, 3))
    halves = graph.add("Split", stem, [16, 16], axis=1, outputs=2)
    inner = quantised(graph, graph.add("Add", halves[1], quantised(graph, layer(graph, halves[1], 16, 3), 11, 0.02)))
    pooled = graph.add("MaxPool", inner, kernel_shape=[5, 5], pads=[2] * 4)
    larger = graph.add("Resize", graph.add("Concat", *halves, inner, pooled, axis=1), "", [1.0, 1.0, 2.0, 2.0])
    model = graph.model(graph.add("Transpose", conv(graph, larger, 6), perm=[0, 2, 3, 1]))
    steps = steps_of(model, graph.tensor)
    inner_kind = Kind.WINOGRAD if ISAS[-1] == "avx2" else Kind.CONVOLVE
    assert steps["kind"].tolist() == [Kind.STEM, inner_kind, Kind.DEPTHWISE, Kind.MAP, Kind.CONVOLVE]
    assert steps["in"]["is_packed"].tolist() == [0, 1, 1, 0, 1]
    check(model, graph.tensor, share=0.05)


def test_maps_with_other_scales_are_joined_as_floats_and_any_tensor_can_be_quantised():
    graph = Builder((1, 8, 6, 6))
    joined = graph.add("Concat", quantised(graph, graph.input), quantised(graph, graph.input, 30, 0.02), axis=1)
    tokens = quantised(graph, graph.add("Reshape", graph.input, [1, 2, -1]), [100, 130], [0.02, 0.03])
    check(graph.model(conv(graph, joined, 8), tokens), graph.tensor)
