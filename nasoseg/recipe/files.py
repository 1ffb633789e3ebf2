"""Reading a recipe from TOML, with all that it extends."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nasoseg.bundled import bundled_folder
from nasoseg.errors import UserError
from nasoseg.recipe.refiners import recipe_class
from nasoseg.recipe.whole import Recipe
from nasoseg.text import read_text

_LONGEST_LINE_OF_BASES = 20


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
