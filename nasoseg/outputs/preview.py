"""One case to a picture or a page: a saved result, any mask, what a model makes of it, or the scans alone."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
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
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.grid import Volume
from nasoseg.inference.align import align_case
from nasoseg.inference.flags import review_flags
from nasoseg.inference.outline import Outline, Stopwatch
from nasoseg.inference.segment import SegmentOptions, find_tumour
from nasoseg.inference.segmentation import Segmentation
from nasoseg.outputs.case_folder import is_made_from, mask_files
from nasoseg.outputs.pages.picture import PICTURE_SIGNATURE, write_preview
from nasoseg.outputs.pages.review import Review, as_review, volume_text
from nasoseg.outputs.pages.saved import read_masks, with_edits, with_result
from nasoseg.outputs.pages.viewer import SavedViewer, read_viewer, write_viewer
from nasoseg.outputs.result import MASK_FILE, RESULT_FILE, VIEWER_FILE, Result, read_result
from nasoseg.outputs.saved import reopened
from nasoseg.outputs.summary import PAGE_FILE, is_output_folder, refresh_summary
from nasoseg.stages.guide import GUIDE

_SIGNED_WITHIN_BYTES = 300


@dataclass(frozen=True)
class Preview:
    path: Path
    headline: str
    is_outlined: bool


@dataclass(frozen=True)
class _Saved:
    folder: Path
    result: Result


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
    """Write a picture if `output` ends in .png, and otherwise the viewer, in which a hint can be marked.

    No model runs for a `mask`, or if `patient` is a result's folder. A whole output folder has its list renewed.
    """
    is_for_model = bool(hint or model or refiner)
    is_choosing = any(value is not None for name, value in scans.items() if name != "rules")
    _check_options(output, mask, truth, is_for_model=is_for_model, has_choice_of_label=bool(label or roi))
    if patient and not (output or mask or truth or is_for_model or is_choosing) and is_output_folder(Path(patient)):
        counts = refresh_summary(Path(patient), overwrite=overwrite)
        return Preview(Path(patient, PAGE_FILE), ", ".join(f"{n} {state.lower()}" for state, n in counts.items()), True)

    def target(name: str) -> Path:
        path = Path(output or f"{name}-preview.html")
        check_target(path, is_preview, overwrite=overwrite, inputs=inputs)
        check_writable(path.parent)
        return path

    own = _saved_in(patient)
    if own and (is_for_model or is_choosing):
        if not (own.result.scans and own.result.scans.relative == "."):
            raise UsageError(
                own.folder, "is a saved result; to run a model or choose series, name the patient's scans."
            )
        own = None
    saved = _saved_in(mask) if mask else own
    inputs = [Path(path) for path in (patient, truth, mask, scans.get("rules")) if path]
    inputs += [one.folder / name for one in (own, saved) if one for name in one.result.sha256]
    if own and not (mask or truth) and VIEWER_FILE in own.result.sha256 and (own.folder / VIEWER_FILE).exists():
        path, earlier = target(own.result.case), read_viewer(own.folder / VIEWER_FILE, own.result.case)
        masks = read_masks(mask_files(own.folder, own.result), earlier.review.grid)
        return _written(path, with_edits(earlier.review, masks, own.result)[0], earlier=earlier)

    runs_nothing = bool(saved or mask) or (model == GUIDE and not hint)
    options = SegmentOptions() if runs_nothing else SegmentOptions.of(model, refiner, device, None, hint, LabelChoice())
    choice, labels = options.choosing(scans), LabelChoice.of(label, roi)
    with ExitStack() as held:
        source = _source_of(own or patient, saved, choice, held)
        path = target(source.name)
        true_label = _labelled(source, checked_label(Path(truth)), labels) if truth else None
        case = load_case(source)
        true_mask = load_label(true_label, case, labels) if true_label else None
        if not runs_nothing and (options.model or options.is_pointed or case.is_phantom):
            options = replace(options, hints=options.hints and options.hints.for_case(source, is_alone=True))
            review = as_review(find_tumour(case, Stopwatch(), options), true_mask)
        elif refiner:
            raise UsageError("`refiner`", "chooses within a model; name one with `model`, or leave this option out.")
        else:
            review = _scans_alone(case, true_mask)
        if saved:
            review = with_result(review, saved.folder, saved.result)
        elif mask:
            labels = replace(labels, accepts_untouched=True)
            review = _with_mask(review, load_label(_labelled(source, Path(mask), labels), case, labels), Path(mask))
    words = {**scans, "model": model, "refiner": refiner}
    # A result's own choice of series is not in the user's words.
    return _written(path, review, () if own or saved else _segment_command(patient, words))


def _check_options(
    output: Place | None, mask: Place | None, truth: Place | None, *, is_for_model: bool, has_choice_of_label: bool
) -> None:
    if output and (Path(output).suffix.lower() not in (".html", ".htm", ".png") or Path(output).is_dir()):
        raise UsageError("`output`", "give a file name that ends in .html or .png.")
    if has_choice_of_label and not (truth or mask):
        raise UsageError("`truth`", "`label` and `roi` choose within a label; name its file.")
    if truth and not Path(truth).is_file():
        raise UserError(truth, "is not a file; give `truth` a NIfTI label, an RTSTRUCT or a SEG.")
    if mask and is_for_model:
        raise UsageError("`mask`", "is shown as it is; leave out `model`, `refiner` and `hint`.")
    if mask and not (Path(mask).is_file() or read_result(Path(mask))):
        raise UserError(mask, "is no file and no result's folder; give `mask` a NIfTI mask, an RTSTRUCT or a SEG.")


def _saved_in(place: Place | None) -> _Saved | None:
    """A result goes by its folder, or by its mask or its record there."""
    path = Path(place or "")
    folder = path.parent if path.name in (MASK_FILE, RESULT_FILE) else path
    if not (place and (result := read_result(folder))):
        return None
    if result.status == "failed":
        raise UserError(folder, f"has no contour, as its case failed: {result.error}")
    return _Saved(folder, result.model_copy(update={"case": folder.resolve().name}))


def _source_of(
    patient: _Saved | Place | None, saved: _Saved | None, choice: SequenceChoice, held: ExitStack
) -> CaseSource:
    """A `saved` contour is shown only on the scans that it was drawn on."""
    source: CaseSource | RefusedCase
    if isinstance(patient, _Saved):
        if not patient.result.scans:
            problem = "does not say where its scans lie; name those, and give this folder as `mask`."
            raise UserError(patient.folder, problem)
        source = reopened(patient.folder, patient.result, held, choice.rules)
    else:
        choice = replace(choice, reference=saved.result.reference) if saved else choice
        source = only_case(held.enter_context(open_cases([Path(patient)] if patient else [], choice)), patient)
    if isinstance(source, RefusedCase):
        raise source.error
    if saved and saved is not patient and not is_made_from(saved.result, source):
        raise UserError(saved.folder, f"was not drawn on the scans of {source.name} as they are now; check both paths.")
    return source


def _labelled(source: CaseSource, path: Path, labels: LabelChoice) -> LabelledSource:
    labelled = LabelledSource(source, "", LabelFiles(source.folder, named=path))
    check_label_values([labelled], labels, path)
    return labelled


def _with_mask(scans: Review, mask: Volume, path: Path) -> Review:
    volume_ml = np.count_nonzero(mask.voxels) * mask.grid.voxel_ml
    headline = f"{volume_text(volume_ml) if volume_ml else 'empty'}, from {path.name}"
    return replace(scans, headline=headline, regions=Volume(mask.voxels.astype(np.uint8), scans.grid), is_bare=False)


def _written(path: Path, review: Review, command: Sequence[str] = (), earlier: SavedViewer | None = None) -> Preview:
    with whole_file(path) as staged:
        if is_picture(path):
            write_preview(staged, review)
        else:
            write_viewer(staged, review, command, is_full=True, earlier=earlier)
    return Preview(path, review.headline, not review.is_bare)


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


def _scans_alone(case: Case, truth: Volume | None) -> Review:
    aligned, grid = align_case(case), case.image.grid
    nothing = Volume(np.zeros(grid.shape, np.uint8), grid)
    outline = Outline(regions=nothing, probability=nothing, kept=None, dropped=(), found_box=None, box=None)
    review = as_review(Segmentation(case, aligned, outline, None, tuple(review_flags(case, aligned, outline))), truth)
    return replace(review, headline="not outlined yet", probability=None, is_bare=True)
