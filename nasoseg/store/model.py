"""The model folder: model.json, one safetensors file a stage, and a card."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from nasoseg.case import SequenceName
from nasoseg.errors import UserError
from nasoseg.recipe import Recipe, first_problem
from nasoseg.store.appearance import Appearance

MANIFEST_FILE = "model.json"
UNFINISHED_FOLDER = "unfinished"
LOCALISER = "localiser"
USELESS_DICE = 0.1


class Validation(BaseModel, frozen=True):
    """Of the whole chain, on the working grid, over patients held out of training."""

    patients: int
    dice_by_case: tuple[float, ...]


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

    def refiner(self, wanted: str | None) -> str:
        """The name of the refiner to use: the one wanted, or else the model's first."""
        names = [name for name in self.manifest.stages if name != LOCALISER]
        if wanted and wanted not in names:
            raise UserError(
                self.folder, f"has no {wanted} refiner; use --refiner {names[0]}, or train with another recipe."
            )
        return wanted or names[0]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(stage.sha256 for stage in self.manifest.stages.values()).encode()).hexdigest()[
            :16
        ]


def weights_file(folder: Path, stage: str) -> Path:
    return folder / f"{stage}.safetensors"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def open_model(folder: Path) -> Model:
    """Read the manifest and verify the weights, without loading them."""
    path, way_out = folder / MANIFEST_FILE, "copy the model folder again, or train it again"
    if not path.is_file():
        if (folder / UNFINISHED_FOLDER).is_dir():
            raise UserError(folder, "its training did not finish; run the same train command with --resume.")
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
