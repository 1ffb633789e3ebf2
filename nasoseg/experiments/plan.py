"""What to fit and what to score, each stored under a digest of all that it depends on.

So work that is alike is done once, a rerun finds what is done, and changed data or options find nothing stale.
"""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from nasoseg import __version__
from nasoseg.discovery.origin import digest, file_digest
from nasoseg.errors import UserError
from nasoseg.experiments.cohort import Cohort, kept_sequences_of
from nasoseg.experiments.methods import Method, Subset
from nasoseg.inference.model import DEMO, bundled_models, load_model
from nasoseg.plugins import listed_file
from nasoseg.recipe import GridRecipe, OwnNetworkRecipe, OwnRefinerRecipe, Recipe
from nasoseg.stages.chain import LOCALISER
from nasoseg.training.cache import CacheEntry
from nasoseg.training.fit import held_out_patients

# A box's starts and stops.
Limits = tuple[tuple[int, ...], tuple[int, ...]]


_LOCALISER_SHARE = 1 / 3


@dataclass(frozen=True)
class Budget:
    """`minutes` is for each method and fold, its localiser included. Where no time is set, the recipe's steps are."""

    minutes: float | None = None
    localiser_minutes: float | None = None

    @property
    def localiser(self) -> float:
        """Its minutes, or 0 if it runs by steps."""
        return self.localiser_minutes or (self.minutes or 0) * _LOCALISER_SHARE

    def seconds(self, method: Method) -> float | None:
        if method.stage == LOCALISER:
            return self.localiser * 60 or None
        spent = self.localiser if method.recipe.localiser else 0
        return self.minutes and (self.minutes - spent) * 60


@dataclass(frozen=True)
class Fit:
    """One stage on one fold. `cases` are all that it may see; those of the patients in `watched` only steer it."""

    method: Method
    cohort: Cohort
    cases: tuple[CacheEntry, ...]
    watched: frozenset[int]
    seed: int
    seconds: float | None
    localiser: "Fit | None"
    folder: Path


@dataclass(frozen=True)
class Scoring:
    """`boxes` has, by case number, those of a localiser that was scored before."""

    recipe: Recipe
    cases: tuple[CacheEntry, ...]
    subset: Subset
    boxes: Mapping[int, Limits | None]
    file: Path


@dataclass(frozen=True)
class FoldPlan:
    cohorts: Mapping[GridRecipe, Cohort]
    fold_of: Mapping[int, int]
    budget: Budget
    seed: int
    work: Path

    def fit(self, method: Method, fold: int, localiser: Method | None) -> Fit:
        recipe, settings, subset = method.recipe, method.settings, method.trained_on
        cohort = self.cohorts[recipe.grid]
        cases = tuple(
            case for case in cohort.entries if self.fold_of[case.patient] != fold and kept_sequences_of(case, subset)
        )
        # Only a rate that falls on a plateau needs patients to watch, and those are never the fold's own.
        watches = getattr(settings.training, "schedule", None) == "plateau" and any(case.tumour_ml for case in cases)
        watched = held_out_patients(cases, recipe.validation_share if watches else 0, self.seed)
        before = self.fit(localiser, fold, None) if localiser and recipe.localiser else None
        seconds = self.budget.seconds(method)
        key = digest(
            (__version__, method.stage, settings.model_dump(mode="json"), code_digest(settings), self.seed, seconds),
            [(case_key(case, subset), case.patient in watched) for case in cases],
            before and before.folder.name,
            recipe.pretrained and load_model(bundled_models()[DEMO]).fingerprint,
        )
        folder = self.work / f"{method.stage}-fold{fold}-{key}"
        return Fit(method, cohort, cases, frozenset(watched), self.seed, seconds, before, folder)

    def scoring(self, method: Method, fold: int, fit: Fit, boxes: Mapping[int, Limits | None]) -> Scoring:
        held_out = (case for case in fit.cohort.entries if self.fold_of[case.patient] == fold)
        cases = tuple(case for case in held_out if kept_sequences_of(case, method.given))
        keys = [(case.number, case_key(case, method.given)) for case in cases]
        key = digest(fit.cohort.key, keys, method.recipe.postprocessing.model_dump(), boxes)
        return Scoring(method.recipe, cases, method.given, boxes, fit.folder / f"scores-{key}.json")


def case_key(entry: CacheEntry, subset: Subset) -> str:
    return digest(entry.checksum, entry.spacing_mm, kept_sequences_of(entry, subset))


def deal_folds(entries: Sequence[CacheEntry], count: int, seed: int, data: Path) -> dict[int, int]:
    """Each patient's fold, from 1. Those with a tumour are dealt first, so that every fold has some to learn from."""
    patients = sorted({entry.patient for entry in entries})
    with_tumour = {entry.patient for entry in entries if entry.tumour_ml}
    if len(with_tumour) < 2:
        raise UserError(data, "has fewer than two patients with a tumour; cross-validation needs more.")
    if count > len(patients):
        raise UserError(data, f"has {len(patients)} patients, too few for {count} folds; lower `folds`.")
    order = sorted(np.random.default_rng(seed).permutation(patients).tolist(), key=lambda one: one not in with_tumour)
    return {patient: place % count + 1 for place, patient in enumerate(order)}


def code_digest(settings: BaseModel) -> str | None:
    """So that a method whose file was edited is trained again."""
    path = _file_of(settings)
    return file_digest(path) if path else None


def own_fault(error: Exception, settings: BaseModel) -> str | None:
    """Words for an error that passed through the user's file."""
    path, frames = _file_of(settings), traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if path and Path(frame.filename) == path.resolve()]
    return f"{path}, line {lines[-1]}, raised {type(error).__name__} ({error}); correct it." if lines else None


def _file_of(settings: BaseModel) -> Path | None:
    if not isinstance(settings, OwnRefinerRecipe | OwnNetworkRecipe):
        return None
    name = settings.refiner_file if isinstance(settings, OwnRefinerRecipe) else settings.network_file
    return path if (path := listed_file(name)) and path.is_file() else None
