"""A damaged program is refused, or stays within its buffers. The sanitizers watch in tests/native/test_builds.py."""

import contextlib
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesdk import _network
from edgesdk.runtimes.native.steps import RECORD, Kind
from tests.network.graphs import LEVELS, Builder, compiled

WORDS = RECORD.itemsize // 8


@functools.cache
def program_of_every_kind(level):
    graph = Builder((1, 3, 28, 28), np.uint8)
    stem = graph.conv(graph.input, 32, (3, 3))
    small = graph.add("MaxPool", graph.conv(stem, 9, (3, 3), strides=[2, 2]), kernel_shape=[3, 3])
    mixed = graph.add("Add", graph.conv(graph.conv(small, 9, (3, 3), group=9), 9, (2, 2), pads=[1, 1, 0, 0]), small)
    means = graph.add("Softmax", graph.add("ReduceMean", graph.input, axes=[2]))
    with compiled(graph.model(mixed, means, graph.conv(stem, 20, (3, 3))), graph.tensor, level) as network:
        assert set(np.frombuffer(network.program.layout.steps, RECORD)["kind"]) == set(Kind)
        return network.program


@settings(max_examples=1500)
@given(st.sampled_from(LEVELS), st.data())
def test_a_changed_record_touches_nothing_outside_the_arena(level, data):
    program = program_of_every_kind(level)
    records = np.frombuffer(program.layout.steps, np.int64).reshape(-1, WORDS)
    record = records[data.draw(st.integers(0, len(records) - 1))].copy()
    for word in data.draw(st.lists(st.integers(0, WORDS - 1), min_size=1, max_size=2)):
        near = st.integers(-2, 2).map(lambda change, old=int(record[word]): (old + change) % 2**63)
        record[word] = data.draw(near | st.sampled_from([-(2**63), -1, 0, 1, 2, 7, 100, 2**31, 2**63 - 1]))
    size, constants = program.layout.arena_size, program.constants.copy()
    fenced = np.full(3 * size, 7, np.float32)
    with contextlib.suppress(ValueError):
        _network.run(_network.new_job(record.tobytes(), fenced[size:-size], constants, level, 2), _network.new_crew(1))
    assert (fenced.reshape(3, -1)[::2] == 7).all()
    assert np.array_equal(constants, program.constants)


def test_short_buffers_and_odd_arguments_are_refused():
    level = LEVELS[-1]
    program = program_of_every_kind(level)
    steps, arena, constants = program.layout.steps, np.zeros(program.layout.arena_size, np.float32), program.constants
    for arguments in [
        (steps, arena[:-32], constants, level, 1),
        (steps, arena, constants[:-32], level, 1),
        (steps[:-8], arena, constants, level, 1),
        (b"", arena, constants, level, 1),
        (steps, arena, constants, "abacus", 1),
        (steps, arena, constants, level, 0),
        (steps, arena, constants, level, 65),
    ]:
        with pytest.raises(ValueError, match=r"does not fit|a job takes"):
            _network.new_job(*arguments)
