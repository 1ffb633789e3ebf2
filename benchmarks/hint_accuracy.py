"""Accuracy of `segment --hint`: python -m benchmarks.hint_accuracy COHORT [--model MODEL] [--repeats N].

COHORT holds NIfTI cases with a label. Each side of a label's box is moved at random in plane, and that is the hint.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import typer
from numpy.random import Generator

from benchmarks.commands import markdown_table
from nasoseg.datasets.label_files import read_tumour
from nasoseg.discovery.cases import load_case, open_cases
from nasoseg.discovery.sources import CaseSource
from nasoseg.geometry.boxes import bounding_box, box_between, box_limits
from nasoseg.geometry.masks import dice
from nasoseg.grid import Array, Box, Shape, Volume
from nasoseg.inference.hints import Hints
from nasoseg.inference.model import load_model
from nasoseg.inference.outline import Stopwatch
from nasoseg.inference.segment import SegmentOptions, find_tumour

TARGETS = "real NPC slices 0.86 at a tenth and 0.78 at a quarter; glioma/test 0.80 at a tenth"


def rough_box(truth: Volume, share: float, rng: Generator) -> Box:
    tight = bounding_box(truth.voxels)
    assert tight
    starts, stops = box_limits(tight)
    moves = np.rint(rng.uniform(-share, share, (2, 3)) * (stops - starts) * (0, 1, 1))
    return box_between(starts + moves[0], stops + moves[1], truth.grid.shape)


def ellipsoid_in(box: Box, shape: Shape) -> Array:
    starts, stops = box_limits(box)
    offsets = (np.moveaxis(np.indices((stops - starts).tolist()), 0, -1) + 0.5) / (stops - starts) * 2 - 1
    mask = np.zeros(shape, bool)
    mask[box] = (offsets**2).sum(-1) <= 1
    return mask


def main(cohort: Path, model: str | None = None, repeats: int = 3) -> None:
    with open_cases([cohort]) as found:
        sources = [source for source in found if isinstance(source, CaseSource)]
    truths = [read_tumour(source.folder / "label.nii.gz", ()) for source in sources]
    rng, rows, chosen = np.random.default_rng(0), [], load_model(model) if model else None
    for share in (0.1, 0.25):
        scores, flags = [], Counter[str]()
        for source, truth in [*zip(sources, truths, strict=True)] * repeats:
            hint = rough_box(truth, share, rng)
            finding = find_tumour(load_case(source), Stopwatch(), SegmentOptions(chosen, hints=Hints((hint,))))
            masks = (finding.outline.mask.voxels, ellipsoid_in(hint, truth.grid.shape))
            scores.append([dice(mask, truth.voxels) for mask in masks])
            flags.update(flag.code for flag in finding.flags)
        ours, plain = np.transpose(scores)
        figures = (ours.mean(), np.median(ours), ours.min(), plain.mean())
        rows.append((f"{share:.0%}", *(f"{figure:.3f}" for figure in figures), dict(flags)))
    print(f"{len(sources)} of {len(found)} cases, {repeats} boxes each")
    print(markdown_table(("Sides moved by", "Mean Dice", "Median", "Lowest", "Ellipsoid", "Flags"), rows))
    print(f"Targets: {TARGETS}.")


if __name__ == "__main__":
    typer.run(main)
