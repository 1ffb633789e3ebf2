"""summary.csv and index.html: every case of an output folder, those that need attention first."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from nasoseg.atomic import check_not_input, check_own, write_own
from nasoseg.case import SEQUENCES
from nasoseg.discovery.origin import last_part
from nasoseg.inference.segmentation import Flag
from nasoseg.outputs.pages.html import render
from nasoseg.outputs.pages.picture import AXIAL_SQUARE_PX, CLOSE_SQUARE_PX, WIDTH_PX
from nasoseg.outputs.pages.review import Note
from nasoseg.outputs.result import MASK_FILE, PREVIEW_FILE, Result, read_result
from nasoseg.text import csv_bytes

_STATES = {"failed": "Failed", "empty": "Nothing found", "flagged": "Flagged", "ok": "Outlined"}

SUMMARY_FILE = "summary.csv"
PAGE_FILE = "index.html"

_CHECKSUMS_FILE = ".summary.sha256"
_COLUMNS = (
    *("case", "status", "volume_ml", "confidence", "flags", "reference", *SEQUENCES),
    *("seconds", "model", "run", "mask", "notes", "algorithm"),
)


@dataclass(frozen=True)
class CaseRow:
    """`preview` is a path from the page's folder; `flags` leaves out those that every case shares."""

    case: str
    status: Literal["ok", "empty", "failed"]
    error: str | None
    volume_ml: float | None
    confidence: float | None
    series: Sequence[Note]
    seconds: float | None
    flags: Sequence[Note]
    preview: str | None
    is_earlier: bool
    is_semi_automatic: bool

    @property
    def state(self) -> str:
        return "flagged" if self.status == "ok" and self.flags else self.status

    @property
    def preview_url(self) -> str | None:
        return self.preview and quote(os.fsencode(self.preview))


def index_page(title: str, rows: Sequence[CaseRow], shared_flags: Sequence[Note]) -> str:
    """`rows` are shown in the order given. The browser cuts the thumbnails out of each preview."""
    return render(
        "index.html",
        title=title,
        rows=rows,
        shared_flags=shared_flags,
        states=_STATES,
        counts=Counter(row.state for row in rows),
        preview_width_px=WIDTH_PX,
        squares_px=(AXIAL_SQUARE_PX, CLOSE_SQUARE_PX),
    )


def check_summary_replaceable(output: Path, inputs: Sequence[Path | None] = (), *, overwrite: bool = False) -> None:
    """Refuse if summary.csv or index.html is one of `inputs` or, without `overwrite`, not as a run left it."""
    check_not_input([output / SUMMARY_FILE, output / PAGE_FILE], inputs)
    if not overwrite:
        check_own(output / _CHECKSUMS_FILE, (SUMMARY_FILE, PAGE_FILE))


def write_summary(output: Path, results: Sequence[Result], not_reached: Sequence[str] = ()) -> None:
    """List `results` and the cases that earlier runs left in `output`.

    A file that the user wrote or changed is kept, as summary-edited-1.csv and so on.
    """
    current = {result.case for result in results}
    results = [*results, *_earlier_results(output, current)]
    shared = _shared_flags(results)
    results.sort(key=lambda result: _urgency(result, shared))
    rows = [_row(result, shared, is_earlier=result.case not in current) for result in results]
    page = index_page(output.resolve().name, rows, [Note(flag.code, flag.message) for flag in shared])
    contents = {
        PAGE_FILE: page.encode(errors="backslashreplace"),
        SUMMARY_FILE: csv_bytes([_COLUMNS, *(_cells(result, result.case in current) for result in results)]),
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


def _row(result: Result, shared: Sequence[Flag], *, is_earlier: bool) -> CaseRow:
    return CaseRow(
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


def _cells(result: Result, is_latest: bool) -> Sequence[object]:
    return (
        *(result.case, result.status, result.volume_ml, result.confidence),
        " ".join(dict.fromkeys(flag.code for flag in result.flags)),
        result.reference,
        *(result.series[name].source if name in result.series else None for name in SEQUENCES),
        _seconds(result),
        result.model and result.model.name,
        "latest" if is_latest else "earlier",
        _current_file(result, MASK_FILE),
        result.error or " ".join(flag.message for flag in result.flags),
        None if result.status == "failed" else "semi-automatic" if result.is_semi_automatic else "automatic",
    )
