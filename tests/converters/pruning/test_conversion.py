"""The gate, and `convert --prune` as a user runs it, on the demo model."""

import sys
from pathlib import Path
from unittest import mock

import pytest

pytest.importorskip("torch")

import edgesdk
from edgesdk import demo
from edgesdk.bundle import read_bundle
from edgesdk.converters.graph.models import tidy, values_of
from edgesdk.converters.graph.nodes import constant
from edgesdk.converters.int8 import search
from edgesdk.converters.packing import add_graph, read_graph
from edgesdk.converters.pruning import bundling, descent, pruner
from edgesdk.converters.pruning.judging import Judge
from edgesdk.converters.pruning.layers import set_constant
from edgesdk.datasets import load_labelled_set
from edgesdk.errors import DatasetError, MissingExtraError, OptionError, VerificationError
from edgesdk.synthetic import write_yolo_set
from tests.support import run_cli

SOURCE = Path(demo.__file__).with_name("steel.onnx")
# With no time, it takes one step and does not distil, so a busy machine gives the same network.
ONE_STEP = ("--prune", "--time-limit", 0.001)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_yolo_set(tmp_path_factory.mktemp("steel"), train=45, val=40)


@pytest.fixture(autouse=True)
def _few_frames(monkeypatch):
    monkeypatch.setattr(descent, "_STEPS", (1.2,))  # the demo model is narrow already
    monkeypatch.setattr(pruner, "_MOST_PICTURES", 48)
    monkeypatch.setattr(bundling, "_CHANGED_FOR_GATE", 20)
    monkeypatch.setattr(bundling, "_CHANGED_FOR_CHOOSING", 5)


def with_objectness(model, change, outputs=("level8", "level16", "level32")):
    model = model.clone()
    for name in outputs:
        node = values_of(model)[name].producer()
        bias = constant(node.inputs[2]).reshape(3, -1).copy()
        bias[:, 4] += change
        set_constant(node, 2, bias.reshape(-1))
    return tidy(model)


@pytest.mark.slow
@pytest.mark.parametrize("has_labels", [True, False])
def test_the_gate_sees_an_empty_level_and_false_alarms(data, has_labels):
    whole, labelled = read_bundle(SOURCE.with_suffix(".edge")), load_labelled_set(data)
    source = read_graph(whole, whole.graph("detector", "fp32", ""))
    judge = Judge(whole, labelled.samples, labelled if has_labels else None, 20)

    def failures(model):
        changed = add_graph(whole.with_manifest(sparse=()), "detector", "fp32", model)
        found = "; ".join(judge.decide(changed, None, 0.02).plain.failures)
        assert (judge.strain(changed, 0.02)[0] > 1) == bool(found)
        return found

    assert not failures(source)
    assert "false alarms" in failures(with_objectness(source, 4))
    emptied = failures(with_objectness(source, -20, ["level16", "level32"]))
    for figure in ("recall of medium defects", "recall on all changed frames", "recall on dimmed frames"):
        assert figure in emptied


@pytest.mark.slow
def test_a_pruned_bundle_is_smaller_says_so_and_has_one_budget(data, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "judge", mock.Mock(wraps=search.judge))
    output, page = tmp_path / "small.edge", tmp_path / "page.html"
    options = ("--data", data, "--max-drop", 0.1, "--precision", "int8", "--roi", "0,0,640,288", "--report", page)
    text = " ".join(run_cli("convert", SOURCE, "-o", output, *ONE_STEP, *options).output.split())
    assert "the answers are no longer the source model's" in text
    assert "Verified only before pruning" in text
    assert "the bundle gives the source" not in page.read_text("utf-8")
    assert "Pruning gate in INT8" in page.read_text("utf-8")

    bundle = read_bundle(output)
    pruning = bundle.manifest.report.pruning
    assert bundle.manifest.cost.flops == pruning.flops[1] < pruning.flops[0] / 1.2
    assert {graph.precision for graph in bundle.manifest.graphs} == {"fp32", "fp16", "int8"}
    assert [gate.name for gate in pruning.gates] == ["FP32", "INT8 for CPUs", "INT8 for TensorRT"]
    assert len(bundle.manifest.sign_off.pruning_frames) == 45
    assert search.judge.call_args.args[-1].gates[0] == pruning.gates[0]

    # Gated again, INT8 gets only what pruning left of the budget.
    monkeypatch.setattr(search.Search, "__init__", mock.Mock(side_effect=NotImplementedError))
    with pytest.raises(NotImplementedError):
        edgesdk.configure(output, tmp_path / "other.edge", conf=0.5, data=data)
    *_, budget, earlier, _ = search.Search.__init__.call_args.args
    assert (budget.max_drop, earlier.gates, earlier.is_current) == (0.1, pruning.gates[:1], False)

    run_cli("configure", output, "-o", tmp_path / "other.edge", "--conf", 0.5, "--no-int8")
    assert "at earlier settings" in " ".join(run_cli("info", tmp_path / "other.edge").output.split())


@pytest.mark.slow
def test_an_int8_graph_that_fails_the_pruning_gate_gets_float_layers(data, tmp_path, monkeypatch):
    decide, failures = Judge.decide, ["false alarms rise"]

    def failing_once(self, bundle, target, max_drop):
        verdict = decide(self, bundle, target, max_drop)
        if target and failures:
            verdict.plain.failures.append(failures.pop())
        return verdict

    monkeypatch.setattr(Judge, "decide", failing_once)
    monkeypatch.setattr(search.Search, "_check_time", lambda *_: None)
    output = tmp_path / "small.edge"
    run_cli("convert", SOURCE, "-o", output, *ONE_STEP, "--data", data, "--max-drop", 0.1, "--precision", "int8")
    report = read_bundle(output).manifest.report
    assert (report.pruning.attempts, report.int8[0].attempts) == (1, 2)
    assert report.int8[0].float_layers
    assert not any(gate.plain.failures for gate in report.pruning.gates)


@pytest.mark.slow
def test_if_the_gate_fails_twice_the_whole_model_is_written(data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        pruner.Pruner, "narrowed", lambda _, wide, share: wide._replace(model=with_objectness(wide.model, -3), gain=2)
    )
    monkeypatch.setattr(bundling._Search, "_holds", lambda *_: True)
    output = tmp_path / "whole.edge"
    options = ("--data", data.parent / "images", "--max-drop", 0.05, "--tile", "--tile-scale", 0.5)
    text = " ".join(run_cli("convert", SOURCE, "-o", output, *ONE_STEP, *options).output.split())
    assert "this bundle holds the whole model" in text
    assert "it fails the gate" in text
    assert "before pruning" not in text
    assert read_bundle(output).manifest.report.pruning is None


@pytest.mark.parametrize(
    ("int8_shares", "asked", "chosen"),
    [([1.0], 1, 0), ([0.7], 1, 0), ([0.2, 1.0], 2, 1), ([0.2, 0.3], 2, 0), ([0.2, None], 2, 0), ([None, 0.1], 2, 1)],
)
def test_a_wider_network_wins_if_the_narrow_one_needs_many_float_layers(int8_shares, asked, chosen, monkeypatch):
    """None stands for a network that fails the gate."""
    bundles = [mock.Mock() for _ in int8_shares]
    for bundle, share in zip(bundles, int8_shares, strict=True):
        bundle.manifest.report.int8 = [mock.Mock(target=search.CPUS.name, int8_share=share)]
    results = [each if share else VerificationError("no") for each, share in zip(bundles, int8_shares, strict=True)]
    held = [pruner.Candidate(None, None, {}, gain) for gain in (2, 2.5)]
    monkeypatch.setattr(bundling, "Descent", lambda *_: mock.Mock(run=lambda: held))
    own = mock.Mock(_deadline=0, _budget=search.Budget(0.01, 1), _attempt=mock.Mock(side_effect=results))
    assert bundling._Search.run(own, None, None) is bundles[chosen]
    assert own._attempt.call_count == asked


def test_it_says_what_it_needs(tmp_path, monkeypatch):
    output = tmp_path / "never.edge"
    with pytest.raises(OptionError, match="--data"):
        edgesdk.convert(SOURCE, output, prune=True)
    few = write_yolo_set(tmp_path / "few", train=5, val=3)
    with pytest.raises(DatasetError, match="Too few frames to prune: 5"):
        edgesdk.convert(SOURCE, output, prune=True, data=few)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match=r"Pruning needs torch.*\[torch\]"):
        edgesdk.convert(SOURCE, output, prune=True, data=few)
    assert not output.exists()
