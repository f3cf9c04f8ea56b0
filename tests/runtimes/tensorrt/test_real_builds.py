"""Every kind of model through our builder, with the real TensorRT for RTX."""

import logging

import pytest

import edgesdk
from edgesdk.runtimes.tensorrt import builder
from tests.runtimes.tensorrt import models
from tests.support import COLOURS, shared, yolov5_source

pytest.importorskip("tensorrt_rtx_bindings")

from tests.runtimes.tensorrt.real_builds import assert_builds, build


def test_the_colour_bundle_builds():
    assert_builds(COLOURS)


@pytest.mark.parametrize("name", ["FP32_ISLAND", "INT8", "INT8_WITH_FP16"])
def test_mixed_and_quantised_graphs_build(name):
    assert b"pixels" in build(getattr(models, name))


def test_the_real_parser_names_the_node():
    with pytest.raises(RuntimeError, match=r"At node /model.7/odd \[NoSuchOperator\]"):
        build(models.UNKNOWN_OPERATOR)


def test_a_real_build_reaches_our_logger_and_monitor(monkeypatch, caplog):
    progress = builder.Progress()
    monkeypatch.setattr(builder, "Progress", lambda: progress)
    caplog.set_level(logging.DEBUG, "edgesdk")
    build(models.FP32_ISLAND)
    assert "Parsing node: /model.7/conv [Conv]" in caplog.text
    assert " of " in progress.step


@pytest.mark.slow
@pytest.mark.parametrize("checkpoint", ["yolo11n-neu-det.pt", "yolov8n-deeppcb.pt", "yolov5n.pt"])
def test_a_real_checkpoint_builds(checkpoint, tmp_path):
    pytest.importorskip("ultralytics")
    source = yolov5_source() if "yolov5" in checkpoint else None
    edgesdk.convert(shared(f"models/{checkpoint}"), tmp_path / "model.edge", source=source, imgsz=160)
    assert_builds(tmp_path / "model.edge")


def zoo_names():
    try:
        from edgesdk.zoo import DESIGNS
    except ImportError:
        return []
    return list(DESIGNS)


@pytest.mark.slow
@pytest.mark.parametrize("name", zoo_names())
def test_a_zoo_network_builds(name, tmp_path):
    import torch

    from edgesdk import zoo

    torch.manual_seed(0)
    network = zoo.build(name, 3, width=0.125).eval()
    edgesdk.convert(network, tmp_path / "model.edge", imgsz=192, frame=(384, 256))
    assert_builds(tmp_path / "model.edge")
