"""The masks to score, the true outlines, and which belongs to which."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from nasoseg.datasets.case_list import is_case_list
from nasoseg.datasets.cohort import open_cohort
from nasoseg.datasets.labelled import Images, LabelChoice, LabelFiles
from nasoseg.discovery.names import is_label_name, plain, sequence_of_file, words
from nasoseg.discovery.sources import RefusedCase, SequenceChoice
from nasoseg.errors import Tell, UserError
from nasoseg.io.dicom.stack import may_be_dicom
from nasoseg.io.files import files_under, unpacked
from nasoseg.io.nifti import is_nifti, nifti_stem
from nasoseg.outputs.result import MASK_FILE, PROBABILITY_FILE, RESULT_FILE, RTSTRUCT_FILE
from nasoseg.text import grouped, listed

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


@dataclass(frozen=True)
class Truth:
    """A mask that comes with no scans is its own reference image."""

    name: str
    label: LabelFiles
    images: Images


@contextmanager
def open_truth(
    path: Path, labels: LabelChoice, sequences: SequenceChoice, series: Path | None, tell: Tell
) -> Iterator[list[Truth | RefusedCase]]:
    """`series` is where the images of a lone RTSTRUCT or SEG lie, if not in its own folder."""
    with ExitStack() as temporary:
        root = temporary.enter_context(unpacked(path))
        files = files_under(root)
        if root.is_file() and not is_nifti(root) and not is_case_list(root):
            yield [_of_structures(root, temporary.enter_context(unpacked(series or root.parent)), labels)]
        elif series:
            raise UserError(path, "is not one RTSTRUCT or SEG, which is all that `series` is for; leave that out.")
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
    from nasoseg.datasets.label_dicom import choose_roi
    from nasoseg.io.dicom.folder import discover  # pydicom is slow to import
    from nasoseg.io.dicom.roi_masks import stack_of
    from nasoseg.io.dicom.rois import list_rois

    rois = list_rois(path, with_empty=True)
    roi, *_ = [choose_roi(rois, name, path) for name in labels.roi or [""]]
    stacks = discover(folder).stacks
    if not stacks:
        raise UserError(folder, f"holds no MR or CT for {path.name} to lie on; name their folder with `series`.")
    images = Images(stack_of(roi, stacks), others=stacks)
    return Truth(path.absolute().parent.name, LabelFiles(folder, named=path), images)


Match = tuple[Truth | RefusedCase, MaskFile | None]


def find_predictions(root: Path) -> list[MaskFile]:
    masks = find_masks(files_under(root)) if root.is_dir() else [mask_at(root)] if is_nifti(root) else []
    if not masks:
        raise UserError(root, "holds no NIfTI mask; give the output of `nasoseg segment`, or .nii.gz masks.")
    return masks


def pair_up(
    masks: list[MaskFile], truths: Sequence[Truth | RefusedCase], predicted: Path, truth: Path, *, is_one_case: bool
) -> list[Match]:
    if len(masks) == len(truths) == 1:
        return [(truths[0], masks[0])]
    found: dict[str, MaskFile] = {}
    for side, where in ((masks, predicted), (truths, truth)):
        for alike in grouped([case.name for case in side], str):
            if len(alike) > 1:
                raise UserError(where, f"holds {len(alike)} masks of a case called {alike[0]}; give a folder with one.")
    # Exact names first; then, among the rest, names that differ only in case, separators and words such as "mask".
    for key in (str, name_key):
        used = set(found.values())
        free = [*(mask for mask in masks if mask not in used), *(case for case in truths if case.name not in found)]
        for same in grouped(free, lambda case: key(case.name)):  # noqa: B023 (called at once)
            if len(same) == 2 and isinstance(same[0], MaskFile) and not isinstance(same[1], MaskFile):
                found[same[1].name] = same[0]
    if not found:
        raise UserError(
            predicted,
            f"has no case ({listed([mask.name for mask in masks])}) that {truth} has too "
            f"({listed([case.name for case in truths])}); name them alike.",
        )
    return [(case, found.get(case.name)) for case in truths if case.name in found or not is_one_case]
