"""A small network laid out like a YOLOv7 fork, with implicit layers in its head."""

import torch
from torch import nn
from utils.general import non_max_suppression
from utils.plots import plot_boxes


class IDetect(nn.Module):
    export = False

    def __init__(self, classes, width, strides):
        super().__init__()
        self.strides, self.columns = strides, 5 + classes
        self.register_buffer("anchors", torch.tensor([[[1.3 * s, 2.1 * s], [3.7 * s, 1.9 * s]] for s in strides]))
        self.convs = nn.ModuleList(nn.Conv2d(width, 2 * self.columns, 1) for _ in strides)
        self.before = nn.Parameter(torch.randn(len(strides), 1, width, 1, 1) / 10)
        self.after = nn.Parameter(1 + torch.randn(len(strides), 1, 2 * self.columns, 1, 1) / 10)

    def forward(self, maps):
        raw, decoded = [], []
        for level, features in enumerate(maps):
            height, width = features.shape[2:]
            logits = self.convs[level](features + self.before[level]) * self.after[level]
            raw.append(logits.view(-1, 2, self.columns, height, width).permute(0, 1, 3, 4, 2))
            values = raw[-1].sigmoid()
            cells = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1)
            centres = (2 * values[..., :2] - 0.5 + cells) * self.strides[level]
            sizes = (2 * values[..., 2:4]) ** 2 * self.anchors[level].view(2, 1, 1, 2)
            decoded.append(torch.cat([centres, sizes, values[..., 4:]], -1).view(1, -1, self.columns))
        return raw if self.export else (torch.cat(decoded, 1), raw)


class Model(nn.Module):
    def __init__(self, names, strides=(8, 16, 32), width=8):
        super().__init__()
        self.names, self.stride = names, torch.tensor(strides, dtype=torch.float32)
        stages = [
            nn.Sequential(nn.Conv2d(width if stage else 3, width, 3, 2, 1), nn.BatchNorm2d(width), nn.SiLU())
            for stage in range(max(strides).bit_length() - 1)
        ]
        self.model = nn.Sequential(*stages, IDetect(len(names), width, strides))

    def forward(self, image):
        maps = {}
        for depth, stage in enumerate(self.model[:-1]):
            maps[2 << depth] = image = stage(image)
        return self.model[-1]([maps[stride] for stride in self.model[-1].strides])

    def show(self, image):
        return plot_boxes(non_max_suppression(self(image)[0]))
