"""Running, narrowing, refitting and distilling small graphs."""

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesdk.converters.graph.models import parse, serialize, set_outputs
from edgesdk.converters.graph.nodes import dims
from edgesdk.converters.pruning import operators, refit
from edgesdk.converters.pruning.channels import Channels
from edgesdk.converters.pruning.narrowing import narrowed
from edgesdk.converters.pruning.network import Network
from edgesdk.converters.pruning.pruner import Pruner
from edgesdk.errors import UnsupportedGraphError
from tests.converters.pruning.graphs import FOLLOWED, HEAD, Maker, outputs, pictures

CPU = torch.device("cpu")
blocks = st.lists(st.sampled_from([*FOLLOWED, "attention"]), min_size=1, max_size=3)


@pytest.fixture(autouse=True)
def _few_pictures(monkeypatch):
    monkeypatch.setattr("edgesdk.converters.pruning.pruner._MOST_PICTURES", 16)


def pruner_of(model, device="cpu"):
    return Pruner(model, HEAD, pictures(), 114, device=device)


def narrowest(model, device="cpu"):
    pruner = pruner_of(model, device)
    return pruner.narrowed(pruner.whole, 0).model


def widths(model):
    """Of the layers before the head's."""
    return [dims(node.outputs[0])[1] for node in parse(serialize(model)).graph if "Conv" in node.op_type][:-2]


def error(model, source):
    wanted = outputs(source)
    return np.linalg.norm(outputs(model) - wanted) / np.linalg.norm(wanted - wanted.mean(axis=0))


@settings(max_examples=10)
@given(blocks)
def test_torch_computes_the_graph_for_many_frames_at_once(blocks):
    model = Maker().detector(blocks)
    found = Network(model, CPU)(torch.from_numpy(pictures(4, seed=1)).float())
    together = torch.cat([found[name].flatten(1) for name in ("scores", "boxes")], 1).detach()
    np.testing.assert_allclose(together, outputs(model), atol=1e-3)


@settings(max_examples=10)
@given(blocks)
def test_keeping_every_channel_changes_nothing(blocks):
    model = Maker().detector(blocks)
    same = Network(narrowed(model, Channels(model).kept(np.array([], int))), CPU).to_model()
    np.testing.assert_allclose(outputs(same), outputs(model), atol=1e-5)


@settings(max_examples=15)
@given(st.lists(st.sampled_from(FOLLOWED), min_size=1, max_size=3), st.data())
def test_any_of_the_dead_channels_can_be_cut_out(blocks, data):
    model = Maker(spare="dead").detector(blocks)
    channels = Channels(model)
    dead = [int(each) for group in channels.groups for each in group[8:]]
    removed = data.draw(st.lists(st.sampled_from(dead), min_size=1, unique=True))
    narrow = narrowed(model, channels.kept(np.array(removed)))
    assert sum(widths(narrow)) <= sum(widths(model)) - len(removed)
    assert [node.op_type for node in narrow.graph] == [node.op_type for node in model.graph]
    np.testing.assert_allclose(outputs(narrow), outputs(model), atol=1e-4)


@pytest.mark.parametrize("spare", ["dead", "copies"])
@pytest.mark.parametrize("block", FOLLOWED)
def test_it_finds_the_spare_channels_and_loses_nothing(block, spare):
    model = Maker(width=20, spare=spare).detector([block])
    narrow = narrowest(model)
    assert widths(narrow) == [width * 8 // 20 for width in widths(model)]
    assert error(narrow, model) < 0.01


def test_channels_that_are_of_use_cannot_go_unnoticed():
    model = Maker(width=20).detector(["residual"])
    assert error(narrowest(model), model) > 0.1


def test_it_stops_at_the_share_that_was_asked_for_in_whole_vectors():
    model = Maker(width=48).detector(["split", "pooled"])
    pruner = pruner_of(model)
    narrow = pruner.narrowed(pruner.whole, 0.6).model
    assert 0.5 < pruner.work(narrow) / pruner.work(model) <= 0.6
    assert not any(width % 8 for width in widths(narrow))


def test_a_network_that_is_cut_twice_is_still_fitted_to_the_sources_maps():
    model = Maker(width=40, spare="copies").detector(["split", "residual"])
    pruner = pruner_of(model)
    narrow = pruner.refitted(pruner.narrowed(pruner.narrowed(pruner.whole, 0.6), 0))
    assert (narrow.reference, narrow.rounds) == (model, 2)
    assert narrow.gain == pytest.approx(pruner.work(model) / pruner.work(narrow.model))
    assert error(narrow.model, model) < 0.01


def test_further_rounds_lower_the_error(monkeypatch):
    monkeypatch.setattr(refit, "_POSITIONS", 300)  # too few, as in a real network
    model = Maker(width=24).detector(["residual"])
    pruner = pruner_of(model)
    first = last = pruner.narrowed(pruner.whole, 0.6)
    for _ in range(4):
        last = pruner.refitted(last)
    assert error(last.model, model) < 0.97 * error(first.model, model)


@pytest.mark.parametrize("activation", [torch.relu, torch.nn.functional.silu])
def test_a_fit_spends_nothing_on_errors_that_the_activation_hides(activation):
    inputs = torch.randn(4000, 6, generator=torch.Generator().manual_seed(0))
    line = 4 * inputs[:, :3]
    wanted = torch.where(line < -3, 3 * line, line)  # no linear layer gives this

    def error_after(fitted_through):
        examples = refit._Examples(inputs.clone(), wanted, torch.ones(len(inputs)))
        weight, bias = refit._fitted(examples, torch.zeros(3, 6), fitted_through)
        return (activation(inputs @ weight.T + bias) - activation(wanted)).norm()

    assert error_after(activation) < 0.5 * error_after(None)


def test_only_an_activation_that_is_the_one_reader_is_fitted_through():
    network = Network(Maker().detector(["residual"]), CPU)
    found = [network.activation(layer) is not None for layer in network.layers.values()]
    assert found == [True] * (len(found) - 2) + [False, False]


def test_what_it_cannot_follow_stays_whole():
    model = Maker(spare="dead").detector(["attention"])
    pruner = pruner_of(model)
    narrow = pruner.narrowed(pruner.whole, 0)
    assert widths(narrow.model) == [8, 16, 8]
    assert error(narrow.model, model) < 0.01
    assert pruner.narrowed(narrow, 0) is None


def test_an_operator_that_torch_lacks_or_gets_wrong_is_refused(monkeypatch):
    maker = Maker()
    model = maker.detector(["pooled"])
    monkeypatch.setitem(operators.OPERATORS, "MaxPool", lambda _, x: x)
    with pytest.raises(UnsupportedGraphError, match="another result"):
        pruner_of(model)
    sign = maker.new.Sign(model.graph.outputs[0])
    model.graph.append(sign.producer())
    with pytest.raises(UnsupportedGraphError, match="uses Sign"):
        pruner_of(set_outputs(model, {"signs": sign}))


def check_distilling(device, seconds):
    model = Maker().detector(["residual", "enlarged", "attention"])
    pruner = pruner_of(model, device)
    spoilt = Network(model, CPU)
    for layer in spoilt.layers.values():
        layer.weight.data *= 1 + 0.2 * torch.randn(layer.weight.shape, generator=torch.Generator().manual_seed(0))
    assert error(pruner.distilled(pruner.whole._replace(model=spoilt.to_model()), seconds).model, model) < 0.6 * error(
        spoilt.to_model(), model
    )
    return pruner


@pytest.mark.slow
def test_distilling_brings_the_answers_back(monkeypatch):
    ticks = iter(range(1000))  # so that a busy machine takes as many steps
    monkeypatch.setattr("edgesdk.converters.pruning.distillation.monotonic", lambda: next(ticks))
    check_distilling("cpu", 200)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_it_prunes_and_distils_on_a_gpu():
    model = Maker(width=20, spare="copies").detector(FOLLOWED[:2])
    assert error(narrowest(model, None), model) < 0.02
    assert check_distilling(None, 15).processor == "GPU"
