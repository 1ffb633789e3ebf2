"""A case before its pixels are read, and whether its scans are of one patient."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, Self

from nasoseg.case import SEQUENCES, SequenceName
from nasoseg.discovery.names import (
    TECHNICAL,
    is_label_name,
    is_part_of_export,
    plain,
    sequence_in,
    sequence_named,
    sequence_of_file,
    words,
)
from nasoseg.discovery.site import NO_RULE, SiteRules
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.grid import Grid, Volume
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.files import shown
from nasoseg.io.identity import disagreement, text_digest
from nasoseg.io.nifti import read_header, read_nifti
from nasoseg.text import respelt

Source = Path | ImageStack  # a NIfTI file or a DICOM volume
_NOT_THE_PATIENT = words(
    rf"{TECHNICAL}|[ces]|n|ce|gd|km|pre|post|stir|contrast|labels?|segs?|segmentations?|masks?|gtv\w*|rois?|gt|images?"
    r"|img|raw|orig\w*|reg\w*|coreg\w*|resampled|aligned|n4|corrected|crop\w*|norm\w*|old|new|final|v\d+",
    r"\+|[增强平扫压脂轴位横断]{2,}|(?<!\d)(?:19|20)\d\d[01]\d[0-3]\d(?:\d{6})?(?!\d)",
)
_NUMBERED_PATIENT = re.compile(r"\b(?:case|patient|pat|pt|p|sub|subject|npc) ?0*(\d+)")
_SCANNERS_NAME = words(r"[tf]?se|ser|series|vibe|lava|thrive|mp ?rage|f?spgr|[ft]fe|tirm|dixon")
_CHANNEL = re.compile(r" 000\d$")  # nnU-Net's


@dataclass(frozen=True)
class SequenceChoice:
    """`overrides` are the texts of `t1`, `t2` and `t1ce`; `fat_suppressed_t2` and `known` come from the model.

    Only sequences that are both `wanted` and `known` are chosen, and also one that is asked for as the `reference`.
    """

    overrides: Mapping[SequenceName, str] = field(default_factory=dict)
    reference: SequenceName | None = None
    rules: Path | None = None
    fat_suppressed_t2: bool | None = None
    wanted: tuple[SequenceName, ...] = SEQUENCES
    known: tuple[SequenceName, ...] = SEQUENCES

    @classmethod
    def of(cls, reference: str | None = None, rules: Place | None = None, **named: Any) -> Self:
        """From `ScanOptions`."""
        overrides = {sequence_of(name, name): str(value) for name, value in named.items() if value is not None}
        for name in (name for name, text in overrides.items() if not text.strip()):
            raise UsageError(option_of(name), "give a file, a folder, a series number, or 'none' to leave it out.")
        on = None if reference is None else sequence_of(reference, "reference")
        return cls(overrides, on, Path(rules) if rules else None)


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
    registrations: tuple[Path, ...] = ()  # Spatial Registration objects in `folder`
    site: SiteRules = field(default_factory=SiteRules, repr=False, compare=False)

    @property
    def _stack(self) -> ImageStack | None:
        """What the facts below are read from. They are empty for NIfTI, which names neither patient nor study."""
        stacks = (self.sequences[self.reference], *self.sequences.values())
        return next((one for one in stacks if isinstance(one, ImageStack)), None)

    @property
    def study_key(self) -> str:
        """A digest of the patient and the study, wherever the files lie."""
        if not (stack := self._stack):
            return ""
        return text_digest(f"{stack.patient or stack.identity.name} {stack.study_uid or stack.series_uid}")

    @property
    def study_uid(self) -> str:
        return self._stack.study_uid if self._stack else ""

    @property
    def study_date(self) -> str:
        """As 20240131; empty if the header has no valid date."""
        try:
            return date.fromisoformat(self._stack.study_date.replace(".", "")).strftime("%Y%m%d") if self._stack else ""
        except ValueError:
            return ""

    @property
    def patient_key(self) -> str:
        """Opaque, and equal across a patient's studies. Empty if the headers do not say who it is."""
        return self._stack.identity.key if self._stack else ""

    @property
    def patient_id(self) -> str:
        """The PatientID itself, only if the site file allows it. Never put it in a message."""
        if not (self.site.patient_ids and self._stack and self._stack.patient):
            return ""
        from nasoseg.io.dicom.rois import opened  # pydicom is slow to import

        with opened(self._stack.planes[0].path, pixels=False) as dataset:
            return respelt(str(dataset.get("PatientID") or "").strip(" \0"), "latin-1")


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


def short_name(source: Source) -> str:
    return source.name if isinstance(source, Path) else source.short_name


def sequence_of(text: str, option: str) -> SequenceName:
    if sequence := sequence_named(text):
        return sequence
    raise UsageError(f"`{option}`", f"{text!r} is not T1, T2 or T1CE.")


def option_of(sequence: SequenceName) -> str:
    return f"`{sequence.lower()}`"


def names_differ(one: Path, other: Path) -> Literal["surely", "perhaps", "no"]:
    """Whether two files or series folders are named after two patients, as 003_T1CE.nii and 004_T2.nii are.

    A small number, or one in a name that a scanner gave, may be the number of the series.
    """
    one, other = one.absolute(), other.absolute()
    (first, named_first), (second, named_second) = _patient_in(one), _patient_in(other)
    if first == second or not (first and second) or named_first in other.parents or named_second in one.parents:
        return "no"
    numbered = [_NUMBERED_PATIENT.search(name) for name in (first, second)]
    if numbered[0] and numbered[1]:
        return "no" if numbered[0][1] == numbered[1][1] else "surely"
    if _has_its_own(one, other) and _has_its_own(other, one):
        return "surely"
    numbers = [re.findall(r"\d+", name) for name in (first, second)]
    if re.sub(r"\d+", "#", first) != re.sub(r"\d+", "#", second) or [*map(int, numbers[0])] == [*map(int, numbers[1])]:
        return "no"
    is_converted = one.with_name(f"{one.name.split('.nii')[0]}.json").exists()  # dcm2niix leaves this beside it
    if (is_converted and named_first == one) or numbers[0][0] == numbers[1][0]:
        return "no"
    if named_first == one and any(_SCANNERS_NAME.search(plain(file.name)) for file in (one, other)):
        return "perhaps" if plain(one.name).startswith(numbers[0][0]) else "no"
    return "surely" if any(len(own[0]) > 2 or int(own[0]) > 9 for own in numbers) else "perhaps"


def _patient_in(path: Path) -> tuple[str, Path]:
    """What is left of a name without the words for the image, and whose name it is: its own, or a folder's."""
    for place in (path, *path.parents):
        name, channels = _CHANNEL.subn("", plain(place.name))
        if place == path and not path.is_dir():
            # In "image1.nii" and "image2.nii", the numbers tell the sequences apart.
            is_told = channels or sequence_of_file(path) or is_label_name(path.name)
            name = name if is_told else ""
        elif is_part_of_export(place.name):
            continue
        if rest := " ".join(_NOT_THE_PATIENT.sub(" ", name).split()):
            return rest, place
    return "", path


def _has_its_own(file: Path, stranger: Path) -> bool:
    """Whether beside `file` there lies one of the same patient that could have served in place of `stranger`."""
    sequence = sequence_in(stranger.name)
    if not (sequence and file.is_file()):
        return False
    alike = (one for one in file.parent.iterdir() if one != file and sequence_of_file(one) == sequence)
    return any(_patient_in(one)[0] == _patient_in(file)[0] for one in alike)


def grid_of(image: Source) -> Grid:
    return read_header(image).grid if isinstance(image, Path) else image.grid


def read_source(image: Source) -> Volume:
    if isinstance(image, Path):
        return read_nifti(image)
    from nasoseg.io.dicom.pixels import read_stack  # pydicom is slow to import

    return read_stack(image)


def scan_files(sources: Iterable[CaseSource | RefusedCase]) -> list[Path]:
    """Those that could be an earlier output. A DICOM slice never is one."""
    verdicts = (one for source in sources for one in source.verdicts if one.is_chosen or one.is_named)
    return [one.source for one in verdicts if isinstance(one.source, Path)]
