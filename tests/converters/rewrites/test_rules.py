"""Rules over their whole range of arguments, and on blocks that only resemble theirs."""

import itertools

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from edgesdk.converters.graph.models import serialize
from edgesdk.converters.rewrites import rewrite_graph
from edgesdk.converters.rewrites.driver import apply_rules
from edgesdk.converters.rewrites.rule import rule
from edgesdk.system.arrays import relative_error
from tests.converters.rewrites.models import as_if_trained, graph_of, noise, operators, run
from tests.converters.rewrites.spellings import Correlate, DRConv, GnConv, Lambda, conv, top_down

few = settings(max_examples=15)
kernels, strides = st.sampled_from([1, 3]), st.sampled_from([1, 2])


def rewritten(build, shape=(1, 4, 12, 18)):
    """The operators that are left and the records, once the result is shown to be right."""
    block, tensor = as_if_trained(build), noise(*shape)
    model, records = rewrite_graph(graph_of(block, tensor))
    onnx.checker.check_model(serialize(model), full_check=True)
    assert relative_error(block(torch.tensor(tensor)).numpy(), run(model, tensor)) < 1e-5
    # The numerical check is a net under the rules. None of them should fall into it.
    assert not [record for record in records if "would" in (record.declined or "")]
    return operators(model), records


@few
@given(st.data(), st.sampled_from([2, 3]), kernels, strides, st.sampled_from([1, 2]))
def test_space_to_depth_folds_in_any_order(data, size, kernel, stride, batch):
    phases = data.draw(st.permutations(list(itertools.product(range(size), repeat=2))))

    def forward(x, layer):
        return layer(torch.cat([x[..., row::size, column::size] for row, column in phases], 1))

    left, _ = rewritten(lambda: Lambda(forward, nn.Conv2d(4 * size**2, 5, kernel, stride, 1)), (batch, 4, 12, 18))
    assert left == {"Conv": 1}


@few
@given(
    st.lists(st.integers(1, 3), min_size=2, max_size=4), st.sampled_from([nn.SiLU, nn.GELU, nn.PReLU]), st.booleans()
)
def test_any_split_moves_into_the_weights(sizes, act, depthwise):
    width = sum(sizes)

    def forward(x, layers):
        return torch.cat([piece.sin() * (index + 2) for index, piece in enumerate(layers(x).split(sizes, 1))], 1)

    def build():
        return Lambda(forward, nn.Sequential(conv(4, width, act=act), conv(width, width, 3, groups=width**depthwise)))

    assert not {"Split", "Slice"} & rewritten(build)[0].keys()


@pytest.mark.parametrize(("channels", "side", "splits_left"), [(32, 40, 0), (32, 7, 1), (8, 80, 1)])
def test_a_small_or_narrow_gnconv_keeps_its_split(every_split, channels, side, splits_left):
    every_split.undo()
    left, records = rewritten(lambda: GnConv(channels), (1, channels, side, side))
    assert left["Split"] == splits_left == sum("so small" in (record.declined or "") for record in records)


AFFINES = {
    "x + c": lambda x, c: x + c,
    "c - x": lambda x, c: c - x,
    "x - c": lambda x, c: x - c,
    "c * x": lambda x, c: c * x,
    "x / c": lambda x, c: x / c,
}


@few
@given(st.lists(st.sampled_from(sorted(AFFINES)), min_size=1, max_size=3), st.sampled_from([1, 2, 4]), st.booleans())
def test_scales_and_shifts_fold_on_either_side(steps, groups, before):
    def affine(x):
        for step in steps:
            x = AFFINES[step](x, torch.tensor([0.5, -2.0, 3.0, 1.5]).view(4, 1, 1))
        return x

    left, _ = rewritten(lambda: nn.Sequential(*[Lambda(affine), nn.Conv2d(4, 4, 3, groups=groups)][:: before or -1]))
    assert left == {"Conv": 1}


@few
@given(st.sampled_from([(1, 1), (1, 3), (3, 1), (3, 3)]), strides, st.sampled_from([1, 2, 4]))
def test_parallel_branches_merge(small, stride, groups):
    def build():
        side = nn.Conv2d(4, 4, small, stride, (small[0] // 2, small[1] // 2), groups=groups)
        identity = [nn.BatchNorm2d(4)] * (stride == 1)
        branches = side, nn.Conv2d(4, 4, 5, stride, 2, groups=groups), *identity
        return Lambda(lambda x, first, *others: sum((other(x) for other in others), first(x)), *branches)

    assert rewritten(build)[0] == {"Conv": 1}


@few
@given(
    kernels, strides, st.integers(0, 2), st.sampled_from([1, 2]), st.sampled_from([1, 2, 4]), st.sampled_from([1, 2])
)
def test_run_time_filters_of_any_shape_become_a_product(kernel, stride, padding, dilation, groups, batch):
    def forward(x):
        filters = x.flatten()[: 32 // groups * kernel**2].view(8, 4 // groups, kernel, kernel)
        return functional.conv2d(x, filters, x[0, 0, 0, :8], stride, padding, dilation, groups)

    left, _ = rewritten(lambda: Lambda(forward), (batch, 4, 12, 18))
    assert left["MatMul"] == 1


@pytest.mark.parametrize(("regions", "kernel", "is_factored"), [(4, 3, True), (2, 5, True), (8, 3, False)])
def test_a_wide_drconv_never_makes_its_filters_if_they_mix_few_fixed_ones(regions, kernel, is_factored):
    left, _ = rewritten(lambda: DRConv(48, made_up_operator=True, regions=regions, kernel=kernel), (1, 48, 7, 8))
    assert left["Conv"] == (2 if is_factored else 3)


@few
@given(st.lists(st.sampled_from([3, 5, 7, 13]), min_size=2, max_size=3, unique=True))
def test_pools_chain_in_any_order(sizes):
    _, records = rewritten(
        lambda: Lambda(lambda x: torch.cat([functional.max_pool2d(x, k, 1, k // 2) for k in sizes], 1))
    )
    assert [record.rule for record in records] == ["pools in a chain"]


@few
@given(st.sampled_from([nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d]), st.tuples(*[st.none() | st.integers(1, 7)] * 2))
def test_adaptive_pooling_exports_at_any_size(pool, size):
    assert rewritten(lambda: nn.Sequential(pool(size), nn.Tanh()))[0]["Tanh"] == 1


@few
@given(st.integers(3, 8), st.integers(3, 8), st.sampled_from([None, "ortho", "forward"]), st.booleans(), st.booleans())
def test_fourier_filters_export_at_any_size(height, width, norm, real, channels_last):
    axes = (1, 2) if channels_last else (2, 3)
    there, back = (torch.fft.rfft2, torch.fft.irfft2) if real else (torch.fft.fft2, torch.fft.ifft2)
    shape = (1, height, width, 2) if channels_last else (1, 2, height, width)
    weights = torch.view_as_complex(torch.tensor(noise(*there(torch.zeros(shape), dim=axes).shape, 2)))

    def forward(x):
        result = back(weights * there(x, dim=axes, norm=norm), s=(height, width), dim=axes, norm=norm)
        return result if real else result.real

    assert rewritten(lambda: Lambda(forward), shape)[0]["MatMul"]


def test_an_autograd_function_is_itself_again_after_the_trace():
    rewritten(lambda: Lambda(lambda x: Correlate.apply(x, x[:, :, :3, :3], 1)))
    assert "apply" not in vars(Correlate)


def attention_padded_with(fill):
    def forward(x):
        q, k, v = x.flatten(2).relu() + 1, x.flatten(2).abs(), x.flatten(2)
        out = functional.pad(v, (0, 0, 0, 1), value=fill) @ k.transpose(1, 2) @ q
        return out[:, :-1] / (out[:, -1:] + 1e-6)

    return Lambda(forward)


def two(function):
    return lambda: Lambda(function, nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1))


NEAR_MISSES = {
    "slices of two maps": lambda: Lambda(
        lambda x, c: c(torch.cat([x[..., ::2], x.sin()[..., 1::2]], 1)), nn.Conv2d(8, 4, 1)
    ),
    "a reshape that only has the shape of space-to-depth": lambda: nn.Sequential(
        Lambda(lambda x: x.reshape(1, 16, 6, 9)), nn.Conv2d(16, 4, 1)
    ),
    "a gain for each column": two(lambda x, a, _: a(x) * torch.arange(18.0)),
    "a constant over the map": two(lambda x, a, _: 2 / (a(x) ** 2 + 1)),
    "a scaled map that is also read unscaled": two(lambda x, a, _: torch.cat([(y := a(x)) * 2, y.sin()], 1)),
    "branches with an activation": two(lambda x, a, b: a(x).relu() + b(x)),
    "branches on different maps": two(lambda x, a, b: a(x) + b(x.sin())),
    "a split that is joined again": two(lambda x, a, _: torch.cat([*(y := a(x).chunk(2, 1)), y[1].sin()], 1)),
    "slices that overlap": two(lambda x, a, _: (y := a(x))[:, :3] * y[:, 1:]),
    "a split of a map that is also read whole": two(lambda x, a, _: torch.cat([(y := a(x))[:, :2].sin(), y], 1)),
    "a split of rows": two(lambda x, a, _: torch.mul(*a(x).chunk(2, 2))),
    "a split after a softmax": two(lambda x, a, _: torch.mul(*a(x).softmax(1).chunk(2, 1))),
    "a split inside a group": lambda: Lambda(lambda x, a: a(x)[:, :1].sin(), nn.Conv2d(4, 4, 1, groups=2)),
    "a linear layer along rows": lambda: Lambda(
        lambda x, a: a(x.permute(0, 2, 1, 3)).permute(0, 3, 1, 2), nn.Linear(18, 18)
    ),
    "a norm over columns and channels": lambda: Lambda(
        lambda x, a: a(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), nn.LayerNorm((18, 4))
    ),
    "bilinear upsampling": lambda: top_down(4, "bilinear"),
    "a 3x3 after upsampling": lambda: nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(4, 4, 3)),
    "pools with a stride": lambda: Lambda(
        lambda x: functional.max_pool2d(x, 3, 2, 1) + functional.max_pool2d(x, 5, 2, 2)
    ),
    "a pool that is as wide as the map, but slides down": lambda: nn.MaxPool2d((2, 18)),
    "attention padded with twos": lambda: attention_padded_with(2),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name):
    assert rewritten(NEAR_MISSES[name])[1] == []


def test_attention_padded_with_ones_is_no_near_miss():
    assert "Pad" not in rewritten(lambda: attention_padded_with(1))[0]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1)), "pads with zeros"),
        (lambda: nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(16, 4, 1, groups=2)), "grouped or dilated"),
        (lambda: Lambda(lambda x: x.scatter(1, (x[:, :2] > 0).long() + torch.tensor([[[0]], [[2]]]), 1)), "ArgMax"),
    ],
)
def test_a_declined_block_is_reported_with_the_reason(build, reason):
    (record,) = rewritten(build)[1]
    assert reason in record.declined


def test_an_output_keeps_its_name_when_an_earlier_value_stands_for_it():
    model = graph_of(Lambda(lambda x: x.relu().abs()), noise(1, 4, 6, 6))
    result, _ = apply_rules(model, [[rule("needless", "Abs")(lambda _, node: node.inputs[0])]])
    assert operators(result) == {"Relu": 1, "Identity": 1}
    assert [output.name for output in result.graph.outputs] == [output.name for output in model.graph.outputs]


def test_a_rule_that_breaks_leaves_the_graph_as_it_was():
    @rule("broken", "Tanh")
    def broken(new, node):
        return new.Reshape(node.inputs[0], [7])

    model = graph_of(nn.Tanh(), noise(1, 4, 6, 6))
    result, (record,) = apply_rules(model, [[broken]])
    assert "would fail" in record.declined
    assert operators(result) == {"Tanh": 1}


def test_a_rule_that_changes_the_numbers_is_undone():
    @rule("nearly", "Tanh")
    def nearly(new, node):
        return new.Mul(new.Tanh(node.inputs[0]), 1.001)

    tensor = noise(1, 4, 6, 6)
    model = graph_of(as_if_trained(lambda: conv(4, 4, act=nn.Tanh)), tensor)
    result, (record,) = apply_rules(model, [[nearly]])
    assert (record.layer, record.declined) == ("2", "it would change the result by 0.001 (limit 0.0001)")
    assert operators(result) == operators(model)
    np.testing.assert_array_equal(run(result, tensor), run(model, tensor))
