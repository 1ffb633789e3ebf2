"""The rows of a comparison: one stage of one recipe, trained on some sequences and given some."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nasoseg.case import SEQUENCES, SequenceName
from nasoseg.discovery.names import sequence_named
from nasoseg.errors import UsageError
from nasoseg.recipe import LocaliserRecipe, Recipe, RefinerRecipe, load_recipe
from nasoseg.stages.chain import LOCALISER

Subset = tuple[SequenceName, ...]


@dataclass(frozen=True)
class Method:
    """`stage` is one of the recipe's refiners, or its localiser alone."""

    title: str
    recipe: Recipe = field(hash=False)
    stage: str
    trained_on: Subset = SEQUENCES
    given: Subset = SEQUENCES

    @property
    def settings(self) -> LocaliserRecipe | RefinerRecipe:
        localiser = self.recipe.localiser
        return localiser if localiser and self.stage == LOCALISER else self.recipe.refiners.by_name()[self.stage]

    @property
    def name(self) -> str:
        if self.given != self.trained_on:
            return f"{self.title} (given {'+'.join(self.given)})"
        return self.title if self.given == SEQUENCES else f"{self.title} ({'+'.join(self.given)})"


def subset_of(text: str, option: str) -> Subset:
    """Such as "T1+T2", or "all"."""
    parts = SEQUENCES if text.strip().lower() == "all" else text.replace(",", "+").split("+")
    if None in (names := list(map(sequence_named, parts))):
        raise UsageError(f"`{option}`", f"{text!r} is not 'all', nor T1, T2 and T1CE joined by +.")
    return tuple(name for name in SEQUENCES if name in names)


def named_recipes(names_or_paths: Sequence[str]) -> dict[str, Recipe]:
    """A file goes by its stem, unless that would be mistaken for another row."""
    stems = {text: Path(text).stem for text in names_or_paths}
    taken = [*stems.values(), LOCALISER]
    return {stem if taken.count(stem) == 1 else text: load_recipe(text) for text, stem in stems.items()}


def list_methods(recipes: Mapping[str, Recipe], trained_on: Sequence[Subset], given: Sequence[Subset]) -> list[Method]:
    """Each refiner trained for each of `trained_on`, and trained on all sequences but given each of `given`."""
    uses = [(subset, subset) for subset in trained_on or [SEQUENCES]] + [(SEQUENCES, subset) for subset in given]
    methods = []
    for name, recipe in recipes.items():
        stages = list(recipe.refiners.by_name())
        for stage in stages:
            title = f"{name}/{stage}" if len(stages) > 1 else name
            methods += [Method(title, recipe, stage, *use) for use in dict.fromkeys(uses)]
    return methods


def localisers_of(methods: Sequence[Method]) -> dict[Method, Method]:
    """For each method, the localiser in whose box it is also scored. Those that are alike are one.

    A method that has none borrows the first of the others', or else that of the default recipe.
    """
    lender = next((method for method in methods if method.recipe.localiser), None)
    if not lender:
        recipe = methods[0].recipe.model_copy(update={"localiser": load_recipe("default").localiser})
        lender = replace(methods[0], recipe=recipe)
    owners = {method: method if method.recipe.localiser else lender for method in methods}
    first_owners: dict[object, Method] = {}
    for owner in owners.values():
        first_owners.setdefault((owner.recipe.grid, owner.recipe.localiser), owner)

    def localiser(method: Method, owner: Method) -> Method:
        first = first_owners[owner.recipe.grid, owner.recipe.localiser]
        title = LOCALISER if len(first_owners) == 1 else f"{LOCALISER} of {first.title.removesuffix(f'/{first.stage}')}"
        return replace(method, title=title, recipe=first.recipe, stage=LOCALISER)

    return {method: localiser(method, owner) for method, owner in owners.items()}
