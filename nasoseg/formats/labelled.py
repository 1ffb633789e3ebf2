"""A labelled case before its pixels are read."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nasoseg.case import SequenceName
from nasoseg.errors import UserError
from nasoseg.formats.archives import shown
from nasoseg.formats.sources import CaseSource, Source
from nasoseg.grid import Volume


class LeftOut(UserError):
    """A refusal that the user need not mend: report it, and go on without the case."""


@dataclass(frozen=True)
class LabelChoice:
    """`values` are the voxel values that make up the tumour; `roi` names the ROIs, segments or files to join."""

    values: tuple[int, ...] = ()
    roi: tuple[str, ...] = ()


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


@contextmanager
def reworded(*, leave_out: bool = False) -> Iterator[None]:
    """Errors name a file by its zip and not by a temporary folder, and become `LeftOut` if asked."""
    try:
        yield
    except UserError as error:
        raise (LeftOut if leave_out else type(error))(shown(error.where), error.problem) from error


def nearness(file: Path, image: Source) -> int:
    """How many folders deep a file and an image lie together."""
    image_file = image if isinstance(image, Path) else image.planes[0].path
    return len(set(file.parents) & set(image_file.parents))
