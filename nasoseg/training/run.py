"""From labelled data to a model folder, in a way that survives being killed."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from tempfile import TemporaryFile
from typing import Unpack

from nasoseg import __version__
from nasoseg.atomic import clear_leftovers, remove_whole, set_aside, sha256_of, staging_beside, whole_folder, writing
from nasoseg.case import PRIMARY, SEQUENCES, CohortKeywords
from nasoseg.devices import device_name
from nasoseg.errors import Place, Progress, Tell, silent, unheard
from nasoseg.inference.model import (
    MANIFEST_FILE,
    UNFINISHED_FOLDER,
    Manifest,
    Model,
    Request,
    StageRecord,
    learn_appearance,
    load_model,
    open_model,
)
from nasoseg.recipe import GridRecipe, Recipe
from nasoseg.stages.chain import Chain, build_chain, check_trainable, weights_file
from nasoseg.stages.refiner import Epoch
from nasoseg.text import as_list
from nasoseg.training import cache, fit, team
from nasoseg.training.cache import CacheEntry
from nasoseg.training.calibration import calibrate, validation_of
from nasoseg.training.card import CARD_FILE, CURVE_FILE, model_card, write_learning_curve
from nasoseg.training.fit import fit_chain, held_out_patients
from nasoseg.training.plan import (
    Cases,
    Prepare,
    TrainingPlan,
    TrainOptions,
    begun,
    check_minutes,
    check_model_replaceable,
    earlier_plan,
    make_plan,
    store_plan,
    stored_manifest,
    with_data,
)

# Kept back from a time budget for starting, scoring the held-out patients and saving.
_CLOSING_S, _CLOSING_S_PER_CASE = 8.0, 3.0
_SPOT_CHECKS = 2
_CASES_FOR_APPEARANCE = 200


def train(
    data: Place | Sequence[Place],
    output: Place,
    *,
    recipe: Place | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    start_from: Place | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    progress: Progress = silent,
    tell: Tell = unheard,
    **cohort: Unpack[CohortKeywords],
) -> Model:
    """Train a model on labelled scans, or on their cache."""
    sources = [Path(one) for one in as_list(data)]

    def prepare(grid: GridRecipe, into: Path) -> None:
        # Training from a cache needs no DICOM library.
        from nasoseg.training.prepare import CohortOptions, contact_sheet_beside, prepare_cohort

        prepare_cohort(
            sources, grid, into, contact_sheet_beside(Path(output)), CohortOptions.of(**cohort), progress, tell
        )

    check_minutes(minutes=minutes)
    with team.joined(device) as device, ExitStack() as held:
        options = TrainOptions(recipe, minutes, seed, start_from, resume, overwrite, device)
        _train(
            sources,
            Path(output),
            options,
            prepare,
            held,
            *((progress, tell) if team.is_leader() else (silent, unheard)),
        )
        with team.in_step():
            return open_model(Path(output))


def _train(
    data: Sequence[Path],
    folder: Path,
    options: TrainOptions,
    prepare: Prepare,
    held: ExitStack,
    progress: Progress,
    tell: Tell,
) -> None:
    started, checkpoints = time.monotonic(), folder / UNFINISHED_FOLDER
    for home in (folder, folder.resolve().parent):
        clear_leftovers(home)
    earlier = earlier_plan(folder, options)
    plan = make_plan(data, folder, options, earlier)
    if earlier and earlier.is_finished:
        with_data(plan, *_prepared_cases(data, folder, plan, prepare, held)[:2], folder, earlier)
        tell(f"{folder}: was finished before, so nothing was done.")
        return
    check_model_replaceable(folder, plan.recipe)
    parent = load_model(plan.start_from) if plan.start_from else None
    with ExitStack() as beginning:
        with team.in_step():
            if team.is_leader() and not earlier:
                beginning.enter_context(begun(folder, plan))
        check_trainable(plan.recipe)
        _first_weights(plan.recipe, (PRIMARY,), parent, "cpu")  # a model that does not fit is refused at once
        digest, cases, structures = _prepared_cases(data, folder, plan, prepare, held)
    if len(structures) > 1 and not plan.recipe.localiser:
        tell(f"Only {structures[0]} is learnt: it takes a localiser to tell structures apart, and the recipe has none.")
    chain = _first_weights(plan.recipe, structures if plan.recipe.localiser else structures[:1], parent, options.device)
    plan = with_data(plan, digest, cases, folder, earlier)
    if team.is_leader():
        store_plan(folder, plan)
        tell(f"Training on {device_name(options.device)}.")

    held_out = held_out_patients([entry for entry, _ in cases], plan.recipe.validation_share, plan.seed)
    trained_on = [entry for entry, _ in cases if entry.patient not in held_out]
    training = [case for entry, case in cases if entry.patient not in held_out]
    validation = [case for entry, case in cases if entry.patient in held_out]
    appearance = learn_appearance(case.image for case in training[:: len(training) // _CASES_FOR_APPEARANCE + 1])
    seconds = _training_seconds(plan, time.monotonic() - started, len(validation) or _SPOT_CHECKS)
    history: dict[str, list[Epoch]] = fit_chain(
        chain, training, validation, seed=plan.seed, seconds=seconds, checkpoints=checkpoints, progress=progress
    )
    if not team.is_leader():
        return

    tumours = [case for entry, case in cases if entry.tumour_ml and entry.patient in held_out]
    checked = validation + ([] if tumours else [case for entry, case in cases if entry.tumour_ml][:_SPOT_CHECKS])
    healthy_share = mean(not entry.tumour_ml for entry, _ in cases)
    calibrated = {
        name: calibrate(chain, name, checked, are_held_out=bool(tumours), healthy_share=healthy_share)
        for name in chain.refiners
    }
    _, scores = next(iter(calibrated.values()))
    tumour_scores = [one.dice for one in scores if one.has_tumour]
    scores, known = scores[: len(validation)], parent.manifest.fingerprints if parent else ()
    seen = {name for entry in trained_on for name in entry.sequences} | set(parent.manifest.sequences if parent else ())
    suppression = Counter(entry.fat_suppressed_t2 for entry in trained_on if entry.fat_suppressed_t2 is not None)
    with whole_folder(folder, last=MANIFEST_FILE) as staged:
        chain.save(staged)
        manifest = Manifest(
            nasoseg_version=__version__,
            recipe=plan.recipe,
            sequences=tuple(name for name in SEQUENCES if name in seen),
            fat_suppressed_t2=suppression.most_common(1)[0][0] if suppression else None,
            demonstration=all(entry.is_phantom for entry in trained_on),
            training_data=_described(trained_on, parent),
            appearance=appearance,
            seed=plan.seed,
            validation=validation_of(scores, len(held_out), chain.structures) if validation else None,
            tumour_dice=round(mean(tumour_scores or [0]), 4),
            structures=chain.structures,
            calibration={name: calibration for name, (calibration, _) in calibrated.items()},
            fingerprints=tuple(sorted({*(one for entry, _ in cases for one in entry.fingerprints), *known})),
            request=Request(data=plan.data, parent=plan.parent, minutes=plan.minutes),
            stages={
                name: StageRecord(
                    steps=last.step, seconds=round(last.seconds, 1), sha256=sha256_of(weights_file(staged, name))
                )
                for name, (*_, last) in history.items()
            },
        )
        (staged / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
        (staged / CARD_FILE).write_text(model_card(manifest), "utf-8")
        write_learning_curve(staged / CURVE_FILE, history)
        _make_way(folder, manifest, tell)
    remove_whole(checkpoints)
    if manifest.learned_nothing:
        tell(f"{folder}: learned nothing, and its results will be flagged; check the labels, or train for longer.")


def _prepared_cases(
    sources: Sequence[Path], folder: Path, plan: TrainingPlan, prepare: Prepare, held: ExitStack
) -> tuple[str, Cases, tuple[str, ...]]:
    """With their digest and structures. Images never enter the model's folder: they wait in a file with no name."""
    with ExitStack() as temporary:
        spool, data = None, sources[0]
        if len(sources) > 1 or not cache.is_cache(data):
            if team.is_leader():
                prepare(plan.recipe.grid, data := temporary.enter_context(staging_beside(folder)))
            data = team.leaders_path(data)
            spool = held.enter_context(TemporaryFile(dir=data.parent))
        with team.in_step(), writing(folder):
            return sha256_of(data / cache.INDEX_FILE), cache.lazy_cases(data, spool), cache.read_index(data).structures


def _first_weights(recipe: Recipe, structures: tuple[str, ...], parent: Model | None, device: str) -> Chain:
    chain = build_chain(recipe, device, structures)
    if parent:
        fit.start_from(parent, chain.stages, structures)
    else:
        fit.pretrain(recipe, chain.stages, structures)
    return chain


def _make_way(folder: Path, manifest: Manifest, tell: Tell) -> None:
    """Keep the user's notes on the earlier model's card, and remove the stages that the new one lacks."""
    check_model_replaceable(folder, manifest.recipe)
    if earlier := stored_manifest(folder):
        if (card := folder / CARD_FILE).exists() and card.read_text("utf-8", "replace") != model_card(earlier):
            tell(f"{card}: was edited, and is kept as {set_aside(card).name}.")
        for name in earlier.stages.keys() - manifest.stages.keys():
            if (path := weights_file(folder, name)).parent == folder:
                path.unlink(missing_ok=True)


def _training_seconds(plan: TrainingPlan, spent_s: float, validation_cases: int) -> float | None:
    """What is left of the budget, but at least half of it, however long a download or the checks took."""
    if not plan.minutes:
        return None
    return max(plan.minutes * 60 - spent_s - _CLOSING_S - _CLOSING_S_PER_CASE * validation_cases, plan.minutes * 30)


def _described(entries: Sequence[CacheEntry], parent: Model | None) -> str:
    kind = "generated phantoms" if all(entry.is_phantom for entry in entries) else "patients"
    with_tumour = sum(bool(entry.tumour_ml) for entry in entries)
    line = f"{len({entry.patient for entry in entries})} {kind} ({len(entries)} scans, {with_tumour} with a lesion)"
    return f"{line}, fine-tuned from model {parent.fingerprint}" if parent else line
