"""Where the user says that the tumour roughly is: boxes, or marks in a file or a ROI."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from nasoseg.datasets.label_files import values_held
from nasoseg.datasets.labelled import Images, LabelChoice, LabelFiles
from nasoseg.datasets.labels import place_label
from nasoseg.discovery.sources import CaseSource
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.geometry.boxes import box_between, box_voxels, enclosing, overlap
from nasoseg.geometry.masks import connected_regions
from nasoseg.grid import Box, Grid, Volume
from nasoseg.io.nifti import is_nifti, read_header

MOST_HINTS = 50


@dataclass(frozen=True)
class Hints:
    """`boxes` are on the reference's grid. Each of `names` is a file or, failing that, a ROI in the patient's folder.

    `choice` picks marks within a file; by default all count.
    """

    boxes: tuple[Box, ...] = ()
    names: tuple[str, ...] = ()
    choice: LabelChoice = field(default_factory=LabelChoice)

    @classmethod
    def of(cls, hints: Sequence[Place], choice: LabelChoice) -> Self:
        texts = {str(hint): _as_typed(str(hint)) for hint in hints}
        boxes = [text for text, typed in texts.items() if re.fullmatch(r"[-\d.,;:]*", typed) and not typed.isdecimal()]
        names = tuple(text for text in texts if text not in boxes)
        return cls(tuple(parse_box(text, "`hint`") for text in boxes), names, choice)

    def for_case(self, source: CaseSource, *, is_alone: bool) -> "Hints":
        """A file is looked for in the patient's folder and, for a case alone, first as its path stands."""

        def found(name: str) -> str:
            paths = [Path(name).expanduser()] * is_alone + [source.folder / name]
            return next((str(path.absolute()) for path in paths if path.is_file()), name)

        return replace(self, names=tuple(map(found, self.names)))


def parse_box(text: str, option: str) -> Box:
    match = re.fullmatch("[,;]".join([r"(\d{1,9}):(\d{1,9})"] * 3), _as_typed(text))
    limits = [int(number) for number in match.groups()] if match else []
    if not limits or any(start >= stop for start, stop in zip(limits[::2], limits[1::2], strict=True)):
        raise UsageError(option, "give three rising ranges of voxels, such as 200:320,180:300,8:20.")
    columns, rows, slices = map(slice, limits[::2], limits[1::2])
    return slices, rows, columns


def _as_typed(text: str) -> str:
    """A Chinese keyboard types colons and commas at full width."""
    return unicodedata.normalize("NFKC", text).replace(" ", "")


def read_hints(hints: Hints, source: CaseSource | None, grid: Grid, where: str) -> list[Box]:
    """A box on the reference's grid for each lesion."""
    boxes = [within_scan(box, grid, where, "`hint`") for box in hints.boxes]
    for name in hints.names:
        if not source:
            raise UsageError(name, "cannot be placed on arrays; give `hint` a box such as 210:290,180:250,14:22.")
        marked = [box for mask in _marks(name, hints.choice, source) for box in _boxes_of_marks(mask, grid, name)]
        if not marked:
            raise UserError(name, f"marks nothing in {where}; draw a box or a blob over the tumour.")
        boxes += marked
    if len(boxes) > MOST_HINTS:
        raise _too_many(where, len(boxes))
    return boxes


def within_scan(box: Box, grid: Grid, where: str, option: str) -> Box:
    """A box may stick out a little. One that lies mostly outside was meant for another grid, or in another order."""
    inside = box_between((side.start for side in box), (side.stop for side in box), grid.shape)
    if not box_voxels(inside) or (option == "`hint`" and 2 * box_voxels(inside) < box_voxels(box)):
        size = "×".join(map(str, grid.shape[::-1]))
        raise UserError(
            where,
            f"has {size} voxels, and {option} lies outside them; "
            "give indices within that size, or drag the box in nasoseg preview.",
        )
    return inside


def _marks(name: str, choice: LabelChoice, source: CaseSource) -> Iterator[Volume]:
    path, images = Path(name), Images.of(source)
    if not (path.is_absolute() and path.is_file()):
        yield _roi_in_folder(name, source)
        return
    for sequence, scan in source.sequences.items():
        if isinstance(scan, Path) and scan.samefile(path):
            raise UserError(path, f"is taken for the {sequence} scan; give a hint with no sequence in its file name.")
    for part in [choice] if choice != LabelChoice() else _parts(path):
        yield place_label(LabelFiles(source.folder, named=path), images, part)


def _parts(path: Path) -> list[LabelChoice]:
    """Every mark of a mask. A structure set also holds organs, so there it is the hint, the only ROI, or the tumour."""
    if is_nifti(path):
        if segments := read_header(path).segments:
            return [LabelChoice((), (segment.name,)) for segment in segments]
        return [LabelChoice((value,)) for value in sorted(values_held([path])[path])] or [LabelChoice()]
    from nasoseg.io.dicom.rois import list_rois  # pydicom is slow to import

    names = [roi.name for roi in list_rois(path)]
    chosen = [name for name in names if len(names) == 1 or name.casefold().startswith("hint")]
    return [LabelChoice((), (name,)) for name in chosen] or [LabelChoice()]


def _roi_in_folder(name: str, source: CaseSource) -> Volume:
    from nasoseg.io.dicom.folder import discover  # pydicom is slow to import

    found = discover(source.folder)
    if is_nifti(Path(name)) or not (found.structure_sets or found.segmentations):
        raise UserError(
            source.folder,
            f"holds no file or ROI called {name}; add it, or give `hint` a box such as 210:290,180:250,14:22.",
        )
    return place_label(LabelFiles(source.folder, search_dicom=True), Images.of(source), LabelChoice((), (name,)))


def _boxes_of_marks(mask: Volume, grid: Grid, where: str) -> list[Box]:
    """Each connected mark is a lesion. But flat marks that lie over one another are one lesion's, on several slices."""
    regions, own_boxes = connected_regions(mask.voxels)
    if len(own_boxes) > 10 * MOST_HINTS:
        raise _too_many(where, len(own_boxes))
    lesions: list[tuple[Box, int | None]] = []
    for number, own in enumerate(own_boxes, 1):
        indices = np.rint(grid.to_index(mask.grid.cropped(own).to_patient(np.argwhere(regions[own] == number))))
        box = box_between(indices.min(0), indices.max(0) + 1, grid.shape)
        if box_voxels(box):
            lesions = _joined(lesions, box, _flat_axis(own, mask.grid, grid))
    return [box for box, _ in lesions]


def _flat_axis(own: Box, own_grid: Grid, grid: Grid) -> int | None:
    """The axis of `grid` across which a mark is one of its own slices thick."""
    for axis, side in enumerate(own):
        if side.stop - side.start == 1:
            return int(abs(np.linalg.solve(grid.affine[:3, :3] / grid.spacing_mm, own_grid.affine[:3, axis])).argmax())
    return None


def _joined(lesions: Sequence[tuple[Box, int | None]], box: Box, flat: int | None) -> list[tuple[Box, int | None]]:
    for index, (other, other_flat) in enumerate(lesions):
        both = enclosing(box, other)
        slices, rows, columns = (both[axis] if axis == flat == other_flat else box[axis] for axis in range(3))
        if both in (box, other) or (
            flat is not None and flat == other_flat and overlap((slices, rows, columns), other)
        ):
            return _joined([*lesions[:index], *lesions[index + 1 :]], both, flat if flat == other_flat else None)
    return [*lesions, (box, flat)]


def _too_many(where: str, count: int) -> UserError:
    return UserError(where, f"has {count} separate marks, past the limit of {MOST_HINTS}; mark each lesion once.")
