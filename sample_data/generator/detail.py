"""A head as crowded as a real one: muscles between thin planes of fat, and the tissues that pass for a tumour."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from nasoseg.grid import Array
from sample_data.generator.anatomy import SIDES, paint_anatomy
from sample_data.generator.canvas import Canvas
from sample_data.generator.tissues import Tissue as T

_SOFT = (T.FAT, T.MUSCLE, T.GLAND, T.MUCOSA)


def paint_detailed_anatomy(canvas: Canvas, rng: Generator) -> None:
    paint_anatomy(canvas, rng)
    for part in (_deep_muscles, _mouth, _nose, _orbits, _round_pharynx, _marbling):
        part(canvas, rng)


def _near(canvas: Canvas, tissue: T, reach_mm: int) -> Array:
    """Within about so far of this tissue, in plane."""
    return ndimage.maximum_filter(canvas.labels == tissue, (2 * reach_mm + 1, 2 * reach_mm + 1, 1))


def _mirrored_noise(canvas: Canvas, grain_mm: float) -> Array:
    """Nearly the same on both sides, and drawn out along the body."""
    field = canvas.noise(grain_mm)
    field = field[..., : (field.shape[2] + 2) // 3].repeat(3, 2)[..., : field.shape[2]]
    return field + 0.85 * field[::-1]


def _deep_muscles(canvas: Canvas, rng: Generator) -> None:
    labels = canvas.labels
    is_free = (labels == T.FAT) & ~_near(canvas, T.SKIN, int(rng.integers(2, 6))) & ~_near(canvas, T.MUSCLE, 1)
    x, y, _ = np.ix_(*canvas.axes_mm)
    # The cheek keeps its fat.
    is_free &= y < 52 - 0.45 * abs(x)
    labels[is_free & (abs(_mirrored_noise(canvas, 4.5)) > rng.uniform(0.2, 0.8))] = T.MUSCLE
    labels[(labels == T.MUSCLE) & _near(canvas, T.SKIN, int(rng.integers(2, 5)))] = T.FAT
    for side in SIDES:  # the parotid's deep lobe
        radii = np.multiply((17, 11, 26), rng.uniform(0.8, 1.15))
        canvas.paint(T.GLAND, (side * 50, -9, -22), radii, rough=0.15, over=[T.FAT, T.MUSCLE])


def _mouth(canvas: Canvas, rng: Generator) -> None:
    canvas.paint(T.MUSCLE, (0, 52, -40), (36, 29, 17), over=[T.FAT], rough=0.05)  # lips
    canvas.paint(T.GLAND, (0, 44, -38), (31, 31, 15), over=[T.FAT, T.MUSCLE], boxy=True)  # gums
    canvas.paint(T.MUSCLE, (0, 34, -46), (19, 27, 19), over=[T.GLAND], speckle=rng.uniform(0.5, 1))  # tongue
    if rng.random() < 0.5:
        canvas.paint(T.AIR, (0, 42, -31), (15, 21, rng.uniform(3, 6)), over=[*_SOFT, T.MARROW])


def _nose(canvas: Canvas, rng: Generator) -> None:
    for side in SIDES:
        for z, length_mm in ((-6, 26), (13, 22), (28, 16)):  # swollen turbinates leave only slits of air
            radii = (rng.uniform(3.6, 5.4), length_mm, 10)
            canvas.paint(T.MUCOSA, (side * 8.3, 44, z), radii, rough=0.08, over=[T.AIR], boxy=True)
        canvas.paint(T.BONE, (side * 17, 17, 0), (1.3, 9, 17), turn_deg=side * 15, over=_SOFT)  # pterygoid plate


def _orbits(canvas: Canvas, rng: Generator) -> None:
    for side in SIDES:
        over = (*_SOFT, T.BONE, T.MARROW, T.AIR)
        canvas.paint(T.FAT, (side * 27, 42, 44), (12, 23, 14), turn_deg=-side * 22, over=over)
        for x, turn_deg in ((16, 3), (25, 22), (34, 42)):  # the muscles of the eye, and its nerve between them
            canvas.paint(T.MUSCLE, (side * x, 39, 44), (2, 19, 4), turn_deg=-side * turn_deg, over=[T.FAT])


def _round_pharynx(canvas: Canvas, rng: Generator) -> None:
    canvas.paint(T.GLAND, (0, 15, -22), (17, 12, 8), rough=0.06, over=[*_SOFT, T.AIR])  # soft palate
    for side in SIDES:
        size = rng.uniform(0.8, 1.2)
        canvas.paint(T.FAT, (side * 25, -3, -22), (4 * size, 11, 30), turn_deg=side * 38, rough=0.15, over=[T.MUSCLE])
        for tissue, inset_mm in ((T.FAT, 0), (T.MUSCLE, 1.1)):  # longus capitis, on which the tumour lies
            radii = np.subtract((9.5 * size, 6.5, 42), inset_mm)
            canvas.paint(tissue, (side * 10, -16, -30), radii, rough=0.05, over=[T.FAT, T.MUSCLE, T.GLAND], boxy=True)
        for tissue, inset_mm in ((T.MUCOSA, 0), (T.MUSCLE, 1.4)):  # the lip of the auditory tube
            radii = np.subtract((8, 4.2, 11), inset_mm)
            canvas.paint(tissue, (side * 13, 2, 0), radii, turn_deg=-side * 40, over=[T.AIR, T.MUCOSA, T.MUSCLE])
        for x, y, radius in ((26, -16, 2.8), (34, -21, rng.uniform(2.5, 5)), (21, -30, 2), (49, -7, 2)):
            canvas.paint(T.VESSEL, (side * x, y, -40), (radius, radius, 55), over=_SOFT, boxy=True)


def _marbling(canvas: Canvas, rng: Generator) -> None:
    """Thin streaks of fat within the muscles and glands."""
    is_streak = abs(_mirrored_noise(canvas, 3.0)) < rng.uniform(0.05, 0.3)
    is_streak &= canvas.noise(6.0) > rng.uniform(-0.8, 0.3)
    canvas.labels[is_streak & (canvas.labels == T.GLAND)] = T.MARROW
    canvas.labels[is_streak & (canvas.labels == T.MUSCLE)] = T.GLAND if rng.random() < 0.4 else T.FAT
