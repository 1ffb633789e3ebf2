"""A region of interest, as it is read from or written to an RTSTRUCT or a SEG."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from nasoseg.formats.identity import NOBODY, Identity
from nasoseg.formats.nifti import Mark
from nasoseg.grid import Array

Colour = tuple[int, int, int]
ImageReference = tuple[str, int | None]  # a SOPInstanceUID and, in a multi-frame file, a frame number

MANUFACTURER = "nasoseg"
AUTO_SUFFIX = "^auto"
FLIP_LPS = (-1, -1, 1)


class Algorithm(StrEnum):
    AUTOMATIC = "AUTOMATIC"
    SEMIAUTOMATIC = "SEMIAUTOMATIC"
    MANUAL = "MANUAL"


@dataclass(frozen=True, eq=False)
class Roi:
    """A ROI as read. Each contour is n×3, in RAS+. `mark` is set on our own output that nobody has approved.

    With no contours, it says that the structure is not there.
    """

    path: Path
    name: str
    frame: str | None
    images: frozenset[ImageReference]
    series_uids: frozenset[str]
    contours: tuple[Array, ...]
    mark: Mark | None
    is_xor: bool = False  # where contours cross, their overlap is outside
    step_mm: float | None = None  # between its planes, if the file says
    fault: str = ""  # why it cannot be filled
    identity: Identity = NOBODY

    @property
    def is_unreviewed(self) -> bool:
        return self.mark is not None


@dataclass(frozen=True, eq=False)
class PlacedRoi:
    """A ROI to write. `planes` holds its voxels on each plane of a stack that it touches, by the plane's index."""

    name: str
    colour: Colour
    planes: Mapping[int, Array]


def mark_of(name: str, recorded: str | None) -> Mark | None:
    """`recorded` is the ROI's algorithm text, if we wrote the file. Other programs drop that, but keep the name."""
    named = Mark.AUTOMATIC if name.casefold().endswith(AUTO_SUFFIX) else None
    return next((mark for mark in Mark if mark == recorded), named)
