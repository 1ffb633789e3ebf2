"""A cohort's scores as rows, for the terminal and for a CSV file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from math import isnan, nan
from pathlib import Path
from statistics import fmean
from typing import Literal

from nasoseg.atomic import begins_with, check_target, whole_file
from nasoseg.evaluation.figures import FIGURES, Scored, aggregated_dice
from nasoseg.evaluation.metrics import METRICS, Scores, StructureScores, statistics_of, summarise
from nasoseg.inference.segmentation import ModelUsed
from nasoseg.text import counted, csv_bytes

# Two tables, so that each fits 80 columns: a heading, the metric and its decimals.
OVERLAP_COLUMNS = {
    "Dice": ("dice", 3),
    "IoU": ("iou", 3),
    "VOE": ("voe", 3),
    "RVD": ("rvd", 3),
    "Sens": ("sensitivity", 3),
    "Spec": ("specificity", 4),
    "PPV": ("ppv", 3),
}
BORDER_COLUMNS = {
    "MPA": ("mean_pixel_accuracy", 3),
    "AUC": ("auc", 3),
    "HD": ("hausdorff_mm", 1),
    "HD95": ("hd95_mm", 1),
    "MSD": ("mean_surface_distance_mm", 2),
    "SDice": ("surface_dice_2mm", 3),
    "APL": ("added_path_length_mm", 0),
}
_EDITS = ("unedited", "surface_dice", "added_path_mm", "deleted_path_mm")  # of `Corrections`


@dataclass(frozen=True)
class CaseScores:
    """A case with no prediction scores as a miss. One with no usable truth has no scores, and is not in the summary."""

    name: str
    status: Literal["ok", "no prediction", "no truth", "left out", "summary"]
    scores: Scores | None
    auc_of: Literal["probability", "mask", ""] = ""
    note: str = ""
    label: str = ""  # what the truth was read from
    structures: Mapping[str, Scored] = field(default_factory=dict)  # those that the truth has, the primary first
    patient: str = ""  # an opaque key
    model: ModelUsed | None = None
    was_trained_on: bool | None = None
    is_semi_automatic: bool = False


def structures_of(cases: Sequence[CaseScores]) -> list[str]:
    return list(dict.fromkeys(name for case in cases for name in case.structures))


def summary_rows(cases: Sequence[CaseScores]) -> list[CaseScores]:
    summary = summarise([case.scores for case in cases if case.scores])
    statistics = {"mean": summary.mean, "median": summary.median, "deviation": summary.deviation}
    return [CaseScores(name, "summary", scores) for name, scores in statistics.items()]


def text_rows(cases: Sequence[CaseScores], columns: Mapping[str, tuple[str, int]]) -> list[list[str]]:
    """The cases that have scores, a miss for want of a prediction starred; then the summary, if there are several."""

    def row(case: CaseScores) -> list[str]:
        values = ((getattr(case.scores, metric), decimals) for metric, decimals in columns.values())
        name = case.name + " *" * (case.status == "no prediction")
        return [name, *("-" if isnan(value) else f"{value:.{decimals}f}" for value, decimals in values)]

    rows = [row(case) for case in cases if case.scores]
    return [*rows, [], *map(row, summary_rows(cases))] if len(rows) > 1 else rows


def footnotes(cases: Sequence[CaseScores]) -> Iterator[str]:
    """What a reader must know before quoting the summary."""
    statuses, auc_of = Counter(case.status for case in cases), Counter(case.auc_of for case in cases)
    yield "HD, HD95, MSD and APL are in mm; SDice is the surface Dice at 2 mm."
    by_probability = counted(auc_of["probability"], "case")
    yield f"AUC: of the probability in {by_probability}, of the binary mask in {auc_of['mask']}."
    if missed := statuses["no prediction"]:
        yield f"* No usable prediction in {counted(missed, 'case')}; each counts as a complete miss."
    if unscored := statuses["no truth"] + statuses["left out"]:
        yield f"No usable truth in {counted(unscored, 'case')}, which the figures leave out."
    scores = [case.scores for case in cases if case.scores]
    with_tumour = [one.dice for one in scores if one.truth_ml]
    if 0 < len(with_tumour) < len(scores):
        yield f"Mean Dice in the {counted(len(with_tumour), 'case')} with a true tumour: {fmean(with_tumour):.3f}."


def structure_columns(name: str) -> list[str]:
    return [f"{name}_{metric}" for metric in (*METRICS, "nodes_found", "nodes_missed", "nodes_invented")]


def structure_cells(found: StructureScores | Scored | None) -> list[float]:
    return (
        [*astuple(found.scores), *astuple(found.nodes)] if found and found.nodes else [nan] * len(structure_columns(""))
    )


def check_scores_csv(path: Path, inputs: Sequence[Path | None], *, overwrite: bool) -> None:
    check_target(path, begins_with("case,status,dice,iou,".encode("utf-8-sig")), overwrite=overwrite, inputs=inputs)


def write_scores_csv(path: Path, cases: Sequence[CaseScores]) -> None:
    """A row for each case and for each statistic. An undefined value is an empty cell."""

    def cells(values: Iterable[float]) -> Iterator[float | str]:
        return ("" if isnan(value) else round(value, 6) for value in values)

    def row(case: CaseScores, appended: Iterable[float]) -> list[object]:
        values = astuple(case.scores) if case.scores else [nan] * len(METRICS)
        return [case.name, case.status, *cells(values), case.auc_of, case.note, case.label, *cells(appended)]

    columns = _appended_columns(cases)
    rows = map(row, (*cases, *summary_rows(cases)), zip(*columns.values(), strict=True))
    with whole_file(path) as staged:
        staged.write_bytes(csv_bytes([["case", "status", *METRICS, "auc_of", "note", "label", *columns], *rows]))


def _appended_columns(cases: Sequence[CaseScores]) -> dict[str, list[float]]:
    """The corrections and the further structures: a value for each case, then the mean, median and deviation."""
    columns: dict[str, list[float]] = {}
    for place, name in enumerate(structures_of(cases)):
        found, prefix = [case.structures.get(name) for case in cases], f"{name}_" * bool(place)
        edits = (astuple(one.corrections) if one and one.corrections else [nan] * len(_EDITS) for one in found)
        by_case = dict(zip(structure_columns(name), zip(*map(structure_cells, found), strict=True), strict=True))
        by_case = by_case if place else {}
        by_case |= zip((prefix + column for column in _EDITS), zip(*edits, strict=True), strict=True)
        by_case[f"{prefix}unedited"] = tuple(FIGURES["unedited"].value(one) if one else nan for one in found)
        columns |= {column: [*values, *statistics_of(values)] for column, values in by_case.items()}
        pooled = aggregated_dice(list(filter(None, found)))
        columns[f"{prefix}aggregated_dice"] = [*[nan] * len(cases), pooled, nan, nan]
    return columns
