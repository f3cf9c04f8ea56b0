"""A head's outputs as numbers whose squared difference is the harm to its detections.

Selection asks how much each channel moves these numbers, and distillation brings them back to the source's.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from edgesdk.converters.pruning.network import Outputs
from edgesdk.heads.anchor_based import FIRST_CLASS, OBJECTNESS
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.base import Head
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.rows import BOXES, SCORES, Rows
from edgesdk.heads.segmenting import PROTOTYPES

# Differences between scores far under this one count for little.
_FAINT = 0.01
# Against a score, the weight of a box's edge that moves by the whole size of the box.
_BOX_WEIGHT = 3.0
_MASKED_CELLS = 8


def answers(head: Head, outputs: Outputs, source: Outputs) -> Tensor:
    """One row for each frame. A box counts as much as the source's score for it."""
    if isinstance(head, Rows):
        parts = list(_of_rows(head, outputs, source))
    else:
        assert isinstance(head, GridHead)
        parts = [part for level in head.levels for part in _of_level(head, level, outputs, source)]
        if head.finds == "masks":
            parts.append(_of_masks(head, outputs, source))
    return torch.cat([part.flatten(1) for part in parts], 1)


def _stretched(scores: Tensor) -> Tensor:
    """An error counts for more near 0 and 1, as in cross-entropy."""
    return torch.sqrt(scores + _FAINT) - torch.sqrt(1 + _FAINT - scores)


def _cells(level: Level, output: Tensor) -> Tensor:
    """Frames x anchors x values x positions."""
    return torch.unflatten(output.flatten(2), 1, (len(level.anchors) or 1, -1))


def _presence(head: GridHead, level: Level, outputs: Outputs) -> Tensor:
    """The score that no class of a cell exceeds."""
    return (
        _cells(level, outputs[level.scores])[:, :, head.score_logits.start : head.score_logits.stop]
        .amax(2, keepdim=True)
        .sigmoid()
    )


def _of_level(head: GridHead, level: Level, outputs: Outputs, source: Outputs) -> Iterator[Tensor]:
    weight, cells = _presence(head, level, source).sqrt(), _cells(level, outputs[level.scores])
    if isinstance(head, AnchorFree):
        yield _stretched(cells.sigmoid())
        sizes = (
            _distances(head, _cells(level, source[level.boxes])).abs().unflatten(2, (2, 2)).sum(2).repeat(1, 1, 2, 1)
        )
        yield _BOX_WEIGHT * weight * _distances(head, _cells(level, outputs[level.boxes])) / (sizes + 1)
        if head.finds == "oriented boxes":
            yield weight * _cells(level, outputs[level.extras])
        return
    classes = _cells(level, outputs[level.classes]) if level.classes else cells[:, :, FIRST_CLASS:]
    yield _stretched(cells[:, :, OBJECTNESS:FIRST_CLASS].sigmoid() * classes.sigmoid())
    boxes = cells[:, :, :OBJECTNESS]
    yield weight * (_BOX_WEIGHT * boxes.sigmoid() if level.anchors else boxes)


def _distances(head: GridHead, boxes: Tensor) -> Tensor:
    """From each cell to the four sides of its box."""
    if head.bins == 1:
        return boxes
    steps = torch.arange(head.bins, device=boxes.device)[:, None]
    return torch.sum(boxes.unflatten(2, (4, head.bins)).softmax(3) * steps, 3)


def _of_masks(head: GridHead, outputs: Outputs, source: Outputs) -> Tensor:
    """The masks of the source's best cells."""
    presence = torch.cat([_presence(head, level, source).flatten(1) for level in head.levels], 1)
    scores, best = presence.topk(min(_MASKED_CELLS, presence.shape[1]))

    def masks(of: Outputs) -> Tensor:
        every = torch.cat([_cells(level, of[level.extras]).transpose(2, 3).flatten(1, 2) for level in head.levels], 1)
        return (every.take_along_dim(best[..., None], 1) @ of[PROTOTYPES].flatten(2)).sigmoid()

    return masks(outputs) * (4 * scores[..., None] / (masks(source).sum(2, keepdim=True) + 16)).sqrt()


def _of_rows(head: Rows, outputs: Outputs, source: Outputs) -> Iterator[Tensor]:
    own, wanted = (each[SCORES].sigmoid() if head.logits else each[SCORES].clamp(0, 1) for each in (outputs, source))
    yield _stretched(own)
    sizes = (source[BOXES][..., 2:] - source[BOXES][..., :2]).abs().repeat(1, 1, 2)
    yield _BOX_WEIGHT * wanted.amax(2, keepdim=True).sqrt() * outputs[BOXES] / (sizes + 8)
