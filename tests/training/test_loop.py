from contextlib import suppress

import numpy as np
import pytest
import torch

from nasoseg.errors import UserError, silent
from nasoseg.networks.dcnet import DCNet
from nasoseg.networks.fcn import FCN
from nasoseg.recipe import load_recipe
from nasoseg.stages.network_stage import Example, NetworkRefiner
from nasoseg.stages.refiner import BoxedCase
from nasoseg.training import loop
from nasoseg.training.fit import fit_stage
from nasoseg.training.loop import State
from nasoseg.training.optimisers import Muon
from nasoseg.training.sampling import make_subject
from tests.support.training import blob_case

SUBJECTS = [make_subject(Example(case.image, case.image.voxels, [case.label])) for case in map(blob_case, range(3))]


def shortened(name, **changes):
    recipe = load_recipe(name).refiners.dcnet
    changes = {"steps": 12, "steps_per_epoch": 4, "patch_px": (32,), "batch": 4} | changes
    return recipe.model_copy(update={"training": recipe.training.model_copy(update=changes)})


def network_for(recipe):
    torch.manual_seed(0)
    return DCNet(3 * (2 * recipe.context_slices + 1), layers=(1, 1, 1), growth=8, dense_layer=recipe.dense_layer)


def fit(network, recipe, checkpoint, *, progress=silent, seconds=None, seed=0):
    return loop.fit_network(
        network, recipe, SUBJECTS[:2], SUBJECTS[2:], loop.Run("net", seed, seconds, checkpoint, progress)
    )


def test_a_network_learns_to_outline_a_case_it_has_not_seen(tmp_path):
    recipe = shortened("default", steps=80, steps_per_epoch=40)
    assert fit(network_for(recipe), recipe, tmp_path / "a")[-1].validation_dice > 0.85


@pytest.mark.parametrize(
    ("is_pretrained", "enough", "seconds", "steps", "rate"),
    [(True, 40, None, 2, 0.5), (True, 40, 600, 2, 0.5), (True, 5, None, 16, 1), (False, 40, None, 16, 1)],
)
def test_few_slices_change_trained_weights_briefly_and_gently(
    tmp_path, monkeypatch, is_pretrained, enough, seconds, steps, rate
):
    rates, case = [], blob_case()
    case.label[:] = np.arange(8)[:, None, None] < 5
    monkeypatch.setattr(loop, "_FEWEST_STEPS", 1)
    monkeypatch.setattr(loop, "_learning_rate", lambda *_: 1e-3)
    monkeypatch.setattr(Muon, "step", lambda self: rates.append(self.param_groups[0]["lr"]))
    stage = NetworkRefiner(shortened("default", steps=16, enough_slices=enough), "cpu")
    stage.is_pretrained = is_pretrained
    fit_stage(stage, [BoxedCase(case, ())], [], loop.Run("net", 0, seconds, tmp_path / "a", silent))
    assert rates == pytest.approx([1e-3 * rate] * steps)


@pytest.mark.parametrize("name", ["default", "dcnet-paper"])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch, name):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    recipe, shares = shortened(name), []
    fit(unbroken := network_for(recipe), recipe, tmp_path / "a")

    def interrupt(_, share):
        if share >= 0.5:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        fit(network_for(recipe), recipe, tmp_path / "b", progress=interrupt)
    fit(resumed := network_for(recipe), recipe, tmp_path / "b", progress=lambda _, share: shares.append(share))
    assert len(shares) == 6
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_the_papers_phases_train_the_encoder_then_the_decoder_then_both(tmp_path):
    recipe = shortened("dcnet-paper", steps=6, learning_rate=0.01)
    network, changed = network_for(recipe), []
    watched = (network.encoder.stem[0].weight, network.decoder.fusion)
    before = [weight.detach().clone() for weight in watched]

    def note(*_):
        changed.append(tuple(not torch.equal(old, new) for old, new in zip(before, watched, strict=True)))
        before[:] = [weight.detach().clone() for weight in watched]

    fit(network, recipe, tmp_path / "a", progress=note)
    assert changed == [(True, False)] * 2 + [(False, True)] * 2 + [(True, True)] * 2


def test_the_rate_falls_tenfold_after_ten_epochs_without_gain(tmp_path):
    state, factors = State(), []
    for dice in [0.5] + [0.4] * 10:
        loop._end_epoch(state, 1.0, dice, loop.Run("net", 0, None, tmp_path, silent))
        factors.append(state.rate_factor)
    assert factors == [1] * 10 + [0.1]


def test_a_time_budget_overrides_the_steps(tmp_path):
    recipe = shortened("default", steps=10**9)
    assert fit(network_for(recipe), recipe, tmp_path / "a", seconds=1e-9)[-1].step == 1


def test_a_damaged_checkpoint_is_named(tmp_path):
    recipe = shortened("default")
    (tmp_path / "a").write_bytes(b"not a checkpoint")
    with pytest.raises(UserError, match="a: is damaged"):
        fit(network_for(recipe), recipe, tmp_path / "a")


@pytest.mark.parametrize("seed", range(4))
def test_a_very_narrow_network_still_learns_to_draw(tmp_path, seed):
    recipe = shortened("default", steps=100, steps_per_epoch=100, learning_rate=0.02)
    torch.manual_seed(seed)
    assert fit(FCN(9, width=2), recipe, tmp_path / "a", seed=seed)[-1].validation_dice > 0.5
