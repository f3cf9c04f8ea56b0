"""FLOPs and parameters, against counts by hand."""

import io

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("onnx")
nn = torch.nn

from edgesdk.converters.graph.cost import count_cost  # noqa: E402
from edgesdk.converters.graph.models import parse, simplify  # noqa: E402


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("module", "multiply_adds", "parameters"),
    [
        (nn.Conv2d(8, 16, 3, 2, 1), 16 * 5 * 3 * 8 * 9, 16 * 8 * 9 + 16),
        (nn.Conv2d(8, 16, 3, 1, 1, groups=4, bias=False), 16 * 10 * 6 * 2 * 9, 16 * 2 * 9),
        (nn.Conv2d(8, 8, 7, 1, 3, groups=8, bias=False), 8 * 10 * 6 * 49, 8 * 49),
        (nn.ConvTranspose2d(8, 4, 2, 2, groups=2, bias=False), 8 * 10 * 6 * 2 * 4, 8 * 2 * 4),
        (nn.Linear(6, 5), 8 * 10 * 6 * 5, 6 * 5 + 5),
        (nn.Sequential(nn.Flatten(), nn.Linear(480, 3)), 480 * 3, 480 * 3 + 3),
        (Function(lambda x: x @ x.transpose(2, 3)), 8 * 10 * 10 * 6, 0),
        (Function(lambda x: torch.einsum("...hw,...gw->...hg", x, x)), 8 * 10 * 10 * 6, 0),
        (Function(lambda x: x * torch.arange(8.0).view(8, 1, 1) + torch.arange(60.0).view(10, 6)), 0, 8),
    ],
)
def test_hand_counts(module, multiply_adds, parameters):
    torch.onnx.export(module, (torch.zeros(1, 8, 10, 6),), file := io.BytesIO(), dynamo=False, opset_version=17)
    cost = count_cost(simplify(parse(file.getvalue())))
    assert (cost.flops, cost.parameters) == (2 * multiply_adds, parameters)
