import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from edgesdk.bundle.onnx_reader import read_onnx
from edgesdk.bundle.protobuf import Message

onnx = pytest.importorskip("onnx")

integers, floats = st.integers(-(2**63), 2**63 - 1), st.floats(width=32, allow_nan=False)
attributes = integers | floats | st.text() | st.lists(integers, min_size=1) | st.lists(floats, min_size=1)
tensors = arrays(st.sampled_from(["f4", "f2", "u1", "i1", "i4", "i8", "?"]), array_shapes(min_dims=0, min_side=0))


@given(tensors, st.booleans(), st.dictionaries(st.sampled_from(["a", "b", "c"]), attributes), st.text(min_size=1))
def test_it_reads_what_onnx_writes(values, is_raw, options, name):
    kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = onnx.helper.make_tensor(name, kind, values.shape, values.tobytes() if is_raw else values, is_raw)
    node = onnx.helper.make_node("Odd", ["x", "", name], ["y"], name, **options)
    graph = onnx.helper.make_graph([node], "graph", [], [onnx.helper.make_empty_tensor_value_info("y")], [tensor])
    read = read_onnx(onnx.helper.make_model(graph).SerializeToString())
    assert (read.nodes, read.outputs) == ([("Odd", name, ["x", "", name], ["y"], options)], ["y"])
    np.testing.assert_array_equal(read.constants[name], values, strict=True)


@given(st.binary())
def test_any_bytes_are_read_within_their_length_or_refused(content):
    with contextlib.suppress(ValueError):
        message = Message(content)
        assert all(span.stop <= len(content) for field in range(32) for span in message.spans(field))
