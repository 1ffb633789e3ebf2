"""Train the demonstration model, from which `train` starts: `python -m sample_data.train_demo WORK`.

Each network has a process of its own. After a kill, the same command goes on. The model is WORK/model.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import nasoseg
from nasoseg.case import NODES, PRIMARY, SEQUENCES
from nasoseg.datasets.labels import volume_ml
from nasoseg.devices import choose_device
from nasoseg.errors import silent
from nasoseg.geometry.boxes import bounding_box, box_between, whole_box
from nasoseg.geometry.resample import resample
from nasoseg.grid import Grid, Volume
from nasoseg.inference.model import UNFINISHED_FOLDER
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.process import tune_process
from nasoseg.recipe import load_recipe
from nasoseg.stages.chain import LOCALISER, build_chain, weights_file
from nasoseg.stages.network_stage import NetworkStage
from nasoseg.stages.refiner import BoxedCase, PreparedCase, Run
from nasoseg.training import cache
from nasoseg.training.fit import held_out_patients
from nasoseg.training.loop import fit_network
from nasoseg.training.plan import TrainingPlan, store_plan
from nasoseg.training.sampling import Subject, make_subject
from sample_data.generator.scenes import make_scene
from sample_data.generator.varied import make_varied_phantom

MINUTES, PHANTOMS = 60.0, 440

_RECIPE, _STRUCTURES, _STREAM = "from-scratch", (PRIMARY, NODES), 5
_SCENES_A_PHANTOM = 2
# It must serve any scanner and protocol, so it meets more of both than one cohort needs.
_CHANGES = {"sequence_dropout": 0.4, "lone_slice": 0.3}
_ONLY_T2 = tuple(name == "T2" for name in SEQUENCES)


def write_phantom(folder: Path, number: int) -> cache.CacheEntry:
    phantom = make_varied_phantom((_STREAM, number), any_contrast=number % 2 > 0)
    assert phantom.nodes
    grid = working_grid(phantom.label.grid, load_recipe(_RECIPE).grid)
    label, nodes = (resample(mask, grid).voxels for mask in (phantom.label, phantom.nodes))
    return cache.CacheEntry(
        number=number,
        patient=number,
        sequences=SEQUENCES,
        spacing_mm=tuple(grid.spacing_mm.tolist()),
        tumour_ml=volume_ml(phantom.label),
        others_ml=((NODES, volume_ml(phantom.nodes)),),
        is_phantom=True,
        fat_suppressed_t2=None,
        checksum=cache.write_case(
            folder, number, PreparedCase(working_image(phantom.scans, grid), label, {NODES: nodes})
        ),
    )


def _as_one_lesion(case: PreparedCase) -> BoxedCase:
    """No localiser is ready, so the boxes are those of the lesions and of the head's middle, with its look-alikes."""
    lesions, shape = np.minimum(case.label + case.others[NODES], 1), case.label.shape
    middle = box_between(
        np.multiply(shape, (0, 0.25, 0.15)).astype(int), np.multiply(shape, (1, 0.8, 0.85)).astype(int), shape
    )
    return BoxedCase(PreparedCase(case.image, lesions), [middle, *filter(None, [bounding_box(lesions > 0.5)])])


def _scene(number: int) -> BoxedCase:
    """One of the guide's, taken to have pixels of 1 mm."""
    scene = make_scene(np.random.default_rng((_STREAM, 0, number)))
    grid = Grid(scene.label.shape, np.diag([scene.spacing_mm[0], 1, 1, 1])[[2, 1, 0, 3]])
    image = working_image({name: Volume(scene.voxels[:, at], grid) for at, name in enumerate(SEQUENCES)}, grid)
    return BoxedCase(PreparedCase(image, scene.label), [whole_box(grid.shape)])


def subjects_for(name: str, stage: NetworkStage, cases: list[PreparedCase], scenes: int) -> list[Subject]:
    def subject(boxed: BoxedCase) -> Subject:
        return make_subject(stage.example(boxed), stage.device)

    heads = [subject(BoxedCase(case, ()) if name == LOCALISER else _as_one_lesion(case)) for case in cases]
    # Many departments, and the public set's readers, outline on T2.
    heads = 3 * heads + [replace(head, present=_ONLY_T2) for head in heads]
    return heads + [subject(_scene(number)) for number in range(0 if name == LOCALISER else scenes)]


def train_network(work: Path, minutes: float, name: str) -> None:
    """To the checkpoint that `train` would have written."""
    tune_process()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    recipe, cases = load_recipe(_RECIPE), cache.lazy_cases(work / "cache")
    stage = build_chain(recipe, choose_device(), _STRUCTURES).stages[name]
    assert isinstance(stage, NetworkStage)
    held_out = held_out_patients([entry for entry, _ in cases], recipe.validation_share, 0)
    training, validation = ([case for entry, case in cases if (entry.patient in held_out) == out] for out in (0, 1))
    subjects = subjects_for(name, stage, training, _SCENES_A_PHANTOM * len(training))
    settings = stage.recipe.training
    settings = settings.model_copy(update={"augmentation": settings.augmentation.model_copy(update=_CHANGES)})
    run = Run(name, 0, 60 * minutes, weights_file(work / "model" / UNFINISHED_FOLDER, name), silent)
    watched = subjects_for(name, stage, validation, 0)
    fit_network(stage.to_train(), stage.recipe.model_copy(update={"training": settings}), subjects, watched, run)


def train(work: Path, minutes: float, phantoms: int) -> None:
    recipe = load_recipe(_RECIPE)
    with ProcessPoolExecutor() as pool:
        if not cache.is_cache(data := work / "cache"):
            data.mkdir(parents=True, exist_ok=True)
            entries = list(pool.map(partial(write_phantom, data), range(phantoms)))
            cache.write_index(data, recipe.grid, entries, _STRUCTURES)
        store_plan(work / "model", TrainingPlan(recipe=recipe, seed=0))
        list(pool.map(partial(train_network, work, minutes), (LOCALISER, "dcnet")))
    nasoseg.train(data, work / "model", resume=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, default=MINUTES)
    parser.add_argument("--phantoms", type=int, default=PHANTOMS)
    arguments = parser.parse_args()
    train(arguments.work, arguments.minutes, arguments.phantoms)
