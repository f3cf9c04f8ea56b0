"""Each kind of head with a column taken out gives the other columns' boxes and masks."""

import numpy as np
import pytest

import edgesdk
from edgesdk import Detector
from edgesdk.evaluation.agreement import decode_cells
from edgesdk.images import list_images
from tests.support import shared

torch = pytest.importorskip("torch")

from tests.converters.importers.stand_ins import Yolox, made  # noqa: E402
from tests.converters.support import enliven, strip_frames  # noqa: E402


class AnchorBased(torch.nn.Module):
    """Two anchors at stride 8, with three classes."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Conv2d(3, 16, 8, 8)

    def forward(self, image):
        shares = self.head(image).unflatten(1, (2, 8)).permute(0, 1, 3, 4, 2).sigmoid()
        cells = torch.stack(torch.meshgrid(*map(torch.arange, shares.shape[3:1:-1]), indexing="xy"), -1)
        sizes = (2 * shares[..., 2:4]) ** 2 * torch.tensor([[10.0, 20], [30, 15]]).view(2, 1, 1, 2)
        return torch.cat([(2 * shares[..., :2] - 0.5 + cells) * 8, sizes, shares[..., 4:]], -1).flatten(1, 3)


def cells_of(bundle, file):
    with Detector(bundle) as detector:
        return decode_cells(detector.raw_outputs(file), detector.bundle.manifest.head, detector.rules)


@pytest.mark.parametrize("family", ["yolox", "yolov7"])
def test_heads_with_objectness(tmp_path, family):
    model = made(Yolox, True) if family == "yolox" else enliven(AnchorBased())
    frame, cells = strip_frames(tmp_path, (64, 64), 1)[0], []
    for names in ("a,b,c", "_,b,_"):
        edgesdk.convert(model, tmp_path / "m.edge", imgsz=64, names=names, family=family)
        cells.append(cells_of(tmp_path / "m.edge", frame))
    # One class that is left over is not scored as a one-class YOLOv7 is.
    np.testing.assert_allclose(cells[1].scores, cells[0].scores[:, 1:2], atol=1e-5)
    np.testing.assert_allclose(cells[1].boxes, cells[0].boxes, atol=1e-3)


@pytest.mark.slow
def test_a_real_model_with_masks(tmp_path):
    ultralytics = pytest.importorskip("ultralytics")
    peer = ultralytics.YOLO(shared("models/yolo11n-seg-magnetic-tile.pt"))
    names = list(peer.names.values())
    files = list_images(shared("magnetic-tile/images/val"))[::6]
    report = edgesdk.convert(peer.model, tmp_path / "m.edge", imgsz=256, names=["_", *names[1:]])
    assert report.manifest.head.finds == "masks"
    with Detector(tmp_path / "m.edge") as detector:
        found = [one for file in files for one in detector.predict(file)]
    assert found
    assert all(one.class_name == names[one.class_id + 1] for one in found)
