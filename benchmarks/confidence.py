"""How well the confidence and the review flags pick out poor contours, on folds of a labelled cohort.

    python -m benchmarks.confidence DATA WORK [--folds 2] [--minutes 5] [--recipe default]

DATA holds one NIfTI case folder a patient. Folds already trained in WORK are scored as they are.
"""

import argparse
import shutil
from pathlib import Path
from statistics import mean

from scipy.stats import spearmanr

from benchmarks.accuracy import CaseScore, print_summary, segment_and_score
from benchmarks.commands import run
from nasoseg.inference.model import open_model

POOR_DICE = 0.7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--folds", type=int, default=2)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--recipe", default="default")
    arguments = parser.parse_args()
    scores: list[CaseScore] = []
    for fold in range(arguments.folds):
        home = arguments.work / f"fold{fold}"
        for number, case in enumerate(sorted(arguments.data.iterdir())):
            side = "held-out" if number % arguments.folds == fold else "training"
            shutil.copytree(case, home / side / case.name, dirs_exist_ok=True, copy_function=shutil.copyfile)
        options = ("--minutes", arguments.minutes, "--recipe", arguments.recipe, "--resume")
        run("train", home / "training", "-o", home / "model", *options)
        scores += segment_and_score(home / "held-out", open_model(home / "model"), home / "segmented")

    print_summary(scores)
    correlation = spearmanr([one.confidence for one in scores], [one.dice for one in scores]).statistic
    print(f"Spearman correlation of confidence with Dice over {len(scores)} cases: {correlation:.2f}")
    print(f"{sum(one.dice < POOR_DICE for one in scores)} cases are poor (Dice < {POOR_DICE})")
    for code in sorted({code for one in scores for code in one.flags}):
        flagged = [one.dice for one in scores if code in one.flags]
        poor = sum(dice < POOR_DICE for dice in flagged)
        print(f"{code}: {len(flagged)} cases, {poor} poor, mean Dice {mean(flagged):.2f}")


if __name__ == "__main__":
    main()
