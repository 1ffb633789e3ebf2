"""The true outlines that `evaluate` scores against."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from nasoseg.errors import UserError
from nasoseg.formats.archives import unpacked
from nasoseg.formats.cohort import open_cohort
from nasoseg.formats.labelled import Images, LabelChoice, LabelFiles
from nasoseg.formats.layouts.case_list import is_case_list
from nasoseg.formats.nifti import is_nifti
from nasoseg.formats.sources import RefusedCase, SequenceChoice
from nasoseg.formats.walk import files_under
from nasoseg.pipeline.mask_files import MaskFile, find_masks, holds_scans, mask_at


@dataclass(frozen=True)
class Truth:
    """A mask that comes with no scans is its own reference image."""

    name: str
    label: LabelFiles
    images: Images


@contextmanager
def open_truth(
    path: Path, labels: LabelChoice, sequences: SequenceChoice, series: Path | None, tell: Callable[[str], None]
) -> Iterator[list[Truth | RefusedCase]]:
    """`series` is where the images of a lone RTSTRUCT or SEG lie, if not in its own folder."""
    with ExitStack() as temporary:
        root = temporary.enter_context(unpacked(path))
        files = files_under(root)
        if root.is_file() and not is_nifti(root) and not is_case_list(root):
            yield [_of_structures(root, temporary.enter_context(unpacked(series or root.parent)), labels)]
        elif series:
            raise UserError(path, "is not one RTSTRUCT or SEG, which is all that --series is for; leave that out.")
        elif is_case_list(root) or (root.is_dir() and holds_scans(files, root)):
            yield [
                case if isinstance(case, RefusedCase) else Truth(case.source.name, case.label, Images.of(case.source))
                for case in temporary.enter_context(open_cohort(root, sequences, tell))
            ]
        elif masks := find_masks(files) if root.is_dir() else [mask_at(file) for file in files]:
            yield [_of_mask(mask) for mask in masks]
        else:
            raise UserError(path, "holds no NIfTI mask and no labelled scans; check the path.")


def _of_mask(mask: MaskFile) -> Truth | RefusedCase:
    if mask.problem:
        return RefusedCase(mask.name, mask.problem)
    return Truth(mask.name, LabelFiles(mask.path.parent, named=mask.path), Images(mask.path))


def _of_structures(path: Path, folder: Path, labels: LabelChoice) -> Truth:
    from nasoseg.formats.dicom.discovery import discover  # pydicom is slow to import
    from nasoseg.formats.dicom.structures import choose_roi, list_rois, stack_of

    rois = list_rois(path, with_empty=True)
    roi, *_ = [choose_roi(rois, name, path) for name in labels.roi or [""]]
    stacks = discover(folder).stacks
    if not stacks:
        raise UserError(folder, f"holds no MR or CT for {path.name} to lie on; name their folder with --series.")
    images = Images(stack_of(roi, stacks), others=stacks)
    return Truth(path.absolute().parent.name, LabelFiles(folder, named=path), images)
