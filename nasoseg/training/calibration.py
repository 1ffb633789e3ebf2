"""Scoring a trained chain on held-out patients, and setting from them what depends on the disease."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import numpy as np

from nasoseg.grid import Array
from nasoseg.inference.model import Validation
from nasoseg.inference.outline import Outline, Stopwatch, cleaned, merit_of, run_stages
from nasoseg.stages.chain import Calibration, Chain
from nasoseg.stages.refiner import PreparedCase

_THRESHOLDS = np.arange(0.2, 0.71, 0.05).round(2).tolist()
# On one patient, moving a threshold by 0.1 from the recipe's must gain this much Dice. More patients need less.
_GAIN_NEEDED = 0.01
_WELL_DRAWN_DICE = 0.5
_NORMAL_PER_MEDIAN_DEVIATION = 1.48
# Only a cohort in which tumours are often absent allows a faint finding to be passed over.
_LEAST_HEALTHY_SHARE, _SHARE_OF_USUAL_MERIT = 0.05, 0.45
_DEVIATIONS, _LEAST_CONFIDENCE_DEVIATION, _LEAST_AGREEMENT_DEVIATION = 2, 0.03, 0.07


@dataclass(frozen=True)
class Scored:
    """`voxels` has, for each structure that was drawn: those in both masks twice, and those in each together."""

    voxels: Mapping[str, tuple[int, int]]
    confidence: float | None
    agreement: float | None
    merit: float
    has_tumour: bool

    @property
    def dice(self) -> float:
        """The primary's."""
        return _aggregated([self], next(iter(self.voxels)))


def calibrate(
    chain: Chain, refiner: str, cases: Sequence[PreparedCase], *, are_held_out: bool, healthy_share: float = 0
) -> tuple[Calibration, list[Scored]]:
    """With the cases' scores at the recipe's threshold, which, unlike the chosen one, was not fitted to them."""
    usual = chain.recipe.postprocessing.threshold
    tried = list(dict.fromkeys([usual, *(_THRESHOLDS if are_held_out else ())]))
    scores: dict[float, list[Scored]] = {threshold: [] for threshold in tried}
    for case in cases:
        refined = run_stages(case.image, chain, refiner, Stopwatch())
        truths = {name: label >= 0.5 for name, label in {chain.structures[0]: case.label, **case.others}.items()}
        for threshold in tried:
            trial = replace(
                chain, calibration={refiner: Calibration(thresholds=dict.fromkeys(chain.structures, threshold))}
            )
            scores[threshold].append(_scored(cleaned(refined, trial, refiner, refined.grid), truths, chain))

    def worth(name: str, threshold: float) -> float:
        found = scores[threshold]
        # The median, or one faint tumour among a few patients would drag the threshold to the end of its range.
        gains = [one.dice - before.dice for one, before in zip(found, scores[usual], strict=True) if one.has_tumour]
        score = median(gains or [0]) if name == chain.structures[0] else _aggregated(found, name)
        return score - _GAIN_NEEDED * ((threshold - usual) / 0.1) ** 2 / max(len(cases), 1)

    thresholds = {name: max(tried, key=partial(worth, name)) for name in chain.structures}
    good = [one for one in scores[thresholds[chain.structures[0]]] if one.has_tumour and one.dice >= _WELL_DRAWN_DICE]
    may_be_healthy = are_held_out and healthy_share >= _LEAST_HEALTHY_SHARE
    calibration = Calibration(
        thresholds=thresholds,
        least_merit=round(may_be_healthy * _SHARE_OF_USUAL_MERIT * median([one.merit for one in good] or [0]), 3),
        low_confidence=_lower_limit([one.confidence for one in good], _LEAST_CONFIDENCE_DEVIATION),
        low_agreement=_lower_limit([one.agreement for one in good], _LEAST_AGREEMENT_DEVIATION),
    )
    return calibration, scores[usual]


def validation_of(scores: Sequence[Scored], patients: int, structures: Sequence[str]) -> Validation:
    drawn = [name for name in structures[1:] if any(name in one.voxels for one in scores)]
    return Validation(
        patients=patients,
        dice_by_case=tuple(round(one.dice, 4) for one in scores),
        aggregated_dice={name: round(_aggregated(scores, name), 4) for name in drawn},
    )


def _scored(drawn: Outline, truths: Mapping[str, Array], chain: Chain) -> Scored:
    primary, kept = chain.structures[0], drawn.kept
    masks = {primary: drawn.mask.voxels} | {other.name: other.volume.voxels for other in drawn.others}
    voxels = {
        name: (2 * int((mask & truths[name]).sum()), int(mask.sum() + truths[name].sum()))
        for name, mask in masks.items()
        if name in truths
    }
    merit = merit_of(kept, chain.recipe.postprocessing.keep) if kept else 0
    return Scored(voxels, kept.confidence if kept else None, drawn.agreement, merit, bool(truths[primary].any()))


def _aggregated(scores: Sequence[Scored], name: str) -> float:
    shared, total = np.sum([(0, 0), *(one.voxels[name] for one in scores if name in one.voxels)], 0)
    return float(shared / total) if total else 1.0


def _lower_limit(values: Sequence[float | None], least_deviation: float) -> float:
    """Below the usual range of well-drawn contours. With none of those, no result can pass for one."""
    if not (known := [value for value in values if value is not None]):
        return 1.0
    # By medians, or one odd patient among a few would switch the flag off.
    middle = median(known)
    deviation = _NORMAL_PER_MEDIAN_DEVIATION * median(abs(value - middle) for value in known)
    return round(middle - _DEVIATIONS * max(deviation, least_deviation), 3)
