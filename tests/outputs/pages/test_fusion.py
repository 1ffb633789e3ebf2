import numpy as np
import pytest
from PIL import Image

from nasoseg.geometry.orientation import rigid
from nasoseg.geometry.resample import moved
from nasoseg.grid import Grid, Volume
from nasoseg.outputs.pages.drawing import OUTLINE_COLOUR
from nasoseg.outputs.pages.fusion import write_fusion

TRANSFORM = rigid((100, -40, 300))


def ball(centre_mm):
    grid = Grid((50, 50, 50), rigid((-49, -49, -49)) @ np.diag([2, 2, 2, 1]), "1.2")
    points_mm = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
    return Volume(np.linalg.norm(points_mm - centre_mm, axis=-1) < 12, grid)


def panels(path, centre_mm, mask):
    """Indexed by plane, then by MR, CT or both, without their lettering."""
    mr = ball(centre_mm)
    ct = moved(Volume(mr.voxels * 2000.0 - 1000, mr.grid), TRANSFORM, "1.3")
    write_fusion(path, mr, ct, TRANSFORM, mask)
    return np.asarray(Image.open(path))[:1200].reshape(3, 400, 3, 400, 3).swapaxes(1, 2)[:, :, 30:-30, 30:-30]


@pytest.mark.parametrize("mask", [None, ball((500, 0, 0))], ids=["no mask", "empty mask"])
def test_the_patients_right_and_front_are_drawn_left_and_up_in_both_scans(tmp_path, mask):
    for picture in panels(tmp_path / "fusion.png", (30, 18, 0), mask)[0]:
        assert np.argwhere(picture[..., 1] > 128).mean(axis=0) == pytest.approx((170 - 30, 170 - 50), abs=1.5)


def test_every_panel_passes_through_the_mask_and_outlines_it(tmp_path):
    for picture in panels(tmp_path / "fusion.png", (30, 18, -20), ball((30, 18, -20))).reshape(9, 340, 340, 3):
        outline, bright = (np.argwhere(where) for where in ((picture == OUTLINE_COLOUR).all(-1), picture[..., 1] > 128))
        assert outline.mean(axis=0) == pytest.approx(bright.mean(axis=0), abs=1.5)
