"""What a case holds, whose it is and where it lies, as digests. Dates would not do: a copy has new ones."""

import hashlib
import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nasoseg.atomic import sha256_of
from nasoseg.case import Origin, SequenceName
from nasoseg.discovery.sources import CaseSource, RefusedCase, Source
from nasoseg.errors import UserError
from nasoseg.io.files import files_under, is_zip, shown
from nasoseg.io.itk_files import data_file_of
from nasoseg.threads import in_threads

# Begins those of `Origin.places` that stand for a patient's study, and not for a path.
STUDY = "study:"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def scans_digest(source: CaseSource) -> str:
    return contents_digest(source.reference, source.sequences)


def last_part(where: str) -> str:
    """The file's name, or "series 4"."""
    return re.split(r"[/\\]|, (?=series [\d.]+$)", where)[-1]


def contents_digest(reference: SequenceName | None, sequences: Mapping[SequenceName, Source]) -> str:
    return digest(reference, dict(zip(sequences, in_threads(_contents, sequences.values()), strict=True)))


def _contents(volume: Source) -> object:
    if isinstance(volume, Path):
        header = file_digest(volume)
        return [header, file_digest(voxels)] if (voxels := data_file_of(volume)) else header
    files = dict.fromkeys(plane.path for plane in volume.planes)
    return list(map(file_digest, files)), [plane.frame_number for plane in volume.planes]


def file_digest(file: Path) -> str:
    try:
        return sha256_of(file)
    except OSError as error:
        raise UserError(file, "is missing or may not be read; check the path and its permissions.") from error


@dataclass(frozen=True)
class Places:
    """`own` are NIfTI files and DICOM series. `around` are series' folders and zips, which other cases may share.

    `studies` holds the patient's study for DICOM; for a refused case, each that its files show.
    """

    own: frozenset[str]
    around: frozenset[str]
    studies: frozenset[str]

    @property
    def all(self) -> tuple[str, ...]:
        return tuple(sorted(self.own | self.around | self.studies))


def _alone(refused: RefusedCase, volume: Source) -> CaseSource:
    return CaseSource(refused.name, Path(), {"T1": volume}, "T1")


class Locator:
    """A case in a zip that is not under `inputs` gets places that match no other."""

    def __init__(self, inputs: Sequence[Path], skip: Path | None) -> None:
        self._inputs, self._skip = inputs, skip

    def places_of(self, source: CaseSource | RefusedCase) -> Places:
        volumes = [verdict.source for verdict in source.verdicts]
        niftis = [volume for volume in volumes if isinstance(volume, Path)]
        series = [(one.planes[0].path.parent, one.series_uid) for one in volumes if not isinstance(one, Path)]
        paths = [*niftis, *(folder for folder, _ in series)]
        own = [digest(self._lasting(path), uid) for path, uid in (*((file, "") for file in niftis), *series)]
        around = [self._lasting(folder) for folder, _ in series]
        around += [self._zip_named(Path(shown(path)).parts[0]) for path in paths if shown(path) != str(path)]
        if isinstance(source, RefusedCase) and not volumes:
            around += self._around_damage(Path(source.error.where))
        cases = [source] if isinstance(source, CaseSource) else [_alone(source, volume) for volume in volumes]
        studies = frozenset(STUDY + key for case in cases if (key := case.study_key))
        return Places(frozenset(own), frozenset(map(digest, around)), studies)

    def _lasting(self, path: Path) -> str:
        """The same whatever the working directory, and wherever a zip was unpacked."""
        if shown(path) == str(path):
            return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
        archive, *inner = Path(shown(path)).parts
        return str(Path(self._zip_named(archive), *inner))

    def _around_damage(self, where: Path) -> list[str]:
        """All that is known of a case with no readable volume is the file or folder that its refusal names."""
        if is_zip(where):
            return [self._zip_named(where.name)]
        if where.exists():
            return [self._lasting(where if where.is_dir() else where.parent)]
        return [self._zip_named(name) for name in where.parts[:1] if self._zips[name]] or [str(where)]

    def _zip_named(self, name: str) -> str:
        """An unpacked zip keeps only its name, so zips of one name count together and their cases go by order."""
        return "|".join(sorted(self._zips[name])) or uuid.uuid4().hex

    @cached_property
    def _zips(self) -> dict[str, set[str]]:
        zips = defaultdict(set)
        for file in (
            file for path in self._inputs for file in files_under(path, self._skip, unlisted=[]) if is_zip(file)
        ):
            zips[file.name].add(str(file.resolve()))
        return zips


def studies_in(places: Iterable[str]) -> frozenset[str]:
    return frozenset(place for place in places if place.startswith(STUDY))


def is_other_study(places: Iterable[str], earlier: Origin) -> bool:
    ours, theirs = studies_in(places), studies_in(earlier.places)
    return bool(ours and theirs) and ours.isdisjoint(theirs)
