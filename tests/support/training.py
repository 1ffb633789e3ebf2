"""Small cohorts and recipes that train in seconds."""

import numpy as np

from nasoseg.case import SEQUENCES, TISSUE_LEVEL, WorkingImage
from nasoseg.grid import Grid
from nasoseg.io.nifti import Mark, write_nifti
from nasoseg.stages.refiner import PreparedCase
from sample_data.generator import make_phantom

QUICK_RECIPE = """
extends = "default"
[grid]
pixel_mm = 2.0
[localiser]
width = 4
coarseness = 1
margin_px = 8
[localiser.training]
steps = {steps}
steps_per_epoch = 10
batch = 4
patch_px = [48]
[refiners.dcnet]
layers = [1, 1, 1]
growth = 8
[refiners.dcnet.training]
steps = {steps}
steps_per_epoch = 10
batch = 4
patch_px = [32]
"""


def quick_recipe(folder, steps=12):
    path = folder / f"quick{steps}.toml"
    path.write_text(QUICK_RECIPE.format(steps=steps))
    return path


def write_phantom(folder, seed, *, mark=Mark.PHANTOM, **options):
    phantom = make_phantom(seed, **{"shape": (12, 80, 68), "lesion": True} | options)
    folder.mkdir(parents=True)
    for name, volume in {**phantom.scans, "label": phantom.label}.items():
        write_nifti(folder / f"{name}.nii.gz", volume, mark=mark)
    return phantom


def working_grid(shape):
    return Grid(shape, np.array([[0, 0, 1, 0], [0, 1, 0, 0], [5, 0, 0, 0], [0, 0, 0, 1.0]]))


def blob_case(seed=0, shape=(8, 64, 72)):
    """Flat tissue with one bright ball, which is the label."""
    rng, grid = np.random.default_rng(seed), working_grid(shape)
    centre_mm = grid.centre_mm + rng.uniform(-1, 1, 3) * (12, 12, 4)
    label = np.linalg.norm(grid.to_patient(np.stack(np.indices(shape), -1)) - centre_mm, axis=-1) < 11
    voxels = np.repeat(TISSUE_LEVEL * (1 + label[:, None].astype(np.float32)), 3, 1)
    return PreparedCase(WorkingImage(voxels, grid, SEQUENCES), label.astype(np.float32))
