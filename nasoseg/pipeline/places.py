"""Whose a case is and where its files lie, as digests that stay the same from run to run."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nasoseg.formats.archives import is_zip, shown
from nasoseg.formats.sources import CaseSource, RefusedCase, Source
from nasoseg.formats.walk import files_under
from nasoseg.pipeline.digests import digest
from nasoseg.store.case_folder import STUDY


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

    def __init__(self, inputs: Sequence[Path], skip: Path) -> None:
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
