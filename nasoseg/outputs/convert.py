"""Each volume and each ROI of a DICOM folder to NIfTI."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from nasoseg.atomic import check_target, check_writable, whole_file
from nasoseg.discovery.names import safe_name
from nasoseg.errors import Place, UserError
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.pixels import read_stack
from nasoseg.io.dicom.roi_masks import place_roi, stack_of
from nasoseg.io.dicom.rois import Roi, list_rois
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.files import common_folder, shown, unpacked
from nasoseg.io.nifti import Mark, read_header, write_nifti
from nasoseg.text import claim_name
from nasoseg.threads import thread_count

_MOST_THREADS = 4
_ROI_INFIX = "_roi_"
_DESCRIPTION_LETTERS = 36  # leaves room for a ROI's name within 255 bytes, in any script


@dataclass(frozen=True)
class Remark:
    """A file that was written, or something to say."""

    text: str = ""
    is_failure: bool = False
    path: Path | None = None


def convert(path: Place, output: Place, *, overwrite: bool = False) -> list[Remark]:
    """Write each volume and each ROI of a DICOM folder or zip as NIfTI. One that fails does not stop the others."""
    return list(_converted(Path(path), Path(output), overwrite))


def _converted(source: Path, output: Path, overwrite: bool) -> Iterator[Remark]:
    with unpacked(source) as root:
        folder = discover(root)
        roi_files = (*folder.structure_sets, *folder.segmentations)
        faults = {str(stack.fault) for stack in folder.stacks}
        yield from (Remark(str(problem)) for problem in folder.problems if str(problem) not in faults)
        if not folder.stacks:
            raise UserError(source, "holds no MR or CT series; give the folder that has the DICOM images.")

        jobs: list[tuple[ImageStack, Roi | None]] = [(stack, None) for stack in folder.stacks]
        for file in roi_files:
            for found in _placed_rois(file, folder.stacks):
                if isinstance(found, Remark):
                    yield found
                else:
                    jobs.append(found)
        paths = _paths(jobs, root, output)
        for path in paths:
            check_target(path, _is_converted, overwrite=overwrite)
        check_writable(output)

        with ThreadPoolExecutor(min(thread_count(), _MOST_THREADS)) as pool:
            try:
                for events in pool.map(_write, jobs, paths):
                    yield from events
            finally:
                pool.shutdown(cancel_futures=True)


def _is_converted(path: Path) -> bool:
    """An editor that saves a mask drops its series, so a corrected one is the user's."""
    try:
        header = read_header(path)
    except UserError:
        return False
    return bool(header.series_digest or (header.grid.frame and _ROI_INFIX not in path.name))


def _write(job: tuple[ImageStack, Roi | None], path: Path) -> list[Remark]:
    stack, roi = job
    try:
        return list(_write_roi(path, roi, stack) if roi else _write_volume(path, stack))
    except UserError as error:
        return [Remark(str(error), is_failure=True)]


def _placed_rois(file: Path, stacks: Sequence[ImageStack]) -> Iterator[tuple[ImageStack, Roi] | Remark]:
    try:
        rois = list_rois(file, with_empty=True)
    except UserError as error:
        yield Remark(str(error), is_failure=True)
        return
    if not rois:
        yield Remark(f"{shown(file)}: holds no ROI with a closed contour.")
    if empty := [roi for roi in rois if not (roi.contours or roi.fault)]:
        yield Remark(
            f"{shown(file)}: nothing is drawn in {', '.join(roi.name for roi in empty)}, so no mask is written."
        )
    for roi in (roi for roi in rois if roi not in empty):
        try:
            yield stack_of(roi, stacks), roi
        except UserError as error:
            yield Remark(str(error), is_failure=True)


def _write_volume(path: Path, stack: ImageStack) -> Iterator[Remark]:
    volume = read_stack(stack)
    with whole_file(path) as staged:
        mark = Mark.PHANTOM if stack.acquisition.manufacturer == Mark.PHANTOM else None
        write_nifti(staged, volume, mark=mark, series_uid=stack.series_uid)
    yield Remark(path=path)
    if not stack.is_regular:
        yield Remark(f"{stack.where}: has {stack.irregularity}, so it was resampled to a regular grid.")


def _write_roi(path: Path, roi: Roi, stack: ImageStack) -> Iterator[Remark]:
    if stack.fault:
        raise UserError(shown(roi.path), f"{roi.name} lies on {stack.where}, which cannot be read; mend that first.")
    filled = place_roi(roi, stack)
    with whole_file(path) as staged:
        write_nifti(staged, filled.mask, mark=roi.mark, series_uid=stack.series_uid)
    yield Remark(path=path)
    if filled.is_resampled:
        yield Remark(f"{path}: {roi.name} lies on planes of its own, so it was resampled onto {stack.where}.")
    if filled.absent_contours:
        yield Remark(
            f"{path}: is incomplete, as {filled.absent_contours} of {roi.name}'s {len(roi.contours)} contours lie on "
            f"slices absent from {stack.where}; export the whole series."
        )


def _paths(jobs: Sequence[tuple[ImageStack, Roi | None]], root: Path, output: Path) -> list[Path]:
    """Where there are several studies or patients, each gets a folder named after the one that it came from."""
    files_of: dict[tuple[str, str], list[Path]] = {}
    for stack, _ in jobs:
        files_of.setdefault((stack.patient, stack.study_uid), []).append(stack.planes[0].path)
    taken: set[str] = set()
    folders = dict.fromkeys(files_of, output)
    if len(files_of) > 1:
        for study, files in files_of.items():
            name = "_".join(common_folder(files).relative_to(root).parts) or "study"
            folders[study] = _unused(output, _safe(name), taken)
    stems: dict[ImageStack, Path] = {}
    paths = []
    for stack, roi in jobs:
        folder = folders[stack.patient, stack.study_uid]
        if roi:
            stem = _unused(folder, f"{stems[stack].name}{_ROI_INFIX}{_safe(roi.name)}", taken)
        else:
            description = _safe(stack.description[:_DESCRIPTION_LETTERS] or stack.modality)
            stem = stems[stack] = _unused(folder, f"{stack.short_name}_{description}", taken)
        paths.append(stem.with_name(f"{stem.name}.nii.gz"))
    return paths


def _safe(text: str) -> str:
    """Part of a file name, which needs no quotes in a Unix shell."""
    return safe_name(re.sub(r"[^\w+^-]+", "_", text).strip("_") or "unnamed")


def _unused(folder: Path, name: str, taken: set[str]) -> Path:
    return Path(claim_name(str(folder / name), taken, "_"))
