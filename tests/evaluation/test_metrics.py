from dataclasses import asdict
from itertools import permutations, product
from math import isnan, nan

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from sklearn import metrics as oracle

from nasoseg.evaluation.metrics import score, score_absent, summarise
from nasoseg.geometry.masks import dice
from nasoseg.geometry.orientation import reorient
from nasoseg.grid import Grid, Volume
from nasoseg.io.nifti import read_nifti

SPACING_MM = (4.0, 0.8, 0.5)
SEEDS = st.integers(0, 2**32 - 1)


def placed(voxels):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", (12, -7, 20), degrees=True).as_matrix() @ np.diag(SPACING_MM)[::-1]
    affine[:3, 3] = (30, -20, 5)
    return Volume(voxels, Grid(voxels.shape, affine))


def block(*box):
    voxels = np.zeros((6, 30, 40), bool)
    voxels[box] = bool(box)
    return placed(voxels)


def random_pair(seed):
    """Two masks, neither empty nor full, with holes, islands and voxels on the image's edge."""
    random = np.random.default_rng(seed)
    masks = random.random((2, 4, 9, 11)) < random.uniform(0.02, 0.95, (2, 1, 1, 1))
    masks[:, 1, 4, 5], masks[:, 2, 2, 2] = True, False
    return masks


def neighbours(voxels, at, axes):
    for axis, step in product(axes, (-1, 1)):
        beside = tuple(index + step * (position == axis) for position, index in enumerate(at))
        yield axis, step, 0 <= beside[axis] < voxels.shape[axis] and voxels[beside]


def border_mm(voxels):
    border = [at for at in np.argwhere(voxels) if not all(full for *_, full in neighbours(voxels, at, range(3)))]
    return np.array(border) * SPACING_MM


def outline(voxels):
    sides = ((tuple(at), *side) for at in np.argwhere(voxels) for side in neighbours(voxels, at, (1, 2)))
    return {(at, axis, step) for at, axis, step, full in sides if not full}


@given(SEEDS)
def test_overlap_agrees_with_scikit_learn(seed):
    mask, truth = random_pair(seed)
    probability = np.round(np.random.default_rng(seed).uniform(-0.5, 1, mask.shape).clip(0), 1)
    scores, pair = score(placed(mask), placed(truth)), (truth.ravel(), mask.ravel())
    assert scores.dice == dice(mask, truth) == pytest.approx(oracle.f1_score(*pair))
    assert (scores.iou, 1 - scores.voe) == pytest.approx((oracle.jaccard_score(*pair),) * 2)
    assert [scores.specificity, scores.sensitivity] == pytest.approx(oracle.recall_score(*pair, average=None))
    assert scores.ppv == pytest.approx(oracle.precision_score(*pair))
    assert scores.mean_pixel_accuracy == pytest.approx(oracle.balanced_accuracy_score(*pair))
    assert scores.auc == pytest.approx(oracle.roc_auc_score(*pair))
    graded = score(placed(mask), placed(truth), placed(probability))
    assert graded.auc == pytest.approx(oracle.roc_auc_score(truth.ravel(), probability.ravel()))


@given(SEEDS)
def test_borders_agree_with_brute_force(seed):
    mask, truth = random_pair(seed)
    between = cdist(border_mm(mask), border_mm(truth))
    pooled = np.concatenate([between.min(axis=0), between.min(axis=1)])
    scores = score(placed(mask), placed(truth))
    assert scores.hausdorff_mm == pytest.approx(pooled.max())
    assert scores.hd95_mm == pytest.approx(np.percentile(pooled, 95))
    assert scores.mean_surface_distance_mm == pytest.approx(pooled.mean())
    assert scores.surface_dice_2mm == pytest.approx(np.mean(pooled.round(6) <= 2))
    added = outline(truth) - outline(mask)
    assert scores.added_path_length_mm == pytest.approx(sum(SPACING_MM[3 - axis] for _, axis, _ in added))


def test_a_block_drawn_too_narrow_has_the_scores_worked_out_on_paper():
    # The truth is 8 mm × 10 mm on two slices; the mask lacks the last 2.5 mm.
    scores = score(block(*np.s_[2:4, 5:15, 10:25]), block(*np.s_[2:4, 5:15, 10:30]))
    assert (scores.predicted_ml, scores.truth_ml, scores.rvd) == pytest.approx((0.48, 0.64, 0.25))
    assert scores.hausdorff_mm == pytest.approx(2.5)
    assert scores.added_path_length_mm == pytest.approx(2 * (8 + 2 * 2.5))


def test_scores_do_not_depend_on_the_order_of_the_axes():
    pair = [placed(voxels) for voxels in random_pair(1)]
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        stored = [reorient(volume, np.eye(3)[:, order] * signs) for volume in pair]
        assert asdict(score(*stored)) == pytest.approx(asdict(score(*pair)))


def test_an_image_of_one_slice_has_an_outline_for_its_border():
    mask, truth = (block(*np.s_[:, 5:25, 5:stop]).cropped(np.s_[0:1, 0:30, 0:40]) for stop in (30, 35))
    # Were every voxel a border voxel, nine in ten would match exactly and the mean would be 0.14 mm.
    assert score(mask, truth).mean_surface_distance_mm > 0.4


def test_empty_masks():
    empty, lesion = block(), block(*np.s_[2:4, 5:15, 10:30])
    diagonal_mm = pytest.approx(np.linalg.norm((24, 24, 20)))
    both, missed, invented = score(empty, empty), score(empty, lesion), score(lesion, empty)
    assert (both.dice, both.iou, both.surface_dice_2mm, both.rvd, both.hausdorff_mm) == (1, 1, 1, 0, 0)
    assert (missed.dice, missed.sensitivity, missed.ppv, missed.rvd, missed.auc) == (0, 0, 0, 1, 0.5)
    assert missed.added_path_length_mm == pytest.approx(2 * 36)
    assert (invented.dice, invented.ppv, invented.surface_dice_2mm, invented.added_path_length_mm) == (0, 0, 0, 0)
    assert missed.hd95_mm == invented.hausdorff_mm == diagonal_mm
    assert all(map(isnan, (both.sensitivity, both.ppv, both.auc, invented.sensitivity, invented.rvd, invented.auc)))


def test_an_absent_prediction_earns_nothing_even_where_there_is_no_lesion():
    scores = score_absent(block())
    assert (scores.dice, scores.surface_dice_2mm, scores.voe) == (0, 0, 1)
    assert scores.hd95_mm == pytest.approx(np.linalg.norm((24, 24, 20)))
    assert isnan(scores.specificity) and isnan(scores.rvd)


def test_the_summary_passes_over_undefined_values():
    lesion = block(*np.s_[2:4, 5:15, 10:30])
    summary = summarise([score(lesion, lesion), score(block(), lesion), score(block(), block())])
    assert (summary.mean.dice, summary.median.dice, summary.deviation.dice) == pytest.approx((2 / 3, 1, 3**-0.5))
    assert summary.mean.sensitivity == 0.5
    assert summarise([score(lesion, lesion)]).deviation.dice == pytest.approx(nan, nan_ok=True)


def test_masks_on_different_grids_are_not_compared():
    mask = block(*np.s_[2:4, 5:15, 10:30])
    with pytest.raises(ValueError, match="different grids"):
        score(mask, Volume(mask.voxels, Grid(mask.grid.shape, np.eye(4))))


def test_real_contours_agree_with_itk(real_data):
    path = min((real_data / "masks").rglob("*.nii.gz"))
    labels = read_nifti(path)
    box = tuple(slice(max(at.min() - 4, 0), at.max() + 1) for at in np.nonzero(labels.voxels))
    labels = labels.cropped(box)
    mask, truth = np.roll(labels.voxels > 0, (-1, -2, -3), (0, 1, 2)), labels.voxels == 1
    images = [sitk.GetImageFromArray(voxels.astype(np.uint8)) for voxels in (mask, truth)]
    for image in images:
        image.SetSpacing(labels.grid.spacing_mm[::-1].tolist())
    hausdorff, overlap = sitk.HausdorffDistanceImageFilter(), sitk.LabelOverlapMeasuresImageFilter()
    hausdorff.Execute(*images)
    overlap.Execute(*images)
    scores = score(Volume(mask, labels.grid), Volume(truth, labels.grid))
    assert scores.hausdorff_mm == pytest.approx(hausdorff.GetHausdorffDistance(), abs=1e-3)
    assert scores.dice == pytest.approx(overlap.GetDiceCoefficient())
