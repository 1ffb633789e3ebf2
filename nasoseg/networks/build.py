"""The network that a recipe describes."""

from nasoseg import recipe as recipes
from nasoseg.case import SEQUENCES
from nasoseg.errors import UserError
from nasoseg.networks.dcnet import DCNet
from nasoseg.networks.fcn import FCN, Li, LightFCN, Zhao
from nasoseg.networks.layers import Network
from nasoseg.networks.unets import UNet, UNetPlusPlus
from nasoseg.plugins import own_instance
from nasoseg.recipe import OwnNetworkRecipe


def build_network(recipe: recipes.NetworkRecipe, answers: int = 1) -> Network:
    channels = len(SEQUENCES) * (2 * recipe.context_slices + 1)
    match recipe:
        case recipes.LocaliserRecipe():
            return (LightFCN if recipe.layers == "light" else FCN)(channels, recipe.width, answers)
        case recipes.FCNRecipe():
            return FCN(channels, recipe.width)
        case recipes.DCNetRecipe():
            return DCNet(channels, **recipe.model_dump(exclude=set(recipes.NetworkRefinerRecipe.model_fields)))
        case recipes.ZhaoRecipe():
            return Zhao(channels, recipe.width)
        case recipes.LiRecipe():
            return Li(channels, recipe.width)
        case recipes.UNetRecipe():
            return UNet(channels, recipe.width)
        case recipes.UNetPlusPlusRecipe():
            return UNetPlusPlus(channels, recipe.width)
        case OwnNetworkRecipe():
            return _own(recipe, channels)
    raise TypeError(f"{type(recipe).__name__} describes no network.")


def _own(recipe: OwnNetworkRecipe, channels: int) -> Network:
    network = own_instance(recipe.network_file, "Network", channels, recipe.settings)
    for part in ("stride", "encoder", "decoder"):
        if not hasattr(network, part):
            raise UserError(recipe.network_file, f"its Network has no {part}; see docs/add-a-refiner.md.")
    return network
