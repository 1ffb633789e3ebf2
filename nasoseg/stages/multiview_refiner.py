"""CODL, or any other multi-view classifier, as a refiner. Each sequence's texture is a view.

Pixels are given as n × 3 indices (slice, row, column).
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from safetensors.numpy import load_file, save

from nasoseg.case import SEQUENCES, WorkingImage
from nasoseg.errors import UserError
from nasoseg.geometry.boxes import box_limits
from nasoseg.geometry.resample import blurred_in_plane
from nasoseg.grid import Array, Box
from nasoseg.multiview.codl import CODL
from nasoseg.multiview.estimator import MultiViewClassifier
from nasoseg.multiview.misl import MISL
from nasoseg.multiview.mvda import MvDAVC
from nasoseg.multiview.pca import PCANeighbours
from nasoseg.multiview.svm import SVM
from nasoseg.multiview.texture import FEATURE_COUNT, family_weights, texture_features
from nasoseg.recipe import CODLSettings, FamilyWeights, MISLRecipe, MultiViewRecipe, MvDAVCRecipe, PCARecipe, SVMRecipe
from nasoseg.stages.refiner import BoxedCase, Epoch, Run

_FEWEST_CASES = 16  # however short the time; they take a few seconds

_RIVALS: dict[type, type[MultiViewClassifier]] = {
    SVMRecipe: SVM,
    MISLRecipe: MISL,
    MvDAVCRecipe: MvDAVC,
    PCARecipe: PCANeighbours,
}
_PIXELS_AT_ONCE = 2**14
_SUREST = 1e-3


class MultiViewRefiner:
    def __init__(self, name: str, recipe: MultiViewRecipe) -> None:
        self.name, self.recipe, self.classifier = name, recipe, texture_classifier(recipe)

    def fit(self, training: Sequence[BoxedCase], validation: Sequence[BoxedCase], run: Run) -> list[Epoch]:
        """Fit afresh to a sample of pixels. That takes seconds, so there is no checkpoint: a resumed run repeats it."""
        started, rng = time.monotonic(), np.random.default_rng(run.seed)
        settings = self.recipe.training
        shares = np.array([1 - settings.tumour_share, settings.tumour_share])
        wanted = (shares * settings.samples).round().astype(int)
        # Cases with a tumour come first, so that a fit cut short by the clock has both classes.
        cases = [training[index] for index in rng.permutation(len(training)).tolist()]
        with_tumour = {id(boxed) for boxed in cases if _has_tumour(boxed)}
        cases.sort(key=lambda boxed: id(boxed) not in with_tumour)
        cases_left = cases_in_all = np.array([len(cases), len(with_tumour)])
        features, labels = [], []
        for done, boxed in enumerate(cases, 1):
            drawn = self._sample(boxed, np.ceil(wanted / cases_left.clip(1)).astype(int), rng)
            features.append(pixel_views(boxed.case.image, np.vstack(drawn)))
            labels.append(np.repeat([False, True], counts := [len(pixels) for pixels in drawn]))
            # Short of time, fewer cases give more pixels each.
            in_time = len(cases) if run.seconds is None else int(done * run.seconds / (time.monotonic() - started))
            wanted, cases_left = wanted - counts, np.minimum(cases_in_all, max(in_time, _FEWEST_CASES)) - done
            run.progress(f"Fitting {run.name}", done / len(cases))
            if cases_left[0] <= 0:
                break
        if len(np.unique(is_tumour := np.hstack(labels))) < 2:
            raise UserError(
                run.checkpoint.parent, f"{self.name} needs pixels in and around a tumour; check the labels."
            )
        objective = self.classifier.fit(np.vstack(features), is_tumour).objective_
        return [
            Epoch(step=len(objective), seconds=time.monotonic() - started, loss=objective[-1], validation_dice=None)
        ]

    def predict(self, image: WorkingImage, box: Box, prior: Array | None) -> Array:
        if not self.classifier.known_views[list(map(SEQUENCES.index, image.sequences))].any():
            names = ", ".join(image.sequences)
            raise UserError(
                f"`refiner` {self.name}", f"was fitted to cases without {names}; use another refiner or model."
            )
        probability = np.zeros(image.voxels[:, 0][box].shape, np.float32)
        asked = np.ones(probability.shape, bool) if prior is None else prior[box] >= self.recipe.faintest_prior
        pixels = np.argwhere(asked) + box_limits(box)[0]
        prior_odds = 0 if prior is None else self.recipe.prior_weight * log_odds(prior[box][asked])
        odds = log_odds(tumour_share(self.classifier, image, pixels)) + prior_odds
        probability[asked] = (1 + np.tanh(odds / 2)) / 2
        return blurred_in_plane(probability, self.recipe.smoothing_px)

    def save(self, path: Path) -> None:
        path.write_bytes(save(self.classifier.arrays()))

    def load(self, path: Path) -> None:
        self.classifier.restore(load_file(path))

    def _sample(self, boxed: BoxedCase, counts: Array, rng: Generator) -> tuple[Array, Array]:
        """Pixels of other tissue and of tumour. The former come from where it will be asked: the look-alikes."""
        tumour, asked = boxed.case.label >= 0.5, np.zeros(boxed.case.label.shape, bool)
        for box in boxed.boxes:
            asked[box] = True
        if boxed.prior and self.recipe.faintest_prior:
            asked &= boxed.prior() >= self.recipe.faintest_prior
        # A localiser that has learnt nothing yet may point nowhere, or only inside the tumour.
        others = asked & ~tumour if (asked & ~tumour).any() else ~tumour
        return some_of(np.argwhere(others), counts[0], rng), some_of(np.argwhere(tumour), counts[1], rng)


def _has_tumour(boxed: BoxedCase) -> bool:
    return bool((boxed.case.label >= 0.5).any())


def texture_codl(settings: CODLSettings) -> CODL:
    label_weight, sparsity = (None, None) if settings.lambdas == "paper" else settings.lambdas
    return CODL(
        atoms=settings.atoms,
        neighbours=settings.neighbours,
        label_weight=label_weight,
        sparsity=sparsity,
        **_texture_views(settings.family_weights),
    )


def texture_classifier(recipe: MultiViewRecipe) -> MultiViewClassifier:
    if isinstance(recipe, CODLSettings):
        return texture_codl(recipe)
    own_settings = recipe.model_dump(exclude=set(MultiViewRecipe.model_fields))
    return _RIVALS[type(recipe)](**own_settings, **_texture_views(recipe.family_weights))


def _texture_views(weights: FamilyWeights) -> dict[str, Any]:
    return {
        "view_sizes": [FEATURE_COUNT] * len(SEQUENCES),
        "feature_weights": np.tile(family_weights(**dict(weights)), len(SEQUENCES)),
        "balanced": False,
    }


def pixel_views(image: WorkingImage, pixels: Array) -> Array:
    """(pixel, feature), with NaN for a sequence that the image lacks."""
    views = np.full((len(pixels), len(SEQUENCES), FEATURE_COUNT), np.nan, np.float32)
    for index in map(SEQUENCES.index, image.sequences):
        views[:, index] = texture_features(image.voxels[:, index], pixels)
    return views.reshape(len(pixels), len(SEQUENCES) * FEATURE_COUNT)


def tumour_share(classifier: MultiViewClassifier, image: WorkingImage, pixels: Array) -> Array:
    """Each pixel's probability. Where neighbours vote, half a vote more for each class keeps it from 0 and 1."""
    share = np.empty(len(pixels), np.float32)
    for start in range(0, len(pixels), _PIXELS_AT_ONCE):
        part = slice(start, start + _PIXELS_AT_ONCE)
        share[part] = classifier.predict_proba(pixel_views(image, pixels[part]))[:, 1]
    voters = getattr(classifier, "neighbours", None)
    return (share * voters + 0.5) / (voters + 1) if voters else share


def log_odds(probability: Array) -> Array:
    probability = probability.astype(np.float32).clip(_SUREST, 1 - _SUREST)
    return np.log(probability / (1 - probability))


def some_of(pixels: Array, most: int, rng: Generator) -> Array:
    return pixels[rng.choice(len(pixels), min(most, len(pixels)), replace=False)]
