"""Received files on disk, and which patients have sent something that is not yet dealt with.

    PATIENT/waiting          there from before a file is accepted until its result is recorded
    PATIENT/STUDY/MR/FILE    also CT-SERIES, REG and RTSTRUCT in place of MR

Every name is a digest, so nothing that a sender wrote becomes a path.
"""

import io
import os
import shutil
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from pydicom import Dataset, uid

from nasoseg.discovery.origin import digest
from nasoseg.io.dicom.headers import Attributes, read_until
from nasoseg.io.identity import identity_from
from nasoseg.node.settings import NodeSettings

MR, CT, REGISTRATIONS, STRUCTURE_SETS = "MR", "CT", "REG", "RTSTRUCT"
KIND_OF_CLASS: dict[str, str] = {
    uid.MRImageStorage: MR,
    uid.EnhancedMRImageStorage: MR,
    uid.LegacyConvertedEnhancedMRImageStorage: MR,
    uid.CTImageStorage: CT,
    uid.EnhancedCTImageStorage: CT,
    uid.LegacyConvertedEnhancedCTImageStorage: CT,
    uid.SpatialRegistrationStorage: REGISTRATIONS,
    uid.RTStructureSetStorage: STRUCTURE_SETS,
}
MAX_FILE_BYTES = 10**9

_WAITING = "waiting"
_REFUSED = ".refused-"  # hidden, so that it is not taken for a scan
_MOST_REFUSALS_NOTED = 1000
_HEADER_BYTES = 2**16


class Status(IntEnum):
    """Of C-STORE (PS3.4 B.2.3). The low byte of "out of resources" is ours to choose."""

    SUCCESS = 0
    DISK_FULL = 0xA700
    PAST_LIMIT = 0xA701
    DOES_NOT_MATCH_CLASS = 0xA900
    CANNOT_UNDERSTAND = 0xC000


class Refusal(Exception):
    """`reason` fits DICOM's Error Comment: at most 64 characters."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason


@dataclass
class _Size:
    bytes: int
    files: int
    refusals: int = 0


@dataclass
class _Waiting:
    last_at: float
    arrivals: int = 0
    studies: dict[Path, _Size] = field(default_factory=dict)


class Inbox:
    """`add` may be called from many threads. `work` is an empty folder on the same disk."""

    def __init__(self, folder: Path, work: Path, settings: NodeSettings) -> None:
        self._folder, self._work, self._settings = folder, work, settings
        self._lock = threading.Lock()
        folder.mkdir(0o700, exist_ok=True)
        flush(folder.parent)
        # A transfer that a kill cut short may be taken up again, so the quiet time starts anew.
        self._waiting = {marker.parent: _Waiting(time.monotonic()) for marker in folder.glob(f"*/{_WAITING}")}

    def add(self, content: bytes) -> None:
        """Return once this DICOM file would outlast a power cut, or raise Refusal. It replaces an earlier copy."""
        path, partial = self._folder / _place_of(content), self._work / uuid.uuid4().hex
        try:
            with self._lock:
                size = self._note_arrival(path)
                growth = self._check_room(path, len(content), size)
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with self._lock:
                size = self._note_arrival(path)
                partial.replace(path)
                size.bytes, size.files = size.bytes + growth.bytes, size.files + growth.files
                _refusal_note(path).unlink(missing_ok=True)
            flush(path.parent)
        except OSError as error:
            with suppress(OSError):
                partial.unlink(missing_ok=True)
            self._note_refusal(path, content)
            raise Refusal(Status.DISK_FULL, f"cannot write to the disk ({error.strerror})"[:64]) from error
        except Refusal:
            self._note_refusal(path, content)
            raise

    def _note_arrival(self, path: Path) -> _Size:
        study, patient = path.parents[1], path.parents[2]
        if patient not in self._waiting:
            _make_folder(patient)
            (patient / _WAITING).touch()
            flush(patient)
        waiting = self._waiting.setdefault(patient, _Waiting(0))
        waiting.last_at, waiting.arrivals = time.monotonic(), waiting.arrivals + 1
        _make_folder(path.parent)
        if study not in waiting.studies:
            sizes = [file.stat().st_size for file in study.glob("*/*.dcm")]
            waiting.studies[study] = _Size(sum(sizes), len(sizes))
        return waiting.studies[study]

    def _check_room(self, path: Path, size_bytes: int, study: _Size) -> _Size:
        """By how much the study grows."""
        limits = self._settings
        growth = _Size(size_bytes - path.stat().st_size, 0) if path.exists() else _Size(size_bytes, 1)
        if study.bytes + growth.bytes > limits.max_study_gb * 1e9:
            raise Refusal(Status.PAST_LIMIT, f"the study is past max_study_gb = {limits.max_study_gb:g}")
        if study.files + growth.files > limits.max_study_files:
            raise Refusal(Status.PAST_LIMIT, f"the study is past max_study_files = {limits.max_study_files}")
        if shutil.disk_usage(self._folder).free - size_bytes < limits.min_free_gb * 1e9:
            raise Refusal(Status.DISK_FULL, f"the disk is full (min_free_gb = {limits.min_free_gb:g})")
        return growth

    def _note_refusal(self, path: Path, content: bytes) -> None:
        """A series that lacks its last slices looks whole, so the study must remember that some were turned away."""
        with self._lock, suppress(OSError):
            size = self._note_arrival(path)
            if not (path.exists() or _refusal_note(path).exists()) and size.refusals < _MOST_REFUSALS_NOTED:
                size.refusals += 1
                # If nothing else is there, the header is kept, to say whose study has failed.
                is_alone = not any(path.parent.iterdir())
                _refusal_note(path).write_bytes(content[:_HEADER_BYTES] if is_alone else b"")
                flush(path.parent)

    def quiet_patients(self, at: float) -> list[tuple[Path, int]]:
        """The folders whose quiet time is over `at` that monotonic time, oldest first, with their `arrivals`."""
        with self._lock:
            found = sorted((one.last_at, patient, one.arrivals) for patient, one in self._waiting.items())
        return [(patient, count) for last_at, patient, count in found if last_at + self._settings.quiet_seconds <= at]

    def arrivals(self, patient: Path) -> int:
        """A count that changes whenever a file of this waiting patient comes in."""
        with self._lock:
            return self._waiting[patient].arrivals

    def postpone(self, patient: Path, seconds: float) -> None:
        with self._lock:
            self._waiting[patient].last_at = time.monotonic() + seconds - self._settings.quiet_seconds

    def finish(self, patient: Path, arrivals: int) -> None:
        """The patient waits no longer, unless more has come in since `arrivals`."""
        with self._lock:
            if self._waiting[patient].arrivals == arrivals:
                (patient / _WAITING).unlink(missing_ok=True)
                del self._waiting[patient]

    def delete_expired(self) -> None:
        """Each study whose last file came `keep_days` ago, unless its patient is waiting."""
        oldest = time.time() - self._settings.keep_days * 86400
        for patient in self._folder.glob("[0-9]*"):
            with self._lock:
                if patient in self._waiting:
                    continue
                studies = studies_of(patient)
                expired = [one for one in studies if all(part.stat().st_mtime <= oldest for part in one.iterdir())]
                # In one step, so that a kill leaves no half of a study.
                moved = [
                    one.rename(self._work / uuid.uuid4().hex) for one in ([patient] if expired == studies else expired)
                ]
            for folder in moved:
                shutil.rmtree(folder)


def studies_of(patient: Path) -> list[Path]:
    return sorted(patient.glob("[0-9]*"))


def refused_count(folder: Path) -> int:
    """How many files of this folder were turned away and have not come again."""
    return len(list(folder.glob(f"{_REFUSED}*")))


def header_in(folder: Path) -> Attributes:
    """Of any one file that came for this folder, as far as the study's UID. Empty if none can be read."""
    for path in folder.iterdir():
        with suppress(Exception), path.open("rb") as file:  # pydicom raises many kinds on bad bytes
            if (values := Attributes(read_until(file, "StudyInstanceUID"))).text("StudyInstanceUID"):
                return values
    return Attributes(Dataset())


def listing(folders: Sequence[Path]) -> str:
    """A digest that changes when any file in `folders` is added or comes again."""
    return digest(sorted((one.name, one.stat().st_mtime_ns) for folder in folders for one in folder.iterdir()))


def flush(path: Path) -> None:
    """Force a file, or a folder's entries, onto the disk. Windows journals folders itself."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir()
        flush(folder.parent)


def _refusal_note(path: Path) -> Path:
    return path.with_name(_REFUSED + path.stem)


def _place_of(content: bytes) -> Path:
    stream = io.BytesIO(content)
    try:
        dataset = read_until(stream, "ImagePositionPatient")
        values = Attributes(dataset)
    except Exception as error:  # pydicom raises many kinds on bad bytes
        raise Refusal(Status.CANNOT_UNDERSTAND, "the data set is damaged") from error
    is_deflated = dataset.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
    if stream.tell() >= len(content) and not is_deflated:
        raise Refusal(Status.CANNOT_UNDERSTAND, "the data set is damaged or cut short")
    if not (kind := KIND_OF_CLASS.get(values.text("SOPClassUID"))):
        raise Refusal(Status.DOES_NOT_MATCH_CLASS, "it is no MR, CT, RTSTRUCT or rigid registration")
    study, series, instance = (values.text(f"{level}InstanceUID") for level in ("Study", "Series", "SOP"))
    if not (study and series and instance):
        raise Refusal(Status.DOES_NOT_MATCH_CLASS, "it lacks the UID of its study, its series or itself")
    identity = identity_from(values.text)
    # With no ID, nothing but the study ties one file to another.
    patient = _key(identity.patient_id) if identity.patient_id else _key(identity.name, study)
    # Some anonymisers give all slices one UID.
    position = [round(one, 2) + 0.0 for one in values.numbers("ImagePositionPatient")]
    folder = f"{CT}-{_key(series)}" if kind == CT else kind
    return Path(patient, _key(patient, study), folder, f"{_key(series, instance, position)}.dcm")


def _key(*parts: object) -> str:
    """In digits, as letters such as "ce" in a folder's name count as evidence of a sequence."""
    return f"{int(digest(*parts), 16):020}"
