"""Accuracy and speed of `complete`: python -m benchmarks.complete_accuracy COHORT [--advice].

COHORT holds NIfTI cases with a label. Each label's top, largest and bottom slices are given, or the largest with
the numbers of the ends, and the rest are scored.
"""

import re
import time
from pathlib import Path

import numpy as np
import typer

from nasoseg.datasets.label_files import read_tumour
from nasoseg.discovery.cases import load_case, open_cases
from nasoseg.discovery.sources import CaseSource
from nasoseg.geometry.masks import depth_between_slices, dice
from nasoseg.geometry.orientation import reorient
from nasoseg.grid import Array, Volume
from nasoseg.inference.complete import OPEN_END, complete_case
from nasoseg.inference.drawing import Drawing
from nasoseg.inference.outline import Stopwatch


def only_slices(truth: Volume, slices: list[int]) -> Volume:
    return Volume(truth.voxels & np.isin(np.arange(len(truth.voxels)), slices)[:, None, None], truth.grid)


def completed(source: CaseSource, truth: Volume, slices: list[int]) -> tuple[Array, int, bool]:
    """The mask, the slice that is advised next, and whether the tumour is said to go on."""
    first, last = (np.flatnonzero(reorient(truth).voxels.any((1, 2)))[[0, -1]] + 1).tolist()
    finding = complete_case(load_case(source), Stopwatch(), Drawing(only_slices(truth, slices), 0, first, last))
    advised = int(re.findall(r"k = (\d+)", finding.flags[0].message)[0])
    return finding.outline.mask.voxels, advised, any(flag.code == OPEN_END for flag in finding.flags)


def measure(source: CaseSource, advice: bool) -> dict[str, float]:
    truth = read_tumour(source.folder / "label.nii.gz", ())
    areas = truth.voxels.sum((1, 2))
    first, last = np.flatnonzero(areas)[[0, -1]].tolist()
    given = sorted({first, int(areas.argmax()), last})
    if not (undrawn := [index for index in range(first, last) if index not in given]):
        return {}
    started, cpu_started = time.perf_counter(), time.process_time()
    mask, advised, is_open = completed(source, truth, given)
    seconds = {"seconds": time.perf_counter() - started, "CPU seconds": time.process_time() - cpu_started}
    masks = {"complete": mask, "shape alone": depth_between_slices(only_slices(truth, given), rounded=False) > 0}
    if advice:
        fourths = {"+ advised": advised, "+ at random": int(np.random.default_rng(first).choice(undrawn))}
        for name, fourth in fourths.items():
            masks[name] = completed(source, truth, [*given, fourth])[0] if len(undrawn) > 1 else truth.voxels
    scores = {name: dice(mask[undrawn], truth.voxels[undrawn]) for name, mask in masks.items()}
    largest = int(areas.argmax())
    scores["one slice"] = dice(
        *(np.delete(one, largest, 0) for one in (completed(source, truth, [largest])[0], truth.voxels))
    )
    return scores | {"false alarms": is_open} | seconds


def main(cohort: Path, advice: bool = False) -> None:
    """With --advice, a fourth slice is drawn too: the advised one, or one at random. The same slices are scored."""
    with open_cases([cohort]) as sources:
        rows = [row for source in sources if isinstance(source, CaseSource) and (row := measure(source, advice))]
    print(f"{len(rows)} of {len(sources)} cases; Dice on the undrawn slices, and time without start-up and writing")
    for name in rows[0]:
        values = [row[name] for row in rows]
        spread = f"{min(values):.3f} to {max(values):.3f}"
        print(f"{name:12} mean {np.mean(values):.3f}  median {np.median(values):.3f}  range {spread}")
    print("Targets: Dice of 0.89 or more from three slices, and 0.82 from one, in under 10 s a case")


if __name__ == "__main__":
    typer.run(main)
