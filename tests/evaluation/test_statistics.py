from math import isnan, nan

import numpy as np
import pytest
from scipy import stats

from nasoseg.evaluation.statistics import contrast, estimates, holm


def test_an_interval_is_scipys_percentile_bootstrap():
    values = np.random.default_rng(1).beta(5, 2, 30)
    (found,) = estimates(values[:, None], range(30))
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=2).confidence_interval
    assert (found.low, found.high) == pytest.approx(expected, abs=0.003)
    assert (found.count, found.mean, found.deviation) == pytest.approx((30, values.mean(), stats.tstd(values)))


def test_copies_of_a_patient_do_not_narrow_the_interval():
    values = np.random.default_rng(1).random((10, 1))
    (once,), (copied,) = estimates(values, range(10)), estimates(values.repeat(4, 0), np.arange(10).repeat(4))
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high)) and copied.count == 40


def test_undefined_scores_are_left_out():
    some, lone, none = estimates(np.array([[1, 5, nan], [nan, nan, nan], [3, nan, nan]]), range(3))
    assert (some.count, some.mean, some.low, some.high) == (2, 2, 1, 3)
    assert lone.mean == 5 and isnan(lone.deviation) and isnan(lone.low)
    assert none.count == 0 and isnan(none.mean)


def test_p_values_are_those_of_counting():
    # Six gains of six: 2 of the 2⁶ patterns of signs. Apart altogether: 2 of the 924 ways to choose 6 of 12.
    apart = contrast([7, 9, 11, 13, 15, 17], [1, 2, 3, 4, 5, 6], range(6))
    assert (apart.wilcoxon_p, apart.mann_whitney_p, apart.difference.mean) == pytest.approx((2 / 64, 2 / 924, 8.5))
    # Only pairing sees a small, steady gain.
    steady = contrast([10.1, 20.2, 30.3, 40.4, 50.5, 60.6], [10, 20, 30, 40, 50, 60], range(6))
    assert steady.wilcoxon_p == pytest.approx(2 / 64) and steady.mann_whitney_p > 0.5


def test_a_patient_counts_once_and_a_draw_not_at_all():
    found = contrast([1, 3, 3, 4, 9], [0, 0, 0, 0, 9], [7, 7, 8, 9, 4])
    assert (found.difference.count, found.difference.mean, found.wilcoxon_p) == pytest.approx((4, 9 / 4, 2 / 8))


def test_equal_methods_do_not_differ_and_no_cases_are_no_test():
    same = contrast([0] * 20, [0] * 20, range(20))
    assert same.wilcoxon_p == same.mann_whitney_p == 1
    assert isnan(contrast([], [], []).wilcoxon_p) and isnan(contrast([1], [0], [0]).mann_whitney_p)


def test_holm_steps_down():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, nan, 0.7]) == pytest.approx([1, nan, 1], nan_ok=True)
    assert holm([nan, 0.02]) == pytest.approx([nan, 0.02], nan_ok=True) and holm([]) == []
