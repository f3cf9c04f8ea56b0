"""The user's replacements, and errors that name the first layer to diverge."""

import json

import pytest
import torch
from click.testing import CliRunner
from torch import nn

import edgesdk
from edgesdk.cli.convert import command
from edgesdk.converters import rewrites
from edgesdk.converters.importers.replacement import hook_address
from edgesdk.converters.importers.torch_module import TorchModule
from edgesdk.runtimes.openvino import OpenVinoRuntime
from tests.converters.rewrites.models import small_detector
from tests.converters.rewrites.spellings import DRConv, Lambda, conv
from tests.support import ROOT


class Median(nn.Module):
    """ONNX has no median."""

    def forward(self, x):
        return torch.stack([x, 0.5 * x, x.tanh()]).median(0).values


def median_by_clamping(module):
    if type(module).__name__ == "Median":
        return Lambda(lambda x: torch.maximum(torch.minimum(x, 0.5 * x), torch.minimum(x.maximum(0.5 * x), x.tanh())))
    return None


@pytest.fixture
def model():
    return small_detector(lambda c: nn.Sequential(conv(c, c), Median()))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "model.edge"


def test_a_layer_that_cannot_be_exported_is_named_with_the_way_out(model, output):
    with pytest.raises(edgesdk.ConversionError, match=r"layer block\.1 \(Median\).*--replace"):
        edgesdk.convert(model, output)


def test_a_replacement_is_checked_and_reported_and_the_model_is_untouched(model, output):
    report = edgesdk.convert(model, output, replace=median_by_clamping)
    (record,) = (record for record in report.rewrites if record.rule == "your replacement")
    assert (record.layer, record.error) == ("block.1", 0)
    assert isinstance(model.block[1], Median)


@pytest.mark.parametrize(
    ("stand_in", "error", "message"),
    [
        (nn.Identity(), edgesdk.VerificationError, r"block\.1 \(Median\) differs"),
        (nn.MaxPool2d(2), edgesdk.VerificationError, r"block\.1 \(Median\) differs"),
        (nn.Linear(3, 3), edgesdk.ConversionError, r"block\.1 \(Median\) fails"),
        (torch.tanh, edgesdk.OptionError, "not a module"),
    ],
)
def test_a_wrong_replacement_is_refused(model, output, stand_in, error, message):
    with pytest.raises(error, match=message):
        edgesdk.convert(model, output, replace=lambda layer: stand_in if isinstance(layer, Median) else None)
    assert not output.exists()


def test_a_hook_that_replaces_nothing_is_an_error(output):
    with pytest.raises(edgesdk.OptionError, match="replaced no layer"):
        edgesdk.convert(small_detector(nn.Identity), output, replace=median_by_clamping)


def test_only_a_function_that_another_process_can_load_has_an_address(tmp_path):
    assert hook_address(median_by_clamping).endswith("test_hook.py:median_by_clamping")
    with pytest.raises(edgesdk.OptionError, match="file of its own"):
        hook_address(lambda module: None)
    with pytest.raises(edgesdk.OptionError, match="no file"):
        hook_address(tmp_path / "absent.py")


@pytest.mark.slow
def test_the_command_takes_a_hook_to_a_checkpoint_in_its_child_process(model, output, tmp_path):
    torch.save({"model": model}, tmp_path / "best.pt")
    (tmp_path / "swaps.py").write_text("from tests.converters.rewrites.test_hook import median_by_clamping as replace")
    arguments = [tmp_path / "best.pt", "-o", output, "--source", ROOT, "--replace", tmp_path / "swaps.py"]
    result = CliRunner().invoke(command, [*map(str, arguments), "--no-rewrite", "--json"], catch_exceptions=False)
    assert [record["rule"] for record in json.loads(result.stdout)["rewrites"]] == ["your replacement"]


def test_a_layer_that_does_not_export_as_it_runs_is_named(output):
    def skips_work_in_traces(x):
        return x if torch.jit.is_tracing() else 1.1 * x

    model = small_detector(lambda c: nn.Sequential(conv(c, c), Lambda(skips_work_in_traces), conv(c, c)))
    with pytest.raises(edgesdk.VerificationError, match=r"first that diverges is layer block\.1 \(Lambda\)"):
        edgesdk.convert(model, output)


def with_a_fault(model):
    """The block's sigmoid becomes a tanh."""
    next(node for node in model.graph if "/block/" in node.name and node.op_type == "Sigmoid").op_type = "Tanh"
    return model


def test_a_layer_that_a_rewrite_broke_is_named(output, monkeypatch):
    monkeypatch.setattr(rewrites, "apply_rules", lambda model, _: (with_a_fault(model), []))
    with pytest.raises(edgesdk.VerificationError, match=r"layer block\.2, after its rewrite.*--no-rewrite"):
        edgesdk.convert(small_detector(lambda c: conv(c, c)), output)


def test_a_layer_that_a_back_end_gets_wrong_is_named(output, monkeypatch, cache):
    compile_rightly = OpenVinoRuntime.compile

    def compile_wrongly(self, graph, model):
        return compile_rightly(self, graph, model.replace(b'"\x03Sin', b'"\x03Cos'))

    monkeypatch.setattr(OpenVinoRuntime, "compile", compile_wrongly)
    monkeypatch.setattr("edgesdk.runtimes.base.check_probe", lambda *_: None)  # a fault that the probe misses
    model = small_detector(lambda c: nn.Sequential(conv(c, c), Lambda(torch.sin), conv(c, c)))
    with pytest.raises(edgesdk.VerificationError, match=r"layer block\.1, which openvino does not compute"):
        edgesdk.convert(model, output)


def test_only_a_model_that_makes_hard_choices_is_forgiven_a_mismatch_that_does_not_recur(output, monkeypatch):
    run, offsets = TorchModule.run, []
    monkeypatch.setattr(TorchModule, "run", lambda *given: [run(*given)[0] + (offsets.pop() if offsets else 0)])
    offsets[:] = [1]
    assert edgesdk.convert(small_detector(DRConv), output).verification[0].box_error < 0.1
    for block, mismatches in ((DRConv, 4), (nn.Identity, 1)):
        offsets[:] = [1] * mismatches
        with pytest.raises(edgesdk.VerificationError, match="No one layer diverges"):
            edgesdk.convert(small_detector(block), output)
