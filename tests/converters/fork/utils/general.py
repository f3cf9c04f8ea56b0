import torch
from torchvision.ops import batched_nms, box_convert


def non_max_suppression(predictions, conf=0.25, iou=0.45):
    """With one class, scores by objectness alone, as YOLOv7 does."""
    results = []
    for rows in predictions:
        scores, labels = (rows[:, 4:5] * (rows[:, 5:] if rows.shape[1] > 6 else 1)).max(1)
        found = torch.column_stack([box_convert(rows[:, :4], "cxcywh", "xyxy"), scores, labels])[scores > conf]
        results.append(found[batched_nms(found[:, :4], found[:, 4], found[:, 5], iou)[:300]])
    return results
