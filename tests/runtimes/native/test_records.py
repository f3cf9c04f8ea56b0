"""A damaged program is refused, or stays within its buffers. The sanitizers watch in tests/csrc/test_builds.py."""

import functools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesdk import _engine
from edgesdk.runtimes.native.steps import ACTIVATIONS, ARENA, CONSTANTS, OPERATIONS, RECORD, Kind
from tests.runtimes.native.graphs import ISAS, Builder, compiled
from tests.runtimes.native.test_int8 import conv, quantised
from tests.support import ROOT

WORDS = RECORD.itemsize // 8
# What the arena holds, since some steps read it as indices or coordinates.
AWKWARD = np.float32([0, 0.99, -1, 1, np.nan, 11.9, 12, -12, -13, np.inf, -np.inf, 1e9, -3e38, 2**31, -1.05, 1.05, 7])


@functools.cache
def program_of_every_kind(isa):
    graph = Builder((1, 3, 28, 28), np.uint8)
    stem = graph.conv(graph.input, 32, (3, 3))
    small = graph.add("MaxPool", graph.conv(stem, 9, (3, 3), strides=[2, 2]), kernel_shape=[3, 3])
    mixed = graph.add("Add", graph.conv(graph.conv(small, 9, (3, 3), group=9), 9, (2, 2), pads=[1, 1, 0, 0]), small)
    means = graph.add("Softmax", graph.add("ReduceMean", graph.input, axes=[2]))
    packed = quantised(graph, graph.conv(stem, 12))
    pooled = graph.add("MaxPool", packed, kernel_shape=[3, 3], pads=[1] * 4)
    inner = quantised(graph, graph.activate(conv(graph, pooled, 12, (3, 3)), "SiLU"))
    integer = conv(graph, quantised(graph, graph.add("Add", inner, packed)), 5)
    wide = graph.conv(graph.conv(small, 128), 130)
    largest, _ = graph.add("TopK", small, [2], outputs=2)
    samples = graph.add("GridSample", small, largest)
    model = graph.model(mixed, means, integer, wide, samples, graph.conv(stem, 20, (3, 3)))
    with compiled(model, graph.tensor, isa) as network:
        assert set(np.frombuffer(network.program.steps, RECORD)["kind"]) == set(Kind)
        return network.program


@settings(max_examples=1500)
@given(st.sampled_from(ISAS), st.data())
def test_a_changed_record_touches_nothing_outside_the_arena(outcomes, isa, data):
    program = program_of_every_kind(isa)
    records = np.frombuffer(program.steps, np.int64).reshape(-1, WORDS)
    record = records[data.draw(st.integers(0, len(records) - 1))].copy()
    for word in data.draw(st.lists(st.integers(0, WORDS - 1), min_size=1, max_size=2)):
        near = st.integers(-2, 2).map(lambda change, old=int(record[word]): (old + change) % 2**63)
        record[word] = data.draw(near | st.sampled_from([-(2**63), -1, 0, 1, 2, 7, 100, 2**31, 2**63 - 1]))
    size, constants = program.arena_size, program.constants.copy()
    fenced = np.full(3 * size, 7, np.float32)
    fenced[size:-size] = np.resize(np.roll(AWKWARD, data.draw(st.integers(0, len(AWKWARD)))), size)
    with outcomes.of_call():
        _engine.run(_engine.new_job(record.tobytes(), fenced[size:-size], constants, isa, 2), _engine.new_pool(1))
    assert (fenced.reshape(3, -1)[::2] == 7).all()
    assert constants.tobytes() == program.constants.tobytes()


def test_short_buffers_and_odd_arguments_are_refused():
    isa = ISAS[-1]
    program = program_of_every_kind(isa)
    steps, arena, constants = program.steps, np.zeros(program.arena_size, np.float32), program.constants
    for arguments in [
        (steps, arena[:-32], constants, isa, 1),
        (steps, arena, constants[:-32], isa, 1),
        (steps[:-8], arena, constants, isa, 1),
        (b"", arena, constants, isa, 1),
        (steps, arena, constants, "abacus", 1),
        (steps, arena, constants, isa, 0),
        (steps, arena, constants, isa, 65),
    ]:
        with pytest.raises(ValueError, match=r"outside its buffer|a job takes"):
            _engine.new_job(*arguments)


@pytest.mark.skipif(not (ROOT / "edgesdk").exists(), reason="needs the source")
def test_python_numbers_steps_as_the_c_does():
    header = (ROOT / "edgesdk" / "csrc" / "engine" / "step.h").read_text()
    enums = (re.findall(r"EDGE_(\w+)", names) for names in re.findall(r"enum \{(.*?)\}", header, re.DOTALL))
    kinds, operations, activations, spaces = ({name: at for at, name in enumerate(each)} for each in enums if each)
    assert kinds == {kind.name: kind.value for kind in Kind}
    assert operations == {"COPY": 0} | {name.upper(): number for name, number in OPERATIONS.items()}
    assert activations == {re.sub(r"(?<=.)(?=[A-Z])", "_", name).upper(): at for name, at in ACTIVATIONS.items()}
    assert spaces == {"ABSENT": 0, "ARENA": ARENA, "CONSTANTS": CONSTANTS}
