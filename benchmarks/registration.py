"""Accuracy and speed of rigid registration: python -m benchmarks.registration COHORT [--cases N].

COHORT holds NIfTI cases (T1, T2, T1CE) whose sequences are already registered to each other.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import typer
from numpy.random import Generator

from nasoseg.case import SEQUENCES
from nasoseg.geometry.orientation import distance_mm, rigid
from nasoseg.geometry.registration import align_sequence
from nasoseg.geometry.resample import moved, resample
from nasoseg.grid import Array, Grid, Volume
from nasoseg.io.nifti import read_nifti

CLINICAL_SHAPE, CLINICAL_SPACING_MM = (36, 512, 512), (5, 0.43, 0.43)


@dataclass(frozen=True)
class Trial:
    """`error_mm` is the root mean square over the head."""

    size: str
    is_moved: bool
    is_identity: bool
    error_mm: float
    seconds: float
    cpu_seconds: float


def clinical_grid(source: Grid) -> Grid:
    affine = source.affine.copy()
    affine[:3, :3] *= CLINICAL_SPACING_MM / source.spacing_mm
    affine[:3, 3] = source.to_patient((-2, 10, 10))
    return Grid(CLINICAL_SHAPE, affine)


def rescanned(volume: Volume, motion: Array, grid: Grid, rng: Generator) -> Volume:
    """The head after `motion`, in the slices of `grid`, over a fresh noise floor."""
    voxels = resample(moved(volume, motion, None), grid).voxels * 8
    return Volume((voxels + 6 * np.sqrt(2 * rng.standard_exponential(grid.shape, np.float32))).astype(np.int16), grid)


def random_motion(centre_mm: Array, rng: Generator) -> Array:
    """Half are the full 8 mm and 5°; the rest are any smaller share of that."""
    shift, turn = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    share = min(1, rng.uniform(0, 2))
    return rigid(8 * share * shift, np.radians(5) * share * turn, centre_mm)


def trials(case: Path, rng: Generator) -> Iterator[Trial]:
    scans = {name: read_nifti(case / f"{name}.nii.gz") for name in SEQUENCES}
    source = scans["T1"]
    head_mm = source.grid.to_patient(np.argwhere(source.voxels > source.voxels.mean())[::50])
    clinical = clinical_grid(source.grid)
    enlarged = {name: rescanned(volume, np.eye(4), clinical, rng) for name, volume in scans.items()}
    for size, still in (("as stored", scans), ("clinical", enlarged)):
        for name, reference in combinations(SEQUENCES, 2):
            motion = random_motion(head_mm.mean(axis=0), rng)
            after = rescanned(scans[name], motion, still[name].grid, rng)
            for moving, truth in ((still[name], np.eye(4)), (after, np.linalg.inv(motion))):
                start, cpu_start = time.perf_counter(), time.process_time()
                transform = align_sequence(moving, still[reference]).transform
                seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
                error_mm = distance_mm(transform, truth, head_mm)
                yield Trial(size, moving is after, np.array_equal(transform, np.eye(4)), error_mm, seconds, cpu_seconds)


def report(group: list[Trial]) -> str:
    def spread(values: list[float]) -> str:
        return f"median {np.median(values):.3f}, worst {max(values):.3f}"

    errors_mm, is_moved = [trial.error_mm for trial in group], group[0].is_moved
    if is_moved:
        outcome = f"{sum(error < 1 for error in errors_mm)} within 1 mm (target: all); mm: {spread(errors_mm)}"
    else:
        outcome = f"{sum(trial.is_identity for trial in group)} exactly the identity (target: all)"
    return (
        f"{group[0].size}, {'moved' if is_moved else 'still'}, {len(group)} pairs: {outcome}\n"
        f"    seconds (target {'about 1' if is_moved else 'under 0.1'}): {spread([trial.seconds for trial in group])}; "
        f"CPU seconds: {spread([trial.cpu_seconds for trial in group])}"
    )


def main(cohort: Path, cases: int | None = None) -> None:
    rng = np.random.default_rng(0)
    folders = sorted(file.parent for file in cohort.glob("*/T1.nii.gz"))[:cases]
    if not folders:
        raise typer.BadParameter(f"no folder in {cohort} holds a T1.nii.gz.")
    results = [trial for folder in folders for trial in trials(folder, rng)]
    for key in sorted({(trial.size, trial.is_moved) for trial in results}):
        print(report([trial for trial in results if (trial.size, trial.is_moved) == key]))


if __name__ == "__main__":
    typer.run(main)
