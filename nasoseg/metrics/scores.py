"""Every metric of one mask against the truth, and their summary over cases."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from math import isnan, nan

import numpy as np

from nasoseg.grid import Grid, Volume
from nasoseg.metrics.overlap import auc, count_overlap
from nasoseg.metrics.surface import added_path_mm, compare_surfaces, no_agreement


@dataclass(frozen=True)
class Scores:
    """NaN where a metric has no meaning, such as sensitivity with nothing to find. docs/evaluation.md defines each."""

    dice: float
    iou: float
    voe: float
    rvd: float
    sensitivity: float
    specificity: float
    ppv: float
    mean_pixel_accuracy: float
    auc: float
    hausdorff_mm: float
    hd95_mm: float
    mean_surface_distance_mm: float
    surface_dice_2mm: float
    added_path_length_mm: float
    predicted_ml: float
    truth_ml: float


METRICS = tuple(field.name for field in fields(Scores))


def score(mask: Volume, truth: Volume, probability: Volume | None = None) -> Scores:
    """All lie on one grid. The AUC is that of `probability` if it is given, else that of the binary mask."""
    if not all(volume.grid.coincides_with(truth.grid) for volume in (mask, probability or mask)):
        raise ValueError("The volumes lie on different grids; resample them first.")
    mask, truth = (Volume(volume.voxels.astype(bool, copy=False), truth.grid) for volume in (mask, truth))
    overlap, surfaces = count_overlap(mask.voxels, truth.voxels), compare_surfaces(mask, truth)
    return Scores(
        dice=overlap.dice,
        iou=overlap.iou,
        voe=1 - overlap.iou,
        rvd=overlap.rvd,
        sensitivity=overlap.sensitivity,
        specificity=overlap.specificity,
        ppv=overlap.ppv,
        mean_pixel_accuracy=overlap.mean_pixel_accuracy,
        auc=auc((probability or mask).voxels, truth.voxels),
        hausdorff_mm=surfaces.hausdorff_mm,
        hd95_mm=surfaces.hd95_mm,
        mean_surface_distance_mm=surfaces.mean_distance_mm,
        surface_dice_2mm=surfaces.dice,
        added_path_length_mm=added_path_mm(mask, truth),
        predicted_ml=overlap.mask_voxels * truth.grid.voxel_ml,
        truth_ml=overlap.truth_voxels * truth.grid.voxel_ml,
    )


def score_absent(truth: Volume) -> Scores:
    """The scores of a case that has no prediction: a complete miss, without the credit that an empty mask can earn."""
    empty = score(Volume(np.zeros(truth.grid.shape, bool), truth.grid), truth)
    if not empty.truth_ml:
        empty = replace(empty, rvd=nan, mean_pixel_accuracy=nan, added_path_length_mm=nan)
    return _missed(empty, truth.grid)


def score_unseen(grid: Grid | None) -> Scores:
    """A complete miss of a tumour whose outline is not known, in a field of view like `grid`'s."""
    unknown = replace(
        Scores(*[nan] * len(METRICS)), rvd=1.0, sensitivity=0.0, ppv=0.0, mean_pixel_accuracy=0.5, auc=0.5
    )
    return _missed(unknown, grid)


def _missed(scores: Scores, grid: Grid | None) -> Scores:
    worst_mm = no_agreement(grid).hausdorff_mm if grid else nan
    return replace(
        scores,
        dice=0.0,
        iou=0.0,
        voe=1.0,
        specificity=nan,
        hausdorff_mm=worst_mm,
        hd95_mm=worst_mm,
        mean_surface_distance_mm=worst_mm,
        surface_dice_2mm=0.0,
        predicted_ml=nan,
    )


@dataclass(frozen=True)
class Summary:
    """Each metric over the cases for which it has a meaning; `deviation` is the sample standard deviation."""

    mean: Scores
    median: Scores
    deviation: Scores


def summarise(cases: Sequence[Scores]) -> Summary:
    columns = [[value for case in cases if not isnan(value := getattr(case, metric))] for metric in METRICS]

    def over_cases(statistic: Callable[[list[float]], float], needs: int = 1) -> Scores:
        return Scores(*(statistic(column) if len(column) >= needs else nan for column in columns))

    return Summary(over_cases(statistics.fmean), over_cases(statistics.median), over_cases(statistics.stdev, needs=2))
