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

from nasoseg.case import Colour, SequenceName
from nasoseg.discovery.names import sequence_named
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.text import as_list, read_text

MAX_BYTES = 2**16
NO_RULE = MAX_BYTES  # a preference behind that of any rule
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
    structures = {name: _structure(one, path) for name, one in table.pop("structures", {}).items()}
    patient_ids, node = table.pop("patient_ids", False), table.pop("node", {})
    rules: list[Rule] = []
    for key, value in table.items():
        sequence = sequence_named(key)
        if sequence is None and key.lower() != "ignore":
            raise UserError(path, f"has the unknown key {key!r}; the keys are T1, T2, T1CE and ignore.")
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


def _structure(table: Mapping[str, Any], path: Path) -> SiteStructure:
    colour = parse_colour(table["colour"], path) if "colour" in table else None
    return SiteStructure(table.get("name"), colour, table.get("type"), tuple(as_list(table.get("aliases"))))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _matches(name: str, pattern: str) -> bool:
    # Brackets are common in series descriptions, so they stand for themselves.
    return fnmatchcase(name, _folded(pattern).replace("[", "[[]"))


def name_key(name: str) -> str:
    """A structure's name without case and separators."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def alias_matches(name: str, alias: str) -> bool:
    if not set(alias) & set("*?"):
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
