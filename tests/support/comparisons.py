"""Small cohorts for crossval, and its outputs."""

import csv

from nasoseg.experiments import crossval
from nasoseg.experiments.comparison import FitRecord
from nasoseg.experiments.task import RECORD_FILE
from nasoseg.geometry.resample import resample
from nasoseg.grid import Volume
from nasoseg.io.nifti import Mark, write_nifti
from tests.support.batches import small_phantom
from tests.support.training import QUICK_RECIPE

_EAGER = "batch = 4\nlearning_rate = 0.01\ntumour_share = 0.9\nclass_balance = 0.3"


def write_case(folder, seed):
    """A phantom whose lesion is bright enough to be learnt in a few steps. Returns its label."""
    phantom = small_phantom(seed)
    folder.mkdir(parents=True, exist_ok=True)
    write_nifti(folder / "label.nii.gz", phantom.label, mark=Mark.PHANTOM)
    for name, scan in phantom.scans.items():
        gain = 1 + 3 * resample(phantom.label, scan.grid).voxels
        write_nifti(folder / f"{name}.nii.gz", Volume(scan.voxels * gain, scan.grid), mark=Mark.PHANTOM)
    return phantom.label


def write_cohort(folder, count):
    for number in range(count):
        write_case(folder / f"p{number}", number)
    return folder


def write_recipe(path, *, steps=12, without=("refiners.codl",), extra=""):
    text = QUICK_RECIPE.format(steps=steps).replace("batch = 4", _EAGER)
    path.write_text(f"without = {list(without)}\n{text}{extra}")
    return path


def sheet(path, **wanted):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [line for line in csv.DictReader(file) if wanted.items() <= line.items()]


def run_here(patch):
    """Run the tasks in this process. The list that is returned gains each fit that has to be trained."""
    fits = []

    def here(function, tasks, **_):
        for task in tasks:
            if not FitRecord.read(task.fit.folder / RECORD_FILE):
                fits.append(task.fit)
            yield task, function(task)

    patch.setattr(crossval, "in_processes", here)
    return fits
