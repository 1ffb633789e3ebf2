"""The papers' tables, with our figures beside theirs."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from pydantic import BaseModel

from nasoseg.evaluation.figures import number
from nasoseg.experiments.comparison import Comparison, Scope
from nasoseg.experiments.methods import Method, Subset, list_methods
from nasoseg.experiments.synthetic import NOISES
from nasoseg.experiments.tables import METRIC_COLUMNS, spread
from nasoseg.grid import Array
from nasoseg.recipe import Recipe, load_recipe
from nasoseg.text import Table


class Line(BaseModel, frozen=True):
    """With `whole_slices`, the recipe runs without its localiser."""

    label: str
    recipe: str
    sequences: Subset
    whole_slices: bool = False
    figures: tuple[float, ...]

    @property
    def method(self) -> Method:
        recipe, name = load_recipe(self.recipe), self.recipe
        if self.whole_slices:
            recipe, name = _on_whole_slices(recipe), f"{name}, whole slices"
        return list_methods({name: recipe}, [self.sequences], [])[0]


class PaperTable(BaseModel, frozen=True):
    title: str
    data: str
    scope: Scope
    columns: tuple[str, ...]
    lines: tuple[Line, ...]


class Published(BaseModel, frozen=True):
    synthetic: dict[str, tuple[tuple[float, float], ...]]
    layouts: tuple[PaperTable, ...]


@cache
def published() -> Published:
    return Published.model_validate(tomllib.loads(files(__package__).joinpath("published.toml").read_text("utf-8")))


def _on_whole_slices(recipe: Recipe) -> Recipe:
    """Trained as the bundled recipe for whole slices is."""
    training = load_recipe("dcnet-whole-slice").refiners.by_name()["dcnet"].training
    refiners = {name: one.model_copy(update={"training": training}) for name, one in recipe.refiners.by_name().items()}
    return recipe.model_copy(update={"localiser": None, "refiners": recipe.refiners.model_copy(update=refiners)})


def synthetic_table(accuracies: Mapping[str, Array]) -> Table:
    rows = []
    for name, theirs in published().synthetic.items():
        ours = zip(accuracies[name].mean(1), accuracies[name].std(1, ddof=1), strict=True)
        rows += [[name, "ours", *(spread(*one) for one in ours)], ["", "paper", *(spread(*one) for one in theirs)]]
    trials = next(iter(accuracies.values())).shape[1]
    note = f"Accuracy on generated points: mean ± standard deviation over {trials} trials."
    columns = ("Method", "Figures", *(f"Noise {noise:g}" for noise in NOISES))
    return Table("CODL paper, Table 1: synthetic views", columns, rows, note)


def papers_methods() -> list[Method]:
    return list(dict.fromkeys(line.method for layout in published().layouts for line in layout.lines))


def papers_tables(comparison: Comparison) -> list[Table]:
    scored = {row.name: row for row in comparison.scored}

    def table(layout: PaperTable) -> Table:
        rows = []
        for line in layout.lines:
            cells, row = [line.label], scored.get(line.method.name)
            for column, theirs in zip(layout.columns, line.figures, strict=True):
                metric, decimals = METRIC_COLUMNS[column]
                ours = number(row.summary[layout.scope][metric].mean, decimals) if row else "failed"
                cells.append(f"{ours} ({number(theirs, min(decimals, 3))})")
            rows.append(cells)
        note = f"Means on this cohort. In brackets are the paper's, on other data: {layout.data}."
        units = " Our HD is in mm and in 3-D; the paper gives no unit." * ("HD" in layout.columns)
        return Table(layout.title, ("Method", *layout.columns), rows, note + units)

    return list(map(table, published().layouts))
