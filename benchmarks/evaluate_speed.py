"""How the time and memory of `evaluate --report` grow with a cohort of generated masks, each a tumour and two nodes."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import nasoseg
from nasoseg.grid import Grid, Volume
from nasoseg.io.nifti import write_nifti

GRID = Grid((36, 512, 512), np.array([[0, 0, 0.45, 0], [0, 0.45, 0, 0], [4, 0, 0, 0], [0, 0, 0, 1]]))
TARGET_S_A_CASE, TARGET_MB = 1.0, 1000


def label_map(random: np.random.Generator) -> Volume:
    voxels, axes = np.zeros(GRID.shape, np.uint8), np.ogrid[tuple(map(slice, GRID.shape))]
    for value, centre, radius_mm in ((1, (24, 250, 256), 18), (2, (10, 280, 150), 9), (2, (12, 280, 360), 6)):
        middle = centre + random.normal(0, 1.5, 3) / GRID.spacing_mm
        squares = [((axis - at) * step) ** 2 for axis, at, step in zip(axes, middle, GRID.spacing_mm, strict=True)]
        voxels[sum(squares) < (radius_mm * random.uniform(0.9, 1.1)) ** 2] = value
    return Volume(voxels, GRID)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=40)
    cases, random = parser.parse_args().cases, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        predicted, truth = Path(temporary, "predicted"), Path(temporary, "truth")
        for folder in (predicted, truth):
            folder.mkdir()
            for number in range(cases):
                write_nifti(folder / f"case{number}.nii.gz", label_map(random))
        began, report = time.perf_counter(), Path(temporary, "report.html")
        nasoseg.evaluate(predicted, truth, structure=["GTVp=1", "GTVn=2"], report=report)
        seconds, peak_mb = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{cases} cases of 512×512×36: {seconds / cases:.2f} s a case (target {TARGET_S_A_CASE} from 40 cases)")
        print(f"Peak memory {peak_mb:.0f} MB (target {TARGET_MB}); the report has {report.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
