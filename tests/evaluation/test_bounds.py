import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk.evaluation.bounds import more_trials, most_errors, proves, rises_clearly, upper_bound


@given(st.integers(1, 5000), st.floats(0, 0.99))
def test_the_bound_is_clopper_and_pearsons(total, share):
    beta, errors = pytest.importorskip("scipy.stats").beta, int(share * total)
    assert upper_bound(errors, total) == pytest.approx(beta.ppf(0.95, errors + 1, total - errors), abs=1e-8)


def test_the_sample_sizes_of_the_textbooks():
    assert [more_trials(errors, errors, 0.05) + errors for errors in (0, 1, 2)] == [59, 93, 124]
    assert [most_errors(total, 0.01) for total in (0, 298, 299, 473)] == [-1, -1, 0, 1]
    assert (more_trials(0, 10**6, 0), more_trials(0, 59, 0.05), upper_bound(0, 0)) == (None, 0, 1)


@given(st.integers(0, 30), st.integers(0, 300), st.floats(0.001, 0.9))
def test_so_many_more_are_just_enough(errors, right, limit):
    more = more_trials(errors, errors + right, limit)
    assert proves(errors, errors + right + more, limit)
    assert not more or not proves(errors, errors + right + more - 1, limit)


def test_a_rise_must_be_beyond_chance_and_beyond_the_allowance():
    assert rises_clearly([0] * 9, [1] * 3 + [0] * 6, allowed=0)
    assert not rises_clearly([0] * 9, [1] * 3 + [0] * 6, allowed=3)
    assert not rises_clearly([0] * 5 + [1] * 4, [1] * 5 + [0] * 4, allowed=0)
