"""Fully automatic accuracy on real NPC slices: python -m benchmarks.npc_folds SLICES WORK [--minutes 5] [--recipe R].

Each of two folds of patients is outlined by a model that was trained on the other.
"""

import csv
from pathlib import Path

import numpy as np
import typer

import nasoseg

_SAME_PATIENT = {"10956": "10955"}


def main(slices: Path, work: Path, minutes: float = 5, recipe: str = "default") -> None:
    cases = sorted(path.resolve() for path in slices.iterdir() if path.is_dir())
    patient_of = {case: _SAME_PATIENT.get(case.name, case.name) for case in cases}
    patients, scores = sorted(set(patient_of.values())), {}
    work.mkdir(parents=True, exist_ok=True)
    for fold in (0, 1):
        held_out = [case for case in cases if patient_of[case] in patients[fold::2]]
        with (listed := work / f"fold{fold}.csv").open("w", newline="") as file:
            rows = [(case.name, patient_of[case], case) for case in cases if case not in held_out]
            csv.writer(file).writerows([("case", "patient", "folder"), *rows])
        model = nasoseg.train(listed, work / f"model{fold}", recipe=recipe, minutes=minutes, resume=True)
        for case in held_out:
            model.segment(nasoseg.read_case(case)).save(work / "out" / case.name, overwrite=True)
            scores[case.name] = nasoseg.evaluate(work / "out" / case.name, case).mean.dice
    print({name: round(score, 3) for name, score in scores.items()})
    values = np.array(list(scores.values()))
    print(f"Mean Dice {values.mean():.3f}, median {np.median(values):.3f}; missed (under 0.1): {(values < 0.1).sum()}")
    print("Targets: a mean of 0.70 or more, and at most one missed.")


if __name__ == "__main__":
    typer.run(main)
