"""Pruning and INT8 share one budget."""

import numpy as np
import pytest

from edgesdk.bundle.findings import Pruning, PruningGate
from edgesdk.converters.int8.gate import judge
from edgesdk.evaluation.curves import Scored
from tests.converters.int8.test_gate import PITS, SCORES, labelled_set, results


def missing(count):
    """A model that misses this many of the 3000 boxes."""
    found = results(PITS, np.where(np.arange(PITS.size).reshape(PITS.shape) < count, 0.1, SCORES))
    return Scored(found, found, labelled_set(PITS), 0.25)


@pytest.mark.parametrize(
    ("source", "pruned", "int8", "is_current", "passes"),
    [(0, 20, 28, True, True), (0, 20, 40, True, False), (20, 0, 40, True, True), (20, 0, 40, False, False)],
)
def test_int8_gets_what_pruning_left(source, pruned, int8, is_current, passes):
    counts = {"flops": (2, 1), "cpu_flops": (2, 1), "learning_frames": 1, "choosing_frames": 1, "attempts": 1}
    gates = [PruningGate("fp32", judge(missing(source), missing(pruned), 0.01, 0), [])]
    pruning = Pruning(**counts, distilled_seconds=0, gates=gates, is_current=is_current)
    failures = judge(missing(pruned), missing(int8), 0.01, 0, pruning).failures
    assert (not failures) == passes
    assert all("by more than 0.01 together with pruning" in failure for failure in failures)
