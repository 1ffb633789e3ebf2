"""An RTSTRUCT or a SEG as a label: which ROI is this case's, and which series it was drawn on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nasoseg.datasets.labelled import Images, LabelChoice, LabelFiles, nearness
from nasoseg.datasets.structure_names import NoLabel, Wanted
from nasoseg.errors import LeftOut, Place, UserError
from nasoseg.grid import Volume
from nasoseg.io.dicom.folder import DicomFolder
from nasoseg.io.dicom.registration import routes_between
from nasoseg.io.dicom.roi_masks import count_referenced, place_roi, stack_of
from nasoseg.io.dicom.rois import Roi
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.text import grouped, listed


@dataclass(frozen=True)
class DrawnRoi:
    mask: Volume
    path: Path
    stack: ImageStack
    name: str


def read_dicom_label(files: LabelFiles, images: Images, names: Sequence[str]) -> DrawnRoi | None:
    """The ROIs called `names`, joined; with no name, the primary tumour. None if there is no RTSTRUCT or SEG."""
    wanted = LabelChoice(roi=tuple(names)).wanted(images.aliases)
    if not (rois := [drawn for one in wanted for drawn in read_rois(files, images, one)]):
        return None
    first, *others = rois
    for other in others:
        if not other.mask.grid.coincides_with(first.mask.grid):
            raise UserError(other.path, f"{first.name} and {other.name} were drawn on different series; name one.")
        mask = Volume(first.mask.voxels | other.mask.voxels, first.mask.grid)
        first = replace(first, mask=mask, name=f"{first.name} + {other.name}")
    return first


def read_rois(files: LabelFiles, images: Images, wanted: Wanted, *, allow_unreviewed: bool = False) -> list[DrawnRoi]:
    """The structure on each series that a part of it was drawn on. Empty if there is no RTSTRUCT or SEG."""
    own = [image for image in images.best_first if isinstance(image, ImageStack)]
    choose = partial(choose_rois, allow_unreviewed=allow_unreviewed)
    chosen = choose(files.rois, wanted, files.named) if files.named else []
    # A listed file's folder may hold the whole cohort, too much to look through for every case.
    if chosen and all(any(count_referenced(roi.images, stack) for stack in own) for roi in chosen):
        return _joined(chosen, own, files, wanted)
    folder = files.dicom
    own_series = {stack.series_uid for stack in own}
    stacks = own + [stack for stack in folder.stacks if stack.series_uid not in own_series]
    if not chosen:
        paths = [*folder.structure_sets, *folder.segmentations]
        if not paths:
            if folder.problems:  # the damaged file may well be the label
                raise folder.problems[0]
            return []
        rois = _of_this_study(files.rois, own, stacks, folder, files.folder)
        chosen = choose(rois, wanted, paths[0] if len(paths) == 1 else files.folder)
    return _joined(chosen, stacks, files, wanted)


def _joined(rois: Sequence[Roi], stacks: Sequence[ImageStack], files: LabelFiles, wanted: Wanted) -> list[DrawnRoi]:
    joined: dict[tuple[Path, ImageStack], DrawnRoi] = {}
    for roi in rois:
        drawn = _filled(roi, stack_of(roi, stacks))
        if earlier := joined.get((drawn.path, drawn.stack)):
            mask = Volume(earlier.mask.voxels | drawn.mask.voxels, drawn.mask.grid)
            drawn = replace(drawn, mask=mask, name=f"{earlier.name} + {drawn.name}")
        joined[drawn.path, drawn.stack] = drawn
    first, *others = joined.values()
    if passed_over := wanted.passed_over([roi.name for roi in files.rois if roi.contours]):
        first = replace(first, name=f"{first.name}, without {listed(passed_over)}")
    return [first, *others]


def _filled(roi: Roi, stack: ImageStack) -> DrawnRoi:
    filled = place_roi(roi, stack)
    if filled.absent_contours:
        raise UserError(
            roi.path,
            f"{roi.name} is incomplete, as {filled.absent_contours} of its contours lie on slices that are absent "
            f"from {stack.where}; export the whole series again.",
        )
    return DrawnRoi(filled.mask, roi.path, stack, roi.name)


def _of_this_study(
    rois: list[Roi], own: Sequence[ImageStack], stacks: Sequence[ImageStack], folder: DicomFolder, where: Path
) -> list[Roi]:
    """A follow-up scan registers well to the planning CT, but its tumour is not the one drawn there."""
    own_mr = [stack for stack in own if stack.modality == "MR"]
    rivals = [stack for stack in stacks if stack.modality == "MR" and stack not in own]
    if not rivals or not own_mr:
        return rois

    def claim(roi: Roi, drawn_on: ImageStack, study: Sequence[ImageStack]) -> tuple[bool, bool, int]:
        frames = {stack.grid.frame for stack in study if stack.grid.frame}
        target = drawn_on.grid.frame
        is_linked = any(routes_between(frame, target, folder.registrations, stacks) for frame in frames if target)
        return drawn_on in study, is_linked, max(nearness(roi.path, stack) for stack in study)

    kept, is_disputed = [], False
    for roi in rois:
        try:
            drawn_on = stack_of(roi, stacks)
        except UserError:  # said if this ROI is the one chosen
            kept.append(roi)
            continue
        ours, theirs = claim(roi, drawn_on, own_mr), claim(roi, drawn_on, rivals)
        if ours > theirs or (ours[1] and not theirs[0]):
            kept.append(roi)
        is_disputed |= ours == theirs
    if rois and not kept and is_disputed:
        raise UserError(
            where,
            "holds several MR studies, and nothing says which of them the contours on the CT belong to; "
            "export the registration object too, or keep one study.",
        )
    if rois and not kept:
        raise LeftOut(where, "the contours here belong to another study of this folder, so this one has no label.")
    return kept


def choose_roi(rois: Sequence[Roi], name: str | None, where: Place, *, allow_unreviewed: bool = False) -> Roi:
    """The ROI called `name`, or else the primary tumour by its usual names, ignoring case and separators."""
    return choose_rois(rois, Wanted(roi=name or ""), where, allow_unreviewed=allow_unreviewed)[0]


def choose_rois(rois: Sequence[Roi], wanted: Wanted, where: Place, *, allow_unreviewed: bool = False) -> list[Roi]:
    # A clinician's own ROI goes before the one that it was copied from, whatever that is called.
    is_redrawn = any(roi.contours and not roi.is_unreviewed and wanted.is_sure_of(roi.name) for roi in rois)
    usable = [roi for roi in rois if (allow_unreviewed and not is_redrawn) or not roi.is_unreviewed]
    if not usable:
        if rois:
            raise NoLabel(where, "holds only nasoseg's own unreviewed contours; have them reviewed and approved.")
        raise NoLabel(where, "holds no ROI with a closed contour; export the structure set again.")
    drawn = [roi for roi in usable if roi.contours or roi.fault]
    names = [roi.name for roi in drawn], [roi.name for roi in usable if roi not in drawn]
    chosen = wanted.choose(*names, where, "reviewed ROI")
    fitting = [roi for roi in drawn if roi.name in chosen]
    for alike in grouped(fitting, lambda roi: roi.name):
        if len(alike) > 1:
            files = ", ".join(dict.fromkeys(roi.path.name for roi in alike))
            raise UserError(where, f"{len(alike)} ROIs are called {alike[0].name} (in {files}); keep only one.")
    unreviewed = [roi for roi in rois if roi.contours and roi not in usable]
    if not (fitting or wanted.roi) and any(not wanted.joins or wanted.rank(roi.name) for roi in unreviewed):
        raise UserError(where, f"{chosen[0]} is empty beside nasoseg's unreviewed contours; have those reviewed.")
    return fitting or [next(roi for roi in usable if roi.name == chosen[0])]
