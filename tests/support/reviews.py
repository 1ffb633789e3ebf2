"""A case whose every part lies at known patient coordinates, and ways to find those parts in a picture."""

from dataclasses import replace

import nibabel as nib
import numpy as np
from scipy import ndimage

from nasoseg.grid import Volume
from nasoseg.io.nifti import read_nifti
from nasoseg.outputs.pages.review import Review

AWKWARD_NAMES = [
    "<script>alert(1)</script>",
    "=1+1",
    "../up",
    "two words #3 50%?",
    "张三 鼻咽",
    '"><img src=x>',
    "{{7*7}}",
]
# In RAS+, so the lesion lies left, anterior and superior. The scan spans 160×180×120 mm around the origin.
LESION_MM, NODE_MM, LESION_SIDE_MM = (-40, 30, 20), (50, -30, -40), 24


def lesion_on_the_left(folder, orientation=((0, 1), (1, 1), (2, 1)), **changes) -> Review:
    """nibabel stores it in `orientation`. The lesion is a cube, white in T1CE and black in T2; the node is dropped."""
    spacing_mm, shape = np.array([1.0, 2, 4]), np.array([160, 90, 30])
    affine = nib.affines.from_matvec(np.diag(spacing_mm), -spacing_mm * (shape - 1) / 2)
    points_mm = nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))

    def cube(centre_mm, side_mm):
        return (np.abs(points_mm - centre_mm) < side_mm / 2).all(axis=-1)

    def stored(voxels):
        nib.Nifti1Image(voxels.astype(np.int16), affine).as_reoriented(orientation).to_filename(folder / "part.nii")
        volume = read_nifti(folder / "part.nii")
        return Volume(volume.voxels.copy(), volume.grid)

    def box(side_mm):
        return ndimage.find_objects(stored(cube(LESION_MM, side_mm)).voxels)[0]

    lesion, head = cube(LESION_MM, LESION_SIDE_MM), cube((0, 0, 0), 150)
    regions = stored(lesion + 2 * cube(NODE_MM, 16))
    review = Review(
        title="case",
        headline="13.8 ml",
        images={"T1CE": stored(300 * head + 700 * lesion), "T2": stored(500 * (head & ~lesion))},
        regions=regions,
        probability=Volume(0.9 * (regions.voxels > 0), regions.grid),
        found_box=box(40),
        box=box(56),
        truth=Volume(stored(cube(LESION_MM, 32)).voxels > 0, regions.grid),
    )
    return replace(review, **changes)


def bounds_of(picture, colour, tolerance=0):
    """The centre (x, y) and size (width, height) of all pixels of `colour`, or None."""
    rows, columns = np.nonzero((np.abs(np.asarray(picture.convert("RGB"), int) - colour) <= tolerance).all(axis=-1))
    if not rows.size:
        return None
    low, high = np.array([columns.min(), rows.min()]), np.array([columns.max(), rows.max()]) + 1
    return (low + high) / 2, high - low
