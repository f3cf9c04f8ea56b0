"""Small untrained detectors with the outputs of other families. They prove edgesdk's logic, and not those projects."""

import torch
from torch import nn

from tests.converters.support import enliven


def block(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.SiLU())


class Backbone(nn.Sequential):
    """To stride 8."""

    def __init__(self, width=16):
        super().__init__(block(3, width, 2), block(width, width, 2), block(width, width, 2))


class GridHead(nn.Module):
    """Anchor-free, with a column for each cell."""

    def __init__(self, classes=3, width=16):
        super().__init__()
        self.boxes, self.scores = (nn.Sequential(block(width, width), nn.Conv2d(width, n, 1)) for n in (64, classes))
        nn.init.normal_(self.scores[1].weight)
        self.scores[1].weight.data -= self.scores[1].weight.data.mean(1, keepdim=True)

    def forward(self, features):
        rows, columns = features.shape[2:]
        cells = torch.stack(torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy")).flatten(1) + 0.5
        bins = self.boxes(features).view(-1, 4, 16, rows * columns).softmax(2)
        before, after = (bins * torch.arange(16.0)[:, None]).sum(2).chunk(2, 1)
        boxes = torch.cat([cells + (after - before) / 2, before + after], 1) * 8
        return torch.cat([boxes, self.scores(features).flatten(2).sigmoid()], 1)


class WithHeads(nn.Module):
    """`arrange` takes the answer of each head, and gives the model's."""

    def __init__(self, arrange, heads=1):
        super().__init__()
        self.backbone, self.heads, self.arrange = Backbone(), nn.ModuleList(GridHead() for _ in range(heads)), arrange

    def forward(self, image):
        features = self.backbone(image)
        return self.arrange(*(head(features) for head in self.heads))


class Yolox(nn.Module):
    def __init__(self, decodes):
        super().__init__()
        self.backbone, self.for_boxes, self.for_classes = Backbone(), block(16, 16), block(16, 16)
        self.boxes, self.objectness, self.classes = (nn.Conv2d(16, count, 1) for count in (4, 1, 3))
        self.objectness.bias.data[:], self.decodes = 0.5, decodes

    def forward(self, image):
        features = self.backbone(image if self.training else image / 255)
        own, classes = self.for_boxes(features), self.classes(self.for_classes(features))
        raw = torch.cat([self.boxes(own), self.objectness(own).sigmoid(), classes.sigmoid()], 1)
        rows = raw.flatten(2).permute(0, 2, 1)
        if not self.decodes:
            return rows
        cells = torch.stack(torch.meshgrid(torch.arange(raw.shape[3]), torch.arange(raw.shape[2]), indexing="xy"), -1)
        return torch.cat([(rows[..., :2] + cells.view(1, -1, 2)) * 8, rows[..., 2:4].exp() * 8, rows[..., 4:]], -1)


def made(kind, *arguments):
    torch.manual_seed(0)
    return enliven(kind(*arguments))
