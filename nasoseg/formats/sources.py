"""A case before its pixels are read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from nasoseg.case import SEQUENCES, SequenceName
from nasoseg.errors import UserError
from nasoseg.formats.archives import shown
from nasoseg.formats.dicom.stack import ImageStack
from nasoseg.formats.identity import digest, disagreement, names_differ
from nasoseg.formats.site_rules import NO_RULE

Source = Path | ImageStack  # a NIfTI file or a DICOM volume


@dataclass(frozen=True)
class SequenceChoice:
    """`overrides` are the texts of --t1, --t2 and --t1ce; `fat_suppressed_t2` and `known` come from the model.

    Only sequences that are both `wanted` and `known` are chosen, and also one that is asked for as the `reference`.
    """

    overrides: Mapping[SequenceName, str] = field(default_factory=dict)
    reference: SequenceName | None = None
    rules: Path | None = None
    fat_suppressed_t2: bool | None = None
    wanted: tuple[SequenceName, ...] = SEQUENCES
    known: tuple[SequenceName, ...] = SEQUENCES


@dataclass(frozen=True)
class Verdict:
    """What a volume was taken for, and why."""

    source: Source
    sequence: SequenceName | None
    reason: str
    is_chosen: bool = False
    is_named: bool = False  # by an option
    is_fat_suppressed: bool | None = None
    rank: tuple[int, ...] = ()  # the lowest wins
    warning: str = ""  # worth a reviewer's attention if it is chosen
    conflict: str = ""  # why it may not be chosen unless an option or a site rule names it

    @property
    def is_settled(self) -> bool:
        """Whether the user has said what it is, by an option or a site rule."""
        return self.is_named or self.rank[0] != NO_RULE


@dataclass(frozen=True)
class CaseSource:
    """`folder` is the patient's folder, where labels and a planning CT may lie; `notes` are for the reviewer."""

    name: str
    folder: Path
    sequences: Mapping[SequenceName, Source]
    reference: SequenceName
    fat_suppressed_t2: bool | None = None
    notes: tuple[str, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    spare_t1s: tuple[Source, ...] = ()  # not used, but their pixels may show which T1 has contrast

    @property
    def study_key(self) -> str:
        """A digest of the patient and the study, wherever the files lie. Empty for NIfTI, which names neither."""
        stacks = (self.sequences[self.reference], *self.sequences.values())
        stack = next((one for one in stacks if isinstance(one, ImageStack)), None)
        return digest(f"{stack.patient or stack.identity.name} {stack.study_uid or stack.series_uid}") if stack else ""


@dataclass(frozen=True)
class RefusedCase:
    name: str
    error: UserError
    verdicts: tuple[Verdict, ...] = ()


def check_one_patient(sources: Iterable[Source], way_out: str) -> tuple[str, ...]:
    """Refuse scans of two patients, by their headers or else by their paths; return notes on those that may be.

    `way_out` ends the message, such as "give this patient's own CT".
    """
    notes = []
    for one, other in combinations(sources, 2):
        if isinstance(one, ImageStack) and isinstance(other, ImageStack):
            if differences := disagreement(one.identity, other.identity):
                raise UserError(other.where, f"is of another patient than {one.where} (by {differences}); {way_out}.")
            if one.study_uid == other.study_uid or (one.identity.is_named and other.identity.is_named):
                continue
        likelihood = names_differ(_place(one), _place(other))
        if likelihood == "surely":
            raise UserError(
                where_is(other),
                f"and {where_is(one)} are named as different patients; {way_out} "
                "or, if they are one patient's, put them in one folder and name them alike.",
            )
        if likelihood == "perhaps":
            notes.append(f"{where_is(one)} and {where_is(other)} may be of different patients, by their numbers.")
    return tuple(notes[:1])


def _place(source: Source) -> Path:
    if isinstance(source, Path):
        return source
    folder = source.planes[0].path.parent
    return folder.parent if folder.name.isdecimal() and int(folder.name) == source.series_number else folder


def where_is(source: Source) -> str:
    return shown(source) if isinstance(source, Path) else source.where


def label_of(source: Source) -> str:
    return source.name if isinstance(source, Path) else source.label


def option_of(sequence: SequenceName) -> str:
    return f"--{sequence.lower()}"
