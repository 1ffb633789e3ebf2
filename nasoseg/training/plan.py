"""What a training run is to do, stored so that `resume` does the same, and what it may replace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from nasoseg.atomic import begins_with, check_not_input, check_target, is_occupied, remove_whole, whole_file
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.inference.model import MANIFEST_FILE, UNFINISHED_FOLDER, Manifest, Request, load_model, open_model
from nasoseg.recipe import GridRecipe, Recipe, load_recipe
from nasoseg.stages.chain import LOCALISER, weights_file
from nasoseg.stages.refiner import PreparedCase
from nasoseg.training import cache
from nasoseg.training.cache import CacheEntry
from nasoseg.training.card import CARD_FILE, CARD_TITLE, CURVE_FILE

_PLAN_FILE = "plan.json"
# Runs of earlier releases kept their prepared cases.
_OLD_CACHE_FOLDER = "cache"
_ROUNDING = 1e-4

# Writes a cache on the given grid into the given folder.
Prepare = Callable[[GridRecipe, Path], None]
Cases = Sequence[tuple[CacheEntry, PreparedCase]]


@dataclass(frozen=True)
class TrainOptions:
    """None means the default or, on resuming, what the interrupted run had."""

    recipe: Place | None = None
    minutes: float | None = None
    seed: int | None = None
    start_from: Place | None = None
    resume: bool = False
    overwrite: bool = False
    device: str = "auto"


class TrainingPlan(Request, frozen=True):
    """`data` is the digest of the cache's index. It and `moments` are known once the cases are prepared."""

    recipe: Recipe
    seed: int
    start_from: str | None = None
    moments: tuple[float, ...] = ()
    is_finished: bool = False


def check_minutes(**budgets: float | None) -> None:
    for name in (name for name, minutes in budgets.items() if minutes is not None and not 0 < minutes < float("inf")):
        raise UsageError(f"`{name}`", "give a number above 0.")


def earlier_plan(folder: Path, options: TrainOptions) -> TrainingPlan | None:
    """That of the run to resume, which may have finished, or None if a new one may start in `folder`."""
    unfinished = folder / UNFINISHED_FOLDER
    if options.resume and is_occupied(unfinished):
        try:
            plan = TrainingPlan.model_validate_json((unfinished / _PLAN_FILE).read_bytes())
        except (OSError, ValidationError) as error:
            raise UserError(unfinished / _PLAN_FILE, "is missing or damaged; start again with `overwrite`.") from error
        if not plan.moments and cache.is_cache(old := unfinished / _OLD_CACHE_FOLDER):
            return plan.model_copy(update={"moments": _moments(cache.lazy_cases(old))})
        return plan
    if options.resume and (folder / MANIFEST_FILE).exists():
        manifest = open_model(folder).manifest
        request = manifest.request or Request(minutes=options.minutes)
        return TrainingPlan(**request.model_dump(), recipe=manifest.recipe, seed=manifest.seed, is_finished=True)
    if options.overwrite or (options.resume and unfinished.is_dir()) or not is_occupied(folder):
        return None
    way_out = (
        "go on with `resume`, or start again" if unfinished.exists() else "give `output` a new folder, or replace it"
    )
    raise UserError(folder, f"is not empty; {way_out} with `overwrite`.")


def make_plan(
    sources: Sequence[Path], folder: Path, options: TrainOptions, earlier: TrainingPlan | None
) -> TrainingPlan:
    start_from = options.start_from or (earlier.start_from if earlier else None)
    parent = load_model(start_from) if start_from else None
    inherited = earlier.recipe if earlier else parent.manifest.recipe if parent else load_recipe("default")
    plan = TrainingPlan(
        recipe=load_recipe(str(options.recipe)) if options.recipe else inherited,
        seed=options.seed if options.seed is not None else earlier.seed if earlier else 0,
        start_from=str(parent.folder.resolve()) if parent else None,
        parent=parent.fingerprint if parent else earlier.parent if earlier else None,
        minutes=options.minutes or (earlier.minutes if earlier else None),
    )
    if earlier:
        fixed = {"recipe": "recipe", "seed": "seed"} | ({"minutes": "`minutes`"} if earlier.is_finished else {})
        # Earlier releases kept only the path of the `start_from` model, and only until the end.
        if earlier.data or not earlier.is_finished:
            fixed["start_from" if earlier.start_from and not earlier.parent else "parent"] = "`start_from` model"
        for key, name in fixed.items():
            if getattr(plan, key) != getattr(earlier, key):
                raise _other(name, folder, earlier)
    if parent:
        check_not_input([folder / MANIFEST_FILE], [parent.folder / MANIFEST_FILE])
    for data in sources:
        if cache.is_cache(data) and cache.read_index(data).grid != plan.recipe.grid:
            raise UserError(data, "was prepared on another grid than the recipe's; run prepare with the same `recipe`.")
        if data.resolve().is_relative_to((folder / UNFINISHED_FOLDER).resolve()):
            raise UserError(data, "would be deleted when the training ends; move it out of the model's folder.")
    return plan


def with_data(
    plan: TrainingPlan, digest: str, cases: Cases, folder: Path, earlier: TrainingPlan | None
) -> TrainingPlan:
    """Whatever changed a scan, a label or the choice among them has changed the prepared cases."""
    moments = _moments(cases)
    if earlier and earlier.data not in (None, digest):
        is_alike = len(moments) == len(earlier.moments) and np.allclose(moments, earlier.moments, 0, _ROUNDING)
        if not is_alike:
            raise _other("data (scans, labels, or the options that choose them)", folder, earlier)
    return plan.model_copy(update={"data": digest, "moments": moments})


def _moments(cases: Cases) -> tuple[float, ...]:
    """Each image's mean and centre of mass. Unlike a checksum, they outlast a move to a CPU that rounds otherwise."""
    moments: list[float] = []
    for entry, case in cases:
        moments += [entry.patient, entry.tumour_ml]
        for volume in (*case.image.voxels[..., ::2, ::2].swapaxes(0, 1), case.label, *case.others.values()):
            volume = volume.astype(np.float32)
            profiles = [volume.sum(axes, np.float64) for axes in ((1, 2), (0, 2), (0, 1))]
            moments.append(float(volume.mean()))
            moments += [float(one @ np.linspace(0, 1, len(one)) / (one.sum() or 1)) for one in profiles]
    return tuple(round(moment, 6) for moment in moments)


def _other(name: str, folder: Path, earlier: TrainingPlan) -> UserError:
    state = "holds a finished model, trained" if earlier.is_finished else "was begun"
    way_out = "repeat that command, or start again with `overwrite` in place of `resume`"
    return UserError(folder, f"{state} with other {name}; {way_out}.")


def stored_manifest(folder: Path) -> Manifest | None:
    with suppress(OSError, ValidationError):
        return Manifest.model_validate_json((folder / MANIFEST_FILE).read_text("utf-8-sig", "replace"))
    return None


def check_model_replaceable(folder: Path, recipe: Recipe) -> None:
    """Refuse if a file that this run would replace or delete is not an earlier run's."""
    check_target(folder / MANIFEST_FILE, lambda path: b'"nasoseg_version"' in path.read_bytes(), overwrite=True)
    check_target(folder / CARD_FILE, begins_with(CARD_TITLE.encode()), overwrite=True)
    stages = [*([LOCALISER] if recipe.localiser else []), *recipe.refiners.by_name()]
    earlier, is_model = stored_manifest(folder), any((folder / name).exists() for name in (MANIFEST_FILE, CARD_FILE))
    own = [folder / CURVE_FILE, *(weights_file(folder, name) for name in (earlier.stages if earlier else stages))]
    for path in (folder / CURVE_FILE, *(weights_file(folder, name) for name in stages)):
        check_target(path, lambda path: is_model and path in own, overwrite=True)
    unfinished = folder / UNFINISHED_FOLDER
    is_run = (unfinished / _PLAN_FILE).is_file() and b'"recipe"' in (unfinished / _PLAN_FILE).read_bytes()
    for path in unfinished.glob("[!.]*") if unfinished.is_dir() else [unfinished]:
        if not (is_run and (path.name in (_PLAN_FILE, _OLD_CACHE_FOLDER) or path.suffix == ".safetensors")):
            check_target(path, lambda _: False, overwrite=True)


@contextmanager
def begun(folder: Path, plan: TrainingPlan) -> Iterator[None]:
    """Record a new run before its data are prepared, so that a kill leaves something to resume, and a refusal not."""
    is_new = not folder.exists()
    remove_whole(folder / UNFINISHED_FOLDER)
    store_plan(folder, plan)
    try:
        yield
    except UserError:
        remove_whole(folder / UNFINISHED_FOLDER)
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def store_plan(folder: Path, plan: TrainingPlan) -> None:
    with whole_file(folder / UNFINISHED_FOLDER / _PLAN_FILE) as staged:
        staged.write_text(plan.model_dump_json(), "utf-8")
    remove_whole(folder / UNFINISHED_FOLDER / _OLD_CACHE_FOLDER)
