"""The raw head of NanoDet and PicoDet, on a model whose every box is known."""

import numpy as np
import pytest

import edgesdk
from edgesdk import ConversionError, Detector

torch = pytest.importorskip("torch")


class RawHead(torch.nn.Module):
    """Only the last cell of stride 64 scores. Its sides lie 1, 1, 0 and 0 strides away."""

    def __init__(self, joined=False):
        super().__init__()
        self.joined, self.layer = joined, torch.nn.Conv2d(3, 1, 1)

    def forward(self, image):
        scores, sides = [torch.full((1, cells, 2), -9.0) for cells in (9, 4)], []
        scores[1][0, 3, 1] = 2
        nearly_zero = self.layer(image).mean() * 1e-6
        for level in scores:
            sides.append(30 * torch.eye(8)[[1, 1, 0, 0]].reshape(1, 1, 32).expand(1, level.shape[1], 32) + nearly_zero)
        scores = [(level + nearly_zero).sigmoid() for level in scores]
        return torch.cat([torch.cat(scores, 1), torch.cat(sides, 1)], 2) if self.joined else (*scores, *sides)


def test_a_level_that_does_not_divide_the_input(tmp_path):
    edgesdk.convert(RawHead(), tmp_path / "m.edge", imgsz=96, names="_,pit", family="picodet")
    with Detector(tmp_path / "m.edge") as detector:
        found = detector.predict(np.random.default_rng(0).integers(0, 255, (96, 192, 3), np.uint8))
    assert found.class_name.tolist() == ["pit"]
    np.testing.assert_allclose(found.xyxy, [[64, 32, 192, 96]], atol=0.01)


@pytest.mark.parametrize("options", [{"family": "nanodet"}, {"resize": "stretch"}])
def test_one_output_for_all_levels_is_refused_with_what_is_needed(tmp_path, options):
    with pytest.raises(ConversionError, match=r"[Aa]dd (the decoding|that) to the model"):
        edgesdk.convert(RawHead(joined=True), tmp_path / "m.edge", imgsz=96, names="a,b", **options)
