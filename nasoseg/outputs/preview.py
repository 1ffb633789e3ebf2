"""One case to a picture or a page: through the model or, for a real scan with none, as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from nasoseg.atomic import check_target, check_writable, whole_file
from nasoseg.case import Case, ScanOptions
from nasoseg.datasets.folders import checked_label
from nasoseg.datasets.labelled import LabelChoice, LabelFiles, LabelledSource
from nasoseg.datasets.labels import check_label_values, load_label
from nasoseg.discovery.cases import load_case, only_case, open_cases
from nasoseg.discovery.sources import RefusedCase
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.grid import Volume
from nasoseg.inference.align import align_case
from nasoseg.inference.flags import review_flags
from nasoseg.inference.outline import Outline, Stopwatch
from nasoseg.inference.segment import SegmentOptions, find_tumour
from nasoseg.inference.segmentation import Segmentation
from nasoseg.outputs.pages.picture import PICTURE_SIGNATURE, write_preview
from nasoseg.outputs.pages.review import as_review
from nasoseg.outputs.pages.viewer import write_viewer
from nasoseg.stages.guide import GUIDE

_SIGNED_WITHIN_BYTES = 300


@dataclass(frozen=True)
class Preview:
    path: Path
    headline: str
    is_outlined: bool


def preview(
    patient: Place | None = None,
    output: Place | None = None,
    *,
    mask: Place | None = None,
    truth: Place | None = None,
    hint: Place | Sequence[Place] | None = None,
    model: Place | None = None,
    refiner: str | None = None,
    label: int | Sequence[int] | None = None,
    roi: str | Sequence[str] | None = None,
    device: str = "auto",
    overwrite: bool = False,
    **scans: Unpack[ScanOptions],
) -> Preview:
    """Write a picture if `output` ends in .png, and otherwise the viewer, in which a hint can be marked."""
    if output and (Path(output).suffix.lower() not in (".html", ".htm", ".png") or Path(output).is_dir()):
        raise UsageError("`output`", "give a file name that ends in .html or .png.")
    if (label or roi) and not truth:
        raise UsageError("`truth`", "`label` and `roi` choose within a label; name its file.")
    if truth and not Path(truth).is_file():
        raise UserError(truth, "is not a file; give `truth` a NIfTI label, an RTSTRUCT or a SEG.")
    is_unmarked = model == GUIDE and not hint
    options = SegmentOptions() if is_unmarked else SegmentOptions.of(model, refiner, device, None, hint, LabelChoice())
    choice, labels = options.choosing(scans), LabelChoice.of(label, roi)
    inputs = [Path(path) for path in (patient, truth, choice.rules) if path]
    with open_cases(inputs[: bool(patient)], choice) as found:
        if isinstance(source := only_case(found, patient), RefusedCase):
            raise source.error
        path = Path(output or f"{source.name}-preview.html")
        check_target(path, is_preview, overwrite=overwrite, inputs=inputs)
        check_writable(path.parent)
        labelled = truth and LabelledSource(source, "", LabelFiles(source.folder, named=checked_label(Path(truth))))
        if truth and labelled:
            check_label_values([labelled], labels, truth)
        case = load_case(source)
        is_bare = not (options.model or options.is_pointed) and (is_unmarked or not case.is_phantom)
        if is_bare and refiner:
            raise UsageError("`refiner`", "chooses within a model; name one with `model`, or leave this option out.")
        options = replace(options, hints=options.hints and options.hints.for_case(source, is_alone=True))
        segmentation = _scans_alone(case) if is_bare else find_tumour(case, Stopwatch(), options)
        review = as_review(segmentation, load_label(labelled, case, labels) if labelled else None)
    if is_bare:
        review = replace(review, headline="not outlined yet", probability=None, is_bare=True)
    with whole_file(path) as staged:
        if is_picture(path):
            write_preview(staged, review)
        else:
            write_viewer(staged, review, _segment_command(patient, {**scans, "model": model, "refiner": refiner}))
    return Preview(path, review.headline, not is_bare)


def _segment_command(patient: Place | None, given: Mapping[str, object]) -> list[str]:
    """The words that the page offers. They read the same series, so that its voxel indices keep their meaning."""
    words = ["nasoseg", "segment"]
    if patient:
        words.append(f"./{patient}" if str(patient).startswith("-") else str(patient))
    return words + [word for name, value in given.items() if value for word in (f"--{name}", str(value))]


def is_picture(path: Path) -> bool:
    return path.suffix.lower() == ".png"


def is_preview(path: Path) -> bool:
    """Whether nasoseg wrote this picture or page."""
    with path.open("rb") as file:
        start = file.read(_SIGNED_WITHIN_BYTES)
    return any(signature.encode() in start for signature in (PICTURE_SIGNATURE, '"generator" content="nasoseg '))


def _scans_alone(case: Case) -> Segmentation:
    aligned, grid = align_case(case), case.image.grid
    nothing = Volume(np.zeros(grid.shape, np.uint8), grid)
    outline = Outline(regions=nothing, probability=nothing, kept=None, dropped=(), found_box=None, box=None)
    return Segmentation(case, aligned, outline, None, tuple(review_flags(case, aligned, outline)))
