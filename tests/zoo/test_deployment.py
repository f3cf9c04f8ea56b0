"""Zoo networks through `convert`, which verifies every cell on both CPU back ends."""

import pytest

pytest.importorskip("torch")

import torch

import edgesdk
from edgesdk.evaluation.agreement import BOX_TOLERANCE, SCORE_TOLERANCE
from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip
from edgesdk.zoo import DESIGNS, blocks
from tests.zoo.shaken import example_images, shaken_network

SIZE = (160, 96)


def check_conversion(network, folder):
    for seed in range(2):
        write_image(folder / "frames" / f"{seed}.png", steel_strip(2 * SIZE[0], 2 * SIZE[1], seed=seed).image)
    report = edgesdk.convert(network, folder / "model.edge", data=folder / "frames")
    assert (report.manifest.geometry.width, report.manifest.geometry.height) == SIZE
    assert {check.backend for check in report.verification} >= {"openvino", "onnxruntime"}
    for check in report.verification:
        assert check.detections > 0
        assert (check.box_error <= BOX_TOLERANCE, check.score_error <= SCORE_TOLERANCE) == (True, True)
    assert {key: getattr(report.manifest.rules, key) for key in network.detection_rules} == network.detection_rules
    return report.manifest


def test_a_narrow_design_converts_with_its_own_rules(tmp_path):
    rules = check_conversion(shaken_network("simam-yolov7", size=SIZE, width=0.06, depth=0.3), tmp_path).rules
    assert (rules.nms, rules.agnostic) == ("soft-linear", True)


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
def test_full_width_converts_and_every_block_matters(name, tmp_path):
    network = shaken_network(name, size=SIZE)
    manifest = check_conversion(network, tmp_path)
    assert len((manifest.classifier or manifest).names) == 3
    assert (manifest.classifier is not None) == (name == "yolov5-efficientnet")

    # Verification proves something only if it would notice a block gone wrong.
    image = example_images(*SIZE)[:1]
    gates = (blocks.CBAM, blocks.SimAM, blocks.ECA, blocks.GAM)
    others = (blocks.GnConv, blocks.DRConv, blocks.MultiScaleLinearAttention, blocks.WeightedFusion, blocks.RepConv)
    with torch.no_grad():
        expected = network(image)
        for path, layer in network.named_modules():
            if isinstance(layer, (*gates, *others, blocks.SPDConv, blocks.SPP, blocks.SPPCSP)):
                with layer.register_forward_hook(lambda _layer, _inputs, output: 0.9 * output):
                    assert (network(image) - expected)[..., :4].abs().max() > BOX_TOLERANCE, path
