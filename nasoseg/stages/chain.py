"""A recipe's stages, together."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError

from nasoseg.case import PRIMARY
from nasoseg.devices import is_out_of_memory
from nasoseg.errors import UserError
from nasoseg.recipe import MultiViewRecipe, NetworkRecipe, NetworkRefinerRecipe, Postprocessing, Recipe, RefinerRecipe
from nasoseg.stages.localiser import Localiser
from nasoseg.stages.multiview_refiner import MultiViewRefiner
from nasoseg.stages.network_stage import NetworkRefiner
from nasoseg.stages.refiner import OwnRefiner, Refiner

LOCALISER = "localiser"


Stage = Localiser | NetworkRefiner | Refiner


class Calibration(BaseModel, frozen=True):
    """One refiner's threshold for each structure, and the limits under which its results are flagged.

    A region under `least_merit` is not taken for a lesion.
    The defaults are what models were released with that hold no calibration.
    """

    thresholds: dict[str, float] = {}
    least_merit: float = 0
    low_confidence: float = 0.85
    low_agreement: float = 0.6


@dataclass(frozen=True)
class Chain:
    """The localiser tells `structures` apart, and a refiner outlines any."""

    recipe: Recipe
    localiser: Localiser | None
    refiners: dict[str, NetworkRefiner | Refiner]
    structures: tuple[str, ...] = (PRIMARY,)
    calibration: Mapping[str, Calibration] = field(default_factory=dict)

    def limits(self, refiner: str) -> Calibration:
        return self.calibration.get(refiner, Calibration())

    def cleaning(self, refiner: str, place: int = 0) -> Postprocessing:
        """For the structure at this place."""
        own = self.recipe.postprocessing
        threshold = self.limits(refiner).thresholds.get(self.structures[place], own.threshold)
        return own.model_copy(update={"threshold": threshold})

    @property
    def stages(self) -> dict[str, Stage]:
        return {LOCALISER: self.localiser, **self.refiners} if self.localiser else {**self.refiners}

    def save(self, folder: Path) -> None:
        for name, stage in self.stages.items():
            stage.save(weights_file(folder, name))

    def load(self, folder: Path) -> None:
        for name, stage in self.stages.items():
            with fitting_recipe(path := weights_file(folder, name)):
                stage.load(path)


@contextmanager
def fitting_recipe(weights: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError, KeyError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        problem = "does not hold the network that the recipe describes; use the recipe it was trained with."
        raise UserError(weights, problem) from error


def build_chain(recipe: Recipe, device: str, structures: tuple[str, ...] = (PRIMARY,)) -> Chain:
    """The stages, untrained."""
    localiser = Localiser(recipe.localiser, device, structures) if recipe.localiser else None
    refiners = {name: _build_refiner(name, table, device) for name, table in recipe.refiners.by_name().items()}
    return Chain(recipe, localiser, refiners, structures)


def check_trainable(recipe: Recipe) -> None:
    """Refuse a refiner that cannot be built or stored now, and not once the training is over."""
    from nasoseg.networks.build import build_network
    from nasoseg.networks.torch_runtime import as_onnx

    for name, table in recipe.refiners.by_name().items():
        if isinstance(table, NetworkRecipe):
            as_onnx(build_network(table), table)
        else:
            _build_refiner(name, table, "cpu")


def _build_refiner(name: str, recipe: RefinerRecipe, device: str) -> NetworkRefiner | Refiner:
    if isinstance(recipe, NetworkRefinerRecipe):
        return NetworkRefiner(recipe, device)
    return MultiViewRefiner(name, recipe) if isinstance(recipe, MultiViewRecipe) else OwnRefiner(recipe, device)


def weights_file(folder: Path, stage: str) -> Path:
    return folder / f"{stage}.safetensors"
