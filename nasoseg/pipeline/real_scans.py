"""Keeping the demonstration model from real scans, before torch or any pixel is loaded."""

from pathlib import Path

from nasoseg.errors import UserError
from nasoseg.formats.nifti import Mark, read_header
from nasoseg.formats.sources import CaseSource


def real_scan_refusal(where: str) -> UserError:
    return UserError(
        where,
        "is a real scan, and no model of yours is named; say roughly where the tumour is with --hint "
        "(nasoseg preview lets you drag the box), or make a model with nasoseg train and name it with --model.",
    )


def is_plainly_real(source: CaseSource) -> bool:
    """From headers alone. A file that cannot be read is left for the reader to explain."""
    try:
        marks = [
            read_header(one).mark if isinstance(one, Path) else one.acquisition.manufacturer
            for one in source.sequences.values()
        ]
    except UserError:
        return False
    return any(mark != Mark.PHANTOM for mark in marks)
