"""Plain FP16 goes wrong on these blocks, and guarded FP16 does not."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import edgesdk
from edgesdk.bundle import read_bundle
from edgesdk.converters.fp16 import hazards
from edgesdk.converters.fp16.guard import guard
from edgesdk.converters.fp16.rounding import with_true_rounding
from edgesdk.converters.graph.halves import lower
from edgesdk.converters.graph.models import serialize
from edgesdk.converters.inputs.pixels import take_pixels
from edgesdk.converters.rewrites import rewrite_graph
from edgesdk.images import write_image
from edgesdk.system.arrays import relative_error
from tests.converters.rewrites.models import as_if_trained, bundled, graph_of, noise, run, small_detector
from tests.converters.rewrites.spellings import SPELLINGS, Lambda, LiteAttention, conv, simam_by_sum, simam_by_variance
from tests.support import patch_frame

FRAME, UNSEEN_FRAME = np.random.default_rng(0).integers(0, 256, (2, 1, 3, 80, 80), np.uint8)


def network(build_block, gain=1.0):
    """The block gets 16 channels of 80x80, with a deviation of about `gain`."""

    def build():
        stem = nn.Conv2d(3, 16, 3, padding=1)
        nn.init.normal_(stem.weight, 0, gain / 27**0.5 / 0.29)
        stem.bias.data = -0.5 * stem.weight.data.sum((1, 2, 3))
        return nn.Sequential(stem, build_block())

    return take_pixels(graph_of(as_if_trained(build), noise(1, 3, 80, 80)))


def error_in_true_fp16(model, half):
    return relative_error(run(model, UNSEEN_FRAME), run(with_true_rounding(half), UNSEEN_FRAME))


def types_read_by(model):
    graph = onnx.shape_inference.infer_shapes(serialize(model), check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return [(node.op_type, {types[name] for name in node.input if name}) for node in graph.node]


def outputs_of(model):
    return [(output.name, output.dtype, output.shape) for output in model.graph.outputs]


def layer_norm_by_pow(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()


HAZARDS = {
    "simam by sum": (lambda: Lambda(simam_by_sum), 4),
    "simam by variance": (lambda: Lambda(simam_by_variance), 100),
    "attention, tokens last: 0/0": (lambda: LiteAttention(16, tokens_last=True), 1),
    "attention, tokens first: 0/0": (lambda: LiteAttention(16, tokens_last=False), 1),
    "attention: overflow": (lambda: LiteAttention(16, tokens_last=True, width=16), 8),
    "layer norm by Pow, as at opset 16": (lambda: Lambda(layer_norm_by_pow), 300),
    "a chain of products": (lambda: Lambda(lambda x: (x * x.abs() * x.relu() / 1e5).tanh()), 40),
}


@pytest.mark.parametrize("rewrite", [True, False])
@pytest.mark.parametrize("frames", [[FRAME], []], ids=["measured", "no frames"])
@pytest.mark.parametrize("name", HAZARDS)
def test_plain_fp16_goes_wrong_and_guarded_fp16_stays_within_one_percent(name, frames, rewrite):
    model = network(*HAZARDS[name])
    assert error_in_true_fp16(model, lower(model)) > 0.03
    half, report = guard("detector", rewrite_graph(model)[0] if rewrite else model, frames)
    assert error_in_true_fp16(model, half) < 0.01
    assert report.kept_in_fp32
    assert all(types == {onnx.TensorProto.FLOAT16} for operator, types in types_read_by(half) if operator == "Conv")


def test_the_rewrite_alone_saves_simam_from_its_sum():
    model = network(*HAZARDS["simam by sum"])
    assert error_in_true_fp16(model, lower(rewrite_graph(model)[0])) < 0.01


def test_rounding_follows_every_operator():
    """In FP16, 2048 + 0.4 is 2048. A runtime that rounds only its outputs gives 0.4 back."""
    model = graph_of(Lambda(lambda x: (x + 2048).abs() - 2048), noise(1, 4))
    tensor = np.full((1, 4), 0.4, np.float32)
    assert not run(with_true_rounding(lower(model)), tensor).any()


def test_an_ordinary_network_is_all_fp16_with_one_type_an_operator():
    model = network(lambda: SPELLINGS["top-down"](16))
    half, report = guard("detector", model, [FRAME])
    (cast, *rest) = types_read_by(half)
    assert cast == ("Cast", {onnx.TensorProto.UINT8})
    assert all(types == {onnx.TensorProto.FLOAT16} for operator, types in rest if operator != "Resize")
    assert report.kept_in_fp32 == {}
    assert outputs_of(half) == outputs_of(model)


@pytest.mark.parametrize(("gain", "reason"), [(2000, "overflow"), (1e-4, "underflow")])
def test_a_tensor_near_a_limit_stays_in_fp32(gain, reason):
    """Neither is beyond the limit on these frames: it is the headroom that counts."""
    model = network(lambda: Lambda(lambda x: (x.abs() / gain).sin()), gain)
    assert reason in guard("detector", model, [FRAME])[1].kept_in_fp32


def test_the_guide_of_drconv_stays_in_fp32():
    graph = network(lambda: SPELLINGS["drconv grouped by batch"](16)).graph
    assert {node.name for node, _ in hazards.unmeasurable(graph) if node.op_type == "Conv"} == {"/1/guide/Conv"}


def cancelling():
    """Its ranges are ordinary, but it takes a small difference of large numbers."""
    return Lambda(lambda x: (4 * ((x + 1000).abs() - 1000)).sin())


def test_early_layers_stay_in_fp32_where_their_rounding_is_magnified():
    model = network(lambda: nn.Sequential(cancelling(), *(conv(16, 16) for _ in range(4))))
    half, report = guard("detector", model, [FRAME])
    assert 0 < report.kept_in_fp32["rounding that later layers magnify"] < report.nodes / 2
    assert error_in_true_fp16(model, half) < 0.01 < error_in_true_fp16(model, lower(model))


@pytest.fixture
def fragile():
    return small_detector(lambda c: nn.Sequential(conv(c, c), cancelling()))


def test_fp16_that_was_asked_for_and_fails_is_an_error_that_names_the_layer(fragile, tmp_path):
    with pytest.raises(edgesdk.VerificationError, match=r"In FP16.*diverges is block\.1\..*without --precision fp16"):
        edgesdk.convert(fragile, tmp_path / "model.edge", precision="fp16")
    assert not (tmp_path / "model.edge").exists()


def test_by_default_such_a_model_gets_an_fp32_bundle_and_a_note(fragile, tmp_path):
    report = edgesdk.convert(fragile, tmp_path / "model.edge")
    assert {graph.precision for graph in read_bundle(tmp_path / "model.edge").manifest.graphs} == {"fp32"}
    assert "no FP16 graph" in report.notes[-1]


def test_the_detector_and_each_classifier_graph_get_an_fp16_form(tmp_path):
    for seed in range(2):
        write_image(tmp_path / f"{seed}.png", patch_frame(seed))
    classifier = as_if_trained(
        lambda: nn.Sequential(conv(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    )
    classifier.names = ("pit", "scratch", "stain")
    classifier.crop_rules = {"size": 16, "margin": 0, "resize": "stretch", "mean": (0.5,) * 3, "std": (0.2,) * 3}
    model = small_detector(SPELLINGS["cbam"])
    report = edgesdk.convert(model, tmp_path / "model.edge", data=tmp_path, classifier=classifier)
    assert [(half.graph, half.frames) for half in report.fp16] == [
        ("detector", 2),
        ("classifier1", 2),
        ("classifier4", 2),
    ]
    bundle = read_bundle(tmp_path / "model.edge")
    assert outputs_of(bundled(bundle, "fp16")) == outputs_of(bundled(bundle))


def test_the_error_given_to_a_sum_is_that_of_adding_in_fp16():
    model = graph_of(nn.Sequential(nn.ReLU(), nn.Linear(4096, 64, bias=False)), noise(1, 8, 4096))
    half, tensor = lower(model), np.abs(noise(1, 8, 4096))
    (weights,) = (value.const_value.numpy() for value in half.graph.initializers.values())
    inputs, running = tensor.astype("f2").astype("f4"), np.zeros((1, 8, 64), "f2")
    for start in range(0, 4096, 16):
        running = (running + inputs[..., start : start + 16] @ weights[start : start + 16].astype("f4")).astype("f2")
    exact = run(with_true_rounding(half), tensor)
    simulated = relative_error(exact, run(with_true_rounding(half, half_sums=True), tensor))
    assert 0.9 < simulated / relative_error(exact, running.astype("f4")) < 2


def test_a_layer_whose_terms_cancel_is_not_left_in_fp16():
    def block():
        widen, cancel = nn.Conv2d(16, 512, 1, bias=False), nn.Conv2d(512, 16, 3, bias=False)
        widen.weight.data = torch.eye(16).repeat(32, 1)[..., None, None]
        large = torch.randint(-48, 48, (16, 256, 3, 3)).float()  # exact in FP16, so only the sum rounds
        cancel.weight.data = torch.cat([large, -large], 1) + torch.randint(0, 2, (16, 512, 3, 3)) / 16
        return nn.Sequential(widen, cancel)

    model = network(block)
    assert error_in_true_fp16(model, lower(model)) < 0.01
    with pytest.raises(edgesdk.VerificationError, match="also adds in FP16"):
        guard("detector", model, [FRAME])


def test_attention_is_in_fp16_also_without_frames():
    def attention(x):
        tokens = x[..., :8, :8].flatten(2)
        return tokens @ (tokens.transpose(1, 2) @ tokens / 4).softmax(-1).transpose(1, 2)

    half, _ = guard("detector", network(lambda: Lambda(attention)))
    assert [types for operator, types in types_read_by(half) if operator == "MatMul"] == [
        {onnx.TensorProto.FLOAT16}
    ] * 2
