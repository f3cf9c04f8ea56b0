"""Small models around a block, and their graphs."""

from collections import Counter

import numpy as np
import torch
from torch import nn

from edgesdk.converters.graph.models import simplify
from edgesdk.converters.graph.opset import to_opset
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.importers.tracing import export_onnx
from edgesdk.converters.packing import read_graph
from tests.converters.rewrites.spellings import ChannelNorm, conv

CHANNELS = 16


def as_if_trained(build, seed=0):
    """Fresh norms are the identity, which would hide a wrong fold."""
    torch.manual_seed(seed)
    module = build().eval().requires_grad_(False)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm | ChannelNorm):
            layer.weight.uniform_(1, 2)
            layer.bias.normal_(0, 0.3)
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.3)
            layer.running_var.uniform_(0.3, 1)
    return module


class SmallDetector(nn.Module):
    """A stem, the block, and a one-level head with two anchors and two classes."""

    names, imgsz, stride = ("pit", "scratch"), 64, 8

    def __init__(self, block):
        super().__init__()
        self.stem = nn.Sequential(conv(3, CHANNELS, 3, 2), conv(CHANNELS, CHANNELS, 3, 2))
        self.block = block
        self.head = nn.Conv2d(CHANNELS, 14, 1)

    def forward(self, images):
        raw = self.head(self.block(self.stem(images)))
        batch, _, rows, columns = raw.shape
        fields = raw.view(batch, 2, 7, rows, columns).permute(0, 1, 3, 4, 2).sigmoid()
        cells = torch.stack(torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"), -1)
        centres = (fields[..., :2] * 2 - 0.5 + cells) * (images.shape[2] // rows)
        sizes = (fields[..., 2:4] * 2) ** 2 * torch.tensor([[6.0, 9.0], [14.0, 8.0]]).view(2, 1, 1, 2)
        return torch.cat([centres, sizes, fields[..., 4:]], -1).view(batch, -1, 7)


def small_detector(build_block):
    return as_if_trained(lambda: SmallDetector(build_block(CHANNELS)))


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def graph_of(module, tensor):
    return to_opset(simplify(export_onnx(module, torch.tensor(tensor))[0]))


def run(model, tensor):
    return next(iter(Reference(model)(tensor).values()))


def bundled(bundle, precision="fp32"):
    return read_graph(bundle, bundle.graph("detector", precision, ""))


def operators(model):
    return Counter(node.op_type for node in model.graph)
