"""The picture and the viewer in a result's folder, which follow its masks when the user edits those."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from nasoseg.atomic import set_aside, sha256_of, staging_beside, whole_file
from nasoseg.case import PRIMARY
from nasoseg.errors import UserError
from nasoseg.geometry.orientation import frames_differ
from nasoseg.geometry.resample import resample_mask
from nasoseg.grid import Grid, Volume
from nasoseg.inference.segmentation import Segmentation
from nasoseg.io.nifti import read_nifti
from nasoseg.io.packed_mask import unpacked_mask
from nasoseg.outputs.case_folder import edited_files, mask_files
from nasoseg.outputs.pages.html import embedded
from nasoseg.outputs.pages.picture import write_preview
from nasoseg.outputs.pages.review import Note, Review, as_review, headline_of
from nasoseg.outputs.pages.viewer import SavedViewer, read_viewer, write_viewer
from nasoseg.outputs.result import (
    MASK_FILE,
    PREVIEW_FILE,
    RESULT_FILE,
    RTSTRUCT_FILE,
    VIEWER_FILE,
    Result,
    StructureFound,
    is_mask_file,
    measured,
    read_result,
    result_bytes,
)

_PAGES = (PREVIEW_FILE, VIEWER_FILE)
_RECORD_WITHIN_BYTES = 2**14
_BULKY = {"structures": {"__all__": {"voxels"}}}


class Present(BaseModel, frozen=True):
    """A result as its masks are now. A viewer that was redrawn holds this, so that no mask is measured twice.

    `changed` has the checksum of each mask's file that is not as written, and `edited` the structures whose voxels
    differ. `mask` is the primary's file. With a `problem`, the pages do not show the masks.
    """

    structures: dict[str, StructureFound] = {}
    mask: str = MASK_FILE
    changed: dict[str, str] = {}
    edited: tuple[str, ...] = ()
    problem: str | None = None

    @classmethod
    def as_written(cls, result: Result) -> "Present":
        alone = {PRIMARY: StructureFound(volume_ml=result.volume_ml or 0, confidence=result.confidence)}
        return cls(structures=result.structures or alone)


def write_pages(folder: Path, found: Segmentation) -> None:
    review = as_review(found)
    write_preview(folder / PREVIEW_FILE, review)
    write_viewer(folder / VIEWER_FILE, review)


def follow_edits(folder: Path, result: Result) -> Present:
    """Redraw the pages if a mask has changed since they were drawn. What stops that is the answer's `problem`."""
    present = Present()
    try:
        changed, recorded = _changed_masks(folder, result), _recorded(folder) or Present.as_written(result)
        if changed == recorded.changed:
            return recorded
        files = mask_files(folder, result)
        present = Present(mask=next(iter(files.values())).relative_to(folder).as_posix(), changed=changed)
        if VIEWER_FILE not in result.sha256 or not (folder / VIEWER_FILE).exists():
            return _without_viewer(folder, result, files, present)
        earlier = read_viewer(folder / VIEWER_FILE, result.case)
        masks = read_masks(files, earlier.review.grid)
        review, edited = with_edits(earlier.review, masks, result)
        sizes = Present.as_written(result).structures | {name: measured(masks[name]) for name in edited}
        present = present.model_copy(update={"structures": sizes, "edited": edited})
        _replace_pages(folder, review, earlier, present)
        return present
    except UserError as error:
        where = Path(error.where)
        where = where.relative_to(folder.parent) if where.is_relative_to(folder) else where
        return present.model_copy(update={"problem": f"{where.as_posix()}: {error.problem}"})


def _changed_masks(folder: Path, result: Result) -> dict[str, str]:
    """The checksum of each mask's file that is not as the run wrote it; empty for one that cannot be read."""
    checksums = {}
    for name in filter(is_mask_file, result.sha256):
        checksums[name] = ""
        with suppress(OSError):
            checksums[name] = sha256_of(folder / name)
    return {name: checksum for name, checksum in checksums.items() if checksum != result.sha256[name]}


def read_masks(files: Mapping[str, Path], grid: Grid) -> dict[str, Volume]:
    """An editor may have turned the axes, cropped the mask or changed its spacing."""
    masks = {}
    for name, path in files.items():
        saved = _read_mask(path)
        mask = None if frames_differ(saved.grid, grid) else resample_mask(saved, grid)
        if not mask or (saved.voxels.any() and not mask.voxels.any()):
            raise UserError(path, "does not lie on this case's scan; save it with the header that it had.")
        masks[name] = mask
    return masks


def with_edits(drawn: Review, masks: Mapping[str, Volume], result: Result) -> tuple[Review, tuple[str, ...]]:
    """`drawn` with the masks as they are now, and the names of those that differ by a voxel or more."""
    before = {drawn.primary: drawn.regions.voxels == 1} | {name: mask.voxels for name, mask in drawn.others.items()}
    if before.keys() != masks.keys():
        raise UserError(VIEWER_FILE, "shows other structures than result.json names; outline the case again.")
    if not (edited := tuple(name for name, mask in masks.items() if (mask.voxels != before[name]).any())):
        return drawn, ()
    review = _with_masks(drawn, masks, result, edited)
    return replace(review, unedited=Volume(np.any([before[name] for name in edited], axis=0), drawn.grid)), edited


def with_result(scans: Review, folder: Path, result: Result) -> Review:
    """`scans`, which must be the result's, with its masks as they are now."""
    files = mask_files(folder, result)
    return _with_masks(scans, read_masks(files, scans.grid), result, _edited_by_record(folder, result, files))


def _with_masks(scans: Review, masks: Mapping[str, Volume], result: Result, edited: tuple[str, ...]) -> Review:
    """The primary comes first in `masks`."""
    (primary, contour), *others = masks.items()
    remarks = [f"confidence {result.confidence:.2f}"] if result.confidence and primary not in edited else []
    remarks += ["semi-automatic"] * result.is_semi_automatic
    volumes_ml = {name: np.count_nonzero(mask.voxels) * mask.grid.voxel_ml for name, mask in masks.items()}
    flags = [Note(flag.code, flag.message) for flag in result.flags]
    ranks = scans.regions.voxels
    return replace(
        scans,
        headline=headline_of(volumes_ml, *remarks, edited=edited),
        regions=Volume(np.where(contour.voxels, 1, ranks * (ranks > 1)), scans.grid),
        others=dict(others),
        primary=primary,
        flags=[Note("edited", edit_note(result, edited)), *flags] if edited else flags,
        is_demonstration=bool(result.model and result.model.demonstration),
        is_bare=False,
    )


def edit_note(result: Result, edited: tuple[str, ...]) -> str:
    note = f"The mask of {' and '.join(edited)} was edited."
    if result.flags:
        note += " The flags are from before."
    if RTSTRUCT_FILE in result.sha256:
        note += f" {RTSTRUCT_FILE} does not follow it: use nasoseg export."
    return note


def _edited_by_record(folder: Path, result: Result, files: Mapping[str, Path]) -> tuple[str, ...]:
    """For a result with no viewer. One that does not record its voxels goes by its files."""
    changed = _changed_masks(folder, result)

    def is_as_drawn(name: str) -> bool:
        with suppress(KeyError, ValueError):
            return np.array_equal(unpacked_mask(result.structures[name].voxels), _read_mask(files[name]).voxels)
        return False

    suspects = [name for name, path in files.items() if path.relative_to(folder).as_posix() in changed]
    return tuple(name for name in suspects if not is_as_drawn(name))


def _read_mask(path: Path) -> Volume:
    saved = read_nifti(path)
    return Volume(saved.voxels > 0, saved.grid)


def _recorded(folder: Path) -> Present | None:
    with suppress(OSError, ValueError), (folder / VIEWER_FILE).open("rb") as file:
        record = embedded(file.read(_RECORD_WITHIN_BYTES).decode(errors="replace"), "record")
        return Present.model_validate(record) if record else None
    return None


def _without_viewer(folder: Path, result: Result, files: Mapping[str, Path], present: Present) -> Present:
    edited = _edited_by_record(folder, result, files)
    sizes = Present.as_written(result).structures | {name: measured(_read_mask(files[name])) for name in edited}
    problem = "The picture is from before the edit; nasoseg preview on this case's folder shows the mask."
    return present.model_copy(update={"structures": sizes, "edited": edited, "problem": problem if edited else None})


def _replace_pages(folder: Path, review: Review, earlier: SavedViewer, present: Present) -> None:
    """result.json vouches for the old pages and the new until both are in place. The viewer goes last."""
    if not (result := read_result(folder)):
        raise UserError(folder / RESULT_FILE, "is missing or damaged; outline the case again.")

    def record(**fields: object) -> None:
        with whole_file(folder / RESULT_FILE) as staged:
            staged.write_bytes(result_bytes(result.model_copy(update=fields)))

    with staging_beside(folder / VIEWER_FILE) as work:
        write_preview(work / PREVIEW_FILE, review)
        write_viewer(work / VIEWER_FILE, review, earlier=earlier, record=present.model_dump(exclude=_BULKY))
        for name in set(_PAGES).intersection(edited_files(folder, result)):
            set_aside(folder / name)
        old = {name: sha256_of(folder / name) for name in _PAGES if (folder / name).is_file()}
        new = {name: sha256_of(work / name) for name in _PAGES}
        record(sha256=result.sha256 | old, incoming_sha256=new)
        for name in _PAGES:
            (work / name).replace(folder / name)
        record(sha256=result.sha256 | new, incoming_sha256={})
