"""The contours to score: which files make up each case, and each structure's voxels in them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nasoseg.case import PRIMARY
from nasoseg.datasets.folders import is_own_output
from nasoseg.datasets.label_files import find_image_under, holds_segment, read_structure, segments_of
from nasoseg.datasets.labelled import Images, LabelChoice
from nasoseg.datasets.structure_names import Aliases, NoLabel, Wanted, structure_of
from nasoseg.discovery.names import is_label_name, plain, sequence_of_file, words
from nasoseg.discovery.sources import Source, grid_of, where_is
from nasoseg.errors import UserError
from nasoseg.geometry.orientation import overlaps
from nasoseg.geometry.resample import resample_mask
from nasoseg.grid import Grid, Volume
from nasoseg.io.dicom.stack import ImageStack, may_be_dicom
from nasoseg.io.files import files_under
from nasoseg.io.nifti import is_nifti, nifti_stem, read_header, read_nifti
from nasoseg.outputs.case_folder import mask_files
from nasoseg.outputs.result import (
    MASK_FILE,
    PROBABILITY_FILE,
    RESULT_FILE,
    RTSTRUCT_FILE,
    STRUCTURES_FOLDER,
    Result,
    is_mask_file,
    read_result,
)
from nasoseg.outputs.saved import is_intact
from nasoseg.text import grouped

if TYPE_CHECKING:
    from nasoseg.io.dicom.rois import Roi

_ROLE = words(r"labels?|segs?|segmentations?|masks?|gtv[pt]?|gt|(?:ground ?)?truth|pred(?:icted|ictions?)?")


@dataclass(frozen=True, eq=False)
class MaskFile:
    """A case's masks. `parts` are files named after further structures; `problem` says why none must be used."""

    name: str
    path: Path
    parts: tuple[Path, ...] = ()
    probability: Path | None = None
    problem: UserError | None = None
    result: Result | None = None

    @cached_property
    def edited(self) -> list[str]:
        """The names of the masks and contours that are no longer as `segment` wrote them."""
        if not (result := self.result):
            return []
        present = (name for name in result.sha256 if name.endswith((".nii.gz", ".dcm")))
        return [name for name in present if not is_intact(self.path.parent, name, result)]

    @property
    def has_edited_masks(self) -> bool:
        return any(map(is_mask_file, self.edited))

    @property
    def structure_set(self) -> Path | None:
        """The file itself, or the RTSTRUCT that `segment` wrote beside it."""
        if not is_nifti(self.path):
            return self.path
        is_written = self.result and RTSTRUCT_FILE in self.result.sha256 and RTSTRUCT_FILE not in self.edited
        return self.path.with_name(RTSTRUCT_FILE) if is_written else None

    def rois(self) -> list["Roi"]:
        """Ours alone, if they were added to a clinician's set."""
        if not self.structure_set:
            return []
        from nasoseg.io.dicom.rois import AUTO_SUFFIX, list_rois  # pydicom is slow to import

        rois = list_rois(self.structure_set, with_empty=True)
        return [roi for roi in rois if roi.is_unreviewed or roi.name.endswith(AUTO_SUFFIX)] or list(rois)

    def draws(self, structure: str, aliases: Aliases) -> bool:
        """Whether it names the structure, if only as empty."""
        wanted = Wanted(structure, "", aliases)
        with suppress(UserError):  # said when it is read
            if not is_nifti(self.path):
                return any(wanted.rank(roi.name) for roi in self.rois())
            return any(wanted.rank(nifti_stem(path)) for path in self.parts) or holds_segment(self.path, wanted)
        return False


def find_predictions(root: Path, aliases: Aliases) -> list[MaskFile]:
    if not (masks := find_masks(root, aliases) or find_structure_sets(root)):
        problem = "holds no NIfTI mask, RTSTRUCT or SEG; give the output of `nasoseg segment`, or such files."
        raise UserError(root, problem)
    return masks


def find_masks(root: Path, aliases: Aliases) -> list[MaskFile]:
    if not root.is_dir():
        return [_mask_at(root)] if is_nifti(root) else []

    def home(file: Path) -> Path:
        return file.parents[1] if file.parent.name == STRUCTURES_FOLDER and file.parent != root else file.parent

    return [mask for files in grouped(files_under(root), home) for mask in _masks_in(home(files[0]), files, aliases)]


def find_structure_sets(root: Path) -> list[MaskFile]:
    """Each is named after the folder that it has to itself, or else by its own name."""
    if not (files := [file for file in files_under(root) if not is_nifti(file) and may_be_dicom(file)]):
        return []
    if root.is_file():
        return [MaskFile(root.absolute().parent.name, root)]
    from nasoseg.io.dicom.headers import read_file_headers  # pydicom is slow to import

    paths = [header.path for header in read_file_headers(files) if header.modality in ("RTSTRUCT", "SEG")]
    names = {path: path.relative_to(root).as_posix().removesuffix(".dcm") for path in paths}
    for path, *others in grouped(paths, lambda path: path.relative_to(root).parts[0]):
        names[path] = names[path] if others else names[path].partition("/")[0]
    return [MaskFile(name, path) for path, name in names.items()]


def name_key(name: str) -> str:
    """Equal for "Case_07", "case-07_pred" and "case07_mask", but not for "1_12" and "11_2"."""
    return " ".join(re.findall(r"\d+|[^\W\d_]+", _ROLE.sub(" ", name.casefold())))


def is_label(file: Path) -> bool:
    return is_nifti(file) and is_label_name(file.name)


def is_scan(file: Path) -> bool:
    return not is_label_name(file.name) and sequence_of_file(file) is not None


def _masks_in(folder: Path, files: Sequence[Path], aliases: Aliases) -> Iterator[MaskFile]:
    niftis = [file for file in files if is_nifti(file) and not plain(file.name).endswith("probability")]
    if not {folder / RESULT_FILE, folder / MASK_FILE}.isdisjoint(files):
        yield _mask_at(folder / MASK_FILE)
        return
    has_labels = any(map(is_label, niftis))
    niftis = [file for file in niftis if not (has_labels and is_scan(file))]
    # GTVp.nii.gz and GTVn.nii.gz are one case, which their folder names.
    meant = {file: structure_of(nifti_stem(file), aliases) for file in niftis}
    primaries = [file for file in niftis if meant[file] == PRIMARY or not (meant[file] or name_key(nifti_stem(file)))]
    parts = [file for file in niftis if file not in primaries and (meant[file] or file.parent != folder)]
    if len(primaries) == 1 and len(parts) == len(niftis) - 1 and (parts or primaries[0].parent != folder):
        yield MaskFile(folder.resolve().name, primaries[0], tuple(parts))
    else:
        yield from map(_mask_at, niftis)


def _mask_at(path: Path) -> MaskFile:
    """A file called only "mask" or "label" takes the name of its folder."""
    path = path.absolute() if path.parent.name in ("", "..") else path
    name = nifti_stem(path) if name_key(nifti_stem(path)) else path.parent.resolve().name
    if path.name != MASK_FILE:
        return MaskFile(name, path)
    probability, result = path.with_name(PROBABILITY_FILE), read_result(path.parent)
    parts = tuple(filter(is_nifti, files_under(path.with_name(STRUCTURES_FOLDER))))
    problem = _failure(path.with_name(RESULT_FILE))
    return MaskFile(name, path, parts, probability if probability.is_file() else None, problem, result)


def _failure(result: Path) -> UserError | None:
    """A failed run may have left an older mask behind."""
    if not result.exists():
        return None
    try:
        has_failed = json.loads(result.read_bytes())["status"] == "failed"
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return UserError(result, "is damaged, so its mask cannot be trusted; segment the case again.")
    return UserError(result, "says that segmenting this case failed; segment it again.") if has_failed else None


@dataclass(frozen=True)
class Prediction:
    """`masks` lie on one grid, in the coordinates of `image`. A further structure that it does not draw is empty."""

    masks: Mapping[str, Volume]
    image: Source
    probability: Volume | None = None
    lost_probability: bool = False  # there is a file of it, which cannot be used

    @property
    def grid(self) -> Grid:
        return next(iter(self.masks.values())).grid


def read_masks(file: MaskFile, images: Images, choices: Sequence[LabelChoice]) -> Prediction:
    """The values of `choices` are those in the predictions."""
    now = mask_files(file.path.parent, file.result) if file.result and file.result.structures else {}
    named = now or {nifti_stem(path): path for path in file.parts}
    found: dict[str, list[tuple[Volume, Source]]] = {}
    for choice in choices:
        wanted = _meant_by(choice, images.aliases)
        paths = [path for name, path in named.items() if any(one.rank(name) for one in wanted)]
        stored = [(read_structure(path, (), wanted[-1:])[0], path) for path in paths]
        is_whole = not choice.is_further and (choice.structure == PRIMARY or not (now or paths))
        if is_whole and not any(wanted[0].rank(name) for name in named):
            path = next(iter(now.values()), file.path)
            values = () if is_own_output(path) else choice.values
            stored.insert(0, (read_structure(path, values, wanted[:1])[0], path))
        elif choice.is_further and not paths and _holds(file.path, choice, wanted[0]):
            stored = [(read_structure(file.path, choice.values, wanted[:1])[0], file.path)]
        found[choice.structure] = [find_image_under(mask, path, images) for mask, path in stored]
    if not (first := found[choices[0].structure]):
        raise UserError(file.path.parent, f"holds no {choices[0].structure}; segment it with a model that draws that.")
    grid, image = first[0][0].grid, first[0][1]
    if not overlaps(grid, grid_of(image), np.eye(4)):
        raise UserError(file.path, f"does not overlap {where_is(image)}; check that both are of the same scan.")
    masks = {name: _joined((mask for mask, _ in parts), grid) for name, parts in found.items()}
    is_primary = len(first) == 1 and (choices[0].structure == PRIMARY or len(now) < 2)
    probability = _probability(file, grid) if is_primary else None
    return Prediction(masks, image, probability, bool(is_primary and file.probability and not probability))


def as_drawn(masks: Mapping[str, Volume], images: Images, choices: Sequence[LabelChoice]) -> Prediction:
    """From a result's structures by name, which lie on the reference of `images`."""
    primary, found = next(iter(masks.values())), {}
    for choice in choices:
        wanted = _meant_by(choice, images.aliases)
        parts = [mask for name, mask in masks.items() if any(one.rank(name) for one in wanted)]
        found[choice.structure] = _joined(parts or [primary] * (choice.structure == PRIMARY), primary.grid)
    return Prediction(found, images.reference)


def read_contours(
    file: MaskFile, rois: Sequence["Roi"], stack: ImageStack, choices: Sequence[LabelChoice], aliases: Aliases
) -> Prediction:
    from nasoseg.io.dicom.roi_masks import place_roi  # pydicom is slow to import

    masks = {}
    for choice in choices:
        filled = {roi: place_roi(roi, stack) for roi in rois_of(file, rois, choice, aliases)}
        for roi in (roi for roi, one in filled.items() if one.absent_contours):
            problem = f"{roi.name} has contours on slices that are absent from {stack.where}"
            raise UserError(roi.path, f"{problem}; export the whole series again.")
        masks[choice.structure] = _joined((one.mask for one in filled.values()), stack.grid)
    return Prediction(masks, stack)


def rois_of(file: MaskFile, rois: Sequence["Roi"], choice: LabelChoice, aliases: Aliases) -> list["Roi"]:
    """By the names in result.json, else those asked of the truth, else the usual ones. The first structure has some."""
    from nasoseg.datasets.label_dicom import choose_rois  # pydicom is slow to import

    meant = _meant_by(choice, aliases)
    written = file.result.structures.items() if file.result else ()
    names = [one.roi for name, one in written if any(wanted.rank(name) for wanted in meant)]
    chosen = [roi for roi in rois if roi.name in names]
    for candidates in (choice.wanted(aliases), meant):
        for wanted in () if chosen else candidates:
            with suppress(NoLabel):
                chosen += choose_rois(rois, wanted, file.path, allow_unreviewed=True)
    return chosen if chosen or choice.is_further else choose_rois(rois, meant[0], file.path, allow_unreviewed=True)


def _meant_by(choice: LabelChoice, aliases: Aliases) -> list[Wanted]:
    """`roi` names the truth's ROIs. If it joins the nodes to the tumour there, they are joined here too."""
    names = dict.fromkeys([choice.structure, *(structure_of(name, aliases) for name in choice.roi)])
    return [Wanted(name, "", aliases) for name in names if name]


def _holds(path: Path, choice: LabelChoice, wanted: Wanted) -> bool:
    return holds_segment(path, wanted) if segments_of(path) else bool(choice.values) and not is_own_output(path)


def _joined(masks: Iterable[Volume], grid: Grid) -> Volume:
    parts = [mask.voxels if mask.grid.coincides_with(grid) else resample_mask(mask, grid).voxels for mask in masks]
    return Volume(reduce(np.logical_or, parts) if parts else np.zeros(grid.shape, bool), grid)


def _probability(file: MaskFile, grid: Grid) -> Volume | None:
    with suppress(UserError):
        if file.probability and read_header(file.probability).grid.coincides_with(read_header(file.path).grid):
            voxels = read_nifti(file.probability).voxels
            if voxels.shape == grid.shape:
                return Volume(voxels if voxels.min() >= 0 else voxels.astype(np.float32) - voxels.min(), grid)
    return None
