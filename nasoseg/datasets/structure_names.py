"""Which structure the name of a ROI, a segment or a label file stands for."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from nasoseg.case import NODES, PRIMARY
from nasoseg.discovery.names import plain, words
from nasoseg.discovery.site import alias_matches, has_wildcard, name_key
from nasoseg.errors import Place, UserError

Aliases = Mapping[str, Sequence[str]]  # the site's patterns for each structure, best first

_AUTO = re.compile(r"\^auto$", re.I)
_PRIMARY_STEM = "gtv(?:p|nx|np|t|primary)"
# A number or a dose, and the scan that it was drawn on: GTVp1, GTVp_7000, GTVp 69.96Gy, GTVp_MR.
_QUALIFIED_PRIMARY = re.compile(rf"{_PRIMARY_STEM}(?:\d|c?gy|mri?|ct|t[12](?:ce?|w)?)++")
_NODE = re.compile(r"gtv(?:[lr]|lt|rt|left|right)?(?:l?n(?![xp]|as|ec|ew)|rpl?n|rln)")
_DERIVED = words(
    r"[cpi]tv[a-z]*|prv|[mc]m|exp[a-z]*|margin|ring|opt[a-z]*|crop[a-z]*|minus|sub|old|copy|test|tmp|backup|pre|post",
    r"\+ ?\d|gtv ?(?:p|nx|np)(?![a-z])|\+ ?(?:p|nx)(?![a-z])|外扩",
)
_MAY_BE = {
    PRIMARY: re.compile(r"gtv(?!l?n(?![xp]))|tumou?r|lesion|primary|npc|肿瘤|原发|病灶"),
    NODES: re.compile(r"^gtvl?n(?![xp])|^(?:lymph)?nodes?|^ln(?!neck)|淋巴结"),
}
_OTHER_STRUCTURE = words(
    r"gtv ?(?:l?n|nd|nodal)|(?:lymph)?nodes?|ln|[cp]tv[a-z]*|oars?|(?:brain|body|head|skull|foreground)(?:mask)?"
    r"|brainstem|(?:spinal)?cord|parotids?|chiasm|optic[a-z]*|eyes?|lens|cochlea|mandible|larynx|external|couch",
    "淋巴|脑干|脊髓|腮腺",
)


class NoLabel(UserError):
    """Nothing is damaged or unclear: the label that is asked for is not there."""


class _Fit(IntEnum):
    """Best first. A bare "GTV" may include nodes, so it counts only where no ROI is named as the primary."""

    TYPED = 0
    TYPED_LOOSELY = 1
    ALIAS = 2
    USUAL = 3
    QUALIFIED = 4
    AUTOMATIC = 5
    BARE = 6


@dataclass(frozen=True)
class Wanted:
    """A structure to look for: under the name `roi` if the user gave one, else under its usual names and aliases."""

    structure: str = PRIMARY
    roi: str = ""
    aliases: Aliases = field(default_factory=dict)

    @property
    def meant(self) -> str | None:
        """The structure whose other names count too. `roi` GTVn means every node, and `roi` GTVn1 only that one."""
        if not self.roi:
            return self.structure
        return next((name for name in (PRIMARY, NODES, *self.aliases) if is_same_name(name, self.roi)), None)

    @property
    def joins(self) -> bool:
        """A patient has one primary tumour, so two names for it are a doubt. Other structures come in parts."""
        return self.meant not in (None, PRIMARY)

    def rank(self, name: str) -> tuple[int, int] | None:
        """The lowest fits best; None if the name does not fit. Case and separators are ignored."""
        if self.roi and is_same_name(name, self.roi):
            return _Fit.TYPED if name == self.roi else _Fit.TYPED_LOOSELY, 0
        if not (meant := self.meant):
            return None
        bare_name = _AUTO.sub("", name)
        if structure_of(bare_name, self.aliases) != meant and not is_same_name(bare_name, meant):
            return None
        key = name_key(bare_name)
        places = [at for at, alias in enumerate(self.aliases.get(meant, ())) if alias_matches(bare_name, alias)]
        if key == "gtv" and not places:
            return None if self.roi else (_Fit.BARE, 0)
        if bare_name != name:
            return _Fit.AUTOMATIC, 0
        if places:
            return _Fit.ALIAS, 2 * places[0] + (not re.fullmatch(_PRIMARY_STEM, key))
        return _Fit.QUALIFIED if _QUALIFIED_PRIMARY.fullmatch(key) else _Fit.USUAL, 0

    def is_sure_of(self, name: str) -> bool:
        return bool((rank := self.rank(name)) and rank[0] != _Fit.BARE)

    def is_in(self, stem: str, *, as_alias: bool = False) -> bool:
        """Whether a file's name ends with one of the structure's names, as "case7_GTVnd_L" does."""
        starts = [word.start() for word in re.finditer(r"[^\W_]+", stem)]
        ranks = filter(None, (self.rank(stem[start:]) for start in starts))
        is_mixed = self.meant != PRIMARY and re.search(rf"{_PRIMARY_STEM}(?![a-z])|[cp]tv", plain(stem))
        return not is_mixed and any(fit == _Fit.ALIAS if as_alias else fit != _Fit.BARE for fit, _ in ranks)

    def choose(self, drawn: Sequence[str], empty: Sequence[str], where: Place, kind: str) -> list[str]:
        """An empty structure says that there is no lesion, unless it may be a template's beside one of another name."""
        option = "`roi`" if self.structure == PRIMARY or self.roi else "`structure`"
        what = f"the name {self.roi}" if self.roi else "the primary tumour" if not self.joins else self.structure
        fitting = self._best(drawn) or self._best(empty)
        if self.roi in empty and self.roi not in drawn and not self.joins:
            fitting = [self.roi]
        if not fitting:
            names = ", ".join(dict.fromkeys((*drawn, *empty)))
            refusal = UserError if self.passed_over(drawn) else NoLabel
            raise refusal(where, f"no {kind} fits {what} (there are {names}); choose one with {option}.")
        if fitting[0] in drawn:
            if len(fitting) > 1 and not self.joins:
                raise UserError(where, f"several ROIs fit {what} ({', '.join(fitting)}); choose one with {option}.")
            return fitting
        rival = None if self.roi else _MAY_BE.get(self.structure)
        if rival and (rivals := [name for name in drawn if rival.search(name_key(name))]):
            what = self.structure if self.joins else "the tumour"
            raise UserError(where, f"{fitting[0]} is empty but {rivals[0]} is drawn; choose {what} with {option}.")
        return fitting[:1]

    def passed_over(self, names: Sequence[str]) -> list[str]:
        """Those that look like nodes and are not joined to them, such as GTVn_old."""
        return [name for name in names if self.meant == NODES and _NODE.match(name_key(name)) and not self.rank(name)]

    def _best(self, names: Sequence[str]) -> list[str]:
        ranks = {name: rank for name in names if (rank := self.rank(name))}
        if self.joins:
            ranks = {name: (fit == _Fit.AUTOMATIC, 0) for name, (fit, _) in ranks.items()}
        return [name for name, rank in ranks.items() if rank == min(ranks.values())]


def structure_of(name: str, aliases: Aliases) -> str | None:
    """An alias that is spelt out decides, then the usual names, then the most specific wildcard.

    So "GTVn*" for the nodes does not take GTVnx, which is the nasopharynx.
    """
    fitting = [(alias, own) for own, patterns in aliases.items() for alias in patterns if alias_matches(name, alias)]
    if spelt_out := [structure for alias, structure in fitting if not has_wildcard(alias)]:
        return spelt_out[0]
    key = name_key(name)
    if re.fullmatch(_PRIMARY_STEM, key) or (_QUALIFIED_PRIMARY.fullmatch(key) and "+" not in name):
        return PRIMARY
    if _NODE.match(key) and not _DERIVED.search(unicodedata.normalize("NFKC", name).casefold().replace("_", " ")):
        return NODES
    if fitting:
        return max(fitting, key=lambda pair: len(pair[0].replace("*", "")))[1]
    return PRIMARY if key == "gtv" else None


def is_other_structure(name: str) -> bool:
    """Such as a node, an organ or a target with a margin."""
    return bool(_OTHER_STRUCTURE.search(plain(name)))


def is_same_name(one: str, other: str) -> bool:
    return name_key(one) == name_key(other)
