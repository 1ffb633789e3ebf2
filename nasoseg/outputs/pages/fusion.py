"""A picture by which a person checks the registration of an MR to a CT."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from nasoseg import DISCLAIMER
from nasoseg.geometry.orientation import lies_within
from nasoseg.geometry.resample import moved, resample, resample_mask
from nasoseg.grid import Array, Grid, Volume
from nasoseg.outputs.pages.drawing import Window, draw_outline, draw_slice, draw_text, grey_window

_SIDE_PX, _SIDE_MM, _SQUARE_PX, _FOOTER_PX = 400, 240, 40, 24
_SHEET_PX = (3 * _SIDE_PX, 3 * _SIDE_PX + _FOOTER_PX)
_CT_WINDOW: Window = (-250, 500)
# The patient directions of a picture's downward and rightward axes, and the letters at its left and right edges.
_PLANES = {
    "axial": ((0, -1, 0), (-1, 0, 0), "RL"),
    "coronal": ((0, 0, -1), (-1, 0, 0), "RL"),
    "sagittal": ((0, 0, -1), (0, -1, 0), "AP"),
}


def write_fusion(path: Path, mr: Volume, ct: Volume, transform: Array, mask: Volume | None = None) -> None:
    """A PNG of the MR, the CT and a chequerboard of both, in three planes through the mask or else the MR's middle.

    `transform` takes the MR's patient coordinates to the CT's, and `mask` lies in the MR's.
    """
    mr = moved(mr, transform, ct.grid.frame)
    mask = moved(mask, transform, ct.grid.frame) if mask and mask.voxels.any() else None
    centre_mm, mr_window = _middle_voxel_mm(mask) if mask else mr.grid.centre_mm, grey_window(mr.voxels)
    squares = Image.fromarray((np.indices((_SIDE_PX, _SIDE_PX)) // _SQUARE_PX).sum(axis=0) % 2 == 0)
    sheet = Image.new("RGB", _SHEET_PX)
    for row, (name, (down, across, sides)) in enumerate(_PLANES.items()):
        plane = _plane(centre_mm, np.array(down), np.array(across), ct.grid.frame)
        mr_picture = draw_slice(resample(mr, plane), 0, mr_window, _SIDE_PX)
        ct_picture = draw_slice(_hounsfield_on(ct, plane), 0, _CT_WINDOW, _SIDE_PX)
        pictures = {"MR": mr_picture, "CT": ct_picture, "Both": Image.composite(mr_picture, ct_picture, squares)}
        outlined = resample_mask(mask, plane).voxels[0] if mask else None
        for column, (title, picture) in enumerate(pictures.items()):
            if outlined is not None:
                draw_outline(picture, outlined)
            draw_text(picture, (4, 4), f"{title}, {name}")
            draw_text(picture, (3, _SIDE_PX // 2), sides[0], anchor="lm")
            draw_text(picture, (_SIDE_PX - 3, _SIDE_PX // 2), sides[1], anchor="rm")
            sheet.paste(picture, (column * _SIDE_PX, row * _SIDE_PX))
    draw_text(sheet, (4, 3 * _SIDE_PX + 4), f"Skin, airway and bone must run on from square to square. {DISCLAIMER}")
    sheet.save(path, "PNG", compress_level=3)


def is_fusion(path: Path) -> bool:
    """Whether `write_fusion` wrote the file, by its peculiar size."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as picture:
        return picture.size == _SHEET_PX
    return False


def _middle_voxel_mm(mask: Volume) -> Array:
    """The centroid itself may fall between two parts of a mask."""
    points_mm = mask.grid.to_patient(np.argwhere(mask.voxels))
    return points_mm[np.linalg.norm(points_mm - points_mm.mean(axis=0), axis=1).argmin()]


def _plane(centre_mm: Array, down: Array, across: Array, frame: str | None) -> Grid:
    affine = np.eye(4)
    affine[:3, :3] = np.column_stack([np.cross(down, across), down, across]) * _SIDE_MM / _SIDE_PX
    affine[:3, 3] = centre_mm - (down + across) * _SIDE_MM / 2
    return Grid((1, _SIDE_PX, _SIDE_PX), affine, frame)


def _hounsfield_on(ct: Volume, plane: Grid) -> Volume:
    """Resampling fills the outside with zero, which on a CT would look like water."""
    seen = lies_within(ct.grid, plane.to_patient(np.argwhere(np.ones(plane.shape)))).reshape(plane.shape)
    return Volume(np.where(seen, resample(ct, plane).voxels, -1000), plane)
