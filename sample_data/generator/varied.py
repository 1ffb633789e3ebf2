"""Whole heads to learn from, painted as the guide's scenes are: many forms of carcinoma, and nodes with labels."""

from collections.abc import Sequence

import cc3d
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from nasoseg.case import SEQUENCES
from nasoseg.grid import Array, Grid, Shape, Volume
from sample_data.generator.phantom import AXIAL_AXES, FIELD_MM, Phantom, random_uid
from sample_data.generator.scenes import (
    Block,
    Lobe,
    acquire_block,
    among_neighbours,
    box_round,
    in_plane_blur,
    lesion_in,
    lobes_at,
    paint_head,
)
from sample_data.generator.tissues import Tissue as T

_SHAPE: Shape = (18, 208, 176)  # as sharp as a real scan is on the working grid
# (superior, anterior, to one side) in mm. For a primary: how often it lies there.
_PRIMARY_SITES = (((1, -3, 12), 0.5), ((2, -5, 0), 0.5))  # pharyngeal recess; back wall and roof
_SMALLEST_PRIMARY_ML = 2
# Where it may spread to, and how often.
_SPREAD = (
    ((19, -12, 6), 0.2),  # clivus
    ((34, 4, 15), 0.12),  # cavernous sinus
    ((-3, -4, 25), 0.25),  # beside the pharynx
    ((-22, -10, 23), 0.3),  # a retropharyngeal node that it has reached, and that is outlined with it
)
_SINUSES = (((8, -33, 52), 0.5), ((6, 46, 31), 0.3), ((28, 3, 7), 0.3))  # how often each holds fluid
# For nodes: their least and greatest radius, and how often a side that is involved has one there.
_NODE_SITES = (
    ((-14, -11, 21), (4, 8), 0.55),  # retropharyngeal
    ((-34, -20, 40), (7, 16), 0.7),  # level II
    ((-46, -40, 50), (5, 10), 0.3),  # levels IIb and V
)


def make_varied_phantom(
    seed: int | Sequence[int], *, shape: Shape = _SHAPE, lesion: bool | None = None, any_contrast: bool = False
) -> Phantom:
    """Left to chance, 88% have a primary tumour, and 80% of those have nodes, often on both sides."""
    rng = np.random.default_rng(seed)
    has_lesion, side = rng.random() < 0.88 if lesion is None else lesion, int(rng.choice([-1, 1]))
    spacing_mm = np.round(np.divide(FIELD_MM, shape), 3)
    while True:  # the airway may take nearly all of a lesion
        lobes, middle_mm = _primary(rng, side), np.array([-12, -4, 0]) + rng.uniform(-1, 1, 3) * (8, 6, 3)
        block = Block(rng, middle_mm, shape, spacing_mm, box_round(lobes), rng.uniform(0.15, 0.5))
        depth = lesion_in(block, lobes) - 99 * (not has_lesion)
        turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (7, 5, 18), degrees=True).as_matrix()
        pose = turn * rng.uniform(0.95, 1.12) * rng.uniform(0.95, 1.05, 3) * (1, 1, 0.96)
        depth = among_neighbours(block, depth, paint_head(block, depth, pose))
        depth = in_plane_blur(depth.clip(-9), rng.uniform(0.8, 2) / spacing_mm[1:])
        depth[(depth > 0) & (cc3d.largest_k(depth > 0, k=1, connectivity=26) == 0)] = -0.5
        if not has_lesion or (depth > 0).mean() * np.prod(FIELD_MM) >= 1000 * _SMALLEST_PRIMARY_ML:
            break
    block.kinds = [T.GLAND if kind == T.NODE else kind for kind in block.kinds]

    for sinus, share in _SINUSES:
        if block.chance(share):
            centre = np.linalg.solve(pose, np.multiply(sinus, (1, 1, int(rng.choice([-1, 1])))))
            is_filled = block.ellipsoid(centre, np.full(3, block.uniform(8, 14))) + 2 * block.noise(3) > 0
            block.paint(is_filled & (block.regions == T.AIR), block.any_of((T.FLUID, T.MUCOSA)))

    nodes = np.zeros(block.shape, bool)
    for own_side in (side, -side) if has_lesion and block.chance(0.8) else ():
        for site, radii_mm, share in _NODE_SITES:
            if block.chance(share * (1 if own_side == side else 0.5)):
                centre = np.linalg.solve(pose, np.multiply(site, (1, 1, own_side)) + rng.normal(0, (5, 2, 2)))
                nodes |= _paint_node(block, centre, block.uniform(*radii_mm), depth)

    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = AXIAL_AXES * spacing_mm, rng.normal((88, 104, -45), 10)
    grid = Grid(shape, affine, random_uid(rng))
    images = np.rint(acquire_block(block, depth, is_typical=not any_contrast) * rng.uniform(300, 900)).astype(np.int16)
    scans = {name: Volume(images[:, index, ::-1, ::-1], grid) for index, name in enumerate(SEQUENCES)}
    label, nodal = (Volume(block.by_slice(mask)[:, ::-1, ::-1] > 0.4, grid) for mask in (depth > 0, nodes))
    return Phantom(None, scans, label, frozenset(), Volume(nodal.voxels & ~label.voxels, grid))


def _primary(rng: Generator, side: int) -> list[Lobe]:
    """A mass or a flat thickening of the wall, which may reach into the skull base or beside the pharynx."""
    site, _ = _PRIMARY_SITES[rng.choice(len(_PRIMARY_SITES), p=[share for _, share in _PRIMARY_SITES])]
    centre, radius = np.multiply(site, (1, 1, side)) + rng.normal(0, 2.5, 3), float(np.exp(rng.uniform(2.15, 2.95)))
    lobes = lobes_at(rng, centre, radius, side, "head")
    for target, share in _SPREAD:
        if rng.random() < share:
            far = np.multiply(target, (1, 1, side)) + rng.normal(0, 3, 3)
            lobes += [(at, np.full(3, rng.uniform(6, 11)), 0) for at in ((centre + far) / 2, far)]
    return lobes


def _paint_node(block: Block, centre_mm: Array, radius_mm: float, lesion: Array) -> Array:
    """A smooth node in a rim of fat, sometimes with a necrotic middle. Returns where it lies."""
    node = block.ellipsoid(centre_mm, radius_mm * np.array([1.35, 1, 0.85]), block.uniform(0, np.pi), 0.1)
    node = np.minimum(node + block.noise(radius_mm) * (0.06 * radius_mm), -lesion - 2)
    node[np.isin(block.kinds, T.AIR).take(block.regions)] = -9
    is_free = ~np.isin(block.kinds, T.NODE).take(block.regions)
    block.paint((node > -block.uniform(0.5, 2)) & is_free, T.FAT)
    block.paint(node > 0, T.NODE)
    if block.chance(0.3):
        block.paint(node + block.noise(4) > 0.6 * radius_mm, T.FLUID)
    return node > 0
