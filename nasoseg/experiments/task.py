"""Training and scoring one stage on one fold, the same in a local worker and on a cluster.

A fold's localiser answers once for each case, and every refiner that shares it reads the answers from disk.
"""

import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from safetensors import SafetensorError

from nasoseg.atomic import whole_file
from nasoseg.batch.cluster import Errand
from nasoseg.batch.processes import unexpected
from nasoseg.case import WorkingImage
from nasoseg.devices import own_device
from nasoseg.errors import UserError, silent
from nasoseg.evaluation.metrics import score_structures
from nasoseg.experiments.comparison import CaseRecord, FitRecord, FoldRecord
from nasoseg.experiments.methods import Subset
from nasoseg.experiments.plan import Fit, Limits, Scoring, case_key, own_fault
from nasoseg.experiments.scoring import LocaliserAlone, measured, measured_in_box
from nasoseg.geometry.boxes import box_between, box_limits, box_on
from nasoseg.grid import Volume
from nasoseg.inference.outline import Stopwatch, outline
from nasoseg.recipe import LocaliserRecipe, Refiners
from nasoseg.stages.chain import Chain, Stage, build_chain, weights_file
from nasoseg.stages.localiser import Localisation, Localiser
from nasoseg.stages.network_stage import NetworkStage
from nasoseg.stages.refiner import BoxedCase, PreparedCase, Refiner, Run
from nasoseg.threads import thread_count
from nasoseg.training.cache import DAMAGE, CacheEntry
from nasoseg.training.fit import boxed_case, fit_stage, pretrain

_FAINTEST = 1e-4  # fainter is stored as zero, which takes no room

RECORD_FILE = "fit.json"
CHECKPOINT_FILE = "checkpoint.safetensors"

# torch's random numbers belong to the process, however many threads a cluster's worker has.
_ALONE = threading.Lock()


@dataclass(frozen=True, eq=False)
class KeptAnswer:
    localisation: Localisation
    seconds: float


class RecalledLocaliser(Localiser):
    """Stands in a chain for the localiser of `fit`, on one case."""

    def __init__(self, fit: Fit, entry: CacheEntry, subset: Subset) -> None:
        assert fit.method.recipe.localiser
        super().__init__(fit.method.recipe.localiser, "cpu", fit.cohort.structures)
        self._file = _answer_file(fit, entry, subset)

    def answer(self) -> KeptAnswer:
        try:
            with np.load(self._file) as arrays:
                probability = arrays["probability"].astype(np.float32)
                boxes = tuple(box_between(starts, stops, probability.shape) for starts, stops in arrays["boxes"])
                by_structure = arrays["by_structure"].astype(np.float32) if "by_structure" in arrays else None
                return KeptAnswer(Localisation(probability, boxes, by_structure), float(arrays["seconds"]))
        except DAMAGE as error:
            raise UserError(self._file, "is missing or damaged; delete its folder and run again.") from error

    def predict(self, image: WorkingImage) -> Localisation:
        return self.answer().localisation


def keep_answer(localiser: Localiser, fit: Fit, entry: CacheEntry, subset: Subset, image: WorkingImage) -> None:
    started = time.perf_counter()
    found = localiser.predict(image)
    seconds = time.perf_counter() - started
    maps = {"probability": found.probability, "by_structure": found.by_structure}
    stored: dict[str, Any] = {
        name: np.where(one < _FAINTEST, 0, one).astype(np.float16) for name, one in maps.items() if one is not None
    }
    boxes = np.array([box_limits(box) for box in found.boxes])
    with whole_file(_answer_file(fit, entry, subset)) as staged:
        np.savez_compressed(staged, boxes=boxes, seconds=seconds, **stored)


def _answer_file(fit: Fit, entry: CacheEntry, subset: Subset) -> Path:
    return fit.folder / f"found-{case_key(entry, subset)}.npz"


def fitted(fit: Fit, device: str) -> tuple[Stage, FitRecord]:
    """The stage as `segment` would load it, trained first unless that is done."""
    stage, weights = _untrained(fit, device), weights_file(fit.folder, fit.method.stage)
    if (record := FitRecord.read(fit.folder / RECORD_FILE)) and weights.exists():
        try:
            stage.load(weights)
        except SafetensorError as error:
            raise UserError(weights, "is damaged; delete its folder and run again.") from error
        return stage, record
    if not any(entry.tumour_ml for entry in fit.cases):
        raise UserError(
            "+".join(fit.method.trained_on),
            "is not among the sequences of any training case with a tumour; choose others.",
        )
    fit.folder.mkdir(exist_ok=True)
    pretrain(fit.method.recipe, {fit.method.stage: stage}, fit.cohort.structures)
    cases = {entry: fit.cohort.case(entry, fit.method.trained_on) for entry in fit.cases}
    training, watched = ([one for one in cases if (one.patient in fit.watched) == side] for side in (False, True))
    if isinstance(stage, NetworkStage):
        _warm_up()
    run = Run(fit.method.stage, fit.seed, fit.seconds, fit.folder / CHECKPOINT_FILE, silent)
    boxed = {
        entry: BoxedCase(case, ()) if isinstance(stage, Localiser) else _boxed(fit, entry, case)
        for entry, case in cases.items()
    }
    epochs = fit_stage(stage, [boxed[one] for one in training], [boxed[one] for one in watched], run)
    parameters = sum(one.numel() for one in stage.network.parameters()) if isinstance(stage, NetworkStage) else None
    with whole_file(weights) as staged:
        stage.save(staged)
    stage.load(weights)
    if isinstance(stage, Localiser):
        for entry, case in cases.items():
            keep_answer(stage, fit, entry, fit.method.trained_on, case.image)
    hardware = f"{thread_count()} of a CPU's threads" if device == "cpu" else f"a GPU ({device})"
    record = FitRecord(steps=epochs[-1].step, seconds=epochs[-1].seconds, parameters=parameters, hardware=hardware)
    record.write(fit.folder / RECORD_FILE)
    run.checkpoint.unlink(missing_ok=True)
    return stage, record


def _untrained(fit: Fit, device: str) -> Stage:
    """Without the recipe's other refiners, whose code may be at fault."""
    method = fit.method
    if isinstance(method.settings, LocaliserRecipe):
        return Localiser(method.settings, device, fit.cohort.structures)
    alone = Refiners.model_validate({method.stage: method.settings.model_dump()})
    return build_chain(method.recipe.model_copy(update={"refiners": alone}), device).refiners[method.stage]


def _warm_up() -> None:
    """A process's first optimiser imports much more of torch, which must not come out of one method's time."""
    import torch

    torch.optim.SGD([torch.zeros(1)])


def _boxed(fit: Fit, entry: CacheEntry, case: PreparedCase) -> BoxedCase:
    return boxed_case(RecalledLocaliser(fit.localiser, entry, fit.method.trained_on) if fit.localiser else None, case)


@dataclass(frozen=True)
class FoldTask:
    fit: Fit
    scorings: tuple[Scoring, ...]
    device: str


@dataclass(frozen=True)
class Ended:
    """A scoring that has left no record has failed, for the reason in `problem`."""

    problem: str | None = None


def fold_errand(task: FoldTask) -> Errand[Ended]:
    return Errand(partial(run_task, task), (task.fit.folder.parent, task.fit.cohort.folder))


def run_task(task: FoldTask) -> Ended:
    """Whatever goes wrong with the method is its own problem; a UserError means that no task can run here."""
    device, fit, problem = own_device(task.device), task.fit, None
    with _ALONE:
        try:
            stage, record = fitted(fit, device)
            before = fit.localiser and FitRecord.read(fit.localiser.folder / RECORD_FILE)
        except Exception as error:
            return Ended(_explained(error, fit))
        for scoring in task.scorings:
            try:
                cases = tuple(score_case(stage, fit, scoring, entry) for entry in scoring.cases)
                FoldRecord(fits=(before, record) if before else (record,), cases=cases).write(scoring.file)
            except Exception as error:
                problem = _explained(error, fit)
    return Ended(problem)


def _explained(error: Exception, fit: Fit) -> str:
    if not isinstance(error, UserError):
        return own_fault(error, fit.method.settings) or unexpected(error)
    # A stage knows itself by its folder, and the user knows it by its row.
    return error.problem if error.where == str(fit.folder) else str(error)


def score_case(stage: Stage, fit: Fit, scoring: Scoring, entry: CacheEntry) -> CaseRecord:
    image, original = fit.cohort.held_out(entry, scoring.subset)
    truth, limits = original.label, scoring.boxes.get(entry.number)
    refiner, located_by = cast(Refiner, stage), fit.localiser
    if isinstance(stage, Localiser):
        keep_answer(stage, fit, entry, scoring.subset, image)
        refiner, located_by = cast(Refiner, LocaliserAlone()), fit
    localiser = RecalledLocaliser(located_by, entry, scoring.subset) if located_by else None
    if localiser and located_by is fit:
        limits = _best_box(localiser, image, truth)
    watch = Stopwatch()
    drawn = outline(
        image,
        Chain(scoring.recipe, localiser, {fit.method.stage: refiner}, fit.cohort.structures),
        fit.method.stage,
        truth.grid,
        watch,
    )
    if not np.isfinite(drawn.probability.voxels).all():
        raise UserError(fit.folder, f"training {fit.method.stage} diverged; lower learning_rate in the recipe.")
    watch.seconds["localise"] = localiser.answer().seconds if localiser else 0
    box = limits and box_between(*limits, truth.grid.shape)
    return CaseRecord(
        number=entry.number,
        patient=entry.patient,
        name=original.name.encode(errors="backslashreplace").decode(),
        seconds=sum(watch.seconds.values()),
        scan=measured(drawn.mask, truth, drawn.probability),
        box=limits,
        others=score_structures({other.name: other.volume for other in drawn.others}, original.others),
        in_box=measured_in_box(drawn.probability, truth, box, scoring.recipe.postprocessing) if box else None,
    )


def _best_box(localiser: Localiser, image: WorkingImage, truth: Volume) -> Limits | None:
    """Of the grown boxes, the one that holds the most tumour."""
    boxes = [box_on(localiser.grown(box, image.grid), image.grid, truth.grid) for box in localiser.predict(image).boxes]
    held = [np.count_nonzero(truth.voxels[box]) for box in boxes]
    if not any(held):
        return None
    starts, stops = box_limits(boxes[np.argmax(held)])
    return tuple(starts.tolist()), tuple(stops.tolist())
