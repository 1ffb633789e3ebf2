"""Train within a time budget, then score cases that training never saw.

    python -m benchmarks.accuracy TRAIN TEST WORK [--minutes 30]

TRAIN and TEST hold NIfTI case folders. A model already in WORK is scored as it is.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from statistics import mean, median

from benchmarks.commands import run
from nasoseg.case import SEQUENCES
from nasoseg.devices import choose_device
from nasoseg.discovery.cases import load_case, open_cases
from nasoseg.discovery.sources import CaseSource
from nasoseg.evaluation.metrics import score
from nasoseg.experiments.scoring import LocaliserAlone
from nasoseg.geometry.boxes import bounding_box, box_between, box_on, box_voxels
from nasoseg.geometry.masks import dice
from nasoseg.grid import Volume
from nasoseg.inference.align import align_case
from nasoseg.inference.model import Model, open_model
from nasoseg.inference.outline import Stopwatch, outline
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.io.nifti import read_nifti
from nasoseg.outputs.result import MASK_FILE, read_result
from nasoseg.stages.chain import Chain, build_chain

TARGETS = "mean Dice ≥ 0.78, median ≥ 0.82, mean HD95 < 9 mm, mean share in the box ≥ 0.95, median box ratio ≤ 2"


@dataclass(frozen=True)
class CaseScore:
    dice: float
    hd95_mm: float
    share_in_box: float
    box_ratio: float
    confidence: float
    flags: tuple[str, ...]


def truth_of(case: Path) -> Volume:
    label = read_nifti(case / "label.nii.gz")
    return Volume(label.voxels > 0, label.grid)


def score_case(case: Path, output: Path, chain: Chain) -> CaseScore:
    """From the files that `segment` wrote. The box ratio is to the true box, grown alike."""
    truth, result = truth_of(case), read_result(output)
    tight = bounding_box(truth.voxels)
    assert result and tight and chain.localiser
    grid = working_grid(truth.grid, chain.recipe.grid)
    ideal = box_on(chain.localiser.grown(box_on(tight, truth.grid, grid), grid), grid, truth.grid)
    starts, stops = (result.box.start, result.box.stop) if result.box else ((0, 0, 0), (0, 0, 0))
    box = box_between(starts[::-1], stops[::-1], truth.grid.shape)
    scores = score(read_nifti(output / MASK_FILE), truth)
    share = truth.voxels[box].sum() / truth.voxels.sum()
    flags = tuple(flag.code for flag in result.flags)
    return CaseScore(
        scores.dice, scores.hd95_mm, share, box_voxels(box) / box_voxels(ideal), result.confidence or 0, flags
    )


def segment_and_score(cases: Path, model: Model, output: Path) -> list[CaseScore]:
    run("segment", cases, "-o", output, "--model", model.folder)
    chain, scores = build_chain(model.manifest.recipe, choose_device("cpu")), []
    for case in sorted(cases.iterdir()):
        scores.append(one := score_case(case, output / case.name, chain))
        print(
            f"{case.name}: Dice {one.dice:.3f}, in box {one.share_in_box:.2f}, confidence {one.confidence:.2f}",
            *one.flags,
        )
    return scores


def print_summary(scores: list[CaseScore]) -> None:
    print(
        f"Dice mean {mean(one.dice for one in scores):.3f}, median {median(one.dice for one in scores):.3f}; "
        f"mean HD95 {mean(one.hd95_mm for one in scores):.1f} mm; "
        f"mean share in the box {mean(one.share_in_box for one in scores):.3f}; "
        f"median box ratio {median(one.box_ratio for one in scores):.2f}"
    )


def print_subsets(cases: Path, model: Model) -> None:
    """Mean and median Dice of each stage, for each subset of the sequences."""
    chain = model.chain(choose_device())
    chain = replace(chain, refiners={"localiser alone": LocaliserAlone(), **chain.refiners})  # type: ignore[dict-item]
    with open_cases([cases]) as sources:
        loaded = {one.folder: load_case(one) for one in sources if isinstance(one, CaseSource)}
    pairs = [
        (working_image(align_case(case).volumes, working_grid(case.image.grid, chain.recipe.grid)), truth_of(folder))
        for folder, case in loaded.items()
    ]
    print("Sequences", *chain.refiners, sep=" | ")
    for subset in (subset for count in (3, 2, 1) for subset in combinations(SEQUENCES, count)):
        cells = []
        for refiner in chain.refiners:
            scores = [
                dice(outline(image.only(subset), chain, refiner, truth.grid, Stopwatch()).mask.voxels, truth.voxels)
                for image, truth in pairs
            ]
            cells.append(f"{mean(scores):.3f} / {median(scores):.3f}")
        print("+".join(subset), *cells, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    arguments = parser.parse_args()
    folder = arguments.work / "model"
    cost = run(
        "train", arguments.train, "-o", folder, "--recipe", "anywhere", "--minutes", arguments.minutes, "--resume"
    )
    print(f"train: {cost.seconds / 60:.1f} min, {cost.peak_mb:.0f} MB")
    model = open_model(folder)
    print_summary(segment_and_score(arguments.test, model, arguments.work / "segmented"))
    print(f"Targets on the glioma stand-in: {TARGETS}; CODL's median within 0.05 of DCNet's and above the localiser's")
    print_subsets(arguments.test, model)


if __name__ == "__main__":
    main()
