"""A recipe's stages, together."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from nasoseg.devices import is_out_of_memory
from nasoseg.errors import UserError
from nasoseg.recipe import MultiViewRecipe, NetworkRecipe, NetworkRefinerRecipe, Recipe, RefinerRecipe
from nasoseg.stages.localiser import Localiser
from nasoseg.stages.multiview_refiner import MultiViewRefiner
from nasoseg.stages.network_stage import NetworkRefiner, NetworkStage
from nasoseg.stages.refiner import OwnRefiner, Refiner

LOCALISER = "localiser"


Stage = Localiser | NetworkRefiner | Refiner


@dataclass(frozen=True)
class Chain:
    recipe: Recipe
    localiser: Localiser | None
    refiners: dict[str, NetworkRefiner | Refiner]

    @property
    def stages(self) -> dict[str, Stage]:
        return {LOCALISER: self.localiser, **self.refiners} if self.localiser else {**self.refiners}

    def save(self, folder: Path) -> None:
        for name, stage in self.stages.items():
            stage.save(weights_file(folder, name))

    def load(self, folder: Path, *, networks_only: bool = False) -> None:
        """`networks_only` is for fine-tuning, in which any other stage is fitted afresh."""
        for name, stage in self.stages.items():
            try:
                if networks_only and isinstance(stage, NetworkStage):
                    stage.load(weights_file(folder, name), to_train=True)
                elif not networks_only:
                    stage.load(weights_file(folder, name))
            except (OSError, SafetensorError, RuntimeError, KeyError, ValueError) as error:
                if is_out_of_memory(error):
                    raise
                problem = "does not hold the network that the recipe describes; use the recipe it was trained with."
                raise UserError(weights_file(folder, name), problem) from error


def build_chain(recipe: Recipe, device: str) -> Chain:
    """The stages, untrained."""
    localiser = Localiser(recipe.localiser, device) if recipe.localiser else None
    refiners = {name: _build_refiner(name, table, device) for name, table in recipe.refiners.by_name().items()}
    return Chain(recipe, localiser, refiners)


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
