"""A trained model: its folder (model.json and a safetensors file a stage), and finding one by name."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, median
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import platformdirs
from pydantic import BaseModel, ValidationError

from nasoseg.atomic import sha256_of
from nasoseg.case import PRIMARY, SEQUENCES, TISSUE_LEVEL, Case, SequenceName, WorkingImage
from nasoseg.errors import Place, UserError
from nasoseg.grid import Array
from nasoseg.plugins import VARIABLE
from nasoseg.recipe import OwnRefinerRecipe, Recipe, first_problem
from nasoseg.stages.chain import LOCALISER, Calibration, Chain, build_chain, weights_file
from nasoseg.text import counted

if TYPE_CHECKING:
    from nasoseg.inference.segmentation import Segmentation
from nasoseg.atomic import whole_file
from nasoseg.bundled import bundled_folder

_PERCENTILES = (5, 15, 30, 70, 85, 95)
_DEVIATIONS = 4
_SMALLEST_DEVIATION = 0.04

MANIFEST_FILE = "model.json"
UNFINISHED_FOLDER = "unfinished"
USELESS_DICE = 0.1

DEMO = "demo"


class Appearance(BaseModel, frozen=True):
    """The usual range of each of a sequence's percentiles, as logarithms of their ratio to typical tissue."""

    low: tuple[float, ...]
    high: tuple[float, ...]


def learn_appearance(images: Iterable[WorkingImage]) -> dict[SequenceName, Appearance]:
    profiles: dict[SequenceName, list[Array]] = {}
    for image in images:
        for name in image.sequences:
            profiles.setdefault(name, []).append(_profile(image, name))
    appearance = {}
    for name, rows in profiles.items():
        middle, reach = np.mean(rows, 0), _DEVIATIONS * np.maximum(np.std(rows, 0), _SMALLEST_DEVIATION)
        appearance[name] = Appearance(low=(middle - reach).round(3).tolist(), high=(middle + reach).round(3).tolist())
    return appearance


def unusual_sequences(image: WorkingImage, usual: Mapping[SequenceName, Appearance]) -> list[SequenceName]:
    profiles = {name: _profile(image, name) for name in image.sequences if name in usual}
    return [name for name, row in profiles.items() if ((row < usual[name].low) | (row > usual[name].high)).any()]


def _profile(image: WorkingImage, name: SequenceName) -> Array:
    sample = image.voxels[:, SEQUENCES.index(name), ::3, ::3].astype(np.float32) / TISSUE_LEVEL
    tissue = sample[(sample > 0.2) & (sample != 1)]  # exactly 1 where the sequence does not reach
    return np.log(np.percentile(tissue if tissue.size else [0.2], _PERCENTILES))


class Validation(BaseModel, frozen=True):
    """Of the whole chain, on the working grid, over patients held out of training."""

    patients: int
    dice_by_case: tuple[float, ...]
    aggregated_dice: dict[str, float] = {}  # of each further structure


class StageRecord(BaseModel, frozen=True):
    steps: int
    seconds: float
    sha256: str


class Request(BaseModel, frozen=True):
    """What was asked of the training, beside recipe and seed. `data` and `parent` are digests."""

    data: str | None = None
    parent: str | None = None
    minutes: float | None = None


class Manifest(BaseModel, frozen=True):
    """`tumour_dice` is the mean on the held-out cases with a tumour or, if there is none, on a few training cases."""

    format_version: Literal[1] = 1
    nasoseg_version: str
    recipe: Recipe
    sequences: tuple[SequenceName, ...]
    normalisation: Literal["tissue-trimmed-mean"] = "tissue-trimmed-mean"
    fat_suppressed_t2: bool | None
    demonstration: bool
    training_data: str
    appearance: dict[SequenceName, Appearance] = {}
    seed: int
    validation: Validation | None
    tumour_dice: float | None = None
    request: Request | None = None
    stages: dict[str, StageRecord]
    structures: tuple[str, ...] = (PRIMARY,)
    calibration: dict[str, Calibration] = {}
    fingerprints: tuple[str, ...] = ()  # of the scans that it learnt from

    @property
    def learned_nothing(self) -> bool:
        if self.tumour_dice is not None:
            return self.tumour_dice < USELESS_DICE
        # An empty label that is left empty scores 1, which proves nothing.
        scores = [dice for dice in self.validation.dice_by_case if dice < 1] if self.validation else []
        return bool(scores) and sum(scores) / len(scores) < USELESS_DICE


@dataclass(frozen=True)
class Model:
    folder: Path
    manifest: Manifest = field(hash=False)

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def facts(self) -> dict[str, str]:
        """What its card says."""
        return model_facts(self.manifest)

    def segment(self, case: Case, **options: Any) -> "Segmentation":
        """As `nasoseg.segment`, with this model."""
        from nasoseg.inference.segment import segment

        return segment(case, model=self, **options)

    def chain(self, device: str) -> Chain:
        """Its stages, loaded."""
        chain = build_chain(self.manifest.recipe, device, self.manifest.structures)
        chain.load(self.folder)
        return replace(chain, calibration=self.manifest.calibration)

    def refiner(self, wanted: str | None) -> str:
        """The name of the refiner to use: the one wanted, or else the model's first."""
        names = [name for name in self.manifest.stages if name != LOCALISER]
        if wanted and wanted not in names:
            raise UserError(
                self.folder, f"has no {wanted} refiner; use `refiner` {names[0]}, or train with another recipe."
            )
        return wanted or names[0]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(stage.sha256 for stage in self.manifest.stages.values()).encode()).hexdigest()[
            :16
        ]


def open_model(folder: Path) -> Model:
    """Read the manifest and verify the weights, without loading them."""
    path, way_out = folder / MANIFEST_FILE, "copy the model folder again, or train it again"
    if not path.is_file():
        if (folder / UNFINISHED_FOLDER).is_dir():
            raise UserError(folder, "its training did not finish; run the same train command with `resume`.")
        raise UserError(folder, f"is not a model folder (no {MANIFEST_FILE}); give one that train wrote.")
    try:
        manifest = Manifest.model_validate_json(path.read_text("utf-8-sig", "replace"))
        for stage, record in manifest.stages.items():
            if sha256_of(path := weights_file(folder, stage)) != record.sha256:
                raise UserError(path, f"is damaged (its checksum is not the one in {MANIFEST_FILE}); {way_out}.")
    except OSError as error:
        raise UserError(path, f"is missing or may not be read; {way_out}.") from error
    except ValidationError as error:
        if any(problem["loc"] == ("format_version",) for problem in error.errors()):
            raise UserError(path, "is in a format that this release does not know; upgrade nasoseg.") from error
        raise UserError(path, f"is damaged ({first_problem(error)}); {way_out}.") from error
    return Model(folder, manifest)


def bundled_models() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(bundled_folder("models").glob(f"*/{MANIFEST_FILE}"))}


def load_model(name_or_folder: Place) -> Model:
    """A model folder or, failing that, the bundled model of that name."""
    folder = Path(name_or_folder).expanduser()
    return open_model(
        folder if (folder / MANIFEST_FILE).exists() else bundled_models().get(str(name_or_folder), folder)
    )


def default_model() -> Model | None:
    if not _setting().is_file():
        return None
    try:
        return open_model(Path(os.fsdecode(_setting().read_bytes())))
    except UserError as error:
        problem = "belongs to your default model, which no longer opens; choose another with nasoseg models use DIR."
        raise UserError(error.where, problem) from error


def set_default_model(model: Model | None) -> None:
    if model is None:
        _setting().unlink(missing_ok=True)
        return
    if model.manifest.demonstration:
        problem = "was trained on phantoms, so it cannot be the default for real scans; name it with `model`."
        raise UserError(model.name, problem)
    with whole_file(_setting()) as staged:
        staged.write_bytes(os.fsencode(model.folder.resolve()))


def _setting() -> Path:
    home = os.environ.get("NASOSEG_HOME") or platformdirs.user_config_path("nasoseg", appauthor=False)
    return Path(home) / "default-model"


def validation_summary(manifest: Manifest) -> str:
    return _figures(manifest) + "; it learned nothing" * manifest.learned_nothing


def _figures(manifest: Manifest) -> str:
    if not (validation := manifest.validation):
        return "none (no patient was held out)"
    dice = validation.dice_by_case
    others = "".join(f"; {name} aggregated {score:.3f}" for name, score in validation.aggregated_dice.items())
    patients = counted(validation.patients, "held-out patient")
    return f"Dice mean {mean(dice):.3f}, median {median(dice):.3f}, lowest {min(dice):.3f} on {patients}{others}"


def model_facts(manifest: Manifest) -> dict[str, str]:
    grid, refiners = manifest.recipe.grid, manifest.recipe.refiners.by_name().values()
    code = ", ".join(refiner.refiner_file for refiner in refiners if isinstance(refiner, OwnRefinerRecipe))
    use = "demonstration only: trained on generated phantoms" if manifest.demonstration else "research"
    return {
        "Use": "none: it does not find the tumours of its own cohort" if manifest.learned_nothing else use,
        "Sequences": ", ".join(manifest.sequences),
        "Structures": ", ".join(manifest.structures),
        "Training data": manifest.training_data,
        "Validation": validation_summary(manifest),
        "Stages": "; ".join(
            f"{name}, {stage.steps:,} steps in {stage.seconds / 60:.1f} min" for name, stage in manifest.stages.items()
        ),
        "Working grid": f"RAS+, pixel_mm = {grid.pixel_mm}, slice_mm = {grid.slice_mm}",
        "Made with": f"nasoseg {manifest.nasoseg_version}, seed {manifest.seed}",
    } | ({"Needs": f"{code}, listed in {VARIABLE}"} if code else {})
