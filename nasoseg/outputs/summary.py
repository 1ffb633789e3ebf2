"""summary.csv and index.html: every case of an output folder, those that need attention first."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel

from nasoseg.atomic import check_not_input, check_own, claimed, write_own
from nasoseg.case import PRIMARY, SEQUENCES
from nasoseg.discovery.origin import digest, last_part
from nasoseg.outputs.pages.html import embedded, render
from nasoseg.outputs.pages.picture import AXIAL_SQUARE_PX, CLOSE_SQUARE_PX, WIDTH_PX
from nasoseg.outputs.pages.review import Note, volume_text
from nasoseg.outputs.pages.saved import Present, edit_note, follow_edits
from nasoseg.outputs.result import PREVIEW_FILE, VIEWER_FILE, Result, read_result
from nasoseg.text import csv_bytes

SUMMARY_FILE = "summary.csv"
PAGE_FILE = "index.html"

_CHECKSUMS_FILE = ".summary.sha256"
# In the order of urgency.
_STATES = {
    "failed": "Failed",
    "not-reached": "Not reached",
    "empty": "Nothing found",
    "flagged": "Flagged",
    "ok": "Outlined",
    "edited": "Edited",
}
# It says what drew the contour, and nothing of the case.
_DEMONSTRATION = "demonstration"
_NOT_REACHED = "The latest run has not reached this case; if it was stopped, run it again."
_COLUMNS = (
    *("case", "status", "volume_ml", "confidence", "flags", "reference", *SEQUENCES),
    *("seconds", "model", "run", "mask", "notes", "algorithm"),
    *("edited", "study_date", "study_uid", "previous_case", "days_since_previous"),
)
_MEASURES = ("volume_ml", "longest_axial_mm", "head_to_foot_mm", "change_ml", "change_percent")


class _Run(BaseModel, frozen=True):
    """What only the latest run knew, which index.html keeps. `stamps` tell whether a case has had a result since."""

    latest: list[str] = []
    errors: dict[str, str] = {}
    not_reached: list[str] = []
    stamps: dict[str, str] = {}


@dataclass(frozen=True)
class _Row:
    """`result` is a failed one with no error for a case that has none yet. `previous` is the patient's last study."""

    result: Result
    run: str
    present: Present = field(default_factory=Present)
    pages: Sequence[str] = ()
    is_reached: bool = True
    previous: "_Row | None" = None

    @property
    def case(self) -> str:
        return self.result.case

    @cached_property
    def volume_ml(self) -> float | None:
        return next((one.volume_ml for one in self.present.structures.values()), None)

    @property
    def confidence(self) -> float | None:
        return next((one.confidence for one in self.present.structures.values()), None)

    @cached_property
    def status(self) -> str:
        if self.result.status == "failed":
            return "failed" if self.is_reached else "not-reached"
        if self.volume_ml is None:
            return "failed"
        return ("ok" if self.volume_ml else "empty") if self.present.edited else self.result.status

    @cached_property
    def state(self) -> str:
        """It follows from this case alone."""
        if not self.is_reached:
            return "not-reached"
        if self.present.edited:
            return "edited"
        is_flagged = any(flag.code != _DEMONSTRATION for flag in self.result.flags)
        return "flagged" if self.status == "ok" and is_flagged else self.status

    @property
    def notes(self) -> list[str]:
        edit = edit_note(self.result, self.present.edited) if self.present.edited else None
        return list(filter(None, (_NOT_REACHED * (not self.is_reached), self.result.error, edit, self.present.problem)))

    @cached_property
    def day(self) -> date | None:
        with suppress(ValueError):
            return date.fromisoformat(self.result.study_date or "")
        return None

    @property
    def facts(self) -> list[str]:
        return [str(fact) for fact in (self.result.patient_id, self.day) if fact]

    @property
    def seconds(self) -> float | None:
        return round(sum(self.result.seconds.values()), 2) if self.result.seconds else None

    @property
    def series(self) -> list[Note]:
        return [Note(f"{name}: {last_part(one.source)}", one.source) for name, one in self.result.series.items()]

    @cached_property
    def picture(self) -> str | None:
        return self._url(PREVIEW_FILE)

    @property
    def link(self) -> str | None:
        return self._url(VIEWER_FILE) or self.picture

    def _url(self, page: str) -> str | None:
        return quote(os.fsencode(f"{self.case}/{page}")) if page in self.pages else None

    @property
    def sizes(self) -> Iterator[Note]:
        """Each structure's volume, and its change."""
        structures = self.present.structures
        for name, one in structures.items():
            size = volume_text(one.volume_ml) if one.volume_ml else "–"
            percent = self.change(name)[1]
            since = f"{percent:+.0f}% since {self.previous.day}" if self.previous and percent is not None else ""
            yield Note(f"{name} {size}" if len(structures) > 1 else size, since)

    def change(self, name: str) -> tuple[float | None, float | None]:
        """In ml and in per cent. That a model found nothing does not show that a tumour has gone."""
        pair = [row for row in (self.previous, self) if row and name in row.present.structures]
        if len(pair) < 2 or any(row.status == "empty" and not row.present.edited for row in pair):
            return None, None
        before, now = (row.present.structures[name].volume_ml for row in pair)
        return round(now - before, 3), round(100 * (now - before) / before, 1) if before else None


def check_summary_replaceable(output: Path, inputs: Sequence[Path | None] = (), *, overwrite: bool = False) -> None:
    """Refuse if summary.csv or index.html is one of `inputs` or, without `overwrite`, not as a run left it."""
    check_not_input([output / SUMMARY_FILE, output / PAGE_FILE], inputs)
    if not overwrite:
        check_own(output / _CHECKSUMS_FILE, (SUMMARY_FILE, PAGE_FILE))


def write_summary(output: Path, results: Sequence[Result], not_reached: Sequence[str] = ()) -> Counter[str]:
    """List `results`, the cases `not_reached` and those that earlier runs left, and count them by their state's name.

    The pages of an edited case are redrawn. A summary that the user changed is kept, as summary-edited-1.csv.
    """
    latest, waiting = {result.case: result for result in results}, set(not_reached)
    earlier = _results_in(output, but=set(latest))
    rows = [_row(output, result, "latest") for result in latest.values()]
    for name in sorted((earlier.keys() | waiting) - latest.keys()):
        if name in earlier and not (name in waiting and earlier[name].status == "failed"):
            rows.append(replace(_row(output, earlier[name], "earlier"), is_reached=name not in waiting))
        else:
            rows.append(_Row(Result(case=name, status="failed"), "latest", is_reached=False))
    rows = _with_previous(rows)
    rows.sort(key=lambda row: (list(_STATES).index(row.state), row.confidence or 0, row.case))
    errors = {name: result.error for name, result in latest.items() if result.error}
    stamps = {name: _stamp(earlier.get(name) or read_result(output / name)) for name in sorted({*errors, *waiting})}
    run = _Run(latest=sorted(latest), errors=errors, not_reached=sorted(waiting), stamps=stamps)
    contents = {PAGE_FILE: _page(output.resolve().name, rows, run), SUMMARY_FILE: csv_bytes(_table(rows))}
    write_own(output / _CHECKSUMS_FILE, contents)
    return Counter(_STATES[row.state] for row in rows)


def is_output_folder(folder: Path) -> bool:
    """Copying a folder often leaves its hidden files behind."""
    return any((folder / name).is_file() for name in (_CHECKSUMS_FILE, PAGE_FILE)) and any(
        map(read_result, folder.glob("[!.]*"))
    )


def refresh_summary(output: Path, *, overwrite: bool = False) -> Counter[str]:
    """As `write_summary`, with no run: what the latest one said still holds, unless a case has had a result since."""
    with claimed(output):
        check_summary_replaceable(output, overwrite=overwrite)
        run = _Run()
        with suppress(OSError, ValueError):
            run = _Run(**embedded((output / PAGE_FILE).read_text("utf-8"), "record") or {})
        saved = _results_in(output, but=set())
        stands = {name for name, stamp in run.stamps.items() if stamp == _stamp(saved.get(name))}
        waiting = stands.intersection(run.not_reached)
        current = saved.keys() - waiting
        results = {name: saved[name] for name in (*run.latest, *run.not_reached) if name in current}
        for name in stands.intersection(run.errors):
            if name not in results or not results[name].error:
                results[name] = Result(case=name, status="failed", error=run.errors[name])
        return write_summary(output, list(results.values()), sorted(waiting))


def _results_in(output: Path, but: set[str]) -> dict[str, Result]:
    """Each goes by its folder's name, which the user may have changed."""
    found = ((path.name, read_result(path)) for path in output.glob("[!.]*") if path.name not in but)
    return {name: result.model_copy(update={"case": name}) for name, result in found if result}


def _stamp(result: Result | None) -> str:
    return digest(result.error, result.origin.scans, result.origin.settings, result.seconds) if result else ""


def _row(output: Path, result: Result, run: str) -> _Row:
    """What lies in the folder of a failed case is from before."""
    if result.status == "failed":
        return _Row(result, run)
    present = follow_edits(folder := output / result.case, result)
    pages = [name for name in (PREVIEW_FILE, VIEWER_FILE) if name in result.sha256 and (folder / name).is_file()]
    return _Row(result, run, present, () if present.problem else pages)


def _with_previous(rows: Sequence[_Row]) -> list[_Row]:
    """Of several results of one day, an edited one counts, and then one that the user pointed out."""
    studies = defaultdict(list)
    for row in rows:
        if row.result.patient and row.day and row.present.structures:
            studies[row.result.patient].append(row)

    def previous(row: _Row) -> _Row | None:
        own = studies.get(row.result.patient or "", []) if row.present.structures else []
        before = [one for one in own if one.day and row.day and one.day < row.day]
        return max(before, key=_precedence, default=None)

    return [replace(row, previous=previous(row)) for row in rows]


def _precedence(row: _Row) -> tuple[date, bool, bool, str]:
    return row.day or date.min, bool(row.present.edited), row.result.is_semi_automatic, row.case


def _page(title: str, rows: Sequence[_Row], run: _Run) -> bytes:
    """The browser cuts the thumbnails out of each preview."""
    done = [row.result.flags for row in rows if row.present.structures]
    shared = [flag for flags in done[:1] for flag in flags if flag.code == _DEMONSTRATION]
    return render(
        "index.html",
        title=title,
        rows=rows,
        shared_flags=[flag for flag in shared if all(flag in flags for flags in done)],
        states=_STATES,
        counts=Counter(row.state for row in rows),
        preview_width_px=WIDTH_PX,
        squares_px=(AXIAL_SQUARE_PX, CLOSE_SQUARE_PX),
        record=run.model_dump(),
    ).encode(errors="backslashreplace")


def _table(rows: Sequence[_Row]) -> Iterator[Sequence[object]]:
    names = {name for row in rows for name in row.present.structures}
    structures = sorted(names or {PRIMARY}, key=lambda name: (name != PRIMARY, name))
    has_ids = any(row.result.patient_id for row in rows)
    yield (*_COLUMNS, *(f"{name}_{one}" for name in structures for one in _MEASURES), *["patient_id"] * has_ids)
    for row in rows:
        measures = (cell for name in structures for cell in _measures(row, name))
        yield (*_cells(row), *measures, *[row.result.patient_id] * has_ids)


def _cells(row: _Row) -> Sequence[object]:
    result, is_done, previous = row.result, bool(row.present.structures), row.previous
    return (
        *(row.case, row.status, row.volume_ml, row.confidence),
        " ".join(dict.fromkeys(flag.code for flag in result.flags)),
        result.reference,
        *(result.series[name].source if name in result.series else None for name in SEQUENCES),
        row.seconds,
        result.model and result.model.name,
        row.run,
        f"{row.case}/{row.present.mask}" if is_done else None,
        " ".join([*row.notes, *(flag.message for flag in result.flags)]),
        ("semi-automatic" if result.is_semi_automatic else "automatic") if is_done else None,
        " ".join(row.present.edited),
        *(row.day, result.study_uid, previous and previous.case),
        (row.day - previous.day).days if previous and previous.day and row.day else None,
    )


def _measures(row: _Row, name: str) -> Sequence[float | None]:
    if not (one := row.present.structures.get(name)):
        return [None] * len(_MEASURES)
    # A result with a volume and no lengths is from before those were measured.
    is_measured = one.longest_axial_mm or not one.volume_ml
    lengths_mm = (one.longest_axial_mm, one.head_to_foot_mm) if is_measured else (None, None)
    return one.volume_ml, *lengths_mm, *row.change(name)
