"""A labelled case before its pixels are read, and which name among its structures is the one wanted."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from nasoseg.case import SequenceName
from nasoseg.discovery.names import plain, words
from nasoseg.discovery.sources import CaseSource, Source
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.grid import Volume
from nasoseg.text import as_list

# Best first. A bare "GTV" may include nodes, so it counts only where no ROI is named as the primary.
_TUMOUR_NAMES = (("gtvp", "gtvnx", "gtvnp", "gtvt", "gtvprimary"), ("gtvpauto",), ("gtv",))
_MAY_BE_THE_TUMOUR = re.compile(r"gtv(?!l?n(?![xp]))|tumou?r|lesion|primary|npc|肿瘤|原发|病灶")
_OTHER_STRUCTURE = words(
    r"gtv ?(?:l?n|nd|nodal)|(?:lymph)?nodes?|ln|[cp]tv[a-z]*|oars?|(?:brain|body|head|skull|foreground)(?:mask)?"
    r"|brainstem|(?:spinal)?cord|parotids?|chiasm|optic[a-z]*|eyes?|lens|cochlea|mandible|larynx|external|couch",
    "淋巴|脑干|脊髓|腮腺",
)


@dataclass(frozen=True)
class LabelChoice:
    """`values` are the voxel values that make up the tumour; `roi` names the ROIs, segments or files to join."""

    values: tuple[int, ...] = ()
    roi: tuple[str, ...] = ()

    @classmethod
    def of(cls, label: int | Sequence[int] | None = None, roi: str | Sequence[str] | None = None) -> Self:
        names = tuple(dict.fromkeys(name.strip() for name in as_list(roi)))
        if not all(names):
            raise UsageError("`roi`", "give the name of a ROI.")
        return cls(tuple(sorted(set(as_list(label)))), names)


@dataclass(frozen=True)
class Label:
    """The tumour, and what it was read from: each file with the names of its ROIs or its values, if it has any."""

    mask: Volume
    origins: tuple[tuple[Path, str], ...]
    lacks: tuple[str, ...] = ()  # those of `LabelChoice.roi` that this case does not have


@dataclass(frozen=True)
class LabelFiles:
    """Where a case's label may be; `LabelChoice` settles which it is."""

    folder: Path  # also holds the planning CT and registration objects, if there are any
    named: Path | None = None  # by a list of cases or by the user; nothing else is then looked at
    niftis: tuple[Path, ...] = ()
    search_dicom: bool = False  # for an RTSTRUCT or a SEG in `folder`
    others_are_labelled: bool = False  # `folder` also holds labels that are not known to be this case's
    is_public: bool = False  # the mask must lie on its series, and a case at fault is left out


@dataclass(frozen=True)
class LabelledSource:
    """`patient` is an opaque key, equal for two studies of one patient."""

    source: CaseSource
    patient: str
    label: LabelFiles


@dataclass(frozen=True)
class Images:
    """The images that a label may have been drawn on, and the one that it is wanted on."""

    reference: Source
    sequences: Mapping[SequenceName, Source] = field(default_factory=dict)
    others: tuple[Source, ...] = ()

    @classmethod
    def of(cls, source: CaseSource) -> "Images":
        return cls(source.sequences[source.reference], source.sequences, tuple(one.source for one in source.verdicts))

    @property
    def best_first(self) -> list[Source]:
        return list(dict.fromkeys((self.reference, *self.sequences.values(), *self.others)))


def patient_key(name: str) -> str:
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16]


def nearness(file: Path, image: Source) -> int:
    """How many folders deep a file and an image lie together."""
    image_file = image if isinstance(image, Path) else image.planes[0].path
    return len(set(file.parents) & set(image_file.parents))


class NoLabel(UserError):
    """Nothing is damaged or unclear: the label that is asked for is not there."""


def choose_name(drawn: Sequence[str], empty: Sequence[str], wanted: str | None, where: Place, kind: str) -> str:
    """The name that fits `wanted`, or else the primary tumour's usual names, ignoring case and separators.

    An empty structure says that there is no lesion, unless it may be a template's and the tumour has another name.
    """
    if wanted:
        exact = [name for name in (*drawn, *empty) if name == wanted]
        tiers = [exact, *([name for name in names if _key(name) == _key(wanted)] for names in (drawn, empty))]
    else:
        tiers = [[name for name in names if _key(name) in keys] for names in (drawn, empty) for keys in _TUMOUR_NAMES]
    fitting = list(dict.fromkeys(next(filter(None, tiers), [])))
    what = f"the name {wanted}" if wanted else "the primary tumour"
    if not fitting:
        names = ", ".join(dict.fromkeys((*drawn, *empty)))
        raise NoLabel(where, f"no {kind} fits {what} (there are {names}); choose one with `roi`.")
    if fitting[0] in drawn:
        if len(fitting) > 1:
            raise UserError(where, f"several ROIs fit {what} ({', '.join(fitting)}); choose one with `roi`.")
    elif not wanted and (rivals := [name for name in drawn if _MAY_BE_THE_TUMOUR.search(_key(name))]):
        raise UserError(where, f"{fitting[0]} is empty but {rivals[0]} is drawn; choose the tumour with `roi`.")
    return fitting[0]


def is_other_structure(name: str) -> bool:
    """Such as a node, an organ or a target with a margin."""
    return bool(_OTHER_STRUCTURE.search(plain(name)))


def is_same_name(one: str, other: str) -> bool:
    return _key(one) == _key(other)


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
