"""A labelled case before its pixels are read, and which structures are wanted of it."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nasoseg.case import NODES, PRIMARY, SequenceName
from nasoseg.datasets.structure_names import Aliases, Wanted, is_same_name, structure_of
from nasoseg.discovery.site import STRUCTURE_NAME, STRUCTURE_NAME_RULE
from nasoseg.discovery.sources import CaseSource, Source
from nasoseg.errors import UsageError
from nasoseg.grid import Array, Volume
from nasoseg.text import as_list

if TYPE_CHECKING:
    from nasoseg.io.dicom.folder import DicomFolder
    from nasoseg.io.dicom.rois import Roi

MAX_STRUCTURES = 8

Read = Callable[[Source], Volume]


@dataclass(frozen=True)
class LabelChoice:
    """How one structure is found. `values` are its voxel values; `roi` names the ROIs, segments or files to join.

    A case may lack one that `is_further`. The whole cohort may lack one that `is_unasked`.
    """

    values: tuple[int, ...] = ()
    roi: tuple[str, ...] = ()
    structure: str = PRIMARY
    is_further: bool = False
    is_unasked: bool = False
    accepts_untouched: bool = False  # nasoseg's own unreviewed contours count too

    @classmethod
    def of(cls, label: int | Sequence[int] | None = None, roi: str | Sequence[str] | None = None) -> Self:
        names = tuple(dict.fromkeys(name.strip() for name in as_list(roi)))
        if not all(names):
            raise UsageError("`roi`", "give the name of a ROI.")
        return cls(tuple(sorted(set(as_list(label)))), names)

    def wanted(self, aliases: Aliases) -> list[Wanted]:
        return [Wanted(self.structure, name, aliases) for name in self.roi or [""]]


def structure_choices(
    label: int | Sequence[int] | None = None,
    roi: str | Sequence[str] | None = None,
    structure: str | Sequence[str] | None = None,
    aliases: Aliases | None = None,
) -> tuple[LabelChoice, ...]:
    """From the keywords of those names, the primary first. With no `structure`, the nodes are looked for as well."""
    first, named = LabelChoice.of(label, roi), _named_structures(as_list(structure))
    are_nodes = [structure_of(name, aliases or {}) == NODES for name in first.roi]
    if are_nodes and all(are_nodes):
        first = replace(first, structure=NODES)
    if not named:
        return (first,) if any(are_nodes) else (first, LabelChoice((), (), NODES, is_further=True, is_unasked=True))
    if first != LabelChoice():
        if any(choice.structure == first.structure for choice in named):
            raise UsageError("`structure`", f"names {first.structure}, as `label` or `roi` does; keep one of them.")
        named.insert(0, first)
    if len(named) > MAX_STRUCTURES:
        raise UsageError("`structure`", f"names {len(named)} structures, past the limit of {MAX_STRUCTURES}.")
    parts = [(choice.values, choice.roi) for choice in named if choice.values or choice.roi]
    if len(set(parts)) < len(parts):
        raise UsageError("`structure`", "gives two structures the same value or ROI; give each its own.")
    named.sort(key=lambda choice: choice.structure != PRIMARY)
    return tuple(replace(choice, is_further=bool(place)) for place, choice in enumerate(named))


def _named_structures(texts: Sequence[str]) -> list[LabelChoice]:
    """Each text is NAME, NAME=VALUE or NAME=ROI. A name that comes twice joins the two."""
    found: dict[str, tuple[list[int], list[str]]] = {}
    for text in texts:
        name, equals, part = (one.strip() for one in text.replace("\N{FULLWIDTH EQUALS SIGN}", "=").partition("="))
        if not STRUCTURE_NAME.fullmatch(name) or (equals and not part):
            example = f"such as GTVn=2 or GTVn=GTVnd, where NAME has {STRUCTURE_NAME_RULE}"
            raise UsageError("`structure`", f"{text!r} is not NAME=VALUE or NAME=ROI, {example}.")
        name = next((known for known in (PRIMARY, NODES, *found) if is_same_name(known, name)), name)
        values, rois = found.setdefault(name, ([], []))
        if not re.fullmatch(r"-?\d{1,9}(?: ?[,+] ?\d{1,9})*", part):
            rois += [part] if part else []
            continue
        values += map(int, re.split("[,+]", part))
        if min(values) < 1:
            raise UsageError("`structure`", f"{text!r} names no structure's value; 0 is the background.")
    return [replace(LabelChoice.of(values, rois), structure=name) for name, (values, rois) in found.items()]


@dataclass(frozen=True)
class Label:
    """A structure, and what it was read from: each file with the names of its ROIs or its values, if it has any."""

    mask: Volume
    origins: tuple[tuple[Path, str], ...]
    lacks: tuple[str, ...] = ()  # those of `LabelChoice.roi` that this case does not have
    notes: tuple[str, ...] = ()
    image: Source | None = None  # that it was drawn on, unless its parts were drawn on several
    is_untouched: bool = False  # it is a saved result's own contour


@dataclass(frozen=True)
class LabelFiles:
    """Where a case's label may be; `LabelChoice` settles which it is."""

    folder: Path  # also holds the planning CT and registration objects, if there are any
    named: Path | None = None  # by a list of cases or by the user; nothing else is then looked at
    niftis: tuple[Path, ...] = ()
    search_dicom: bool = False  # for an RTSTRUCT or a SEG in `folder`
    others_are_labelled: bool = False  # `folder` also holds labels that are not known to be this case's
    is_public: bool = False  # the mask must lie on its series, and a case at fault is left out
    named_nodes: Path | None = None  # by a column of its own
    values: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # each structure's, as the data set states them
    registrations: tuple[Path, ...] | None = None  # in place of those in `folder`
    find: Callable[["Images", LabelChoice, Read], Label] | None = None  # an output folder judges its own contours

    @property
    def paths(self) -> tuple[Path, ...]:
        """Every file or folder that a label may come from."""
        return (self.folder, *self.niftis, *filter(None, (self.named, self.named_nodes)))

    # What follows is kept for a case's next structure. Work on a copy, or a cohort keeps every case's.
    @cached_property
    def dicom(self) -> "DicomFolder":
        from nasoseg.io.dicom.folder import discover  # pydicom is slow to import

        return discover(self.folder)

    @cached_property
    def rois(self) -> list["Roi"]:
        from nasoseg.io.dicom.rois import list_rois

        paths = [self.named] if self.named else [*self.dicom.structure_sets, *self.dicom.segmentations]
        return [roi for path in paths for roi in list_rois(path, with_empty=True)]

    @cached_property
    def transforms(self) -> dict[tuple[Source, Source], Array]:
        return {}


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
    aliases: Aliases = field(default_factory=dict)

    @classmethod
    def of(cls, source: CaseSource) -> "Images":
        others = tuple(one.source for one in source.verdicts)
        return cls(source.sequences[source.reference], source.sequences, others, source.site.aliases)

    @property
    def best_first(self) -> list[Source]:
        return list(dict.fromkeys((self.reference, *self.sequences.values(), *self.others)))


def patient_key(name: str) -> str:
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16]


def nearness(file: Path, image: Source) -> int:
    """How many folders deep a file and an image lie together."""
    image_file = image if isinstance(image, Path) else image.planes[0].path
    return len(set(file.parents) & set(image_file.parents))
