"""A recipe states everything about a pipeline, in a TOML file. docs/recipes.md explains each key."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    Tag,
    ValidationError,
    model_serializer,
    model_validator,
)

from nasoseg.bundled import bundled_folder
from nasoseg.errors import UserError
from nasoseg.text import read_text

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1000)]
Count = Annotated[int, Field(ge=1, le=256)]

PatchSide = Annotated[int, Field(ge=16, le=1024, multiple_of=8)]

Positive = Annotated[float, Field(ge=1e-6, le=1000)]

Millimetres = Annotated[float, Field(ge=0.3, le=20)]

_LONGEST_LINE_OF_BASES = 20


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if not cls._takes(key, table[key]):
                nearest = get_close_matches(key.lower(), cls.model_fields, 1, 0)[0]
                raise ValueError(f"unknown key '{key}', the nearest known one being '{nearest}'")
        return table

    @classmethod
    def _takes(cls, key: str, value: Any) -> bool:
        return key in cls.model_fields


class Augmentation(Section):
    rotation_deg: float = Field(ge=0, le=180)
    zoom: float = Field(ge=0, le=0.5)
    warp_px: float = Field(ge=0, le=20)
    flips: tuple[Literal["left-right", "front-back", "head-foot"], ...]
    between_slices: Share = 0
    lone_slice: Share = 0
    intensity: Share
    bias_field: Share
    noise: Share
    sequence_dropout: Share


class Training(Section):
    steps: int = Field(ge=1)
    steps_per_epoch: int = Field(ge=1)
    time_share: float = Field(gt=0)
    batch: int = Field(ge=2, le=1024)
    patch_px: tuple[PatchSide, ...] = Field(min_length=1)
    tumour_share: Share
    optimiser: Literal["muon", "adamw", "sgd"]
    learning_rate: float = Field(gt=0, le=1)
    weight_decay: Share
    schedule: Literal["linear", "plateau"]
    phases: tuple[Literal["encoder", "decoder", "all"], ...] = Field(min_length=1)
    class_balance: Share
    patch_dice: Share = 0
    enough_slices: int = Field(default=0, ge=0)
    augmentation: Augmentation


class NetworkRecipe(Section):
    context_slices: int = Field(ge=0, le=4)
    mirror: bool
    training: Training

    @property
    def design(self) -> dict[str, Any]:
        """The settings that shape the network itself."""
        use = "training mirror localiser_weight target threshold candidates margin_px margin_across_mm regrowths"
        return self.model_dump(exclude=set(use.split()))


class LocaliserRecipe(NetworkRecipe):
    width: Count
    layers: Literal["paper", "light"] = "paper"
    coarseness: int = Field(ge=1, le=8)
    target: Literal["mask", "rectangle"]
    threshold: float = Field(gt=0, lt=1)
    candidates: int = Field(ge=1, le=20)
    margin_px: int = Field(ge=0, le=500)
    margin_across_mm: float = Field(ge=0, le=100)
    regrowths: int = Field(default=8, ge=0, le=50)


class NetworkRefinerRecipe(NetworkRecipe):
    localiser_weight: Share


class DCNetRecipe(NetworkRefinerRecipe):
    layers: tuple[Count, ...] = Field(min_length=3, max_length=8)
    growth: Count
    dense_layer: Literal["depthwise", "full"]
    dropout: float = Field(ge=0, lt=1)
    width: int = Field(default=16, ge=4, le=256, multiple_of=4)
    coarseness: Literal[1, 2] = 1
    pyramid_pooling: bool = True
    skips: bool = True
    dense_links: bool = True
    side_losses: bool = True


class BaselineRecipe(NetworkRefinerRecipe):
    width: int = Field(ge=2, le=128)


class UNetRecipe(BaselineRecipe): ...


class UNetPlusPlusRecipe(BaselineRecipe): ...


class FCNRecipe(BaselineRecipe): ...


class ZhaoRecipe(BaselineRecipe): ...


class LiRecipe(BaselineRecipe): ...


class FamilyWeights(Section):
    gabor: Weight
    moments: Weight
    glcm: Weight
    pixel: Annotated[Weight, Field(gt=0)]


class CODLSettings(Section):
    atoms: Count
    neighbours: Count
    lambdas: tuple[Weight, Weight] | Literal["paper"]
    family_weights: FamilyWeights


class PixelTraining(Section):
    samples: int = Field(ge=100, le=100_000)
    tumour_share: float = Field(ge=0.01, le=0.99)
    time_share: float = Field(gt=0)


class MultiViewRecipe(Section):
    family_weights: FamilyWeights
    faintest_prior: Share
    prior_weight: Weight
    smoothing_px: float = Field(ge=0, le=10)
    training: PixelTraining


class CODLRecipe(MultiViewRecipe, CODLSettings): ...


class SVMTraining(PixelTraining):
    samples: int = Field(ge=100, le=10_000)


class SVMRecipe(MultiViewRecipe):
    cost: Positive
    gamma: Positive
    training: SVMTraining


class MISLRecipe(MultiViewRecipe):
    atoms: int = Field(ge=1, le=64)
    neighbours: Count
    cauchy_scale: Positive
    ridge: Positive


class MvDAVCRecipe(MultiViewRecipe):
    neighbours: Count
    consistency: Weight
    ridge: Positive


class PCARecipe(MultiViewRecipe):
    atoms: Count
    neighbours: Count


def _bare_name(name: str) -> str:
    if not (name.endswith(".py") and name.removesuffix(".py").replace("-", "_").isidentifier()):
        raise ValueError("give the name of a Python file without its folder, such as 'mine.py'")
    return name


FileName = Annotated[str, AfterValidator(_bare_name)]


class OwnTraining(Section):
    time_share: float = Field(default=1.0, gt=0)


class OwnRefinerRecipe(Section):
    refiner_file: FileName
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    training: OwnTraining = OwnTraining()


class OwnNetworkRecipe(NetworkRefinerRecipe):
    network_file: FileName
    settings: dict[str, JsonValue] = Field(default_factory=dict)


RefinerRecipe = NetworkRefinerRecipe | MultiViewRecipe | OwnRefinerRecipe

# A refiner's name is also that of its file in the model folder.
_OWN_NAME = re.compile(r"(?!localiser\Z)[a-z][a-z0-9_]{0,39}")

_Own = Annotated[
    Annotated[OwnNetworkRecipe, Tag("own network")] | Annotated[OwnRefinerRecipe, Tag("own refiner")],
    Discriminator(lambda table: "own network" if "network_file" in dict(table) else "own refiner"),
]


class Refiners(Section):
    """A model's first refiner, which it uses unless told otherwise, is the first in this order."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _Own] = Field(init=False)

    dcnet: DCNetRecipe | None = None
    unet: UNetRecipe | None = None
    unet_plus_plus: UNetPlusPlusRecipe | None = None
    fcn: FCNRecipe | None = None
    zhao: ZhaoRecipe | None = None
    li: LiRecipe | None = None
    codl: CODLRecipe | None = None
    svm: SVMRecipe | None = None
    misl: MISLRecipe | None = None
    mvda_vc: MvDAVCRecipe | None = None
    pca: PCARecipe | None = None

    def by_name(self) -> dict[str, RefinerRecipe]:
        return {name: recipe for name, recipe in self if recipe}

    @classmethod
    def _takes(cls, key: str, value: Any) -> bool:
        if (
            key not in cls.model_fields
            and recipe_class(key, value)
            and (hasattr(cls, key) or not _OWN_NAME.fullmatch(key))
        ):
            raise ValueError(f"the name {key!r} is taken, or is not up to 40 lower-case letters, digits and _")
        return recipe_class(key, value) is not None

    @model_validator(mode="after")
    def _needs_one(self) -> Self:
        if not self.by_name():
            raise ValueError("give a table for at least one refiner, such as dcnet or codl")
        return self

    @model_serializer(mode="wrap")
    def _only_those_given(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: table for name, table in serialise(self).items() if table is not None}


def recipe_class(name: str, table: Any) -> type[Section] | None:
    """What a refiner's table is to be read as, or None if it is of no known method."""
    if field := Refiners.model_fields.get(name):
        return get_args(field.annotation)[0]
    keys = table if isinstance(table, dict) else ()
    return OwnNetworkRecipe if "network_file" in keys else OwnRefinerRecipe if "refiner_file" in keys else None


class GridRecipe(Section):
    pixel_mm: Millimetres | Literal["native"]
    slice_mm: Millimetres | Literal["acquired"]
    thinnest_slice_mm: Millimetres


class Postprocessing(Section):
    median_window_px: Literal[1, 3, 5, 7, 9]
    threshold: float = Field(gt=0, lt=1)
    keep: Literal["largest", "most-confident", "best-placed"]


class Recipe(Section):
    format_version: Literal[1] = 1
    validation_share: float = Field(ge=0, le=0.5)
    pretrained: bool = False
    grid: GridRecipe
    localiser: LocaliserRecipe | None = None
    refiners: Refiners
    postprocessing: Postprocessing


def bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled_folder("pipelines").glob("*.toml"))}


def load_recipe(name_or_path: str) -> Recipe:
    """A bundled recipe by its name, or a TOML file."""
    try:
        return Recipe.model_validate(_read_table(name_or_path, 0))
    except ValidationError as error:
        raise UserError(name_or_path, f"{first_problem(error)}; correct it as docs/recipes.md describes.") from error


def first_problem(error: ValidationError) -> str:
    """A key that takes one of two kinds of value has a problem for each, and both are told."""
    keys = [".".join(filter(str.isidentifier, map(str, problem["loc"]))) for problem in error.errors()]
    causes = (problem["msg"] for key, problem in zip(keys, error.errors(), strict=True) if key == keys[0])
    cause = " or ".join(dict.fromkeys(cause.removeprefix("Value error, ") for cause in causes))
    return f"{keys[0]}: {cause[0].lower()}{cause[1:]}".replace("or Input should be", "or").removeprefix(": ")


def _read_table(name_or_path: str, depth: int) -> dict[str, Any]:
    bundled = bundled_recipes()
    path, choices = bundled.get(name_or_path.lower(), Path(name_or_path)), ", ".join(bundled)
    try:
        table = tomllib.loads(read_text(path))
    except OSError as error:
        raise UserError(name_or_path, f"is no readable recipe; give a TOML file or one of {choices}.") from error
    except ValueError as error:
        raise UserError(name_or_path, f"is not TOML ({error}); correct it and save it again.") from error
    if "extends" not in table:
        if "without" in table:
            raise UserError(name_or_path, 'has `without` but no base; add a line such as extends = "default".')
        return table
    if (base := str(table.pop("extends"))).lower() not in bundled:
        if not (path.parent / base).is_file():
            problem = (
                f"extends the unknown recipe '{base}'; give a TOML file's path from its folder, or one of {choices}."
            )
            raise UserError(name_or_path, problem)
        base = str((path.parent / base).resolve())
    if depth == _LONGEST_LINE_OF_BASES:
        raise UserError(name_or_path, "is one of some recipes that extend each other; let one extend a bundled recipe.")
    inherited = _read_table(base, depth + 1)
    if isinstance(refiners := table.get("refiners"), dict):
        table["refiners"] = {name: _likened(name, one, inherited, name_or_path) for name, one in refiners.items()}
    _drop(table.pop("without", []), inherited, name_or_path)
    return _merged(inherited, table)


def _likened(name: str, refiner: Any, base: dict[str, Any], where: str) -> Any:
    """With `like`, a refiner starts from those settings of one of the base's that apply to it."""
    if not isinstance(refiner, dict) or "like" not in refiner:
        return refiner
    like, others = str(refiner.pop("like")), _refiners_of(base)
    if like not in others:
        raise UserError(where, f"refiners.{name}: like = '{like}' is not in the base; choose from {', '.join(others)}.")
    keys = kind.model_fields if (kind := recipe_class(name, refiner)) else ()
    return _merged({key: value for key, value in others[like].items() if key in keys}, refiner)


def _drop(tables: Any, base: dict[str, Any], where: str) -> None:
    """Take out of `base` what `without` lists."""
    refiners = {f"refiners.{name}": base["refiners"] for name in _refiners_of(base)}
    owners = {name: base for name in ("localiser", "refiners") if name in base} | refiners
    if not isinstance(tables, list) or any(str(name) not in owners for name in tables):
        raise UserError(where, f"without: is no list of the base's stages; choose from {list(owners)}.")
    for name in tables:
        owners[name].pop(name.removeprefix("refiners."), None)


def _refiners_of(table: dict[str, Any]) -> dict[str, dict[str, Any]]:
    refiners = table["refiners"] if isinstance(table.get("refiners"), dict) else {}
    return {name: refiner for name, refiner in refiners.items() if isinstance(refiner, dict)}


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
