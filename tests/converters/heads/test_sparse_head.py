"""The sparse head gives the dense head's answers, at any threshold and at the borders."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesdk
from edgesdk import Detector, InferenceError
from edgesdk.bundle import read_bundle
from edgesdk.evaluation.agreement import matches
from edgesdk.images import write_image
from edgesdk.inference.sparse_head import SparseBranch
from tests.support import run_cli

torch = pytest.importorskip("torch")
nn = torch.nn

from tests.converters.importers.test_modules import AnchorFree  # noqa: E402
from tests.converters.support import enliven  # noqa: E402


class TwoBranches(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.down = nn.Conv2d(8, 48, step, step)
        layers = [nn.Conv2d(48, 48, 3, padding=1), nn.SiLU(), nn.Conv2d(48, 48, 3, padding=1), nn.SiLU()]
        self.boxes, self.scores = nn.Sequential(*layers, nn.Conv2d(48, 32, 1)), nn.Conv2d(48, 4, 1)
        for weights in (self.scores.weight, *self.boxes.parameters()):
            weights.data *= 4

    def forward(self, features):
        features = self.down(features).relu()
        return torch.cat([self.boxes(features), self.scores(features)], 1)


def anchor_free():
    model = AnchorFree(bins=8)
    model.heads = nn.ModuleList(TwoBranches(step) for step in (1, 2))
    return model


@pytest.fixture(params=["anchor-free", "anchor-based"])
def bundle(request, fork, tmp_path):
    torch.manual_seed(0)
    model = anchor_free() if request.param == "anchor-free" else fork.Model(list(map(str, range(80))), width=96)
    if request.param == "anchor-based":
        for layer in model.model[-1].convs:  # sure of its class, so that few cells pass on objectness
            layer.bias.data[5::85] = 20
            layer.bias.data[4::85] = -2
        enliven(model)
    report = edgesdk.convert(model, tmp_path / "m.edge", imgsz=384, frame=(384, 288), conf=0.999)
    assert report.manifest.sparse[0].most_cells
    return tmp_path / "m.edge"


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (36, 48, 3), np.uint8).repeat(8, 0).repeat(8, 1)


def test_any_number_of_candidates_gives_the_dense_answer(bundle, monkeypatch):
    computed, honest = set(), SparseBranch.compute
    monkeypatch.setattr(SparseBranch, "compute", lambda *given: computed.add(given[1]) or honest(*given))
    options = {"nms": "none", "max_det": 500}
    whole = read_bundle(bundle)
    whole = whole.with_manifest(graphs=tuple(graph for graph in whole.manifest.graphs if graph.name == "detector"))
    with (
        Detector(whole, **options) as dense,
        Detector(bundle, backend="openvino", **options) as first,
        Detector(bundle, backend="onnxruntime", **options) as second,
    ):

        @settings(max_examples=25)
        @given(st.integers(0, 999), st.sampled_from([0, 1, 15, 16, 17, 40, 400]))
        def check(seed, count):
            frame = noise(seed)
            scores = dense.predict(frame, conf=0).confidence
            conf = float(scores[count] + scores[count - 1]) / 2 if count else 1
            expected = dense.predict(frame, conf=conf)
            clear = expected.confidence > conf + 1e-5
            for found in (first.predict(frame, conf=conf), second.predict(frame, conf=conf, bulk=True)):
                same = matches(expected, found, box_tolerance=0.01, score_tolerance=1e-5)
                assert same.any(axis=1)[clear].all()
                assert same.any(axis=0)[found.confidence > conf + 1e-5].all()

        check()
    assert any(name.startswith("patches") for name in computed), whole.manifest.sparse


def spoil_the_patches(monkeypatch, value):
    def compute(branch, name, tensors, honest=SparseBranch.compute):
        if name == branch.names.values:
            tensors[branch.names.patches].fill(value)
        return honest(branch, name, tensors)

    monkeypatch.setattr(SparseBranch, "compute", compute)


def test_nan_in_a_branch_is_an_error(tmp_path, monkeypatch):
    edgesdk.convert(anchor_free(), tmp_path / "m.edge", imgsz=384, frame=(384, 288), conf=0.999)
    with Detector(tmp_path / "m.edge") as detector:
        few = float(detector.predict(noise(0), conf=0).confidence[1])
        spoil_the_patches(monkeypatch, np.nan)
        with pytest.raises(InferenceError, match="NaN"):
            detector.predict(noise(0), conf=few)


def test_an_open_detector_outlives_its_file(tmp_path, cache):
    edgesdk.convert(anchor_free(), tmp_path / "line" / "m.edge", imgsz=384, frame=(384, 288), conf=0.999)
    with Detector(tmp_path / "line" / "m.edge", conf=0.5) as detector:
        shutil.rmtree(tmp_path / "line")
        assert detector.predict_batch([noise(0)] * 3) == [detector.predict(noise(0))] * 3


@pytest.mark.parametrize("conf", [0.999, 1], ids=["few boxes", "no boxes"])
def test_verify_fails_on_a_broken_sparse_branch(tmp_path, monkeypatch, conf):
    edgesdk.convert(anchor_free(), tmp_path / "m.edge", imgsz=384, frame=(384, 288), conf=0.999)
    write_image(tmp_path / "a.png", noise(0))
    arguments = ("verify", tmp_path / "m.edge", tmp_path / "a.png", "--conf", conf)
    run_cli(*arguments)
    spoil_the_patches(monkeypatch, 0)
    assert "FAILED" in run_cli(*arguments, status=1).stdout
