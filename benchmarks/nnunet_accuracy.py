"""nnU-Net with the time that `accuracy` gives nasoseg, on the same cases.

    python -m benchmarks.nnunet_accuracy TRAIN TEST WORK [--minutes 30] [--configuration 2d] [--device cpu]

Run it with the Python of an environment that holds nnunetv2. Its planning is not counted, and its learning rate follows
the clock, so that a short run is a complete one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median

import cc3d
import nibabel
import numpy as np
import torch

_SEQUENCES = ("T1", "T2", "T1CE")


def write_dataset(train: Path, test: Path, folder: Path) -> None:
    for cases, part in ((train, "imagesTr"), (test, "imagesTs")):
        (folder / part).mkdir(parents=True)
        for case in cases.iterdir():
            for channel, name in enumerate(_SEQUENCES):
                shutil.copy(case / f"{name}.nii.gz", folder / part / f"{case.name}_{channel:04}.nii.gz")
    (folder / "labelsTr").mkdir()
    for case in train.iterdir():
        shutil.copy(case / "label.nii.gz", folder / "labelsTr" / f"{case.name}.nii.gz")
    description = {
        "channel_names": dict(enumerate(_SEQUENCES)),
        "labels": {"background": 0, "tumour": 1},
        "numTraining": len(list(train.iterdir())),
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "NibabelIO",
    }
    (folder / "dataset.json").write_text(json.dumps(description))


def train_for(minutes: float, configuration: str, device: str) -> int:
    """Returns the number of steps."""
    from nnunetv2.run.run_training import get_trainer_from_args  # it reads the environment when imported

    if device == "cpu":  # workers would only take the cores from the network
        os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    trainer = get_trainer_from_args("1", configuration, "all", device=torch.device(device))
    trainer.on_train_start()
    trainer.on_train_epoch_start()
    started, steps = time.monotonic(), 0
    while (share := (time.monotonic() - started) / (60 * minutes)) < 1:
        trainer.lr_scheduler.step(share * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.on_train_end()
    return steps


def call(module: str, entry: str, *arguments: object) -> None:
    code = f"from nnunetv2.{module} import {entry}; {entry}()"
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True, stdout=sys.stderr)


def print_scores(test: Path, predicted: Path) -> None:
    whole: list[float] = []
    largest: list[float] = []
    for case in sorted(test.iterdir()):
        truth, drawn = (
            nibabel.Nifti1Image.from_filename(path).get_fdata() > 0
            for path in (case / "label.nii.gz", predicted / f"{case.name}.nii.gz")
        )
        for scores, mask in ((whole, drawn), (largest, cc3d.largest_k(drawn, k=1) > 0)):
            scores.append(2 * np.sum(mask & truth) / (mask.sum() + truth.sum()))
    for name, scores in (("As drawn", whole), ("Largest component", largest)):
        print(f"{name}: mean Dice {mean(scores):.3f}, median {median(scores):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--configuration", default="2d")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    work = given.work.resolve()
    os.environ.update({f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")})
    write_dataset(given.train, given.test, dataset := work / "raw/Dataset001_Peer")
    chosen = ("-d", 1, "-c", given.configuration)
    planner = ("experiment_planning.plan_and_preprocess_entrypoints", "plan_and_preprocess_entry")
    call(*planner, *chosen, "-np", torch.get_num_threads(), "-npfp", torch.get_num_threads())
    print(f"{train_for(given.minutes, given.configuration, given.device)} steps")
    os.environ.pop("nnUNet_n_proc_DA", None)
    folders = ("-i", dataset / "imagesTs", "-o", work / "predicted")
    quickest = ("-f", "all", "--disable_tta", "-npp", 0, "-nps", 0, "-device", given.device)
    call("inference.predict_from_raw_data", "predict_entry_point", *folders, *chosen, *quickest)
    print_scores(given.test, work / "predicted")


if __name__ == "__main__":
    main()
