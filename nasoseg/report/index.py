"""The review page of a batch."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from nasoseg.report.pages import render
from nasoseg.report.preview import AXIAL_SQUARE_PX, CLOSE_SQUARE_PX, WIDTH_PX
from nasoseg.report.review import Note

_STATES = {"failed": "Failed", "empty": "Nothing found", "flagged": "Flagged", "ok": "Outlined"}


@dataclass(frozen=True)
class Row:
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


def index_page(title: str, rows: Sequence[Row], shared_flags: Sequence[Note]) -> str:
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
