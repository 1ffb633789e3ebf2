"""The site file: all that a department sets, from its names for series and structures to its network peers."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from nasoseg.case import NODES, PRIMARY, Colour, SequenceName
from nasoseg.discovery.names import sequence_named
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.text import as_list, listed, read_text

MAX_BYTES = 2**16
NO_RULE = MAX_BYTES  # a preference behind that of any rule
_KEYS = "T1, T2, T1CE and ignore, then patient_ids, [structures.NAME] and [node]"
_STRUCTURE_KEYS = ("name", "colour", "type", "aliases")
_MAX_ROI_NAME_BYTES = 64
# It names a file, and a DICOM ROI with room for a suffix.
STRUCTURE_NAME = re.compile(r"[^\W\d_][\w-]{0,31}")
STRUCTURE_NAME_RULE = "a letter and then up to 31 letters, digits, - or _"
_EXAMPLE = 'T2 = ["t2_tse_fs_tra*"]'


@dataclass(frozen=True)
class Rule:
    sequence: SequenceName | None  # None: ignore the series
    pattern: str
    preference: int  # its place in its list

    @property
    def reason(self) -> str:
        return f"{'by' if self.sequence else 'ignored by'} the site rule {self.pattern!r}"


@dataclass(frozen=True)
class SiteStructure:
    """How a department writes a structure, and what else it may be called in labels. `kind` is the DICOM ROI type."""

    name: str | None = None
    colour: Colour | None = None
    kind: str | None = None
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class SiteRules:
    """`structures` go by nasoseg's own names for them. `node` is the table of that name, which the node checks."""

    rules: tuple[Rule, ...] = ()
    structures: Mapping[str, SiteStructure] = field(default_factory=dict)
    patient_ids: bool = False
    node: Mapping[str, Any] = field(default_factory=dict)

    @property
    def aliases(self) -> dict[str, tuple[str, ...]]:
        """For each structure, what a label may call it, best first."""
        return {key: (*as_list(one.name), *one.aliases) for key, one in self.structures.items()}

    def matching(self, names: Iterable[str]) -> Rule | None:
        """`ignore` wins; then the sequence with the most specific pattern, so that "t1*+c" beats "t1*"."""
        folded = [_folded(name) for name in names if name]
        found = [rule for rule in self.rules if any(_matches(name, rule.pattern) for name in folded)]
        if not found:
            return None
        winner = max(found, key=lambda rule: (rule.sequence is None, len(rule.pattern.replace("*", ""))))
        return next(rule for rule in found if rule.sequence == winner.sequence)


def read_rules(path: Path) -> SiteRules:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(path, f"is past the limit of {MAX_BYTES // 1024} KiB for a rules file; check the path.")
        table = tomllib.loads(read_text(path))
    except OSError as error:
        raise UserError(path, "is missing or may not be read; check the path after `rules`.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(path, f"is not valid TOML: {error}; write lines such as {_EXAMPLE}.") from error
    structures = _structures(_table(table.pop("structures", {}), "structures", path), path)
    patient_ids, node = table.pop("patient_ids", False), _table(table.pop("node", {}), "node", path)
    if not isinstance(patient_ids, bool):
        raise UserError(path, "patient_ids must be true or false, without quotes.")
    rules: list[Rule] = []
    for key, value in table.items():
        sequence = sequence_named(key)
        if sequence is None and key.lower() != "ignore":
            raise UserError(path, f"has the unknown key {key!r}; the keys are {_KEYS}.")
        patterns = value if isinstance(value, list) else [value]
        if not all(isinstance(pattern, str) and pattern.strip() for pattern in patterns):
            raise UserError(path, f"{key} must be a list of patterns in quotes, such as {_EXAMPLE}.")
        for preference, pattern in enumerate(patterns):
            if any(_folded(rule.pattern) == _folded(pattern) and rule.sequence != sequence for rule in rules):
                raise UserError(path, f"has the pattern {pattern!r} under two keys; keep one.")
            rules.append(Rule(sequence, pattern, preference))
    if not (rules or structures or patient_ids or node):
        raise UserError(path, f"holds no rule; write lines such as {_EXAMPLE}.")
    return SiteRules(tuple(rules), structures, patient_ids, node)


def _table(value: object, name: str, path: Path) -> dict[str, Any]:
    if not isinstance(value, dict):
        example = "structures.GTVp" if name == "structures" else name
        raise UserError(path, f"{name} must be a table; start it with a line such as [{example}].")
    # In TOML, all that follows a [table] line belongs to that table.
    if stray := [key for key in value if sequence_named(key) or key.lower() in ("ignore", "patient_ids")]:
        raise UserError(path, f"has {stray[0]} under [{name}]; move it above the first line in square brackets.")
    return value


def _structures(tables: Mapping[str, Any], path: Path) -> dict[str, SiteStructure]:
    structures: dict[str, SiteStructure] = {}
    owners: dict[str, str] = {}
    for key, table in tables.items():
        if not isinstance(table, dict):
            raise UserError(path, f"structures.{key} must be a table; start it with a line such as [structures.GTVp].")
        if not STRUCTURE_NAME.fullmatch(key):
            raise UserError(path, f"[structures.{key}] needs another name: {STRUCTURE_NAME_RULE}.")
        own = next((known for known in (PRIMARY, NODES, *structures) if name_key(known) == name_key(key)), key)
        if own in structures:
            raise UserError(path, f"has two tables for {own}; join them.")
        structures[own] = one = _structure(_table(table, f"structures.{key}", path), f"[structures.{key}]", path)
        owners |= {name_key(name): name for name in (PRIMARY, NODES)}
        for name in (own, *as_list(one.name), *one.aliases):
            if (other := owners.setdefault(_folded(name) if has_wildcard(name) else name_key(name), own)) != own:
                raise UserError(path, f"has {name!r} for both {other} and {own}; keep it for one.")
    return structures


def _structure(written: Mapping[str, Any], heading: str, path: Path) -> SiteStructure:
    def wrong(problem: str) -> UserError:
        return UserError(path, f"under {heading}, {problem}.")

    table = {key.lower().replace("color", "colour"): value for key, value in written.items()}
    for key in (key for key in table if key not in _STRUCTURE_KEYS):
        raise wrong(f"{key!r} is unknown; the keys are {listed(_STRUCTURE_KEYS)}")
    if len(table) < len(written):
        raise wrong("a key is given twice; keep one")
    name, colour, kind, aliases = map(table.get, _STRUCTURE_KEYS)
    if name is not None and not (isinstance(name, str) and _is_roi_name(name := name.strip())):
        raise wrong(f'name must be in quotes, such as "GTV_P", with 1 to {_MAX_ROI_NAME_BYTES} bytes and no backslash')
    if kind is not None and not (
        isinstance(kind, str) and re.fullmatch(r"[A-Z0-9_ ]{1,16}", kind := kind.strip().upper())
    ):
        raise wrong('type must be a DICOM ROI type in quotes, such as "GTV", "CTV" or "ORGAN"')
    if not all(isinstance(alias, str) and name_key(alias) for alias in as_list(aliases)):
        raise wrong('aliases must be a list of names in quotes, each more than a wildcard, such as ["GTV_T*", "NP"]')
    try:
        colour = None if colour is None else parse_colour(",".join(map(str, as_list(colour))).strip(), path)
    except UsageError as error:
        raise wrong(error.problem.rstrip(".")) from error
    return SiteStructure(name, colour, kind, tuple(as_list(aliases)))


def _is_roi_name(name: str) -> bool:
    return name.isprintable() and "\\" not in name and 0 < len(name.encode()) <= _MAX_ROI_NAME_BYTES


def has_wildcard(alias: str) -> bool:
    return "*" in alias or "?" in alias


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _matches(name: str, pattern: str) -> bool:
    # Brackets are common in series descriptions, so they stand for themselves.
    return fnmatchcase(name, _folded(pattern).replace("[", "[[]"))


def name_key(name: str) -> str:
    """A structure's name without case and separators."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def alias_matches(name: str, alias: str) -> bool:
    if not has_wildcard(alias):
        return name_key(name) == name_key(alias)
    name, alias = (re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", text).strip()) for text in (name, alias))
    return _matches(_folded(name), alias)


def parse_colour(text: str, where: Place) -> Colour:
    from PIL import ImageColor

    with suppress(ValueError):
        red, green, blue, *_ = ImageColor.getrgb(f"rgb({text})" if text[:1].isdigit() else text)
        if max(red, green, blue) <= 255:
            return red, green, blue
    raise UsageError(where, f"{text!r} is no colour; give a name, #rrggbb or r,g,b.")
