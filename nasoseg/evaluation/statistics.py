"""Means with their intervals, and tests between two methods. The unit is the patient, not the study."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from nasoseg.grid import Array

RESAMPLES = 10_000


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


def estimates(values: Array, patients: ArrayLike) -> list[Estimate]:
    """One for each column of `values` (case, metric), without the cases that are NaN in it."""
    members, known = _members(patients), ~np.isnan(values)
    if (count := len(members)) > 1:
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES).astype(float)
        sums, counts = draws @ (members @ np.where(known, values, 0)), draws @ (members @ known)
    found = []
    for column, rows in enumerate(known.T):
        seen, low, high = values[rows, column], nan, nan
        if np.count_nonzero(members @ rows) > 1:
            drawn = counts[:, column] > 0
            low, high = np.percentile(sums[drawn, column] / counts[drawn, column], (2.5, 97.5)).tolist()
        mean, median = (float(seen.mean()), float(np.median(seen))) if seen.size else (nan, nan)
        found.append(Estimate(seen.size, mean, float(seen.std(ddof=1)) if seen.size > 1 else nan, median, low, high))
    return found


def contrast(first: ArrayLike, second: ArrayLike, patients: ArrayLike) -> Difference:
    """`first` and `second` are scores on the same cases. A patient's studies are averaged."""
    members = _members(patients)
    one, other = (members @ np.asarray(scores, float) / members.sum(1) for scores in (first, second))
    (difference,) = estimates((one - other)[:, None], range(len(members)))
    if len(members) < 2:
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


def _members(patients: ArrayLike) -> Array:
    """(patient, case): 1 where the case is the patient's."""
    return np.equal.outer(np.unique(patients), patients).astype(float)
