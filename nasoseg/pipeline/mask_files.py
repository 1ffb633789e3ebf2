"""Masks with no images: what `segment` wrote, or any folder of NIfTI files."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nasoseg.errors import UserError
from nasoseg.formats.dicom.file_header import may_be_dicom
from nasoseg.formats.grouping import grouped
from nasoseg.formats.names import is_label_name, plain, sequence_of_file, words
from nasoseg.formats.nifti import is_nifti, nifti_stem
from nasoseg.store.result import MASK_FILE, PROBABILITY_FILE, RESULT_FILE, RTSTRUCT_FILE

_ROLE = words(r"labels?|segs?|segmentations?|masks?|gtv[pt]?|gt|(?:ground ?)?truth|pred(?:icted|ictions?)?")


@dataclass(frozen=True)
class MaskFile:
    """`problem` says why the mask must not be used."""

    name: str
    path: Path
    probability: Path | None = None
    problem: UserError | None = None


def find_masks(files: Sequence[Path]) -> list[MaskFile]:
    return [mask for in_folder in grouped(files, lambda file: file.parent) for mask in _masks_in(in_folder)]


def mask_at(path: Path) -> MaskFile:
    """A file called only "mask" or "label" takes the name of its folder."""
    path = path.absolute() if path.parent.name in ("", "..") else path
    name = nifti_stem(path) if name_key(nifti_stem(path)) else path.parent.resolve().name
    probability = path.with_name(PROBABILITY_FILE)
    is_ours = path.name == MASK_FILE
    return MaskFile(
        name,
        path,
        probability if is_ours and probability.is_file() else None,
        _failure(path.with_name(RESULT_FILE)) if is_ours else None,
    )


def name_key(name: str) -> str:
    """Equal for "Case_07", "case-07_pred" and "case07_mask", but not for "1_12" and "11_2"."""
    return " ".join(re.findall(r"\d+|[^\W\d_]+", _ROLE.sub(" ", name.casefold())))


def holds_scans(files: Sequence[Path], root: Path) -> bool:
    """Masks in one flat folder may be named after their images, as in case7_T2.nii.gz."""
    results = {file.parent for file in files if file.name in (RESULT_FILE, MASK_FILE)}
    scans = [file for file in files if is_nifti(file) and _is_scan(file)]
    if any(file.parent != root for file in scans) or (scans and any(map(_is_label, files))):
        return True
    others = (
        file
        for file in files
        if not is_nifti(file) and not (file.parent in results and Path(RTSTRUCT_FILE).stem in file.name)
    )
    return any(file.name == "dataset.json" or file.suffix.lower() == ".zip" or may_be_dicom(file) for file in others)


def _masks_in(files: Sequence[Path]) -> Iterator[MaskFile]:
    if not {file.name for file in files}.isdisjoint((RESULT_FILE, MASK_FILE)):
        yield mask_at(files[0].with_name(MASK_FILE))
        return
    niftis = [file for file in files if is_nifti(file) and not plain(file.name).endswith("probability")]
    has_labels = any(map(_is_label, niftis))
    yield from (mask_at(file) for file in niftis if not (has_labels and _is_scan(file)))


def _failure(result: Path) -> UserError | None:
    """A failed run may have left an older mask behind."""
    if not result.exists():
        return None
    try:
        has_failed = json.loads(result.read_bytes())["status"] == "failed"
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return UserError(result, "is damaged, so its mask cannot be trusted; segment the case again.")
    return UserError(result, "says that segmenting this case failed; segment it again.") if has_failed else None


def _is_label(file: Path) -> bool:
    return is_nifti(file) and is_label_name(file.name)


def _is_scan(file: Path) -> bool:
    return not is_label_name(file.name) and sequence_of_file(file) is not None
