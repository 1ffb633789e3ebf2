"""One patient's scans, in memory."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from nasoseg.errors import Place
from nasoseg.grid import Array, Grid, Volume

if TYPE_CHECKING:
    from nasoseg.discovery.sources import CaseSource


SequenceName = Literal["T1", "T2", "T1CE"]
SEQUENCES: tuple[SequenceName, ...] = ("T1", "T2", "T1CE")
REFERENCE_ORDER: tuple[SequenceName, ...] = ("T1CE", "T2", "T1")
TISSUE_LEVEL = 0.25

PRIMARY, NODES = "GTVp", "GTVn"


@dataclass(frozen=True)
class Scan:
    """`where` names the file or series for messages and results, and never holds a patient's name from a header.

    `short_name` names it after `t1` and its like. It `is_settled` if the user has said which sequence it is.
    """

    volume: Volume
    where: str
    is_phantom: bool = False
    short_name: str = ""
    is_settled: bool = False
    blank_slices: tuple[int, ...] = ()  # within the volume, from 0

    @property
    def fingerprint(self) -> str:
        """A digest that outlasts a change of format or axis order, and says nothing of the patient."""
        voxels = self.volume.voxels
        return hashlib.sha256(f"{voxels.size} {voxels.sum(dtype=float):.9g}".encode()).hexdigest()[:12]


class ScanOptions(TypedDict, total=False):
    """Which series to read. A sequence is named by a file, a folder or a series number, or left out by "none"."""

    t1: Place | int | None
    t2: Place | int | None
    t1ce: Place | int | None
    reference: str | None
    rules: Place | None


class CohortKeywords(ScanOptions, total=False):
    """Also which part of each label is the tumour, and whether to go on without the cases that cannot be used."""

    label: int | Sequence[int] | None
    roi: str | Sequence[str] | None
    structure: str | Sequence[str] | None
    accepted: bool
    skip_bad: bool


@dataclass(frozen=True)
class Origin:
    """Digests of where the input lies, of what it holds, and of the model and options. Empty if not known."""

    places: tuple[str, ...] = ()
    scans: str = ""
    settings: str = ""


@dataclass(frozen=True)
class Case:
    """One patient's scans. `source` says which files they came from and whose they are; arrays have none."""

    name: str
    scans: Mapping[SequenceName, Scan]
    reference: SequenceName
    spare_t1s: tuple[Scan, ...] = ()  # not used, but they may show which T1 has contrast
    source: "CaseSource | None" = field(default=None, repr=False)
    origin: Origin = field(default=Origin(), repr=False)

    @staticmethod
    def from_arrays(
        *, affine: Array | None = None, name: str = "case", reference: str | None = None, **scans: Any
    ) -> "Case":
        """`t1`, `t2` and `t1ce` are nibabel or SimpleITK images, or arrays (i, j, k) that `affine` places in RAS+."""
        from nasoseg.discovery.cases import case_from_arrays

        return case_from_arrays(scans, affine, name, reference)

    @property
    def image(self) -> Volume:
        """The reference scan, on whose grid all results lie."""
        return self.scans[self.reference].volume

    @property
    def fingerprints(self) -> tuple[str, ...]:
        return tuple(scan.fingerprint for scan in self.scans.values())

    @property
    def is_phantom(self) -> bool:
        return all(scan.is_phantom for scan in self.scans.values())


@dataclass(frozen=True, eq=False)
class WorkingImage:
    """A case as the networks see it: aligned, RAS+, in [0, 1] with typical tissue at TISSUE_LEVEL.

    `voxels` is (slice, sequence, row, column) in the order of SEQUENCES; a sequence not in `sequences` is zero.
    Where a sequence does not reach, it is TISSUE_LEVEL, which the networks cannot tell from its absence.
    """

    voxels: Array
    grid: Grid
    sequences: tuple[SequenceName, ...]

    @property
    def present(self) -> tuple[bool, ...]:
        return tuple(name in self.sequences for name in SEQUENCES)

    def only(self, subset: Collection[SequenceName]) -> "WorkingImage":
        """As if the patient had been scanned with only those sequences."""
        voxels = self.voxels.copy()
        voxels[:, [name not in subset for name in SEQUENCES]] = 0
        return replace(self, voxels=voxels, sequences=tuple(name for name in self.sequences if name in subset))


Colour = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Structure:
    """One named contour on the reference scan's grid. `confidence` is its mean probability, or None if it is empty."""

    name: str
    volume: Volume = field(repr=False)
    volume_ml: float
    confidence: float | None

    @property
    def mask(self) -> Array:
        """Indexed (i, j, k), as nibabel reads mask.nii.gz. SimpleITK's arrays are its transpose."""
        return self.volume.voxels.T

    @property
    def affine(self) -> Array:
        """From `mask`'s indices to RAS+ millimetres."""
        return self.volume.grid.affine[:, [2, 1, 0, 3]]
