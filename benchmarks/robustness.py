"""Dice when the same patients are scanned otherwise.

    python -m benchmarks.robustness CASES MODEL

CASES holds NIfTI case folders with labels. Each change is written as new files, which go through `segment`, and the
mask is scored against the label carried to the same grid.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import numpy as np
from numpy.random import Generator

from benchmarks.accuracy import truth_of
from benchmarks.commands import run
from nasoseg.case import SEQUENCES
from nasoseg.geometry.boxes import bounding_box, box_limits, enclosing
from nasoseg.geometry.masks import dice
from nasoseg.geometry.resample import moved, resample, resample_mask, respaced
from nasoseg.grid import Grid, Volume
from nasoseg.io.nifti import read_nifti, write_nifti
from nasoseg.outputs.result import MASK_FILE

LARGEST_DROP = 0.03
Scans = dict[str, Volume]
Change = Callable[[Scans, Volume, Generator], Scans]


def _on_grid(scans: Scans, grid: Grid) -> Scans:
    return {name: Volume(resample(scan, grid, "cubic").voxels.clip(0), grid) for name, scan in scans.items()}


def spaced(scans: Scans, truth: Volume, rng: Generator, *, slice_mm: float = 0, pixel_mm: float = 0) -> Scans:
    wanted = np.array([slice_mm, pixel_mm, pixel_mm])
    return _on_grid(scans, respaced(truth.grid, np.where(wanted, wanted, truth.grid.spacing_mm)))


def field_of_view(scans: Scans, truth: Volume, rng: Generator, *, share: float) -> Scans:
    """Off centre, and never without a part of the tumour."""
    shape, tumour = np.array(truth.grid.shape), bounding_box(truth.voxels)
    assert tumour
    size, middle = (shape * share).round().astype(int), np.mean(box_limits(tumour), 0)
    starts = ((middle + shape / 2 - size) / 2).astype(int) + rng.integers(-2, 3, 3)
    slices, rows, columns = map(slice, starts, starts + size)
    return _on_grid(scans, truth.grid.cropped(enclosing((slices, rows, columns), tumour)))


def biased(scans: Scans, truth: Volume, rng: Generator) -> Scans:
    """A gain that changes by 30% over 10 cm, in another direction for each sequence."""
    places_mm = truth.grid.to_patient(np.moveaxis(np.indices(truth.grid.shape), 0, -1)) - truth.grid.centre_mm
    return {
        name: Volume(scan.voxels * 1.3 ** (places_mm @ _direction(rng) / 100), scan.grid)
        for name, scan in scans.items()
    }


def noisy(scans: Scans, truth: Volume, rng: Generator) -> Scans:
    """Rician, at a tenth of the mean signal, in the air too."""

    def change(scan: Volume) -> Volume:
        real, imaginary = rng.normal(0, scan.voxels[scan.voxels > 0].mean() / 10, (2, *scan.grid.shape))
        return Volume(np.hypot(scan.voxels + real, imaginary), scan.grid)

    return {name: change(scan) for name, scan in scans.items()}


def shifted(scans: Scans, truth: Volume, rng: Generator) -> Scans:
    """The patient moves by 3 mm before each sequence but the reference, and the headers do not know."""

    def change(scan: Volume) -> Volume:
        transform = np.eye(4)
        transform[:3, 3] = 3 * _direction(rng)
        return Volume(resample(moved(scan, transform, None), scan.grid, "cubic").voxels.clip(0), scan.grid)

    return {name: scan if name == "T1CE" else change(scan) for name, scan in scans.items()}


def _direction(rng: Generator) -> np.ndarray:
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


CHANGES: dict[str, Change] = {
    "None": lambda scans, truth, rng: scans,
    "Slices of 3 mm": partial(spaced, slice_mm=3),
    "Slices of 7 mm": partial(spaced, slice_mm=7),
    "Pixels of 0.5 mm": partial(spaced, pixel_mm=0.5),
    "Pixels of 1.5 mm": partial(spaced, pixel_mm=1.5),
    "Field of view 60% each way": partial(field_of_view, share=0.6),
    "Field of view 130% each way": partial(field_of_view, share=1.3),
    "Bias field of 30% in 10 cm": biased,
    "Noise of 10%": noisy,
    "T1 and T2 shifted by 3 mm": shifted,
}


def dice_after(change: Change, cases: list[Path], model: str) -> list[float]:
    with TemporaryDirectory() as temporary:
        changed, output = Path(temporary, "cases"), Path(temporary, "out")
        for number, case in enumerate(cases):
            scans: Scans = {name: read_nifti(case / f"{name}.nii.gz") for name in SEQUENCES}
            (changed / case.name).mkdir(parents=True)
            for name, scan in change(scans, truth_of(case), np.random.default_rng(number)).items():
                write_nifti(changed / case.name / f"{name}.nii", Volume(scan.voxels.astype(np.float32), scan.grid))
        run("segment", changed, "-o", output, "--model", model)
        masks = [read_nifti(output / case.name / MASK_FILE) for case in cases]
    truths = (resample_mask(truth_of(case), mask.grid) for case, mask in zip(cases, masks, strict=True))
    return [dice(mask.voxels > 0, truth.voxels) for mask, truth in zip(masks, truths, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("model")
    arguments = parser.parse_args()
    print(f"Target: no drop above {LARGEST_DROP}\n\n| Change | Mean Dice | Difference | Median |\n|---|---|---|---|")
    means = []
    for name, change in CHANGES.items():
        scores = dice_after(change, sorted(arguments.cases.iterdir()), arguments.model)
        means.append(mean(scores))
        print(f"| {name} | {means[-1]:.3f} | {means[-1] - means[0]:+.3f} | {median(scores):.3f} |", flush=True)


if __name__ == "__main__":
    main()
