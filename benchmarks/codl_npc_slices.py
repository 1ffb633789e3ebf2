"""The multi-view methods on single NPC slices, leaving one patient out: python -m benchmarks.codl_npc_slices FOLDER.

FOLDER holds a folder with T2.nii.gz and label.nii.gz for each slice. No localiser is trained: each side of the true
box is moved at random by up to a quarter of its size, and the box is then grown by the recipe's margin. The ellipse
inscribed in the moved box, with a soft edge, stands in for the localiser's probability. Each method is scored as its
recipe has it, and again on texture alone.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.special import expit

from nasoseg.errors import silent
from nasoseg.geometry.boxes import bounding_box, box_between, box_limits, box_on, grown, whole_box
from nasoseg.geometry.masks import dice
from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Box, Volume
from nasoseg.inference.outline import adaptive_median, ranked_components
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.io.nifti import read_nifti
from nasoseg.recipe import MultiViewRecipe, Recipe, load_recipe
from nasoseg.stages.multiview_refiner import MultiViewRefiner
from nasoseg.stages.refiner import BoxedCase, PreparedCase, Run

MARGIN, EDGE_SHARPNESS = (0, 15, 15), 6
RECIPES = ("codl", "svm", "misl", "mvda-vc", "pca", "codl-paper")
TARGET_GAIN = 0.04


@dataclass(frozen=True)
class Slice:
    patient: str
    scan: Volume
    truth: Volume
    moved_boxes: list[Box]


@dataclass(frozen=True)
class Trial:
    """A slice with one of its moved boxes, on a recipe's grid."""

    case: PreparedCase
    box: Box
    prior: Array

    @property
    def boxed(self) -> BoxedCase:
        return BoxedCase(self.case, [self.box], lambda: self.prior)


def read_slice(folder: Path, patient: str, boxes: int, rng: np.random.Generator) -> Slice:
    label = read_nifti(folder / "label.nii.gz")
    starts, stops = box_limits(bounding_box(label.voxels > 0) or whole_box(label.grid.shape))
    moves = rng.uniform(-0.25, 0.25, (boxes, 2, 3)) * (stops - starts)
    moved = [box_between(np.rint(starts + low), np.rint(stops + high), label.grid.shape) for low, high in moves]
    return Slice(patient, read_nifti(folder / "T2.nii.gz"), Volume(label.voxels > 0, label.grid), moved)


def filled(box: Box, like: Volume) -> Array:
    mask = np.zeros(like.grid.shape, bool)
    mask[box] = True
    return mask


def soft_ellipse(box: Box, like: Volume) -> Array:
    starts, stops = box_limits(box)
    offsets = (np.moveaxis(np.indices(like.grid.shape), 0, -1) + 0.5 - (starts + stops) / 2) / ((stops - starts) / 2)
    return expit(EDGE_SHARPNESS * (1 - np.linalg.norm(offsets, axis=-1)))


def trials_of(one: Slice, recipe: Recipe) -> list[Trial]:
    source = one.scan.grid
    grid = working_grid(source, recipe.grid)
    case = PreparedCase(working_image({"T2": one.scan}, grid), resample(one.truth, grid).voxels)
    boxes = [grown(box_on(box, source, grid), MARGIN, MARGIN, grid.shape) for box in one.moved_boxes]
    priors = [resample(Volume(soft_ellipse(box, one.scan), source), grid).voxels for box in one.moved_boxes]
    return [Trial(case, box, prior) for box, prior in zip(boxes, priors, strict=True)]


def fitted(name: str, settings: MultiViewRecipe, training: list[Trial]) -> MultiViewRefiner:
    refiner = MultiViewRefiner(name, settings)
    refiner.fit([trial.boxed for trial in training], [], Run(name, 0, None, Path(), silent))
    return refiner


def cleaned(trial: Trial, refined: Array, recipe: Recipe, source: Volume) -> Array:
    probability = np.zeros(trial.prior.shape, np.float32)
    probability[trial.box] = adaptive_median(refined, recipe.postprocessing.median_window_px)
    on_source = resample(Volume(probability, trial.case.image.grid), source.grid)
    return ranked_components(on_source, recipe.postprocessing)[0] == 1


def left_out_dice(slices: list[Slice], recipe: Recipe, *, with_prior: bool) -> list[float]:
    """A Dice for each moved box, from a fit to the other patients."""
    name, settings = next(item for item in recipe.refiners.by_name().items() if isinstance(item[1], MultiViewRecipe))
    assert isinstance(settings, MultiViewRecipe)
    if not with_prior:
        settings = settings.model_copy(update={"prior_weight": 0, "faintest_prior": 0})
    trials, scores = [(one, trials_of(one, recipe)) for one in slices], []
    for one, own in trials:
        refiner = fitted(name, settings, [others[0] for other, others in trials if other.patient != one.patient])
        for trial in own:
            refined = refiner.predict(trial.case.image, trial.box, trial.prior)
            scores.append(dice(cleaned(trial, refined, recipe, one.scan), one.truth.voxels))
    return scores


def main(
    folder: Path,
    boxes: int = 5,
    seed: int = 1,
    recipe: Annotated[list[str] | None, typer.Option(help="Recipes to score in place of the bundled ones.")] = None,
    same_patient: Annotated[str, typer.Option(help="Folders that are of one patient.")] = "10955,10956",
) -> None:
    rng, twins = np.random.default_rng(seed), same_patient.split(",")
    folders = sorted(path.parent for path in folder.glob("*/label.nii.gz"))
    slices = [read_slice(path, twins[0] if path.name in twins else path.name, boxes, rng) for path in folders]
    moved = [(one, box) for one in slices for box in one.moved_boxes]
    boxed = [dice(filled(box, one.scan), one.truth.voxels) for one, box in moved]
    ellipse = [dice(soft_ellipse(box, one.scan) >= 0.5, one.truth.voxels) for one, box in moved]
    print(f"Dice over {len(slices)} slices with {boxes} boxes each: mean (median)")
    print(f"{'':18}{'with the ellipse':18}without it")
    print(f"{'no pixel read':18}{summary(ellipse):18}{summary(boxed)}")
    gains = {}
    for name in recipe or RECIPES:
        used = load_recipe(name)
        guided, alone = (left_out_dice(slices, used, with_prior=with_prior) for with_prior in (True, False))
        gains[name] = np.mean(guided) - max(np.mean(boxed), np.mean(ellipse))
        print(f"{name:18}{summary(guided):18}{summary(alone)}", flush=True)
    if "codl" in gains:
        print(f"CODL over the best that reads no pixel: {gains['codl']:+.3f} (target +{TARGET_GAIN})")


def summary(scores: list[float]) -> str:
    return f"{np.mean(scores):.3f} ({np.median(scores):.3f})"


if __name__ == "__main__":
    typer.run(main)
