"""Every metric of one mask against the truth. A ratio with a denominator of zero is NaN, unless it says otherwise."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from math import isnan, nan

import numpy as np

from nasoseg.geometry.boxes import bounding_box, grown
from nasoseg.geometry.masks import border, connected_regions
from nasoseg.geometry.orientation import acquired_axis
from nasoseg.grid import MAX_SIDE_MM, Array, Grid, Volume

TOLERANCE_MM = 2.0
_ROUNDING_MM = 1e-4


@dataclass(frozen=True)
class Overlap:
    """Voxel counts of a mask against the truth."""

    true_positive: int
    false_positive: int
    false_negative: int
    true_negative: int

    @property
    def mask_voxels(self) -> int:
        return self.true_positive + self.false_positive

    @property
    def truth_voxels(self) -> int:
        return self.true_positive + self.false_negative

    @property
    def dice(self) -> float:
        """1 when both masks are empty."""
        return _ratio(2 * self.true_positive, self.mask_voxels + self.truth_voxels, 1.0)

    @property
    def iou(self) -> float:
        """1 when both masks are empty."""
        return _ratio(self.true_positive, self.mask_voxels + self.false_negative, 1.0)

    @property
    def sensitivity(self) -> float:
        return _ratio(self.true_positive, self.truth_voxels)

    @property
    def specificity(self) -> float:
        return _ratio(self.true_negative, self.true_negative + self.false_positive)

    @property
    def ppv(self) -> float:
        """An empty mask scores 0 if there was something to find, so that a miss does not drop out of a mean."""
        return _ratio(self.true_positive, self.mask_voxels, 0.0 if self.truth_voxels else nan)

    @property
    def rvd(self) -> float:
        """Relative volume difference, without its sign; 0 when both masks are empty."""
        return _ratio(abs(self.mask_voxels - self.truth_voxels), self.truth_voxels, nan if self.mask_voxels else 0.0)

    @property
    def mean_pixel_accuracy(self) -> float:
        """The mean accuracy of the classes, tumour and background, that the truth holds."""
        return float(np.nanmean([self.sensitivity, self.specificity]))


def count_overlap(mask: Array, truth: Array) -> Overlap:
    if mask.shape != truth.shape:
        raise ValueError(f"Masks of shapes {mask.shape} and {truth.shape} cannot be compared.")
    both, in_mask, in_truth = (int(np.count_nonzero(voxels)) for voxels in (np.logical_and(mask, truth), mask, truth))
    return Overlap(both, in_mask - both, in_truth - both, mask.size - in_mask - in_truth + both)


def auc(confidence: Array, truth: Array) -> float:
    """Area under the ROC curve of `confidence` (0 or more) over all voxels; NaN unless `truth` holds both classes."""
    inside = confidence[truth]
    # Nearly all the background is zero, and zeros need no sorting.
    outside = np.sort(confidence[(confidence > 0) & ~truth])
    background = truth.size - inside.size
    below_twice = np.searchsorted(outside, inside, "left").sum() + np.searchsorted(outside, inside, "right").sum()
    below_twice += (background - outside.size) * (inside.size + np.count_nonzero(inside))
    return _ratio(int(below_twice), 2 * inside.size * background)


def _ratio(part: int, whole: int, if_empty: float = nan) -> float:
    return part / whole if whole else if_empty


@dataclass(frozen=True)
class SurfaceAgreement:
    hausdorff_mm: float
    hd95_mm: float
    mean_distance_mm: float
    dice: float


def compare_surfaces(mask: Volume, truth: Volume, tolerance_mm: float = TOLERANCE_MM) -> SurfaceAgreement:
    """Distances between the centres of border voxels, both directions pooled. The masks are bool, on one grid."""
    mask_mm, truth_mm = _border_mm(mask), _border_mm(truth)
    if not len(mask_mm) and not len(truth_mm):
        return SurfaceAgreement(0.0, 0.0, 0.0, 1.0)
    if not len(mask_mm) or not len(truth_mm):
        return no_agreement(truth.grid)
    distances_mm = np.concatenate([_nearest_mm(mask_mm, truth_mm), _nearest_mm(truth_mm, mask_mm)])
    return SurfaceAgreement(
        hausdorff_mm=float(distances_mm.max()),
        hd95_mm=float(np.percentile(distances_mm, 95)),
        mean_distance_mm=float(distances_mm.mean()),
        dice=float(np.mean(distances_mm <= tolerance_mm + _ROUNDING_MM)),
    )


def no_agreement(grid: Grid) -> SurfaceAgreement:
    """Every distance is the diagonal of the field of view: worse than any real one, yet fit to be averaged."""
    diagonal_mm = float(np.linalg.norm(grid.extent_mm))
    return SurfaceAgreement(diagonal_mm, diagonal_mm, diagonal_mm, 0.0)


def added_path_mm(mask: Volume, truth: Volume) -> float:
    """The length of the truth's outline, along voxel edges within the acquired slices, that the mask's lacks."""
    spacing_mm, across = truth.grid.spacing_mm, acquired_axis(truth.grid)
    if (box := bounding_box(truth.voxels)) is None:
        return 0.0
    box = grown(box, (1, 1, 1), (1, 1, 1), truth.grid.shape)
    drawn, wanted = (np.pad(volume.voxels[box], 1).view(np.int8) for volume in (mask, truth))
    first, second = (axis for axis in range(3) if axis != across)
    length_mm = 0.0
    for axis, along in ((first, second), (second, first)):
        edges = np.diff(wanted, axis=axis)
        length_mm += np.count_nonzero((edges != 0) & (edges != np.diff(drawn, axis=axis))) * spacing_mm[along]
    return float(length_mm)


def path_beyond_mm(outlined: Volume, other: Volume, tolerance_mm: float) -> float:
    """The length of one mask's outline that lies further than the tolerance from the other's in the same slice."""
    if not tolerance_mm:
        return added_path_mm(other, outlined)
    middles_mm, lengths_mm = _edges_mm(outlined)
    others_mm, _ = _edges_mm(other)
    if len(middles_mm) and len(others_mm):
        lengths_mm = lengths_mm[_nearest_mm(middles_mm, others_mm) > tolerance_mm + _ROUNDING_MM]
    return float(lengths_mm.sum())


def _edges_mm(mask: Volume) -> tuple[Array, Array]:
    """The middle and the length of each voxel edge of the outline. The slices are set too far apart to be near."""
    if (box := bounding_box(mask.voxels)) is None:
        return np.empty((0, 3)), np.empty(0)
    steps_mm, across = mask.grid.spacing_mm, acquired_axis(mask.grid)
    steps_mm[across] = 2 * MAX_SIDE_MM
    padded, corner = np.pad(mask.voxels[box], 1), np.array([side.start - 1 for side in box])
    first, second = (axis for axis in range(3) if axis != across)
    middles, lengths_mm = [], []
    for axis, along in ((first, second), (second, first)):
        middles.append(np.argwhere(np.diff(padded, axis=axis)) + corner + np.eye(3)[axis] / 2)
        lengths_mm.append(np.full(len(middles[-1]), steps_mm[along]))
    return np.concatenate(middles) * steps_mm, np.concatenate(lengths_mm)


@dataclass(frozen=True)
class Corrections:
    """What it takes to turn a mask into the truth, where a difference within the tolerance is left alone."""

    is_unedited: bool  # voxel for voxel, whatever the tolerance
    surface_dice: float
    added_path_mm: float
    deleted_path_mm: float


# Of a case that has neither a prediction nor a truth that can be read.
UNSEEN = Corrections(is_unedited=False, surface_dice=0.0, added_path_mm=nan, deleted_path_mm=nan)


def corrections(mask: Volume, truth: Volume, tolerance_mm: float) -> Corrections:
    """The masks are bool, on one grid."""
    return Corrections(
        np.array_equal(mask.voxels, truth.voxels),
        compare_surfaces(mask, truth, tolerance_mm).dice,
        path_beyond_mm(truth, mask, tolerance_mm),
        path_beyond_mm(mask, truth, tolerance_mm),
    )


def _border_mm(mask: Volume) -> Array:
    """The voxels that have a face on the background; in an image of one slice, an edge."""
    if (box := bounding_box(mask.voxels)) is None:
        return np.empty((0, 3))
    voxels = mask.voxels[box]
    lone_axes = tuple(axis for axis, size in enumerate(mask.grid.shape) if size == 1)[:2]
    outermost = border(voxels.squeeze(lone_axes)).reshape(voxels.shape)
    return mask.grid.to_patient(np.argwhere(outermost) + [side.start for side in box])


def _nearest_mm(points_mm: Array, targets_mm: Array) -> Array:
    from scipy.spatial import KDTree  # slow to import, and segment imports this module without calling it

    # These settings matter for queries from deep inside a hollow surface, which visit much of the tree.
    return KDTree(targets_mm, leafsize=64, balanced_tree=False, compact_nodes=False).query(points_mm)[0]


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
class NodeCounts:
    """A true node is found if the mask touches it. A part of the mask that touches no true node is invented."""

    found: int
    missed: int
    invented: int


def count_nodes(mask: Array, truth: Array) -> NodeCounts:
    if (box := bounding_box(np.logical_or(mask, truth))) is None:
        return NodeCounts(0, 0, 0)
    (drawn, parts), (wanted, nodes) = connected_regions(mask[box]), connected_regions(truth[box])
    shared = (drawn > 0) & (wanted > 0)
    found = len(np.unique(wanted[shared]))
    return NodeCounts(found, len(nodes) - found, len(parts) - len(np.unique(drawn[shared])))


@dataclass(frozen=True)
class StructureScores:
    """Of a structure that may lie in several parts, as nodes do."""

    scores: Scores
    nodes: NodeCounts


def score_structures(masks: Mapping[str, Volume], truths: Mapping[str, Volume | None]) -> dict[str, StructureScores]:
    """By name, all on one grid. A truth that is None or absent was never drawn, and is not scored; an empty one is."""
    return {
        name: StructureScores(score(mask, truth), count_nodes(mask.voxels, truth.voxels))
        for name, mask in masks.items()
        if (truth := truths.get(name))
    }


@dataclass(frozen=True)
class Summary:
    """Each metric over the cases for which it has a meaning; `deviation` is the sample standard deviation."""

    mean: Scores
    median: Scores
    deviation: Scores


def summarise(cases: Sequence[Scores]) -> Summary:
    by_metric = [statistics_of([getattr(case, metric) for case in cases]) for metric in METRICS]
    return Summary(*(Scores(*values) for values in zip(*by_metric, strict=True)))


def statistics_of(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean, the median and the sample standard deviation of those that are not NaN."""
    if not (known := [value for value in values if not isnan(value)]):
        return nan, nan, nan
    return statistics.fmean(known), statistics.median(known), statistics.stdev(known) if len(known) > 1 else nan
