"""An output folder as a labelled cohort: which contours came back corrected, judged by their voxels alone."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nasoseg.case import NODES, PRIMARY, REFERENCE_ORDER
from nasoseg.datasets.folders import patient_keys, refuse_overrides, wanted_by
from nasoseg.datasets.label_files import holds_segment, is_named_for, segments_of, values_held
from nasoseg.datasets.labelled import Images, Label, LabelChoice, LabelFiles, LabelledSource, Read
from nasoseg.datasets.labels import carried, find_label, is_other_format, volume_ml
from nasoseg.datasets.structure_names import NoLabel, Wanted, is_other_structure
from nasoseg.discovery.names import is_label_name, names_other_image, sequence_of_file
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice, grid_of
from nasoseg.errors import LeftOut, Tell, UserError, unheard
from nasoseg.geometry.boxes import bounding_box
from nasoseg.geometry.orientation import shares_voxels
from nasoseg.geometry.resample import resample_mask
from nasoseg.grid import Volume
from nasoseg.io.dicom.stack import ImageStack, may_be_dicom
from nasoseg.io.files import files_under, reworded, shown
from nasoseg.io.nifti import is_nifti
from nasoseg.outputs.result import MASK_FILE, RESULT_FILE, RTSTRUCT_FILE, Result, read_result, structure_file
from nasoseg.outputs.saved import SavedScans, holds_results, is_intact, original_masks

__all__ = ["holds_results", "open_results", "original_masks"]

# What a rerun has set aside, and outputs that are no contours.
_NO_CORRECTION = re.compile(r"outdated-|earlier-\d+-|(?:probability|image)(?:-edited-\d+)?\.nii\.gz$")
# A planning system stores a contour in its own way, which moves single pixels of the border.
_REDRAWN_SHARE = 0.02
_RESAMPLED_SHARE = 0.1


def open_results(
    root: Path, choice: SequenceChoice, temporary: ExitStack, tell: Tell = unheard, *, accepted: bool = False
) -> list[LabelledSource | RefusedCase]:
    """Every case under `root`. A contour that is still as nasoseg drew it counts only if it was `accepted`."""
    refuse_overrides(choice, root)
    files, scans = files_under(root), SavedScans(temporary, choice.rules)
    folders = [file.parent for file in files if file.name == RESULT_FILE]
    cohort: list[LabelledSource | RefusedCase] = []
    for folder in folders:
        try:
            with reworded():
                cohort.append(_labelled(folder, scans, choice, accepted=accepted))
        except UserError as error:
            cohort.append(RefusedCase(folder.name, error))
    homes = set(folders)
    for stray in _contour_files([file for file in files if homes.isdisjoint(file.parents)]):
        problem = "lies in no case's folder, so it is not known whose it is; move it beside that case's result.json."
        cohort.append(RefusedCase(stray.name, UserError(shown(stray), problem)))
    sources = [case.source for case in cohort if isinstance(case, LabelledSource)]
    # Where all files lie in one folder, that folder is no patient's.
    is_flat = len({source.folder for source in sources}) == 1
    named = [
        replace(one, folder=Path(one.name if is_flat else one.folder.name.removesuffix(".zip"))) for one in sources
    ]
    keys = patient_keys(named, Path())
    return [replace(one, patient=keys[one.source.name]) if isinstance(one, LabelledSource) else one for one in cohort]


def _labelled(folder: Path, scans: SavedScans, choice: SequenceChoice, *, accepted: bool) -> LabelledSource:
    if not (result := read_result(folder)):
        raise UserError(folder / RESULT_FILE, "is damaged or from a later release; segment the case again.")
    if result.status == "failed":
        raise LeftOut(folder, "failed when it was segmented, so it has no contour.")
    changed = [
        file
        for file in files_under(folder)
        if not _NO_CORRECTION.match(name := file.relative_to(folder).as_posix())
        if not (_may_hold_contours(file) and is_intact(folder, name, result))
    ]
    if unread := [file for file in changed if is_other_format(file)]:
        raise UserError(unread[0], "is in a format that is not read; save it as NIfTI or NRRD, or move it away.")
    returned = _contour_files(changed)
    if not (returned or accepted):
        raise _untouched(folder, "its contours are")
    saved = scans.source(folder, result)
    sequences = {name: scan for name, scan in saved.sequences.items() if name in wanted_by(choice)}
    if not sequences or (choice.reference and choice.reference not in sequences):
        raise UserError(folder, f"was not outlined on {choice.reference or 'any sequence that is left'}; remove it.")
    reference = choice.reference or next(one for one in (saved.reference, *REFERENCE_ORDER) if one in sequences)
    review = _Review(folder, result, saved, scans, tuple(returned), accepted)
    return LabelledSource(replace(saved, sequences=sequences, reference=reference), "", LabelFiles(folder, find=review))


def _untouched(folder: Path, what: str) -> LeftOut:
    return LeftOut(folder, f"{what} as nasoseg drew, voxel for voxel; if a clinician accepted that, add `accepted`.")


def _may_hold_contours(file: Path) -> bool:
    return is_nifti(file) or may_be_dicom(file)


def _contour_files(files: Sequence[Path]) -> list[Path]:
    """An editor may have saved the scans there too. A DICOM file that is damaged may well be the correction."""
    masks = [
        file
        for file in filter(is_nifti, files)
        if is_label_name(file.name) or not (sequence_of_file(file) or names_other_image(file.name))
    ]
    if not (dicom := [file for file in files if not is_nifti(file) and may_be_dicom(file)]):
        return masks
    from nasoseg.io.dicom.headers import read_file_headers  # pydicom is slow to import

    headers = read_file_headers(dicom)
    return masks + [one.path for one in headers if one.modality in ("RTSTRUCT", "SEG") or not one.modality]


@dataclass(frozen=True, eq=False)
class _Review:
    """One case. `returned` are the files of contours that nasoseg did not write as they are now."""

    folder: Path
    result: Result
    source: CaseSource
    scans: SavedScans
    returned: tuple[Path, ...]
    accepted: bool

    @property
    def primary(self) -> str:
        return next(iter(self.result.structures), PRIMARY)

    def __call__(self, images: Images, choice: LabelChoice, read: Read) -> Label:
        own, files = self._surroundings()
        original = original_masks(self.folder, self.result, grid_of(own.reference)).get(choice.structure)
        found = {path: label for path in self.returned if (label := self._read(path, files, own, choice, read))}
        corrected = [
            label for label in found.values() if not self._is_original(label, original, files, own, choice, read)
        ]
        if not choice.is_further:
            self._check_all_understood([path for path in self.returned if path not in found], own, choice)
        label = self._the_one(corrected, choice) if corrected else self._uncorrected(original, list(found), own, choice)
        if images.reference == own.reference:
            return label
        return replace(label, mask=carried(label.mask, own.reference, images.reference, files, read))

    def _surroundings(self) -> tuple[Images, LabelFiles]:
        """The patient's other series and the planning CT are looked for only if a contour may lie on them."""
        roi_names = {name: [one.roi] for name, one in self.result.structures.items() if one.roi}
        images = Images.of(self.source)
        aliases = {
            name: [*images.aliases.get(name, ()), *(roi for roi in roi_names.get(name, ()) if "^" not in roi)]
            for name in {*images.aliases, *roi_names}
        }
        images = replace(images, aliases=aliases)
        if all(map(is_nifti, self.returned)):
            return images, LabelFiles(self.folder)
        places = [self.folder, self.source.folder, self.scans.planning_ct(self.folder, self.result)]
        found = [self.scans.discover(place) for place in places if place]
        known = {image.series_uid for image in images.best_first if isinstance(image, ImageStack)}
        others = [stack for one in reversed(found) for stack in one.stacks if stack.series_uid not in known]
        registrations = [path for one in found for path in one.registrations if not _NO_CORRECTION.match(path.name)]
        return replace(images, others=(*images.others, *others)), LabelFiles(
            self.folder, registrations=(*registrations,)
        )

    def _read(self, path: Path, files: LabelFiles, images: Images, choice: LabelChoice, read: Read) -> Label | None:
        """`roi` and `label` are mostly meant for an archive's labels, so they count only where they fit."""
        usual = LabelChoice(structure=choice.structure, accepts_untouched=True)
        attempts = [replace(usual, roi=choice.roi), usual] if choice.roi else [usual]
        if is_nifti(path):
            segments, is_its_own = segments_of(path), self._structure_in(path, images) == choice.structure
            if choice.values and not segments and len(values_held([path])[path]) > 1:
                attempts = [replace(usual, values=choice.values)]
            elif not any(holds_segment(path, wanted) for one in attempts for wanted in one.wanted(images.aliases)):
                # Slicer calls the segment of an imported mask Segment_1, so the file's name has to tell.
                attempts = [usual] if is_its_own else []
                if len(segments) == 1 and not is_other_structure(segments[0].name):
                    attempts = [replace(one, roi=(segments[0].name,)) for one in attempts]
        for attempt in attempts:
            with suppress(NoLabel):
                return find_label(replace(files, named=path), images, attempt, read)
        return None

    def _structure_in(self, path: Path, images: Images) -> str | None:
        """By its name. A mask that names none, as mask.nii.gz does, is the first structure's."""
        for name in dict.fromkeys([*self.result.structures, PRIMARY, NODES, *images.aliases]):
            if path == self.folder / structure_file(name) or is_named_for(path, Wanted(name, name, images.aliases)):
                return name
        return None if is_other_structure(path.name) else self.primary

    def _is_original(
        self, label: Label, original: Volume | None, files: LabelFiles, images: Images, choice: LabelChoice, read: Read
    ) -> bool:
        if original is None:
            return False
        is_traced = not is_nifti(label.origins[0][0])
        if is_same_contour(label.mask, original, is_traced=is_traced):
            return True
        # The planning system may have registered the CT anew, and left the contour where nasoseg put it.
        if is_traced and is_intact(self.folder, RTSTRUCT_FILE, self.result):
            sent = self._read(self.folder / RTSTRUCT_FILE, files, images, replace(choice, roi=()), read)
            return bool(sent and sent.image == label.image and is_same_contour(label.mask, sent.mask, is_traced=True))
        return False

    def _check_all_understood(self, unread: Sequence[Path], images: Images, choice: LabelChoice) -> None:
        """A correction under a name that means nothing must not let the uncorrected contour pass for accepted."""
        others = [Wanted(name, "", images.aliases) for name in {*self.result.structures, NODES} - {choice.structure}]
        for path in unread:
            if is_nifti(path):
                names = [segment.name for segment in segments_of(path)]
                if self._structure_in(path, images) != choice.structure:
                    continue
            else:
                from nasoseg.io.dicom.rois import list_rois  # pydicom is slow to import

                names = [roi.name for roi in list_rois(path, with_empty=True)]
            if not (is_nifti(path) and any(wanted.rank(name) for wanted in others for name in names)):
                raise UserError(
                    path,
                    f"holds no {choice.structure} (there are {', '.join(names) or 'no contours'}); name it with `roi`, "
                    f"or add an empty {choice.structure} if there is none.",
                )

    def _the_one(self, corrected: Sequence[Label], choice: LabelChoice) -> Label:
        first, *others = corrected
        for other in others:
            if not is_same_contour(other.mask, first.mask, is_traced=True):
                names = " and ".join(one.origins[0][0].relative_to(self.folder).as_posix() for one in (first, other))
                raise UserError(self.folder, f"{names} correct {choice.structure} in different ways; keep only one.")
        return replace(first, notes=(f"{choice.structure} was corrected",))

    def _uncorrected(self, original: Volume | None, copies: list[Path], images: Images, choice: LabelChoice) -> Label:
        name = choice.structure
        if original is None:
            raise NoLabel(self.folder, f"has no {name}; add it there, or check `structure`.")
        if not (self.accepted or choice.accepts_untouched):
            raise (
                NoLabel(self.folder, f"{name} is untouched.")
                if choice.is_further
                else _untouched(self.folder, f"{name} is")
            )
        file = self.folder / (MASK_FILE if name == self.primary else structure_file(name))
        is_dropped = not file.is_file() or not all(map(is_nifti, self.returned))
        if choice.is_further and is_dropped and not copies and original.voxels.any():
            # Deleted, or only not exported: either way nobody vouches for it.
            raise NoLabel(self.folder, f"{name} did not come back; return it, empty if there is none.")
        notes = (f"{name} was accepted unchanged",)
        return Label(original, (((*copies, file)[0], ""),), notes=notes, image=images.reference, is_untouched=True)


def is_same_contour(mask: Volume, original: Volume, *, is_traced: bool) -> bool:
    """Voxel for voxel, but for what resampling changes, and storing a contour that `is_traced` as polygons."""
    if not (mask.voxels.any() and original.voxels.any()):
        return not (mask.voxels.any() or original.voxels.any())
    is_resampled = not shares_voxels(mask.grid, original.grid)
    if abs(volume_ml(mask) / volume_ml(original) - 1) <= _RESAMPLED_SHARE * is_resampled + 1e-4:
        back = resample_mask(mask, original.grid)
        if np.array_equal(back.voxels, original.voxels):
            return True
    return (is_traced or is_resampled) and _differs_in_specks(mask, resample_mask(original, mask.grid))


def _differs_in_specks(mask: Volume, other: Volume) -> bool:
    """No brush is so fine: no two by two pixels of any slice differ."""
    differing = mask.voxels != other.voxels
    if not (box := bounding_box(differing)):
        return True
    if np.count_nonzero(differing) > _REDRAWN_SHARE * np.count_nonzero(mask.voxels):
        return False
    near = differing[box]
    return not (near[:, 1:, 1:] & near[:, 1:, :-1] & near[:, :-1, 1:] & near[:, :-1, :-1]).any()
