"""summary.csv and index.html: every case of an output folder, those that need attention first."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from nasoseg.atomic import check_not_input
from nasoseg.batch.own_files import check_own, write_own
from nasoseg.case import SEQUENCES
from nasoseg.metrics.table import as_text
from nasoseg.pipeline.digests import last_part
from nasoseg.report.index import Row, index_page
from nasoseg.report.review import Note
from nasoseg.store.result import MASK_FILE, PREVIEW_FILE, Flag, Result, read_result

SUMMARY_FILE = "summary.csv"
INDEX_FILE = "index.html"

_CHECKSUMS_FILE = ".summary.sha256"
_COLUMNS = (
    *("case", "status", "volume_ml", "confidence", "flags", "reference", *SEQUENCES),
    *("seconds", "model", "run", "mask", "notes", "algorithm"),
)


def check_summary_replaceable(output: Path, inputs: Sequence[Path | None] = (), *, overwrite: bool = False) -> None:
    """Refuse if summary.csv or index.html is one of `inputs` or, without `overwrite`, not as a run left it."""
    check_not_input([output / SUMMARY_FILE, output / INDEX_FILE], inputs)
    if not overwrite:
        check_own(output / _CHECKSUMS_FILE, (SUMMARY_FILE, INDEX_FILE))


def write_summary(output: Path, results: Sequence[Result]) -> None:
    """List `results` and the cases that earlier runs left in `output`.

    A file that the user wrote or changed is kept, as summary-edited-1.csv and so on.
    """
    current = {result.case for result in results}
    listed = [*results, *_earlier_results(output, current)]
    shared = _shared_flags(listed)
    listed.sort(key=lambda result: _urgency(result, shared))
    rows = [_row(result, shared, is_earlier=result.case not in current) for result in listed]
    page = index_page(output.resolve().name, rows, [Note(flag.code, flag.message) for flag in shared])
    contents = {
        INDEX_FILE: page.encode(errors="backslashreplace"),
        # Excel takes a file without a byte-order mark to be in the system's old code page.
        SUMMARY_FILE: _table(listed, current).encode("utf-8-sig", "backslashreplace"),
    }
    write_own(output / _CHECKSUMS_FILE, contents)


def _earlier_results(output: Path, current: set[str]) -> list[Result]:
    """Each goes by its folder's name, which the user may have changed."""
    folders = [path for path in sorted(output.glob("[!.]*")) if path.name not in current]
    return [result.model_copy(update={"case": folder.name}) for folder in folders if (result := read_result(folder))]


def _shared_flags(results: Sequence[Result]) -> list[Flag]:
    """Those that every case carries, and that therefore cannot say which to check first."""
    done = [result for result in results if result.status != "failed"]
    return [flag for flag in done[0].flags if all(flag in other.flags for other in done)] if len(done) > 1 else []


def _urgency(result: Result, shared: Sequence[Flag]) -> tuple[bool, bool, bool, float, str]:
    is_unflagged = all(flag in shared for flag in result.flags)
    return result.status != "failed", result.status != "empty", is_unflagged, result.confidence or 0, result.case


def _seconds(result: Result) -> float | None:
    return round(sum(result.seconds.values()), 2) if result.seconds else None


def _current_file(result: Result, name: str) -> str | None:
    """What lies in the folder of a failed case is from before."""
    return f"{result.case}/{name}" if result.status != "failed" and name in result.sha256 else None


def _row(result: Result, shared: Sequence[Flag], *, is_earlier: bool) -> Row:
    return Row(
        case=result.case,
        status=result.status,
        error=result.error,
        volume_ml=result.volume_ml,
        confidence=result.confidence,
        series=[Note(f"{name}: {last_part(used.source)}", used.source) for name, used in result.series.items()],
        seconds=_seconds(result),
        flags=[Note(flag.code, flag.message) for flag in result.flags if flag not in shared],
        preview=_current_file(result, PREVIEW_FILE),
        is_earlier=is_earlier,
        is_semi_automatic=result.is_semi_automatic,
    )


def _table(results: Sequence[Result], current: set[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for result in results:
        cells = (
            *(result.case, result.status, result.volume_ml, result.confidence),
            " ".join(dict.fromkeys(flag.code for flag in result.flags)),
            result.reference,
            *(result.series[name].source if name in result.series else None for name in SEQUENCES),
            _seconds(result),
            result.model and result.model.name,
            "latest" if result.case in current else "earlier",
            _current_file(result, MASK_FILE),
            result.error or " ".join(flag.message for flag in result.flags),
            None if result.status == "failed" else "semi-automatic" if result.is_semi_automatic else "automatic",
        )
        writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()
