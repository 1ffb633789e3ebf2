"""Scoring predicted masks against the truth, case by case."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from nasoseg.case import ScanOptions
from nasoseg.datasets.folders import is_own_output
from nasoseg.datasets.label_files import BINARY_VALUES, check_values, find_image_under, read_tumour, values_held
from nasoseg.datasets.labelled import LabelChoice
from nasoseg.datasets.labels import check_names_exist, find_label, label_remarks, nifti_labels
from nasoseg.datasets.structure_names import NoLabel
from nasoseg.discovery.sources import RefusedCase, SequenceChoice, Source, grid_of, where_is
from nasoseg.errors import LeftOut, Place, Progress, UserError, silent
from nasoseg.evaluation.metrics import Scores, score, score_absent, score_unseen, summarise
from nasoseg.evaluation.pairing import (
    MaskFile,
    Truth,
    find_predictions,
    open_truth,
    pair_up,
)
from nasoseg.evaluation.table import (
    BORDER_COLUMNS,
    OVERLAP_COLUMNS,
    CaseScores,
    check_scores_csv,
    footnotes,
    text_rows,
    write_scores_csv,
)
from nasoseg.geometry.orientation import overlaps
from nasoseg.geometry.resample import resample_mask
from nasoseg.grid import Grid, Volume, check_grid
from nasoseg.io.files import reworded, shown, unpacked
from nasoseg.io.nifti import read_header, read_nifti
from nasoseg.text import Table, listed
from nasoseg.threads import thread_count

_MAX_THREADS = 4


@dataclass(frozen=True)
class Evaluation:
    cases: tuple[CaseScores, ...]
    notes: tuple[str, ...]

    @property
    def mean(self) -> Scores:
        return summarise([case.scores for case in self.cases if case.scores]).mean

    @property
    def tables(self) -> list[Table]:
        """The labels used, and the scores, as text."""
        labels = Table("", ["Case", "Truth"], [[case.name, case.label] for case in self.cases if case.label])
        overlap, border = (
            Table("", ["Case", *one], text_rows(self.cases, one)) for one in (OVERLAP_COLUMNS, BORDER_COLUMNS)
        )
        return [labels, overlap, replace(border, note="\n".join(footnotes(self.cases)))]


@dataclass(frozen=True)
class _Prediction:
    mask: Volume
    probability: Volume | None
    image: Source  # that it lies on


@dataclass(frozen=True)
class _Outcome:
    case: CaseScores
    grid: Grid | None = None  # that it was scored on
    lacks: tuple[str, ...] = ()


def evaluate(
    predicted: Place,
    truth: Place,
    *,
    csv: Place | None = None,
    overwrite: bool = False,
    series: Place | None = None,
    label: int | Sequence[int] | None = None,
    roi: str | Sequence[str] | None = None,
    progress: Progress = silent,
    **scans: Unpack[ScanOptions],
) -> Evaluation:
    """A row for each case of `truth`; for only its own case if `predicted` is one mask or one case's folder."""
    predicted, truth, series = Path(predicted), Path(truth), Path(series) if series else None
    labels, sequences = LabelChoice.of(label, roi), SequenceChoice.of(**scans)
    if csv:
        check_scores_csv(Path(csv), [predicted, truth, sequences.rules], overwrite=overwrite)
    notes: list[str] = []
    with reworded(), unpacked(predicted) as root:
        masks = find_predictions(root)
        with open_truth(truth, labels, sequences, series, notes.append) as truths:
            is_one_case = len(masks) == 1 and root.resolve().name in (masks[0].path.resolve().name, masks[0].name)
            pairs = pair_up(masks, truths, predicted, truth, is_one_case=is_one_case)
            true_files = nifti_labels([(case.label, case.images) for case in truths if isinstance(case, Truth)], labels)
            check_values(true_files, labels.values, truth)
            values = _predicted_values([mask.path for _, mask in pairs if mask], labels.values, predicted)
            outcomes = []
            with ThreadPoolExecutor(min(_MAX_THREADS, thread_count())) as pool:
                for outcome in pool.map(lambda pair: _scored(pair[0], pair[1], labels, values), pairs):
                    outcomes.append(outcome)
                    progress("Scoring", len(outcomes) / len(pairs))
            check_names_exist([outcome.lacks for outcome in outcomes if outcome.grid], truth)
            cases = _with_failures_as_misses(outcomes)
            paired = {mask for _, mask in pairs}
            if spare := [mask.name for mask in masks if mask not in paired]:
                notes.append(f"Not scored, as {truth} has no such case: {listed(spare)}.")
            if any(map(is_own_output, true_files)):
                notes.append(f"{truth} holds nasoseg's own unreviewed masks, so these scores do not measure accuracy.")
    if csv and any(case.scores for case in cases):
        write_scores_csv(Path(csv), cases)
    return Evaluation(tuple(cases), tuple(notes))


def _predicted_values(paths: list[Path], values: tuple[int, ...], where: Path) -> tuple[int, ...]:
    """`label` is about the truth, and about the predictions too unless they are binary."""
    paths = [path for path in paths if not is_own_output(path)]
    if values and all(held <= BINARY_VALUES for held in values_held(paths).values()):
        return ()
    if not values:
        check_values(paths, values, where)
    return values


def _scored(
    truth: Truth | RefusedCase, file: MaskFile | None, labels: LabelChoice, values: tuple[int, ...]
) -> _Outcome:
    if isinstance(truth, RefusedCase):
        return _unscored(truth.name, truth.error, file)
    prediction, note = None, ""
    try:
        with reworded():
            try:
                prediction = _read_prediction(file, truth, values)
            except UserError as error:
                note = f"{shown(error.where)}: {error.problem}"
            images = replace(truth.images, reference=prediction.image) if prediction else truth.images
            label = find_label(truth.label, images, labels)
            grid = _covering(prediction.mask.grid if prediction else grid_of(images.reference), label.mask, truth.name)
            outline, origin = resample_mask(label.mask, grid), label_remarks(label, truth.label, truth.images)
    except UserError as error:
        return _unscored(truth.name, error, file)
    if not prediction:
        return _Outcome(
            CaseScores(truth.name, "no prediction", score_absent(outline), "", note, origin), grid, label.lacks
        )
    probability = prediction.probability and _padded(prediction.probability, grid)
    scores = score(_padded(prediction.mask, grid), outline, probability)
    if file and file.probability and not probability:
        note = f"{shown(file.probability)}: is damaged or not on the mask's grid, so the AUC is that of the mask."
    case = CaseScores(truth.name, "ok", scores, "probability" if probability else "mask", note, origin)
    return _Outcome(case, grid, label.lacks)


def _unscored(name: str, error: UserError, file: MaskFile | None) -> _Outcome:
    if isinstance(error, LeftOut):
        return _Outcome(CaseScores(name, "left out", None, note=str(error)))
    # What made segmenting fail, such as a damaged scan, mostly keeps the truth from being read too.
    has_failed = file and file.problem and not isinstance(error, NoLabel)
    return _Outcome(CaseScores(name, "no prediction" if has_failed else "no truth", None, note=str(error)))


def _with_failures_as_misses(outcomes: Sequence[_Outcome]) -> list[CaseScores]:
    """A failure whose truth cannot be read is a miss all the same, in the largest field of view of the others."""
    grids = [outcome.grid for outcome in outcomes if outcome.grid]
    miss = score_unseen(max(grids, key=lambda grid: np.linalg.norm(grid.extent_mm), default=None))
    cases = (outcome.case for outcome in outcomes)
    return [
        replace(case, scores=miss) if case.status == "no prediction" and not case.scores else case for case in cases
    ]


def _read_prediction(file: MaskFile | None, truth: Truth, values: tuple[int, ...]) -> _Prediction:
    if file is None:
        raise UserError(truth.name, "has no prediction; segment it, or take it out of the truth.")
    if file.problem:
        raise file.problem
    stored = read_tumour(file.path, () if is_own_output(file.path) else values)
    mask, image = find_image_under(stored, file.path, truth.images)
    if not overlaps(mask.grid, grid_of(image), np.eye(4)):
        raise UserError(file.path, f"does not overlap {where_is(image)}; check that both are of the same scan.")
    probability = None
    with suppress(UserError):
        if file.probability and read_header(file.probability).grid.coincides_with(stored.grid):
            voxels = read_nifti(file.probability).voxels
            probability = Volume(voxels if voxels.min() >= 0 else voxels.astype(np.float32) - voxels.min(), mask.grid)
    return _Prediction(mask, probability, image)


def _covering(grid: Grid, truth: Volume, where: str) -> Grid:
    """`grid`, grown to hold all of the truth: what a prediction's field of view cuts off still counts as missed."""
    if truth.grid.coincides_with(grid) or not truth.voxels.any():
        return grid
    indices = np.rint(grid.to_index(truth.grid.to_patient(np.argwhere(truth.voxels)))).astype(int)
    starts, stops = np.minimum(indices.min(axis=0), 0), np.maximum(indices.max(axis=0) + 1, grid.shape)
    slices, rows, columns = map(slice, starts.tolist(), stops.tolist())
    grown = grid.cropped((slices, rows, columns))
    check_grid(grown, where)
    return grown


def _padded(volume: Volume, grid: Grid) -> Volume:
    if volume.grid.shape == grid.shape:
        return volume
    before = np.rint(grid.to_index(volume.grid.affine[:3, 3])).astype(int)
    return Volume(np.pad(volume.voxels, np.column_stack([before, grid.shape - before - volume.grid.shape])), grid)
