"""One patient's scans, in memory."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from nasoseg.grid import Array, Grid, Volume

SequenceName = Literal["T1", "T2", "T1CE"]
SEQUENCES: tuple[SequenceName, ...] = ("T1", "T2", "T1CE")
REFERENCE_ORDER: tuple[SequenceName, ...] = ("T1CE", "T2", "T1")
TISSUE_LEVEL = 0.25


@dataclass(frozen=True)
class Scan:
    """`where` names the file or series for messages and results, and never holds a patient's name from a header.

    `label` names it after --t1 and its like. It `is_settled` if the user has said which sequence it is.
    """

    volume: Volume
    where: str
    is_phantom: bool = False
    label: str = ""
    is_settled: bool = False
    blank_slices: tuple[int, ...] = ()  # within the volume, from 0


@dataclass(frozen=True)
class Case:
    name: str
    scans: Mapping[SequenceName, Scan]
    reference: SequenceName
    spare_t1s: tuple[Scan, ...] = ()  # not used, but they may show which T1 has contrast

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
