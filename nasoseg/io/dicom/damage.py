"""Telling a series' damaged slice from junk beside it.

A lost first or last slice leaves no gap, so the series would look whole without this.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nasoseg.io.dicom.stack import DAMAGED, FileHeader
from nasoseg.text import grouped

_FEWEST_SLICES = 3


def is_garbled(*codes: str) -> bool:
    """UIDs and code strings are printable ASCII."""
    text = "".join(codes)
    return not (text.isascii() and text.isprintable())


def as_damaged(header: FileHeader) -> FileHeader:
    """Only what may still lead to its series."""
    series_uid = "" if is_garbled(header.series_uid) else header.series_uid
    return FileHeader(header.path, True, DAMAGED, sop_instance_uid=header.sop_instance_uid, series_uid=series_uid)


def rejoined(headers: list[FileHeader]) -> list[FileHeader]:
    """Some anonymisers give each file a series or a frame of its own, which would make each slice a volume."""

    def series(file: FileHeader) -> Hashable:
        axes = tuple(round(cosine, 2) for cosine in file.images[0].orientation)
        return file.path.parent, file.identity, file.series_number, file.description, file.images[0].shape, axes

    mended: dict[Path, FileHeader] = {}
    for files in grouped((header for header in headers if len(header.images) == 1), series):
        if len({file.images[0].position_mm for file in files}) < _FEWEST_SLICES:
            continue
        first, changes = files[0], dict[str, Any]()
        if len({file.series_uid for file in files}) == len(files):
            changes |= {"series_uid": min(file.series_uid for file in files), "own_uid": "SeriesInstanceUID"}
        if len({file.frame_uid for file in files}) == len(files):
            changes |= {"frame_uid": "", "own_uid": "FrameOfReferenceUID"}
        if len({file.study_uid for file in files}) == len(files):
            problem = (
                "has a StudyInstanceUID of its own, like each slice beside it; anonymise again, keeping UIDs linked."
            )
            changes |= {"study_uid": first.study_uid, "problem": problem}
        mended |= {file.path: replace(file, **changes) for file in files if changes}
    return [mended.get(header.path, header) for header in headers]


def with_strays_as_damaged(headers: list[FileHeader]) -> list[FileHeader]:
    """A few overwritten bytes would move a slice to a patient or a volume of its own, and nobody would miss it."""

    def identity(file: FileHeader) -> Hashable:
        has_type = bool(file.image_type) and not is_garbled(*file.image_type)
        return file.patient or file.identity.name, file.study_uid, file.frame_uid, file.series_number, has_type

    strays = set(_parted_by_zeros(headers))
    slices = (header for header in headers if len(header.images) == 1 and header.series_uid)
    for series in grouped(slices, lambda file: (file.path.parent, file.series_uid, file.images[0].orientation)):
        odd, *others = sorted(grouped(series, identity), key=len)
        if len(odd) == len(others) == 1 and len(others[0]) > 1:
            strays.add(odd[0].path)
    return [as_damaged(header) if header.path in strays else header for header in headers]


def _parted_by_zeros(headers: list[FileHeader]) -> Iterator[Path]:
    """Zeros shorten a value and leave it legible. Where most of a folder has them, they are padding."""

    def volume(file: FileHeader) -> Hashable:
        axes = tuple(image.orientation + image.pixel_spacing_mm for image in file.images)
        return file.patient, file.study_uid, file.series_uid, file.modality, file.image_type, axes

    for files in grouped((file for file in headers if file.is_dicom), lambda file: file.path.parent):
        if 0 < 2 * sum(file.has_zeroed_text for file in files) < len(files):
            alone = (file for file, *others in grouped(files, volume) if not others)
            yield from (file.path for file in alone if file.has_zeroed_text and len(file.images) < 2)


class DamagedFiles:
    """The files that could not be read, less those of which a whole copy is there."""

    def __init__(self, headers: Iterable[FileHeader]) -> None:
        headers = list(headers)
        whole = {header.sop_instance_uid for header in headers if header.images and not header.problem} - {""}
        self._by_series: dict[str, list[FileHeader]] = defaultdict(list)
        self._by_folder: dict[Path, list[FileHeader]] = defaultdict(list)
        self._neighbours: dict[Path, list[FileHeader]] = defaultdict(list)
        for header in headers:
            if header.images:
                self._neighbours[header.path.parent].append(header)
            elif header.problem and header.sop_instance_uid not in whole:
                if header.series_uid:
                    self._by_series[header.series_uid].append(header)
                self._by_folder[header.path.parent].append(header)
        self._known_series = {header.series_uid for header in headers if header.images}

    def lost_slice(self, files: Sequence[FileHeader], *, has_gap: bool) -> FileHeader | None:
        """A file that was, or may have been, a slice of the volume in `files`."""
        sample = files[0]
        for header in (*files, *self._by_series.get(sample.series_uid, ())):
            if header.problem and (header.images or not _differ(header.image_type, sample.image_type)):
                return header
        for folder in sorted({file.path.parent for file in files}):
            suspects = [header for header in self._by_folder.get(folder, ()) if self._could_belong(header, sample)]
            patterns = {_name_pattern(file.path) for file in files} if suspects else set()
            for header in suspects:
                if _name_pattern(header.path) in patterns and (has_gap or self._is_next_to(header, sample)):
                    return header
            if has_gap and (header_of_slice := next((header for header in suspects if header.is_dicom), None)):
                return header_of_slice
        return None

    def _could_belong(self, header: FileHeader, sample: FileHeader) -> bool:
        return (
            not (header.series_uid and (header.series_uid in self._known_series or header.frame_uid))
            and not _differ([header.modality], [sample.modality])
            and not _differ([header.description], [sample.description])
            and not _differ(header.image_type, sample.image_type)
        )

    def _is_next_to(self, header: FileHeader, sample: FileHeader) -> bool:
        """In a folder of several series, numbered one after the other, a file belongs with its neighbours."""
        in_order = sorted([header, *self._neighbours[header.path.parent]], key=lambda file: _numbers(file.path))
        own = [index for index, file in enumerate(in_order) if file.images and file.series_uid == sample.series_uid]
        is_scattered = own[-1] - own[0] > len(own)
        return is_scattered or own[0] - 1 <= in_order.index(header) <= own[-1] + 1


def _differ(damaged: Sequence[str], whole: Sequence[str]) -> bool:
    """A value that is lost or garbled rules nothing out."""
    text = "".join(damaged)
    return bool(text) and text.isprintable() and damaged != whole


def _name_pattern(path: Path) -> str:
    """The name with its counter, UID or hash blanked."""
    return re.sub(r"[0-9a-f-]{8,}|\d+", "#", path.name.lower())


def _numbers(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.name)]
