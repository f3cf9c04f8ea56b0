"""Fusion, views and the sharing of memory, on graphs wired at random."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesdk import BackendError
from edgesdk.runtimes.native.steps import RECORD, Kind
from tests.runtimes.native.graphs import ACTIVATIONS, Builder, check, compiled, run_native


def grow(graph, maps, draw):
    """One more block on the maps so far, all of one height and width. Returns its outputs."""
    recent = st.sampled_from(maps[::-1][:5])
    x = draw(recent)
    batch, channels, rows, columns = graph.shape(x)
    peer = draw(st.sampled_from([name for name in maps if graph.shape(name)[1] == channels]))
    width, activation = draw(st.sampled_from([1, 4, 8, 16, 20])), draw(st.sampled_from(ACTIVATIONS))
    axes = draw(st.sampled_from([[1], [2], [3], [2, 3], [-1, 1], [1, 2, 3]]))

    def conv(kernel=1):
        return graph.activate(graph.conv(x, width, (kernel, kernel)), activation)

    def cut_and_join():
        edge = draw(st.integers(1, 19))
        whole = graph.conv(x, 20)
        if draw(st.booleans()):
            parts = graph.add("Split", whole, [edge, 20 - edge], axis=1, outputs=2)
        else:
            parts = [graph.add("Slice", whole, [a], [b], [1], [1]) for a, b in ((0, edge), (edge, 99))]
        return [graph.add("Concat", *draw(st.permutations([*parts, x])), axis=1), *parts]

    def siblings():
        pair = [conv(), conv(draw(st.sampled_from([1, 3])))]
        return [graph.add("Concat", *draw(st.permutations([*pair, peer])), axis=1), *pair]

    def down_and_up():
        small = graph.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        rule = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return [graph.add("Resize", small, "", [1.0, 1.0, 2.0, 2.0], **rule)]

    def attention():
        tokens = graph.add("Reshape", graph.activate(x, "Sigmoid"), [batch, channels, rows * columns])
        turned = graph.add("Transpose", tokens, perm=[0, 2, 1])
        weights = graph.add("Softmax", graph.add("MatMul", turned, tokens), axis=draw(st.sampled_from([1, -1])))
        return [graph.add("Reshape", graph.add("MatMul", tokens, weights), [batch, channels, rows, columns])]

    def shuffle():
        turned = graph.add("Transpose", x, perm=[0, *draw(st.permutations([1, 2, 3]))])
        return [graph.add("Reshape", turned, [batch, channels, rows, columns])]

    def stack_and_thin():
        axis = draw(st.sampled_from([1, 2, 3]))
        return [graph.add("Slice", graph.add("Concat", x, peer, axis=axis), [1], [999], [axis], [2])]

    def shift():
        padded = graph.add("Pad", x, [0, 0, 1, 2, 0, 0, 0, 0], *draw(st.sampled_from([[], [0.5]])))
        return [graph.add("Slice", padded, [0, 0], [rows, columns], [2, 3])]

    def normalise():
        spread = graph.add("Sqrt", graph.add("Add", graph.add("ReduceMean", graph.add("Pow", x, 2.0), axes=axes), 0.5))
        statistics = graph.random.uniform(0.5, 1.5, (4, channels))
        return [graph.add("BatchNormalization", graph.add("Div", x, spread), *statistics)]

    blocks = [
        lambda: [conv()],
        lambda: [conv(3)],
        lambda: [graph.conv(x, channels, (3, 3), group=channels, bias=False)],
        lambda: [graph.activate(graph.add("Add", graph.conv(x, channels), peer), activation)],
        lambda: [graph.add("Add", peer, graph.activate(graph.conv(x, channels, (3, 3)), activation))],
        lambda: [graph.add("Add", graph.conv(x, width), graph.conv(peer, width))],
        lambda: [graph.add(draw(st.sampled_from(["Add", "Sub"])), x, peer)],
        lambda: [graph.add("Sub", graph.random.normal(size=(channels, 1, 1)), x)],
        lambda: [graph.add("Mul", graph.add("Sigmoid", graph.add("ReduceMax", peer, axes=axes)), x)],
        lambda: [graph.add("Concat", x, *draw(st.lists(recent, max_size=2)), axis=1)],
        lambda: [graph.activate(x, activation)],
        *(cut_and_join, siblings, down_and_up, attention, shuffle, stack_and_thin, shift, normalise),
    ]
    return draw(st.sampled_from(blocks))()


@settings(max_examples=120)
@given(st.data(), st.sampled_from([(1, 3, 16, 16), (2, 8, 6, 4), (1, 1, 2, 2)]), st.integers(1, 9), st.integers(1, 3))
def test_a_random_graph_gives_what_onnx_runtime_does(data, shape, blocks, threads):
    graph = Builder(shape)
    maps = [graph.add("Relu", graph.input), graph.input]
    for _ in range(blocks):
        maps += grow(graph, maps, data.draw)[::-1]
    others = data.draw(st.lists(st.sampled_from(maps[2:]), max_size=3))
    check(graph.model(maps[-1], *others), graph.tensor, threads)


def c2f(graph):
    halves = graph.add("Split", graph.activate(graph.conv(graph.input, 32), "SiLU"), [16, 16], axis=1, outputs=2)
    inner = graph.add("Add", halves[1], graph.activate(graph.conv(halves[1], 16, (3, 3)), "SiLU"))
    return graph.activate(graph.conv(graph.add("Concat", *halves, inner, axis=1), 32), "SiLU")


def test_a_c2f_block_takes_three_steps_and_copies_nothing():
    graph = Builder((1, 32, 16, 16))
    model = graph.model(graph.add("Transpose", c2f(graph), perm=[0, 2, 3, 1]))
    with compiled(model, graph.tensor) as network:
        steps = np.frombuffer(network.program.steps, RECORD)
        with network.slot() as slot:
            assert (slot.time_steps() > 0).tolist() == [True] * len(steps)
    assert steps["kind"].tolist() == [Kind.CONVOLVE, Kind.WINOGRAD, Kind.CONVOLVE]


def test_the_bits_do_not_depend_on_the_threads():
    graph = Builder((1, 32, 40, 52))
    block = c2f(graph)
    model = graph.model(graph.conv(block, 96, (3, 3), strides=[2, 2]), graph.add("ReduceMean", block, axes=[2, 3]))
    alone = run_native(model, graph.tensor, threads=1)
    for threads in (2, 3, 7, 16, 1000):
        np.testing.assert_equal(run_native(model, graph.tensor, threads=threads), alone)


def test_the_arena_does_not_grow_with_the_depth():
    def arena_size(layers):
        graph = Builder((1, 16, 20, 20))
        last = graph.input
        for _ in range(layers):
            last = graph.conv(last, 16)
        with compiled(graph.model(last), graph.tensor) as network:
            return network.program.arena_size

    assert arena_size(40) == arena_size(4)


@pytest.mark.parametrize(
    ("reason", "operator", "constants", "options"),
    [
        (r"Atan\), there is no kernel", "Atan", [], {}),
        ("Pow.*exponent is neither", "Pow", [3.0], {}),
        ("Resize.*resizes by linear", "Resize", ["", [1.0, 1.0, 2.0, 2.0]], {"mode": "linear"}),
        ("Resize.*not whole", "Resize", ["", [1.0, 1.0, 2.1, 2.1]], {}),
        (r"Softplus\), there is no kernel", "Softplus", [], {}),
        ("Slice.*backwards", "Slice", [[-1], [-99], [2], [-1]], {}),
        ("Pad.*with a constant", "Pad", [[0, 0, 1, 1, 0, 0, 1, 1]], {"mode": "reflect"}),
        ("Conv.*padding is automatic", "Conv", [np.ones((2, 4, 2, 2))], {"auto_pad": "SAME_UPPER"}),
    ],
)
def test_what_has_no_kernel_is_refused_by_name(reason, operator, constants, options):
    graph = Builder((1, 4, 8, 8))
    with pytest.raises(BackendError, match=rf"in layer {operator}0.0 \({reason}.*OpenVINO"):
        compiled(graph.model(graph.add(operator, graph.input, *constants, **options)), graph.tensor)
