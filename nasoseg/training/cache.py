"""The prepared cache: a cohort as plain arrays on the working grid, with no DICOM header in it."""

import io
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import IO, Any, Literal
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel, ValidationError

from nasoseg.atomic import check_target, is_occupied, whole_folder
from nasoseg.case import PRIMARY, SequenceName, WorkingImage
from nasoseg.errors import UserError
from nasoseg.grid import Array, Grid, Volume
from nasoseg.recipe import GridRecipe
from nasoseg.stages.refiner import PreparedCase

INDEX_FILE = "cache.json"
_LEVELS = 255
DAMAGE = (OSError, EOFError, KeyError, ValueError, BadZipFile, zlib.error)


class CacheEntry(BaseModel, frozen=True):
    number: int
    patient: int
    sequences: tuple[SequenceName, ...]
    spacing_mm: tuple[float, float, float]
    tumour_ml: float
    is_phantom: bool
    fat_suppressed_t2: bool | None
    checksum: int
    others_ml: tuple[tuple[str, float], ...] = ()  # each further structure that was drawn, if only as empty
    fingerprints: tuple[str, ...] = ()


class CacheIndex(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    grid: GridRecipe
    cases: tuple[CacheEntry, ...]
    structures: tuple[str, ...] = (PRIMARY,)  # the first is the one in each case's `label`


@dataclass(frozen=True, eq=False)
class Original:
    """What a cache leaves out: the case's name, its label on the reference scan, and the true working grid."""

    name: str
    label: Volume
    working_affine: Array
    others: Mapping[str, Volume] = field(default_factory=dict)


def is_cache(folder: Path) -> bool:
    return (folder / INDEX_FILE).is_file()


def write_case(folder: Path, number: int, case: PreparedCase) -> int:
    """Store the arrays in 8 bits, whose steps are finer than a scan's noise, and return their checksum."""
    arrays = [
        (one * _LEVELS).round().astype(np.uint8) for one in (case.image.voxels, case.label, *case.others.values())
    ]
    np.savez_compressed(_case_file(folder, number), *arrays[2:], image=arrays[0], label=arrays[1])
    return _checksum(arrays)


def write_index(
    folder: Path, grid: GridRecipe, cases: Sequence[CacheEntry], structures: Sequence[str] = (PRIMARY,)
) -> None:
    (folder / INDEX_FILE).write_text(
        CacheIndex(grid=grid, cases=tuple(cases), structures=tuple(structures)).model_dump_json(indent=1)
    )


def read_index(folder: Path) -> CacheIndex:
    try:
        return CacheIndex.model_validate_json((folder / INDEX_FILE).read_bytes())
    except (OSError, ValidationError) as error:
        raise UserError(folder / INDEX_FILE, "is damaged or from another release; run prepare again.") from error


class LazyCase(PreparedCase):
    """A case that is loaded when it is looked at. Only the latest few stay in memory, however large the cohort."""

    def __init__(self, load: Callable[[], PreparedCase]) -> None:
        object.__setattr__(self, "_load", load)

    def __getattr__(self, name: str) -> Any:
        return getattr(_recent(self._load), name)


@lru_cache(maxsize=32)
def _recent(load: Callable[[], PreparedCase]) -> PreparedCase:
    return load()


def lazy_cases(folder: Path, spool: IO[bytes] | None = None) -> list[tuple[CacheEntry, PreparedCase]]:
    """With a `spool`, the cases are copied into that file, and outlive the folder."""

    def loader(entry: CacheEntry) -> Callable[[], PreparedCase]:
        if not spool:
            return partial(read_case, folder, entry)
        start, size = spool.seek(0, io.SEEK_END), spool.write(_case_file(folder, entry.number).read_bytes())

        def load() -> PreparedCase:
            spool.seek(start)
            return read_case(folder, entry, io.BytesIO(spool.read(size)))

        return load

    return [(entry, LazyCase(loader(entry))) for entry in read_index(folder).cases]


def read_case(folder: Path, entry: CacheEntry, content: IO[bytes] | None = None) -> PreparedCase:
    path = _case_file(folder, entry.number)
    try:
        with np.load(content or path) as arrays:
            image, label = arrays["image"], arrays["label"]
            others = {name: arrays[f"arr_{place}"] for place, (name, _) in enumerate(entry.others_ml)}
        if _checksum([image, label, *others.values()]) != entry.checksum:
            raise ValueError("wrong checksum")
    except DAMAGE as error:
        raise UserError(path, "is missing or damaged; copy the cache again, or run prepare again.") from error
    shares = (np.arange(_LEVELS + 1) / _LEVELS).astype(np.float16)
    grid = Grid(label.shape, np.diag([*entry.spacing_mm, 1])[[2, 1, 0, 3]])
    return PreparedCase(
        WorkingImage(shares[image], grid, entry.sequences),
        shares[label],
        {name: shares[one] for name, one in others.items()},
    )


def write_original(folder: Path, number: int, original: Original) -> None:
    np.savez_compressed(
        _original_file(folder, number),
        *(volume.voxels.astype(bool) for volume in original.others.values()),
        name=original.name,
        label=original.label.voxels.astype(bool),
        affine=original.label.grid.affine,
        working_affine=original.working_affine,
    )


def read_original(folder: Path, entry: CacheEntry) -> Original:
    path = _original_file(folder, entry.number)
    try:
        with np.load(path) as arrays:
            label = arrays["label"]
            volume = Volume(label, Grid(label.shape, arrays["affine"]))
            others = {name: Volume(arrays[f"arr_{at}"], volume.grid) for at, (name, _) in enumerate(entry.others_ml)}
            return Original(str(arrays["name"]), volume, arrays["working_affine"], others)
    except DAMAGE as error:
        raise UserError(path, "is missing or damaged; delete its folder and run again.") from error


@contextmanager
def new_cache(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to fill with a cache, which then replaces an earlier one in `folder`, and nothing else there."""
    if is_occupied(folder) and not overwrite:
        raise UserError(folder, "is not empty; give `output` a new folder, or replace the cache with `overwrite`.")
    check_target(folder / INDEX_FILE, _is_own_index, overwrite=True)
    for path in (earlier := sorted(folder.glob("case-[0-9][0-9][0-9][0-9].npz"))):
        check_target(path, _is_own_case, overwrite=True)
    with whole_folder(folder, last=INDEX_FILE) as staged:
        yield staged
        (folder / INDEX_FILE).unlink(missing_ok=True)
        for path in earlier:  # a cache written over a larger one must not pass on that one's patients
            path.unlink()


def _is_own_index(path: Path) -> bool:
    return b'"pixel_mm"' in (text := path.read_bytes()) and b'"format_version"' in text


def _is_own_case(path: Path) -> bool:
    """A damaged one too, if an index vouches for it: preparing again is how that is mended."""
    with suppress(*DAMAGE, TypeError), np.load(path) as arrays:
        return (
            arrays.files[:2] == ["image", "label"] and arrays["image"].dtype == np.uint8 and arrays["image"].ndim == 4
        )
    with suppress(UserError):
        return path in (_case_file(path.parent, entry.number) for entry in read_index(path.parent).cases)
    return False


def _case_file(folder: Path, number: int) -> Path:
    return folder / f"case-{number:04}.npz"


def _original_file(folder: Path, number: int) -> Path:
    return folder / f"original-{number:04}.npz"


def _checksum(arrays: Sequence[Array]) -> int:
    return reduce(lambda so_far, array: zlib.crc32(array.tobytes(), so_far), arrays, 0)
