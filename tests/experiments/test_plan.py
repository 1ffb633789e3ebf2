from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasoseg.case import SEQUENCES
from nasoseg.errors import UserError
from nasoseg.experiments.cohort import Cohort
from nasoseg.experiments.methods import list_methods, localisers_of, named_recipes
from nasoseg.experiments.plan import Budget, FoldPlan, deal_folds
from nasoseg.training.cache import CacheEntry


def entries(patients, with_tumour):
    shared = {"sequences": SEQUENCES, "spacing_mm": (5, 1, 1), "is_phantom": True, "fat_suppressed_t2": None}
    return tuple(
        CacheEntry(number=number, patient=patient, tumour_ml=float(patient in with_tumour), checksum=number, **shared)
        for number, patient in enumerate(patients)
    )


def methods(*recipes, trained_on=(), given=()):
    return list_methods(named_recipes(recipes), trained_on, given)


def plan_for(wanted, budget):
    cohort = Cohort(Path("cache"), "key", entries(range(10), range(10)), True, ("GTVp",))
    cohorts = {method.recipe.grid: cohort for method in wanted}
    return FoldPlan(cohorts, {patient: patient % 2 + 1 for patient in range(10)}, budget, 0, Path("work"))


def fits(wanted, budget):
    localisers = localisers_of(wanted)
    return {method.name: plan_for(wanted, budget).fit(method, 1, localisers[method]) for method in wanted}


@given(st.integers(0, 999), st.integers(2, 9))
def test_folds_are_even_and_each_leaves_a_tumour_to_train_on(seed, count):
    fold_of = deal_folds(entries([0] * 5 + list(range(9)), {3, 5}), count, seed, Path())
    sizes = Counter(fold_of.values())
    assert set(sizes) == set(range(1, count + 1)) and max(sizes.values()) - min(sizes.values()) <= 1
    assert len(fold_of) == 9 and fold_of[3] != fold_of[5]


@pytest.mark.parametrize(("with_tumour", "words"), [({0}, "fewer than two"), ({0, 1}, "3 patients, too few for 4")])
def test_too_few_patients_are_refused(with_tumour, words):
    with pytest.raises(UserError, match=words):
        deal_folds(entries([0, 0, 0, 1, 2], with_tumour), 4, 0, Path())


def test_every_method_has_the_same_budget_and_like_work_is_shared():
    found = fits(methods("default", "dcnet", "svm", "dcnet-whole-slice", "codl-paper"), Budget(4, 3))
    assert list(found) == ["default/dcnet", "default/codl", "dcnet", "svm", "dcnet-whole-slice", "codl-paper"]
    assert {fit.seconds + (fit.localiser.seconds if fit.localiser else 0) for fit in found.values()} == {240}
    assert found["svm"].seconds == 60 and found["dcnet-whole-slice"].localiser is None
    assert found["default/dcnet"].folder == found["dcnet"].folder != found["dcnet-whole-slice"].folder
    assert found["svm"].localiser.folder == found["dcnet"].localiser.folder != found["codl-paper"].localiser.folder
    assert fits(methods("svm"), Budget(3))["svm"].localiser.seconds == pytest.approx(60)
    assert fits(methods("svm"), Budget())["svm"].seconds is None


def test_a_subset_is_trained_for_and_one_that_is_only_given_is_not():
    found = fits(methods("svm", trained_on=[SEQUENCES, ("T1", "T2")], given=[("T1", "T2")]), Budget())
    assert found["svm"].folder == found["svm (given T1+T2)"].folder != found["svm (T1+T2)"].folder
    assert found["svm"].localiser.folder != found["svm (T1+T2)"].localiser.folder


def test_a_method_without_a_localiser_borrows_a_box():
    wanted = methods("dcnet-paper", "codl-paper", "svm")
    assert [one.name for one in localisers_of(wanted).values()] == [
        *["localiser of codl-paper"] * 2,
        "localiser of svm",
    ]
    (alone,) = localisers_of(wanted[:1]).values()
    assert (alone.name, alone.recipe.grid) == ("localiser", wanted[0].recipe.grid)
    assert alone.settings == wanted[2].recipe.localiser


def test_a_plateau_is_watched_on_training_patients():
    (fit,) = fits(methods("dcnet-paper"), Budget()).values()
    assert fit.watched and fit.watched < {case.patient for case in fit.cases} == {1, 3, 5, 7, 9}


def test_another_seed_or_budget_finds_nothing_old():
    (method,) = methods("dcnet-whole-slice")
    plan = plan_for([method], Budget(1))
    plans = (plan, replace(plan, seed=1), replace(plan, budget=Budget(2)), replace(plan, budget=Budget()))
    assert len({one.fit(method, 1, None).folder for one in plans}) == 4
