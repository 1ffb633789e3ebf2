"""Means with their intervals, and tests between two methods. The unit is the patient, not the study."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

import numpy as np
from numpy.typing import ArrayLike

from nasoseg.grid import Array

RESAMPLES = 10_000
SIGNIFICANCE = 0.05

_RESAMPLES_AT_ONCE = 500
_Z_95 = 1.959964


@dataclass(frozen=True)
class Estimate:
    """Over `count` cases. `low` and `high` bound the mean's 95% percentile interval, from resampling patients."""

    count: int
    mean: float
    deviation: float
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """Two-sided and not corrected. `difference` is the first method's score less the second's, by patient."""

    difference: Estimate
    mann_whitney_p: float
    wilcoxon_p: float


def estimates(values: Array, patients: ArrayLike, weights: Array | float = 1.0) -> list[Estimate]:
    """One for each column of `values` (case, metric), without the cases that are NaN in it or have no weight.

    `weights`, of the same shape, make the mean and its interval those of a pooled ratio, such as aggregated Dice.
    """
    weights = np.where(np.isnan(values), 0, weights)
    totals, counts = _by_patient(np.nan_to_num(values) * weights, patients), _by_patient(weights, patients)
    drawn_totals, drawn_counts = np.hsplit(_resampled_sums(np.hstack([totals, counts])), 2)
    found = []
    for column, rows in enumerate(weights.T > 0):
        seen, low, high = values[rows, column], nan, nan
        if np.count_nonzero(counts[:, column]) > 1:
            drawn = drawn_counts[:, column] > 0
            low, high = np.percentile(drawn_totals[drawn, column] / drawn_counts[drawn, column], (2.5, 97.5)).tolist()
        mean, median = nan, nan
        if seen.size:
            mean, median = float(np.average(seen, weights=weights[rows, column])), float(np.median(seen))
        found.append(Estimate(seen.size, mean, float(seen.std(ddof=1)) if seen.size > 1 else nan, median, low, high))
    return found


def share_interval(share: float, patients: int) -> tuple[float, float]:
    """Wilson's, at 95%. Resampling five patients who all pass would promise that every patient does."""
    spread = _Z_95**2 / patients
    reach = (spread * (share * (1 - share) + spread / 4)) ** 0.5
    return max((share + spread / 2 - reach) / (1 + spread), 0), min((share + spread / 2 + reach) / (1 + spread), 1)


def contrast(first: ArrayLike, second: ArrayLike, patients: ArrayLike) -> Difference:
    """`first` and `second` are scores on the same cases. A patient's studies are averaged."""
    from scipy import stats  # slow to import, and scoring alone tests nothing

    totals = _by_patient(np.column_stack([first, second, np.ones_like(first)]), patients)
    one, other = totals[:, :2].T / totals[:, 2]
    (difference,) = estimates((one - other)[:, None], range(len(totals)))
    if len(totals) < 2:
        return Difference(difference, nan, nan)
    # Wilcoxon's own rule drops the patients with no difference. Rounding keeps arithmetic from parting a tie.
    changes = (changes := (one - other).round(12))[changes != 0]
    paired = float(stats.wilcoxon(changes).pvalue) if changes.size > 1 else 1.0
    unpaired = float(stats.mannwhitneyu(one, other).pvalue) if np.ptp([one, other]) else 1.0
    return Difference(difference, unpaired, paired)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction. A NaN is no test, and does not count."""
    raw = np.array(p_values, float)
    order = np.argsort(raw)[: np.count_nonzero(~np.isnan(raw))]
    raw[order] = np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return raw.tolist()


def _by_patient(values: Array, patients: ArrayLike) -> Array:
    """(patient, metric): the sums of `values` (case, metric)."""
    distinct, owners = np.unique(patients, return_inverse=True)
    sums = np.zeros((len(distinct), values.shape[1]))
    np.add.at(sums, owners, values)
    return sums


def _resampled_sums(by_patient: Array) -> Array:
    """(resample, metric): the sums over as many patients, drawn with replacement and the same way each time."""
    if (count := len(by_patient)) < 2:
        return by_patient
    random, chances = np.random.default_rng(0), np.full(count, 1 / count)
    draws = (random.multinomial(count, chances, _RESAMPLES_AT_ONCE) for _ in range(0, RESAMPLES, _RESAMPLES_AT_ONCE))
    return np.vstack([times.astype(float) @ by_patient for times in draws])
