"""The order in which the time is spent, with a pruner that only counts it."""

import pytest

pytest.importorskip("torch")

from edgesdk.converters.pruning import descent
from edgesdk.converters.pruning.pruner import Candidate


class Counting:
    whole, processor, now = Candidate(None, None, {}), "CPU", 0

    def narrowed(self, wide, share):
        self.now += 20
        return wide._replace(gain=wide.gain / share, rounds=1)

    def refitted(self, candidate):
        self.now += 20
        return candidate._replace(rounds=candidate.rounds + 1)

    def distilled(self, candidate, seconds):
        self.now += seconds
        return candidate._replace(rounds=0, distilled=candidate.distilled + seconds)


def narrowest(monkeypatch, holds, seconds=900):
    pruner = Counting()
    monkeypatch.setattr(descent, "monotonic", lambda: pruner.now)
    held = descent.Descent(pruner, holds, seconds).run()
    assert pruner.now <= seconds
    return held[-1]


def test_the_last_network_that_held_gets_all_its_rounds_though_distilling_takes_the_rest(monkeypatch):
    found = narrowest(monkeypatch, lambda each: each.gain < 2.5)
    assert (found.gain, found.rounds, found.distilled) == (pytest.approx(2.3), 6, 0)


def test_refitting_and_then_distilling_each_reach_further(monkeypatch):
    found = narrowest(monkeypatch, lambda each: each.gain < (3.5 if each.distilled else 3 if each.rounds > 2 else 2.5))
    assert found.gain == pytest.approx(2.8 * 1.15)
    assert found.distilled
