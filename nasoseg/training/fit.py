"""Fitting a recipe's stages to a prepared cohort, and scoring them on the patients held out."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nasoseg.errors import Progress
from nasoseg.geometry.boxes import whole_box
from nasoseg.grid import Array
from nasoseg.inference.model import DEMO, Model, bundled_models, load_model
from nasoseg.recipe import Recipe
from nasoseg.stages.chain import LOCALISER, Chain, Stage, build_chain, fitting_recipe, weights_file
from nasoseg.stages.localiser import Localiser
from nasoseg.stages.network_stage import NetworkStage
from nasoseg.stages.refiner import BoxedCase, Epoch, PreparedCase, Run
from nasoseg.training.cache import CacheEntry, LazyCase

_FEWEST_PATIENTS_TO_HOLD_OUT = 4
_MOST_HELD_OUT = 30
_FEWEST_BOXED, _BOXING_SHARE = 32, 0.05
_MOST_BYTES = 4e9  # of the cases that a network draws its patches from


def held_out_patients(entries: Sequence[CacheEntry], share: float, seed: int) -> set[int]:
    """Whole patients, so that two studies of one never lie on both sides. Training always keeps a tumour."""
    patients = sorted({entry.patient for entry in entries})
    if not share or len(patients) < _FEWEST_PATIENTS_TO_HOLD_OUT:
        return set()
    order = np.random.default_rng(seed).permutation(patients).tolist()
    with_tumour = {entry.patient for entry in entries if entry.tumour_ml}
    order.remove(next(patient for patient in reversed(order) if patient in with_tumour))
    return set(order[: min(max(round(share * len(patients)), 1), _MOST_HELD_OUT)])


def fit_chain(
    chain: Chain,
    training: Sequence[PreparedCase],
    validation: Sequence[PreparedCase],
    *,
    seed: int,
    seconds: float | None,
    checkpoints: Path,
    progress: Progress,
) -> dict[str, list[Epoch]]:
    """Train each stage in place. `seconds` is for all of them together, those of an interrupted run included."""
    recipe, started = chain.recipe, time.monotonic()
    shares = {LOCALISER: recipe.localiser.training.time_share} if recipe.localiser else {}
    shares |= {name: getattr(recipe.refiners, name).training.time_share for name in chain.refiners}
    history: dict[str, list[Epoch]] = {}
    earlier_s = 0.0

    def train(name: str, cases: Sequence[BoxedCase], watched: Sequence[BoxedCase]) -> None:
        nonlocal earlier_s
        began = time.monotonic()
        before, after = sum(shares[stage] for stage in history), sum(shares.values())
        allowed_s = None
        if seconds is not None:
            left_s = max(seconds - earlier_s - (began - started), seconds * (1 - before / after) / 2)
            allowed_s = left_s * shares[name] / (after - before)

        def overall(activity: str, share: float) -> None:
            progress(activity, (before + share * shares[name]) / after)

        run = Run(name, seed, allowed_s, checkpoints / f"{name}.safetensors", overall)
        history[name] = fit_stage(chain.stages[name], cases, watched, run)
        earlier_s += max(history[name][-1].seconds - (time.monotonic() - began), 0)

    if chain.localiser:
        train(LOCALISER, *([BoxedCase(case, ()) for case in cases] for cases in (training, validation)))
    boxed, unboxed = _boxed_in_time(chain.localiser, training, seconds, seed)
    held_out = [boxed_case(chain.localiser, case) for case in validation]
    # The quickest goes first, so that the time it leaves over is not lost.
    for name in sorted(chain.refiners, key=shares.__getitem__):
        train(name, boxed + unboxed * isinstance(chain.refiners[name], NetworkStage), held_out)
    return {name: history[name] for name in chain.stages}


def _boxed_in_time(
    localiser: Localiser | None, cases: Sequence[PreparedCase], seconds: float | None, seed: int
) -> tuple[list[BoxedCase], list[BoxedCase]]:
    """The cases that the localiser has time to look at, and the others, from which a network learns without boxes."""
    if seconds is None or not localiser or len(cases) <= _FEWEST_BOXED:
        return [boxed_case(localiser, case) for case in cases], []
    waiting = [cases[index] for index in np.random.default_rng(seed).permutation(len(cases)).tolist()]
    deadline, has_tumour = time.monotonic() + _BOXING_SHARE * seconds, False
    boxed: list[BoxedCase] = []
    while waiting and not (has_tumour and len(boxed) >= _FEWEST_BOXED and time.monotonic() > deadline):
        boxed.append(boxed_case(localiser, case := waiting.pop()))
        has_tumour = has_tumour or bool((case.label >= 0.5).any())
    return boxed, [BoxedCase(LazyCase(partial(_as_one_lesion, localiser, case)), ()) for case in waiting]


def _as_one_lesion(localiser: Localiser, case: PreparedCase) -> PreparedCase:
    if not case.others.keys() >= set(further := localiser.structures[1:]):
        return boxed_case(localiser, case).case
    return PreparedCase(case.image, _union(case.label, [case.others[name] for name in further]))


def _union(label: Array, others: Sequence[Array]) -> Array:
    return np.minimum(sum(others, label), 1)


def pretrain(recipe: Recipe, stages: Mapping[str, Stage], structures: Sequence[str]) -> None:
    """If the recipe says so, each network that is built like the demonstration model's begins as that one."""
    if not recipe.pretrained:
        return
    demo = load_model(bundled_models()[DEMO])
    theirs = build_chain(demo.manifest.recipe, "cpu").stages
    alike = {
        name: stage
        for name, stage in stages.items()
        if isinstance(stage, NetworkStage) and isinstance(other := theirs.get(name), NetworkStage)
        if stage.recipe.design == other.recipe.design
    }
    start_from(demo, alike, structures)


def start_from(model: Model, stages: Mapping[str, Stage], structures: Sequence[str]) -> None:
    """The networks begin as the model's. A structure that it lacks begins as its first."""
    known = model.manifest.structures
    answers = [known.index(name) if name in known else 0 for name in structures]
    for name, stage in stages.items():
        if isinstance(stage, NetworkStage):
            with fitting_recipe(path := weights_file(model.folder, name)):
                stage.start_from(path, answers if isinstance(stage, Localiser) else ())


def fit_stage(stage: Stage, training: Sequence[BoxedCase], validation: Sequence[BoxedCase], run: Run) -> list[Epoch]:
    """Every network learns on the shared loop, and any other refiner in its own way."""
    if not isinstance(stage, NetworkStage):
        return stage.fit(training, validation, run)
    import torch

    from nasoseg.training.loop import fit_network
    from nasoseg.training.sampling import make_subject

    started = time.monotonic()
    torch.manual_seed(run.seed)
    subjects, held_out = (
        [make_subject(stage.example(one), stage.device, _MOST_BYTES / len(training)) for one in cases]
        for cases in (training, validation)
    )
    if run.seconds is not None:  # loading a large cohort takes minutes
        run = replace(run, seconds=max(run.seconds - (time.monotonic() - started), run.seconds / 2))
    enough, strength = stage.recipe.training.enough_slices, 1.0
    if stage.is_pretrained and enough:
        strength = min(sum(int(subject.labels.flatten(1).amax(1).count_nonzero()) for subject in subjects) / enough, 1)
    return fit_network(stage.to_train(), stage.recipe, subjects, held_out, run, strength)


def boxed_case(localiser: Localiser | None, case: PreparedCase) -> BoxedCase:
    """A refiner learns all structures as one. Where one was never drawn, the localiser's finding stands in for it."""
    grid = case.image.grid
    if not localiser:
        return BoxedCase(case, [whole_box(grid.shape)])
    found = localiser.predict(case.image)
    boxed = BoxedCase(
        case, [localiser.grown(box, grid) for box in found.boxes], lambda: localiser.predict(case.image).probability
    )
    if found.by_structure is None:
        return boxed
    others = [
        case.others.get(name, guess >= 0.5)
        for name, guess in zip(localiser.structures, found.by_structure, strict=True)
    ]
    places = np.flatnonzero(lesions := _union(case.label, others[1:]))
    shares = lesions.take(places)

    def with_all_lesions() -> PreparedCase:
        label = np.zeros(grid.shape, shares.dtype)
        label.put(places, shares)
        return PreparedCase(case.image, label)

    return replace(boxed, case=LazyCase(with_all_lesions))
