"""The files in which a comparison is handed over."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nasoseg import DISCLAIMER
from nasoseg.atomic import check_not_input, claimed
from nasoseg.batch.own_files import check_own, write_own
from nasoseg.experiments import plots, sheets, tables
from nasoseg.experiments.comparison import SCOPES, Comparison
from nasoseg.experiments.tables import Table
from nasoseg.report.pages import render

REPORT_FILE = "report.html"

_MARKDOWN_FILE = "summary.md"
_CHECKSUMS_FILE = ".comparison.sha256"
_SHEETS = {"cases.csv": sheets.cases_sheet, "summary.csv": sheets.summary_sheet, "pairs.csv": sheets.pairs_sheet}
_PLOTS = {"box-plots.png": plots.box_plots, "roc.png": plots.roc_curves}
_FILES = (*_SHEETS, *_PLOTS, _MARKDOWN_FILE, REPORT_FILE)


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
    details = [tables.tests_against_first(comparison, scope) for scope in SCOPES if len(comparison.scored) > 1]
    details += [tables.every_metric(comparison, scope) for scope in SCOPES]
    contents = {name: make(comparison) for name, make in (_SHEETS | _PLOTS).items()}
    paragraphs = map(tables.markdown_text, (" ".join(conditions), *(f"Failed: {one}" for one in failures), DISCLAIMER))
    markdown = "\n".join([*(f"{text}\n" for text in paragraphs), *map(tables.as_markdown, (*main, *details))])
    page = render(
        "comparison.html",
        title=output.resolve().name,
        count=len(comparison.rows),
        conditions=conditions,
        failures=failures,
        main=main,
        details=details,
        pictures={name: b64encode(contents[name]).decode() for name in _PLOTS},
    )
    for name, text in {_MARKDOWN_FILE: markdown, REPORT_FILE: page}.items():
        contents[name] = text.encode(errors="backslashreplace")
    write_own(output / _CHECKSUMS_FILE, contents)
