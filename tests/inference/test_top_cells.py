"""The nodes that pick the top cells, run by ONNX Runtime on random heads, against decoding every cell."""

import numpy as np
import pytest

from edgesdk import InferenceError
from edgesdk.bundle.manifest import Graph, Tensor
from edgesdk.heads.rules import Rules
from edgesdk.inference import network
from edgesdk.inference.top_cells import TopCells
from edgesdk.runtimes.base import LazyOutputs

pytest.importorskip("onnx")

from edgesdk.converters.graph.models import serialize
from edgesdk.converters.heads.tails import MOST_TOP_CELLS, top_cells_tail
from tests.heads.random_heads import HEADS, HEIGHT, WIDTH, bare_head, random_outputs, run_model


def shortlisted(head, dense):
    extras, fetches = run_model(serialize(bare_head(dense)) + top_cells_tail(head, (WIDTH, HEIGHT)), dense), []
    tensors = tuple(Tensor(name, values.shape) for name, values in dense.items())
    return LazyOutputs(Graph("detector", "fp32", None, tensors), extras, lambda: fetches.append(1) or dense), fetches


def decode(outputs, head, rules, thresholds):
    return network.decode(outputs, head, (WIDTH, HEIGHT), rules, thresholds)


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
@pytest.mark.parametrize("rules", [Rules(), Rules(multi_label=True), Rules(objectness_only=True)])
def test_candidates_are_those_of_the_dense_outputs_at_any_threshold(head, rules):
    dense, paths = random_outputs(head), set()
    for lowest in (0, 1e-4, 0.02, 0.25, 0.6, 0.9, 1):
        thresholds = np.linspace(lowest, (1 + lowest) / 2, head.num_classes, dtype=np.float32)
        outputs, fetches = shortlisted(head, dense)
        candidates = decode(outputs, head, rules, thresholds)
        assert candidates.tobytes() == decode(dense, head, rules, thresholds).tobytes()
        paths.add((bool(fetches), len(candidates) > 0))
    assert paths == {(True, True), (False, True), (False, False)}
    assert TopCells.of(outputs.extras).are_best_of(outputs, head)


@pytest.mark.parametrize("count", [MOST_TOP_CELLS - 16, MOST_TOP_CELLS, MOST_TOP_CELLS + 1])
def test_no_cell_is_lost_around_the_length_of_the_list_even_if_all_tie(count):
    head = HEADS["distributions"]
    dense = random_outputs(head)
    for level in head.levels:
        dense[level.scores][...] = -9
    dense["scores8"][0, 1].reshape(-1)[-count:] = 3
    outputs, fetches = shortlisted(head, dense)
    assert len(decode(outputs, head, Rules(), np.full(3, 0.25, np.float32))) == count
    assert bool(fetches) == (count >= MOST_TOP_CELLS)


def test_no_cell_is_lost_if_one_group_is_full():
    head = HEADS["distributions"]
    dense = random_outputs(head)
    groups, length = shortlisted(head, dense)[0].extras["shortlist/logits"].shape
    for level in head.levels:
        dense[level.scores][...] = -9
    dense["scores8"][0, 1].reshape(-1)[: groups * (length + 1) : groups] = 3
    assert groups > 1
    assert len(decode(shortlisted(head, dense)[0], head, Rules(), np.full(3, 0.25, np.float32))) == length + 1


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_a_fault_in_any_output_raises_though_no_cell_passes(head, fault):
    for name in random_outputs(head).keys() - {"prototypes"}:  # those are read only for a detection
        dense = random_outputs(head)
        dense[name][0, 0, 1, 2] = fault
        with pytest.raises(InferenceError, match=f"'{name}' holds NaN"):
            decode(shortlisted(head, dense)[0], head, Rules(), np.ones(head.num_classes, np.float32))
