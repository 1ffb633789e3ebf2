"""The second stage's protocol, and a refiner from a user's file that is held to it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from pydantic import BaseModel

from nasoseg.case import WorkingImage
from nasoseg.errors import Progress, UserError
from nasoseg.grid import Array, Box
from nasoseg.plugins import own_instance
from nasoseg.recipe import OwnRefinerRecipe


@dataclass(frozen=True)
class Run:
    """How one stage is trained. With `seconds`, the clock sets its length; without, the recipe's steps do."""

    name: str
    seed: int
    seconds: float | None
    checkpoint: Path
    progress: Progress


class Epoch(BaseModel, frozen=True):
    step: int
    seconds: float
    loss: float
    validation_dice: float | None


@dataclass(frozen=True, eq=False)
class PreparedCase:
    """`label` is the share of each voxel that is tumour, and `others` the same for each further structure drawn.

    One that is absent from `others` was never drawn for this patient, and may well be there.
    """

    image: WorkingImage
    label: Array
    others: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class BoxedCase:
    """A training case with the grown boxes that the localiser really gives for it.

    `prior` computes the localiser's probability, which is too large to keep for a whole cohort.
    """

    case: PreparedCase
    boxes: Sequence[Box]
    prior: Callable[[], Array] | None = None


class Refiner(Protocol):
    def fit(self, training: Sequence[BoxedCase], validation: Sequence[BoxedCase], run: Run) -> list[Epoch]: ...

    def predict(self, image: WorkingImage, box: Box, prior: Array | None) -> Array:
        """The probability inside `box`. `prior` is the localiser's, on the whole working grid."""

    def save(self, path: Path) -> None: ...

    def load(self, path: Path) -> None: ...


class OwnRefiner:
    def __init__(self, recipe: OwnRefinerRecipe, device: str) -> None:
        self.recipe = recipe
        self._own: Refiner = own_instance(recipe.refiner_file, "Refiner", device, recipe.settings)
        for method in ("fit", "predict", "save", "load"):
            if not hasattr(self._own, method):
                raise UserError(recipe.refiner_file, f"its Refiner has no {method}; see docs/add-a-refiner.md.")

    def fit(self, training: Sequence[BoxedCase], validation: Sequence[BoxedCase], run: Run) -> list[Epoch]:
        started = time.monotonic()
        curve = self._own.fit(training, validation, run)
        return curve or [Epoch(step=1, seconds=time.monotonic() - started, loss=0, validation_dice=None)]

    def predict(self, image: WorkingImage, box: Box, prior: Array | None) -> Array:
        probability, shape = np.asarray(self._own.predict(image, box, prior), np.float32), image.voxels[:, 0][box].shape
        if probability.shape != shape or not ((probability >= 0) & (probability <= 1)).all():
            problem = f"its predict must give values from 0 to 1 in the box's shape, {shape}; correct it."
            raise UserError(self.recipe.refiner_file, problem)
        return probability

    def save(self, path: Path) -> None:
        self._own.save(path)
        if not path.is_file():
            raise UserError(self.recipe.refiner_file, "its save wrote nothing; let it write the path that it is given.")

    def load(self, path: Path) -> None:
        self._own.load(path)
