from collections import Counter

import numpy as np
import pytest
import torch

from nasoseg.recipe import load_recipe
from nasoseg.stages.network_stage import Example
from nasoseg.training import sampling as augmentation
from nasoseg.training.sampling import draw_batch, make_subject
from tests.support.training import blob_case

RECIPE = load_recipe("default").refiners.dcnet
SPATIAL = RECIPE.training.augmentation.model_copy(
    update=dict.fromkeys(("intensity", "bias_field", "noise", "sequence_dropout"), 0)
)


def batch(settings, seed=0):
    case = blob_case()
    subject = make_subject(Example(case.image, case.image.voxels, [case.label]))
    return draw_batch([subject], RECIPE, settings, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(5))
def test_the_label_follows_the_image_through_every_spatial_change(seed):
    inputs, truth = batch(SPATIAL, seed)
    centre_slice = inputs[:, inputs.shape[1] // 2]
    assert truth.sum() > 100
    torch.testing.assert_close(centre_slice.clamp(min=0), truth[:, 0], atol=0.01, rtol=0)


@pytest.mark.parametrize("change", ["intensity", "bias_field", "noise", "sequence_dropout"])
def test_each_change_of_intensity_acts_on_the_image_alone(change):
    (plain, plain_truth), (varied, truth) = batch(SPATIAL), batch(SPATIAL.model_copy(update={change: 1}))
    assert (varied - plain).abs().mean() > 0.01
    assert torch.equal(truth[0], plain_truth[0])


def test_the_tumour_is_seldom_in_the_middle_of_its_patch():
    truths = [patch[0] for seed in range(6) for patch in batch(augmentation.UNCHANGED, seed)[1] if patch.any()]
    offsets = torch.stack([truth.nonzero().float().mean(0) - len(truth) / 2 for truth in truths])
    assert (offsets.std(0) > 6).all()


def test_sequence_dropout_reaches_every_subset_of_those_present_and_never_none():
    rng = np.random.default_rng(0)
    kept = Counter(tuple(augmentation.kept_sequences((True, True, True), 0.5, rng)) for _ in range(600))
    assert len(kept) == 7 and (False,) * 3 not in kept
    assert kept[(True,) * 3] == pytest.approx(300, abs=40)
    without_t2 = {tuple(augmentation.kept_sequences((True, False, True), 1, rng)) for _ in range(50)}
    assert without_t2 == {(True, False, False), (False, False, True)}


def test_a_patch_between_slices_is_mostly_the_nearer_one():
    case = blob_case()
    case.label[:] = np.arange(len(case.label))[:, None, None] % 2
    subject = make_subject(Example(case.image, case.image.voxels, [case.label]))
    settings = augmentation.UNCHANGED.model_copy(update={"between_slices": 1})
    truths = [draw_batch([subject], RECIPE, settings, np.random.default_rng(seed))[1] for seed in range(8)]
    shares = torch.cat([truth.amax((1, 2, 3)) for truth in truths])
    assert torch.minimum(shares, 1 - shares).mean() == pytest.approx(0.22, abs=0.06)


@pytest.mark.parametrize("chance", [0, 1])
def test_a_lone_slice_stands_in_for_its_neighbours(chance):
    inputs, _ = batch(SPATIAL.model_copy(update={"lone_slice": chance}))
    below, middle, above = inputs.chunk(3, 1)
    assert (torch.equal(below, middle), torch.equal(above, middle)) == (bool(chance),) * 2
