"""The public NPC set (Zenodo 13131827): its download, and its layout, in which folder names outrank headers."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import platformdirs
from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from nasoseg import __version__
from nasoseg.case import SequenceName
from nasoseg.datasets.folders import listed_source, refuse_overrides
from nasoseg.datasets.labelled import LabelFiles, LabelledSource, patient_key
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from nasoseg.errors import LeftOut, UserError
from nasoseg.io.dicom.stack import may_be_dicom
from nasoseg.io.files import reworded, shown
from nasoseg.io.nifti import is_nifti, nifti_stem

_SERIES_FOLDERS: Mapping[SequenceName, str] = {"T1": "T1WI", "T2": "T2WI", "T1CE": "CE-T1WI"}
_MASK_NAMES = ("ROI-T1", "ROI-T2", "ROI-CE-T1")

RECORD_URL = "https://zenodo.org/api/records/13131827"
RECORD_URL_VARIABLE = "NASOSEG_PUBLIC_NPC_URL"
ARCHIVE_NAME = "primary_data.zip"
CITATION = "Li et al., Scientific Data 12:1450 (2025); Zenodo record 13131827"

_CHUNK_BYTES = 2**20
_MAX_RECORD_BYTES = 2**24
_TIMEOUT_S = 60
# The pause before each further try; a try that gets further than any before starts the list again.
_RETRY_PAUSES_S = (0.0, 2.0, 10.0)

ByteProgress = Callable[[int, int], None]


def find_public_patients(files: Sequence[Path]) -> list[Path]:
    """The patients' folders, if `files` hold the set or a part of it."""
    with_series = {file.parent.parent for file in files if file.parent.name in _SERIES_FOLDERS.values()}
    with_masks = {file.parent for file in files if _is_mask(file)}
    collections = {folder.parent for folder in with_series & with_masks}
    return sorted(folder for folder in with_series | with_masks if folder.parent in collections)


def read_public_set(
    patients: Sequence[Path], files: Sequence[Path], choice: SequenceChoice
) -> list[LabelledSource | RefusedCase]:
    refuse_overrides(choice, patients[0].parent)
    if len({folder.name for folder in patients}) < len(patients):
        raise UserError(patients[-1].parent, "is a second copy of the public set; give the folder of one.")
    cohort = [_patient(folder, choice) for folder in patients]
    known = set(patients)
    strays = (file for file in files if known.isdisjoint(file.parents) and (is_nifti(file) or may_be_dicom(file)))
    if stray := next(strays, None):
        problem = "lies outside the public set's patients, and no such scan is read; a CSV list can join two cohorts."
        cohort.append(RefusedCase(stray.parent.name, LeftOut(shown(stray), problem)))
    return cohort


def _patient(folder: Path, choice: SequenceChoice) -> LabelledSource | RefusedCase:
    series = {sequence: folder / name for sequence, name in _SERIES_FOLDERS.items() if (folder / name).is_dir()}
    try:
        with reworded(leave_out=True):
            source = listed_source(folder.name, folder, series, choice)
    except UserError as error:
        return RefusedCase(folder.name, error)
    masks = tuple(sorted(filter(_is_mask, folder.iterdir())))
    return LabelledSource(source, patient_key(folder.name), LabelFiles(folder, niftis=masks, is_public=True))


def _is_mask(file: Path) -> bool:
    return is_nifti(file) and nifti_stem(file) in _MASK_NAMES


@dataclass(frozen=True)
class Terms:
    """What the user should read before the download starts."""

    title: str
    licence: str
    citation: str
    size_bytes: int
    destination: Path


class _File(BaseModel):
    """Zenodo has answered with both spellings of these fields."""

    name: str = Field(validation_alias=AliasChoices("key", "filename"))
    size_bytes: int = Field(gt=0, validation_alias=AliasChoices("size", "filesize"))
    checksum: str = Field(pattern=r"^(md5:)?[0-9a-f]{32}$")

    @property
    def md5(self) -> str:
        return self.checksum.removeprefix("md5:")


class _Record(BaseModel):
    title: str = Field(validation_alias=AliasPath("metadata", "title"))
    licence: str = Field(
        "not stated in the record",
        validation_alias=AliasChoices(AliasPath("metadata", "license", "id"), AliasPath("metadata", "license")),
    )
    files: list[_File]


def fetch_public_set(folder: Path | None, progress: ByteProgress, announce: Callable[[Terms], None]) -> Path:
    """The verified archive in `folder` (None: the user's cache), which `open_cohort` reads as it is.

    `announce` is called before the first byte is asked for, and `progress` with the bytes stored and the total.
    An interrupted download goes on where it stopped. A finished one calls neither, and uses no network.
    """
    archive = (folder or platformdirs.user_cache_path("nasoseg", appauthor=False) / "public-npc") / ARCHIVE_NAME
    if archive.is_file():
        return archive
    record_url = (os.environ.get(RECORD_URL_VARIABLE) or RECORD_URL).rstrip("/")
    record = _read_record(record_url)
    file = next((file for file in record.files if file.name == ARCHIVE_NAME), None)
    if file is None:
        raise UserError(record_url, f"lists no {ARCHIVE_NAME}; download the set by hand and give its path instead.")
    announce(Terms(record.title, record.licence, CITATION, file.size_bytes, archive))
    # Named after the checksum, so that the bytes of two versions of the record are never joined.
    partial = archive.with_name(f"{ARCHIVE_NAME}.{file.md5}.part")
    try:
        _download(f"{record_url}/files/{ARCHIVE_NAME}/content", partial, file.size_bytes, progress)
        _verify(partial, file.md5, record_url)
        partial.replace(archive)
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise UserError(archive, f"cannot be written ({cause}); mend that and run the command again.") from error
    return archive


class _ConnectionLost(UserError):
    """A fault of the network or the server that another try may get past."""


@contextmanager
def _network(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, ValueError) as error:
        cause = error if isinstance(error, HTTPError) else getattr(error, "reason", error)
        problem = f"could not be fetched ({cause}); check the connection and run the command again, which resumes."
        raise _ConnectionLost(url, problem) from error


def _request(url: str, start: int = 0) -> HTTPResponse:
    headers = {"User-Agent": f"nasoseg/{__version__}"} | ({"Range": f"bytes={start}-"} if start else {})
    with _network(url):
        return urlopen(Request(url, headers=headers), timeout=_TIMEOUT_S)


def _read_record(url: str) -> _Record:
    with _request(url) as response, _network(url):
        answer = response.read(_MAX_RECORD_BYTES)
    try:
        return _Record.model_validate_json(answer)
    except ValidationError as error:
        problem = "did not answer with a Zenodo record; download the set by hand and give its path instead."
        raise UserError(url, problem) from error


def _download(url: str, partial: Path, size_bytes: int, progress: ByteProgress) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    furthest = partial.stat().st_size
    if shutil.disk_usage(partial.parent).free < size_bytes - furthest:
        raise UserError(partial.parent, f"has no room for {size_bytes / 1e9:.1f} GB; free some space there.")
    pauses_s = iter(_RETRY_PAUSES_S)
    while partial.stat().st_size < size_bytes:
        try:
            _append_rest(url, partial, size_bytes, progress)
        except _ConnectionLost:
            if partial.stat().st_size > furthest:
                furthest, pauses_s = partial.stat().st_size, iter(_RETRY_PAUSES_S)
            if (pause_s := next(pauses_s, None)) is None:
                raise
            time.sleep(pause_s)


def _append_rest(url: str, partial: Path, size_bytes: int, progress: ByteProgress) -> None:
    response = _request(url, partial.stat().st_size)
    # A server that ignores Range sends the whole file.
    with response, partial.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
        while file.tell() < size_bytes:
            with _network(url):
                if not (chunk := response.read1(min(_CHUNK_BYTES, size_bytes - file.tell()))):
                    raise ConnectionError("the connection closed early")
            file.write(chunk)
            progress(file.tell(), size_bytes)


def _verify(partial: Path, md5: str, record_url: str) -> None:
    with partial.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    if digest.hexdigest() != md5:
        partial.unlink()
        problem = f"{ARCHIVE_NAME} does not match the record's checksum and was deleted; run the command again."
        raise UserError(record_url, problem)
