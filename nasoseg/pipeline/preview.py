"""One case to a picture or a page: through the model or, for a real scan with none, as it is."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nasoseg.atomic import check_writable, whole_file
from nasoseg.errors import UserError
from nasoseg.formats.cases import load_case
from nasoseg.formats.labelled import LabelChoice, LabelFiles, LabelledSource
from nasoseg.formats.labels import check_label_values, load_label
from nasoseg.formats.layouts.listed import checked_label
from nasoseg.formats.sources import CaseSource
from nasoseg.grid import Volume
from nasoseg.pipeline.align import align_case
from nasoseg.pipeline.finding import Finding
from nasoseg.pipeline.flags import review_flags
from nasoseg.pipeline.outline import Outline
from nasoseg.pipeline.outputs import as_review
from nasoseg.pipeline.real_scans import is_plainly_real
from nasoseg.pipeline.segment import SegmentOptions, find_tumour
from nasoseg.pipeline.stopwatch import Stopwatch
from nasoseg.report.preview import PICTURE_SIGNATURE, write_preview
from nasoseg.report.review import Review
from nasoseg.report.viewer import write_viewer

_SIGNED_WITHIN_BYTES = 300


def preview_case(
    source: CaseSource,
    path: Path,
    options: SegmentOptions,
    truth_file: Path | None,
    labels: LabelChoice,
    command: Sequence[str],
    *,
    wants_guide: bool = False,
) -> Review:
    """Write a PNG if `path` ends so, and otherwise the viewer, which offers `command` with the user's boxes.

    With `wants_guide` and no hint yet, even a phantom is shown without the demonstration model.
    """
    if truth_file and not truth_file.is_file():
        raise UserError(truth_file, "is not a file; give --truth a NIfTI label, an RTSTRUCT or a SEG.")
    labelled = truth_file and LabelledSource(source, "", LabelFiles(source.folder, named=checked_label(truth_file)))
    if labelled:
        check_label_values([labelled], labels, str(truth_file))
    is_bare = not (options.model or options.is_pointed) and (wants_guide or is_plainly_real(source))
    if is_bare and options.refiner:
        raise UserError("--refiner", "chooses within a model; name one with --model, or leave this option out.")
    check_writable(path.parent)
    finding = _scans_alone(source) if is_bare else find_tumour(source, Stopwatch(), options)
    review = as_review(finding, load_label(labelled, finding.case, labels) if labelled else None)
    if is_bare:
        review = replace(review, headline="not outlined yet", probability=None)
    with whole_file(path) as staged:
        if is_picture(path):
            write_preview(staged, review)
        else:
            write_viewer(staged, review, command)
    return review


def is_picture(path: Path) -> bool:
    return path.suffix.lower() == ".png"


def is_preview(path: Path) -> bool:
    """Whether nasoseg wrote this picture or page."""
    with path.open("rb") as file:
        start = file.read(_SIGNED_WITHIN_BYTES)
    return any(signature.encode() in start for signature in (PICTURE_SIGNATURE, '"generator" content="nasoseg '))


def _scans_alone(source: CaseSource) -> Finding:
    case = load_case(source)
    aligned, grid = align_case(case), case.scans[case.reference].volume.grid
    nothing = Volume(np.zeros(grid.shape, np.uint8), grid)
    outline = Outline(regions=nothing, probability=nothing, kept=None, dropped=(), found_box=None, box=None)
    return Finding(case, aligned, outline, None, tuple(review_flags(source, aligned, outline)))
