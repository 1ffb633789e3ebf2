"""The files in which a comparison is handed over."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from itertools import product
from math import isnan
from pathlib import Path

from nasoseg import DISCLAIMER
from nasoseg.atomic import check_not_input, check_own, claimed, write_own
from nasoseg.evaluation.figures import FIGURES, estimated
from nasoseg.evaluation.metrics import METRICS
from nasoseg.evaluation.table import structure_cells, structure_columns
from nasoseg.experiments import plots, tables
from nasoseg.experiments.comparison import SCOPES, Comparison
from nasoseg.outputs.pages.html import render
from nasoseg.text import Table, csv_bytes

REPORT_FILE = "report.html"

_MARKDOWN_FILE = "summary.md"
_CHECKSUMS_FILE = ".comparison.sha256"
_FURTHER = ("dice", "aggregated_dice", "nodes_found", "nodes_invented")
_PLOTS = ("box-plots.png", "roc.png")
_MADE = ("cases.csv", "summary.csv", "pairs.csv", *_PLOTS)
_FILES = (*_MADE, _MARKDOWN_FILE, REPORT_FILE)


@contextmanager
def open_output(output: Path, inputs: Sequence[Path | None], *, overwrite: bool) -> Iterator[None]:
    """Keep other runs out, and refuse before the long work if its files could not be written."""
    check_not_input((output / name for name in _FILES), inputs)
    with claimed(output):
        if not overwrite:
            check_own(output / _CHECKSUMS_FILE, _FILES)
        yield


def write_report(output: Path, comparison: Comparison, *, leading: Sequence[Table] = ()) -> None:
    """Even if every row failed, so that no earlier run's figures pass for this one's."""
    conditions, failures = tables.conditions(comparison), [f"{row.name}: {row.problem}" for row in comparison.failed]
    main = [*leading, tables.ranking(comparison)]
    main += [tables.further_structure(comparison, name) for name in comparison.further_structures]
    details = [tables.tests_against_first(comparison, scope) for scope in SCOPES if len(comparison.scored) > 1]
    details += [table for scope in SCOPES for table in tables.every_metric(comparison, scope)]
    makers = (_cases_sheet, _summary_sheet, _pairs_sheet, plots.box_plots, plots.roc_curves)
    contents = {name: make(comparison) for name, make in zip(_MADE, makers, strict=True)}
    verdict, failed = tables.verdict(comparison), (f"Failed: {one}" for one in failures)
    paragraphs = map(tables.markdown_text, (verdict, " ".join(conditions), *failed, DISCLAIMER))
    markdown = "\n".join([*(f"{text}\n" for text in paragraphs), *map(tables.as_markdown, (*main, *details))])
    page = render(
        "comparison.html",
        title=output.resolve().name,
        count=len(comparison.rows),
        verdict=verdict,
        conditions=conditions,
        failures=failures,
        main=main,
        details=details,
        pictures={name: b64encode(contents[name]).decode() for name in _PLOTS},
    )
    for name, text in {_MARKDOWN_FILE: markdown, REPORT_FILE: page}.items():
        contents[name] = text.encode(errors="backslashreplace")
    write_own(output / _CHECKSUMS_FILE, contents)


def _cases_sheet(comparison: Comparison) -> bytes:
    lines: list[Sequence[str | float]] = []
    further = comparison.further_structures
    for row, scope in product(comparison.scored, SCOPES):
        folds = {case.number: number for number, fold in enumerate(row.folds, 1) for case in fold.cases}
        for case, one in sorted(row.measured(scope), key=lambda pair: pair[0].number):
            which = (row.name, scope, case.name, case.patient, folds[case.number])
            others = (case.others.get(name) if scope == "scan" else None for name in further)
            cells = (cell for other in others for cell in structure_cells(other))
            lines.append([*which, *astuple(one.scores), case.seconds, *cells])
    columns = (column for name in further for column in structure_columns(name))
    return _sheet(("method", "scope", "case", "patient", "fold", *METRICS, "seconds", *columns), lines)


def _summary_sheet(comparison: Comparison) -> bytes:
    lines = [
        (row.name, scope, metric, *astuple(row.summary[scope][metric]))
        for row, scope, metric in product(comparison.ranked, SCOPES, METRICS)
    ]
    for row, name in product(comparison.ranked, comparison.further_structures):
        found = zip(_FURTHER, estimated([FIGURES[key] for key in _FURTHER], row.scored_on(name)), strict=True)
        lines += [(row.name, "scan", f"{name}_{key}", *astuple(one)) for key, one in found if one.count]
    return _sheet(("method", "scope", "metric", "cases", "mean", "deviation", "median", "low", "high"), lines)


def _pairs_sheet(comparison: Comparison) -> bytes:
    lines = []
    for scope in SCOPES:
        for pair in comparison.pairs[scope]:
            found, size = pair.contrast, pair.contrast.difference
            tests = (found.mann_whitney_p, pair.mann_whitney_holm, found.wilcoxon_p, pair.wilcoxon_holm)
            lines.append((pair.first.name, pair.second.name, scope, size.count, size.mean, size.low, size.high, *tests))
    columns = ("first", "second", "scope", "patients", "dice_difference", "low", "high")
    return _sheet((*columns, "mann_whitney_p", "mann_whitney_holm", "wilcoxon_p", "wilcoxon_holm"), lines)


def _sheet(columns: Sequence[str], lines: Iterable[Sequence[str | float]]) -> bytes:
    def cell(value: str | float) -> str | float:
        return value if isinstance(value, str | int) else "" if isnan(value) else float(f"{value:.6g}")

    return csv_bytes([columns, *(map(cell, line) for line in lines)])
