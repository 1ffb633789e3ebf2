"""A head and neck, painted from the outside in. Sizes are millimetres of an average adult."""

import numpy as np
from numpy.random import Generator

from sample_data.generator.canvas import Canvas
from sample_data.generator.tissues import Tissue as T

BODY_LOW_MM = np.array([-200, -125, -270])
BODY_HIGH_MM = np.array([200, 110, 145])
SIDES = (-1, 1)
_SOFT = (T.FAT, T.MUSCLE, T.GLAND)


def paint_anatomy(canvas: Canvas, rng: Generator) -> None:
    for part in (_outline, _muscles, _jaws, _skull, _brain, _spine, _sinuses, _pharynx):
        part(canvas, rng)


def _outline(canvas: Canvas, rng: Generator) -> None:
    plump_mm = rng.uniform(-2, 4)
    parts = [
        ((0, -20, 45), (73, 91, 90), False),  # cranium
        ((0, 22, -8), (65 + plump_mm, 59, 85), False),  # face
        ((0, -24, -55), (60 + plump_mm, 67 + plump_mm, 125), False),  # neck
        ((0, -30, -130), (50, 52, 90), True),
        ((0, -35, -215), (190, 80, 50), True),  # shoulders
        ((0, 77, 4), (14, rng.uniform(17, 23), 28), False),  # nose
    ]
    for tissue, depth_mm in ((T.SKIN, 0), (T.FAT, 1.8)):
        for centre, radii, boxy in parts:
            canvas.paint(tissue, centre, np.subtract(radii, depth_mm), boxy=boxy)
    for side in SIDES:
        canvas.paint(T.SKIN, (side * 69, -27, 12), (3, 14, 24), turn_deg=side * 28, rough=0.15, over=[T.AIR])  # ear


def _muscles(canvas: Canvas, rng: Generator) -> None:
    muscles = [
        ((53, 24, -22), (8, 21, 36), 14),  # masseter
        ((48, 29, 38), (10, 21, 42), 14),  # temporalis
        ((34, 12, 6), (10, 19, 14), 42),  # lateral pterygoid
        ((29, 11, -24), (9, 16, 24), 32),  # medial pterygoid
        ((9, -15, -45), (9, 6, 56), 0),  # longus capitis
        ((50, -36, -62), (7, 18, 62), -18),  # sternocleidomastoid
        ((13, -73, -62), (12, 9, 72), 14),  # semispinalis
        ((36, -63, -55), (18, 7, 62), 44),  # splenius
        ((21, -56, -55), (16, 8, 52), 34),  # suboccipital muscles
        ((31, -39, -65), (12, 12, 62), 0),  # scalenes
        ((17, 1, -5), (4, 11, 22), 40),  # muscles of the palate
        ((22, -22, -8), (9, 5, 16), -15),  # rectus capitis
        ((33, 53, -18), (2.5, 13, 26), 40),  # muscles of the cheek
        ((80, -40, -215), (80, 55, 40), 0),  # shoulder
    ]
    for side in SIDES:
        canvas.paint(T.GLAND, (side * 52, -8, -18), (12, 15, 27), rough=0.14, over=[T.FAT])  # parotid
        for (x, y, z), radii, turn_deg in muscles:
            size = np.multiply(radii, rng.uniform(0.95, 1.18))
            canvas.paint(T.MUSCLE, (side * x, y, z), size, turn_deg=side * turn_deg, rough=0.07, over=_SOFT, boxy=True)
        for x, y, radius in ((25, -13, 3), (33, -20, rng.uniform(3, 5.5)), (50, -6, 1.8)):
            canvas.paint(T.VESSEL, (side * x, y + rng.normal(), -70), (radius, radius, 100), boxy=True)
    canvas.paint(T.MUSCLE, (0, 32, -48), (22, 30, 24), rough=0.05)  # tongue
    canvas.paint(T.GLAND, (0, -5, -30), (62, 80, 70), over=[T.MUSCLE], speckle=rng.uniform(0.03, 0.12))


def _jaws(canvas: Canvas, rng: Generator) -> None:
    for side in SIDES:
        for tissue, inset_mm in ((T.BONE, 0), (T.MARROW, 1.7)):
            ramus, body, condyle = (np.subtract(radii, inset_mm) for radii in ((4, 17, 30), (6, 29, 13), (9, 5, 9)))
            canvas.paint(tissue, (side * 43, 19, -31), ramus, turn_deg=side * 16, boxy=True)
            canvas.paint(tissue, (side * 23, 44, -62), body, turn_deg=side * 38)
            canvas.paint(tissue, (side * 50, -1, 8), condyle, turn_deg=-side * 15)
        canvas.paint(T.BONE, (side * 55, 42, 16), (3, 18, 7), turn_deg=side * 25)  # zygoma
    canvas.paint(T.BONE, (0, 48, -22), (29, 24, 7), boxy=True)  # hard palate
    canvas.paint(T.MARROW, (0, 48, -22), (27, 22, 5), boxy=True)
    canvas.paint(T.GLAND, (0, 34, -23), (17, 26, 7))
    for angle in np.radians(np.linspace(-98, 98, 14)):
        if rng.random() < 0.93:
            canvas.paint(T.BONE, (26 * np.sin(angle), 40 + 28 * np.cos(angle), -36), (3.6, 3.6, 15))  # tooth


def _skull(canvas: Canvas, rng: Generator) -> None:
    layers = ((T.BONE, 0), (T.MARROW, 1.8), (T.BONE, 4), (T.FLUID, 6), (T.GREY_MATTER, rng.uniform(7.5, 9)))
    for tissue, depth_mm in layers:
        canvas.paint(tissue, (0, -22, 72), np.subtract((67, 84, 56), depth_mm))
        canvas.paint(tissue, (0, -61, 23), np.subtract((57, 41, 43), depth_mm))  # posterior fossa
        for side in SIDES:
            canvas.paint(tissue, (side * 40, 2, 48), np.subtract((26, 34, 30), depth_mm))  # temporal lobe
    for side in SIDES:
        canvas.paint(T.BONE, (side * 42, -24, 15), (23, 8, 14), turn_deg=-side * 35, rough=0.1)  # petrous bone
        canvas.paint(T.BONE, (side * 55, -34, 6), (9, 10, 18), rough=0.1)  # mastoid
        canvas.paint(T.AIR, (side * 54, -33, 8), (8, 9, 15), over=[T.BONE], speckle=0.6)
        canvas.paint(T.AIR, (side * 62, -17, 14), (14, 3, 4))  # ear canal
        canvas.paint(T.SKIN, (side * 32, 59, 43), (13, 13, 13))  # eye
        canvas.paint(T.FLUID, (side * 32, 59, 43), (11.5, 11.5, 11.5))
    canvas.paint(T.BONE, (0, -19, 16), (16, 9, 19))  # clivus
    canvas.paint(T.MARROW, (0, -19, 16), (14, 7, 17), rough=0.05)


def _brain(canvas: Canvas, rng: Generator) -> None:
    cortex = [T.GREY_MATTER]
    canvas.paint(T.FLUID, (0, -25, 85), (66, 80, 56), over=cortex, speckle=rng.uniform(0.05, 0.13))  # sulci
    for radius_mm in (43, 37, 31):  # fissures of the cerebellum, as arcs behind the brain stem
        for tissue, depth_mm in ((T.FLUID, 0), (T.GREY_MATTER, 0.7)):
            radii = np.subtract((radius_mm + 4, radius_mm * 0.68, 20), depth_mm)
            canvas.paint(tissue, (0, -60, 19), radii, rough=0.08, over=[*cortex, T.FLUID], boxy=True)
    for side in SIDES:
        canvas.paint(T.WHITE_MATTER, (side * 20, -59, 24), (17, 15, 15), rough=0.25, over=[*cortex, T.FLUID])
        canvas.paint(T.WHITE_MATTER, (side * 40, 2, 50), (10, 17, 15), rough=0.25, over=cortex)
        canvas.paint(T.WHITE_MATTER, (side * 27, -22, 80), (22, 56, 28), rough=0.15, over=cortex)
    canvas.paint(T.FLUID, (0, -90, 15), (2, 14, 26), over=cortex)
    canvas.paint(T.FLUID, (0, -39, 18), (17, 14, 38), boxy=True)  # cisterns
    canvas.paint(T.WHITE_MATTER, (0, -41, 34), (16, 13, 18))  # pons
    canvas.paint(T.FLUID, (0, -56, 26), (7, 4, 12))  # fourth ventricle
    canvas.paint(T.VESSEL, (rng.normal(0, 2), -28, 25), (1.8, 1.8, 22), boxy=True)  # basilar artery


def _spine(canvas: Canvas, rng: Generator) -> None:
    pitch_mm = rng.uniform(16, 19)
    for z in -16 - pitch_mm * np.arange(13):
        for tissue, inset_mm in ((T.BONE, 0), (T.MARROW, 1.6)):
            canvas.paint(tissue, (0, -40, z), np.subtract((21, 17, 6), inset_mm), boxy=True)
            canvas.paint(tissue, (0, -26, z), np.subtract((12, 8, 8), inset_mm), boxy=True)
    canvas.paint(T.FLUID, (0, -41, -110), (11.5, 9, 150), boxy=True)
    canvas.paint(T.WHITE_MATTER, (0, -41, -110), (6, 4.6, 150), boxy=True)  # cord
    canvas.paint(T.WHITE_MATTER, (0, -42, 12), (9.5, 9, 28))  # medulla


def _sinuses(canvas: Canvas, rng: Generator) -> None:
    size = rng.uniform(0.85, 1.1)
    for side in SIDES:
        lining_mm = rng.choice([0.8, 1.2, 4], p=[0.45, 0.4, 0.15])
        for tissue, depth_mm in ((T.BONE, 0), (T.MUCOSA, 1.3), (T.AIR, 1.3 + lining_mm)):
            maxillary = np.multiply((14, 20, 20), size) - depth_mm
            canvas.paint(tissue, (side * 28, 48, 8), maxillary, turn_deg=-side * 24, rough=0.05)
            canvas.paint(tissue, (side * 7, 3, 28), np.multiply((10, 14, 11), size) - depth_mm)  # sphenoid
    canvas.paint(T.MUCOSA, (0, 50, 12), (15, 36, 31), boxy=True)
    bend_mm = rng.normal(0, 0.8)
    for side in SIDES:
        canvas.paint(T.AIR, (side * 7.5 + bend_mm, 48, 10), (5.8, 43, 26), rough=0.04, boxy=True)
        for z, length_mm in ((-5, 24), (15, 18)):  # turbinates
            canvas.paint(T.MUCOSA, (side * 9.5, 46, z), (rng.uniform(3, 5), length_mm, 8.5), rough=0.1)
    canvas.paint(T.MUCOSA, (0, 45, 38), (14, 26, 13), over=[T.AIR], speckle=0.45)  # ethmoid cells
    canvas.paint(T.MUSCLE, (bend_mm, 54, 10), (1.1, 36, 28), boxy=True)  # septum


def _pharynx(canvas: Canvas, rng: Generator) -> None:
    width_mm, depth_mm = rng.uniform(10, 14), rng.uniform(8, 11)
    for tissue, wall_mm in ((T.MUSCLE, 6), (T.MUCOSA, rng.uniform(1.4, 2.4)), (T.AIR, 0)):
        over = (*_SOFT, T.MUCOSA)
        canvas.paint(tissue, (0, 5, -2), np.add((width_mm, depth_mm + 2, 16), wall_mm), over=over, boxy=True)
        canvas.paint(tissue, (0, -1, -90), np.add((width_mm - 2, depth_mm - 3, 95), wall_mm), over=over, boxy=True)
        for side in SIDES:  # pharyngeal recess, where the carcinoma starts
            recess = np.add((8, 1.6, 9), min(wall_mm, 3))
            canvas.paint(tissue, (side * 12, -5, 1), recess, turn_deg=-side * 32, over=over)


def paint_lesion(canvas: Canvas, rng: Generator, side: int, radius_mm: float) -> None:
    """A lobed mass that grows out of one recess and narrows the airway without closing it."""
    centre = np.array([side * (7 + 0.35 * radius_mm), -4, 1]) + rng.normal(0, 1.5, 3)
    over = (*_SOFT, T.MUCOSA, T.AIR, T.MARROW, T.BONE)
    for lobe in range(rng.integers(3, 6)):
        offset = rng.uniform(-0.72, 0.72, 3) * radius_mm * (lobe > 0)
        radii = radius_mm * rng.uniform(0.8, 1.1, 3) * (0.65 if lobe else 1) * (1.05, 0.85, 1)
        canvas.paint(T.LESION, centre + offset, radii, turn_deg=-side * rng.uniform(0, 50), rough=0.22, over=over)
    canvas.paint(T.AIR, (-side * 5, 9, -2), (6, 6, 20), over=[T.LESION])


def paint_node(canvas: Canvas, rng: Generator, side: int, radius_mm: float) -> None:
    """A smooth enlarged node of the upper neck, sometimes with a necrotic middle."""
    centre = np.array([side * 40, -20, -37]) + rng.normal(0, 1.5, 3)
    radii = radius_mm * np.array([0.9, 1, 1.25])
    over = (*_SOFT, T.VESSEL, T.MARROW, T.BONE)
    canvas.paint(T.FAT, centre, radii + 1.5, over=over)
    canvas.paint(T.NODE, centre, radii, rough=0.03, over=over)
    if rng.random() < 0.35:
        canvas.paint(T.FLUID, centre + rng.normal(0, 1.5, 3), radii * 0.35, rough=0.2, over=[T.NODE])
