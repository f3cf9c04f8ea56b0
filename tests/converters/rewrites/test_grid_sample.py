import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

onnx = pytest.importorskip("onnx")

from edgesdk.converters.graph.models import parse  # noqa: E402
from edgesdk.converters.graph.running import Reference  # noqa: E402
from edgesdk.converters.rewrites.grid_sample import as_gathers  # noqa: E402


def sampler(shape, attributes):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        graph (float[{shape[0]},9,5,2] grid) => (float[{shape[0]},{shape[1]},9,5] y) {{
            sampled = GridSample<{attributes}>(maps, grid)
            y = Identity(sampled)
        }}""")
    maps = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(maps, "maps"))
    return parse(model)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(1, 5)] * 4), st.sampled_from(["zeros", "border"]), st.integers(0, 1))
def test_gathers_give_what_grid_sample_does_inside_on_the_edge_and_outside(shape, padding, aligned):
    model = sampler(shape, f'padding_mode = "{padding}", align_corners = {aligned}')
    grid = np.random.default_rng(1).uniform(-2, 2, (shape[0], 9, 5, 2)).astype(np.float32)
    grid[:, 0, :, 0] = grid[:, 1, :, 1] = [-50, -1, 0, 1, 50]
    gathers = as_gathers(model)
    assert "GridSample" not in {node.op_type for node in gathers.graph}
    np.testing.assert_allclose(Reference(gathers)(grid)["y"], Reference(model)(grid)["y"], atol=1e-5)


@pytest.mark.parametrize("attributes", ['mode = "nearest"', 'padding_mode = "reflection"'])
def test_other_kinds_of_sampling_stay(attributes):
    assert as_gathers(sampler((1, 2, 3, 3), attributes)) is None
