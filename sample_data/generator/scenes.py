"""Small blocks of tissue with one lesion each, in any contrast: all that the guide learns from.

A shape is a field of depth in mm, positive inside it, so that shapes join by a maximum and cut by a minimum.
"""

from dataclasses import dataclass
from functools import cache

import cc3d
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import ndimage

from nasoseg.case import SEQUENCES
from nasoseg.grid import Array, Shape
from nasoseg.networks.window import MOST_SLICES
from sample_data.generator.canvas import Canvas
from sample_data.generator.detail import paint_detailed_anatomy
from sample_data.generator.tissues import Tissue as T
from sample_data.generator.tissues import signal

Lobe = tuple[Array, Array, float]  # an ellipsoid's centre, radii and turn

_SIDE_PX = 64
_HEADS = 16
_SOFT = (T.MUSCLE, T.MUSCLE, T.MUSCLE, T.FAT, T.FAT, T.GLAND, T.MARROW, T.MUCOSA, T.GREY_MATTER, T.NODE)
# Where a carcinoma or its nodes may lie (superior, anterior, to one side), how far from there, and how often.
_SITES = (
    ((1, -3, 12), 4, 0.36),  # pharyngeal recess
    ((2, -5, 0), 3, 0.28),  # back wall and roof
    ((-8, -8, 22), 5, 0.1),  # parapharyngeal space
    ((20, -4, 10), 8, 0.1),  # skull base
    ((-37, -20, 38), 6, 0.06),  # neck
    ((0, 5, 15), 18, 0.1),
)


@dataclass(frozen=True, eq=False)
class Scene:
    """`voxels` is (slice, sequence, row, column) in RAS+ order, and `label` (slice, row, column) is from 0 to 1."""

    voxels: Array
    label: Array
    spacing_mm: Array


class Block:
    """Points (superior, anterior, right) in mm, several deep in each slice, and the tissue at each."""

    def __init__(
        self, rng: Generator, middle_mm: Array, shape: Shape, spacing_mm: Array, lesion_mm: Array, clutter: float = 1
    ) -> None:
        """`lesion_mm` has the two corners of the lesion's box. `clutter` scales what no true head would show."""
        self.clutter = clutter
        self.rng, self.spacing_mm, self.size_mm = rng, spacing_mm, lesion_mm[1] - lesion_mm[0]
        self.slices, self.depths = shape[0], int(np.ceil(spacing_mm[0] / 2.4))
        self.shape = (self.slices * self.depths, *shape[1:])
        self.axes = [
            (middle + (np.arange(count) - (count - 1) / 2) * step).astype(np.float32)
            for middle, count, step in zip(middle_mm, self.shape, spacing_mm / (self.depths, 1, 1), strict=True)
        ]
        self.centre_mm, self.radius_mm = lesion_mm.mean(0), float(np.sqrt(self.size_mm[1:].prod()) / 2)
        self.z, self.y, self.x = np.ix_(*self.axes)
        self.regions = np.zeros(self.shape, np.uint8)
        self.kinds = list(T)

    @classmethod
    def round_lesion(cls, rng: Generator, lesion_mm: Array) -> "Block":
        size, middle = lesion_mm[1] - lesion_mm[0], lesion_mm.mean(0)
        slice_mm = max(rng.uniform(1, 3.5) if rng.random() < 0.2 else rng.uniform(3.5, 7), size[0] / MOST_SLICES)
        middle[0] += rng.uniform(-0.5, 0.5) * slice_mm
        spacing_mm = np.array([slice_mm, *(1.75 * size[1:] / _SIDE_PX)])
        return cls(rng, middle, (int(size[0] / slice_mm) + 3, _SIDE_PX, _SIDE_PX), spacing_mm, lesion_mm)

    def noise(self, grain_mm: float, along_z: float = 1.5, *, by_slice: bool = False) -> Array:
        """A smooth random field of unit variance."""
        weights: list[Array] = []
        for axis, stretch in zip(self.axes, (along_z, 1, 1), strict=True):
            axis = axis[:: self.depths] if by_slice and not weights else axis
            cells = (axis - axis[0]) / np.float32(max(grain_mm * stretch, (axis[-1] - axis[0]) / len(axis)))
            knots = np.arange(-1, cells[-1] + 2, dtype=np.float32) - np.float32(self.rng.random())
            one = np.exp(-np.minimum((cells[:, None] - knots) ** 2, 20))
            weights.append(one / np.linalg.norm(one, axis=1, keepdims=True))
        white = self.rng.standard_normal([one.shape[1] for one in weights], np.float32)
        return weights[1] @ np.tensordot(weights[0], white, 1) @ weights[2].T

    def ellipsoid(self, centre_mm: ArrayLike, radii_mm: ArrayLike, turn: float = 0, lean: float = 0.25) -> Array:
        (z0, y0, x0), (rz, ry, rx) = np.asarray(centre_mm).tolist(), np.asarray(radii_mm).tolist()
        z, y, x, cos, sin = self.z - z0, self.y - y0, self.x - x0, float(np.cos(turn)), float(np.sin(turn))
        leans = self.rng.normal(0, lean, 2).tolist()
        along, across = ((x * cos + y * sin) + leans[0] * z) / rx, ((y * cos - x * sin) + leans[1] * z) / ry
        return (1 - np.sqrt(along * along + across * across + (z / rz) ** 2)) * min(rx, ry) ** 0.7 * max(rx, ry) ** 0.3

    def paint(self, where: Array, kind: T) -> None:
        """Each stroke is a region of its own, a little unlike others of its kind."""
        self.kinds.append(kind)
        np.copyto(self.regions, np.uint8(len(self.kinds) - 1), where=where)

    def any_of(self, kinds: tuple[T, ...]) -> T:
        return kinds[self.rng.integers(len(kinds))]

    def by_slice(self, values: Array) -> Array:
        return values.reshape(self.slices, self.depths, *self.shape[1:]).mean(1, dtype=np.float32)

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def chance(self, share: float) -> bool:
        return bool(self.rng.random() < share)

    def beside_lesion(self, away: float) -> tuple[Array, float]:
        """A point so many of the lesion's half widths from its centre, and the direction in which it lies."""
        angle = self.uniform(0, 2 * np.pi)
        half_mm = self.size_mm[1:] / 2
        offset = [self.rng.normal(0, 0.3 * self.radius_mm), *(away * half_mm * (np.sin(angle), np.cos(angle)))]
        return self.centre_mm + offset, angle


def make_scene(rng: Generator) -> Scene:
    while True:
        setting = rng.choice(["head", "tissues", "brain"], p=[0.41, 0.33, 0.26])
        lobes = _lobes(rng, setting)
        lesion = lesion_in(block := Block.round_lesion(rng, box_round(lobes)), lobes)
        if setting == "brain":
            _paint_brain(block, lesion)
        else:
            airway = paint_head(block, lesion) if setting == "head" else _paint_tissues(block, lesion)
            lesion = among_neighbours(block, lesion, airway)
        # What was cut off from a lesion of one piece stays as a look-alike.
        is_multifocal = setting == "brain" or rng.random() < 0.2
        label = block.by_slice(lesion > 0 if is_multifocal else cc3d.largest_k(lesion > 0, k=1, connectivity=26) > 0)
        if block.chance(0.55):
            label = _as_drawn(block, label)
        if (label > 0.4).sum((1, 2)).max() > 110:
            return Scene(acquire_block(block, lesion, is_brain=setting == "brain"), label, block.spacing_mm)


def _as_drawn(block: Block, label: Array) -> Array:
    """A hand rounds an outline off, bridges its dents and errs outwards, but keeps out of the air."""
    smooth = in_plane_blur(label, block.uniform(0.8, 1.2 + 0.15 * block.radius_mm) / block.spacing_mm[1:])
    rounded = (0.4 + 4 * (smooth - block.uniform(0.27, 0.42))).clip(0, 1)
    rounded *= 1 - block.by_slice(np.isin(block.kinds, T.AIR).take(block.regions))
    return np.maximum(rounded, label) if block.chance(0.6) else rounded


def _lobes(rng: Generator, setting: str) -> list[Lobe]:
    radius = float(np.exp(rng.uniform(np.log(5.5), np.log(28 if setting == "brain" else 22))))
    centre, side = np.zeros(3), int(rng.choice([-1, 1]))
    if setting == "head":
        site, spread, _ = _SITES[rng.choice(len(_SITES), p=[share for *_, share in _SITES])]
        centre = np.multiply(site, (1, 1, side)) + rng.normal(0, spread, 3)
    return lobes_at(rng, centre, radius, side, setting)


def lobes_at(rng: Generator, centre: Array, radius: float, side: int, setting: str) -> list[Lobe]:
    if setting != "brain" and rng.random() < 0.25:
        radius = max(radius, 9)
        lobes = _sheet(rng, centre, radius, turn=rng.normal(0, 0.4) if setting == "head" else rng.uniform(0, np.pi))
    else:
        lobes = _mass(rng, centre, radius, side if setting == "head" else 0, 0.3 if setting == "brain" else 0.5)
        if setting == "head" and abs(centre[2]) < 16 and rng.random() < 0.45:  # it crosses to the other side
            lobes += [(at * (1, 1, -1), radii * rng.uniform(0.45, 1), -turn) for at, radii, turn in lobes[:2]]
    if rng.random() < (0.55 if setting == "brain" else 0.25):
        lobes += [lobe for _ in range(rng.integers(1, 3)) for lobe in _offshoot(rng, centre, radius)]
    return lobes


def box_round(lobes: list[Lobe]) -> Array:
    reaches = []
    for at, (rz, ry, rx), turn in lobes:
        cos, sin = np.cos(turn), np.sin(turn)
        reach = np.array([rz, np.hypot(rx * sin, ry * cos), np.hypot(rx * cos, ry * sin)])
        reaches += [at - reach, at + reach]
    return np.array([np.min(reaches, 0), np.max(reaches, 0)])


def lesion_in(block: Block, lobes: list[Lobe]) -> Array:
    radius = 0.65 * block.radius_mm
    thickness = max(float(radii[1]) for _, radii, _ in lobes)
    depths, fillet = [block.ellipsoid(*lobe) for lobe in lobes], thickness * block.uniform(0.03, 0.25)
    lesion = fillet * np.log(np.exp((np.array(depths) / fillet).clip(-30, 30)).sum(0)) - fillet / 3
    lesion += block.noise(radius * block.uniform(0.4, 0.9), 1) * (thickness * block.uniform(0.02, 0.2))
    lesion += block.noise(radius * block.uniform(0.15, 0.3), 1) * (thickness * block.uniform(0, 0.09))
    return lesion


def _mass(rng: Generator, centre: Array, radius: float, side: int, most_stretch: float) -> list[Lobe]:
    """With a `side`, most lobes point backwards and outwards, as the recess does."""
    lobes = []
    for number in range(rng.choice([1, 2, 3, 4, 6])):
        stretch, size = np.exp(rng.uniform(0, most_stretch)), radius * (rng.uniform(0.35, 0.9) if number else 1)
        offset = _heading(rng) * radius * rng.uniform(0.4, 1.2) * (number > 0)
        turn = -side * rng.uniform(0, 1.2) if side and rng.random() < 0.7 else rng.uniform(0, np.pi)
        lobes.append((centre + offset, size * np.array([rng.uniform(0.8, 1.4), 1 / stretch, stretch]), turn))
    return lobes


def _sheet(rng: Generator, centre: Array, radius: float, turn: float) -> list[Lobe]:
    """A bent wall of uneven thickness."""
    lobes, bend, at, step = [], rng.normal(0, 0.4), np.zeros(3), 0.55 * radius
    for number in range(5):
        angle = turn + bend * (number - 2) + rng.normal(0, 0.2)
        at = at + step * np.array([rng.normal(0, 0.2), np.sin(angle), np.cos(angle)])
        thickness = max(radius * rng.uniform(0.35, 0.85) ** 2, 2)
        lobes.append((at, np.array([radius * rng.uniform(0.7, 1.3), thickness, max(thickness, step)]), angle))
    return [(at - lobes[2][0] + centre, radii, angle) for at, radii, angle in lobes]


def _offshoot(rng: Generator, centre: Array, radius: float) -> list[Lobe]:
    """A thin tail, as along a nerve, or a satellite. Either leaves much of the lesion's box empty."""
    heading, size = _heading(rng), max(radius * rng.uniform(0.12, 0.45), 2.5)
    far = radius * rng.uniform(1.2, 2.4)
    distances = [far] if rng.random() < 0.5 else np.linspace(radius, far, 3)
    return [(centre + heading * distance, np.full(3, size), 0) for distance in distances]


def _heading(rng: Generator) -> Array:
    heading = rng.normal(0, 1, 3) * (0.8, 1, 1)
    return heading / np.linalg.norm(heading)


@cache
def _head(number: int) -> tuple[Canvas, Array]:
    """A phantom's tissues, and the depth within its airways."""
    rng = np.random.default_rng(number)
    canvas = Canvas(np.array([-95, -125, -100]), np.array([95, 110, 70]), 1, rng.integers(0, 1000, 3))
    paint_detailed_anatomy(canvas, rng)
    is_air = canvas.labels == T.AIR
    coarse = is_air[::2, ::2, ::2]
    depth = 2 * (ndimage.distance_transform_edt(coarse) - ndimage.distance_transform_edt(~coarse))
    depth = depth.astype(np.float32).repeat(2, 0).repeat(2, 1).repeat(2, 2)[*map(slice, is_air.shape)]
    near = np.s_[50:140, 85:205, 55:145]  # the pharynx, where it must be exact
    depth[near] = ndimage.distance_transform_edt(is_air[near]) - ndimage.distance_transform_edt(~is_air[near])
    return canvas, ndimage.gaussian_filter(depth, 0.7).astype(np.float16)


def paint_head(block: Block, lesion: Array, pose: Array | None = None) -> Array:
    """The phantoms' anatomy, warped, and pushed aside by the lesion. Returns the airway.

    `pose` (3×3) turns and scales the head about the nasopharynx.
    """
    (canvas, airways), axes = _head(int(block.rng.integers(_HEADS))), (block.z, block.y, block.x)
    away_mm2 = sum((along - middle) ** 2 for along, middle in zip(axes, block.centre_mm.tolist(), strict=True))
    push = block.uniform(0, 0.5) * np.exp(-away_mm2 / (1.7 * min(block.radius_mm, 18)) ** 2) * bool(lesion.max() > 0)
    ruffle = block.noise(3) * block.uniform(0.2, 0.7) * block.clutter
    points = [
        along
        - push * (along - middle)
        + block.noise(block.uniform(8, 20) / block.clutter**0.5) * block.uniform(1, 3)
        + ruffle
        for along, middle in zip(axes, block.centre_mm.tolist(), strict=True)
    ]
    if pose is not None:
        points = list(np.tensordot(pose.astype(np.float32), points, 1))
    index = canvas.flat_index(points[::-1])
    block.regions = canvas.labels.take(index)
    airway = airways.take(index).astype(np.float32)
    if block.chance(0.5):  # a swollen wall narrows it
        is_pharynx = (abs(points[2]) < 22) & (abs(points[1] - 2) < 18)
        airway -= block.uniform(0, 4) * is_pharynx
        block.paint(
            (block.regions == T.AIR) & is_pharynx & (airway < 0), block.any_of((T.MUCOSA, T.MUSCLE, T.GLAND, T.NODE))
        )
    may_change = airway < -1
    if pose is not None:  # a whole head must stay recognisable
        may_change &= np.isin(list(T), (T.FAT, T.MUSCLE, T.GLAND)).take(canvas.labels.take(index))
    for _ in range(block.rng.binomial(3, block.clutter / 2)):  # real heads have more parts than the phantoms
        patch = block.noise(block.uniform(4, 10), 2.5) > block.uniform(0.7, 1.4) + 0.6 * (pose is not None)
        block.paint(patch & may_change, block.any_of(_SOFT))
    return airway


def _paint_tissues(block: Block, lesion: Array) -> Array:
    """Compartments with planes of fat between them, and often an airway, which is returned."""
    grain = block.radius_mm * block.uniform(0.35, 1.1)
    wrap = block.uniform(0, 1.5) / block.radius_mm  # layers that follow the lesion, as displaced ones do
    block.paint(np.array(True), block.any_of(_SOFT))
    for _ in range(block.rng.integers(3, 8)):
        field = block.noise(grain * block.uniform(0.7, 1.5), 2) + wrap * lesion - block.uniform(-0.2, 0.9)
        if block.chance(0.55):
            block.paint(field > -block.uniform(0.08, 0.35), block.any_of((T.FAT, T.FAT, T.FAT, T.BONE, T.FLUID)))
        block.paint(field > 0, block.any_of(_SOFT))
    if block.chance(0.35):
        return np.full(block.shape, -99, np.float32)
    at, angle = block.beside_lesion(block.uniform(0.3, 1.2))
    radii = block.radius_mm * np.array([4, block.uniform(0.12, 0.7), block.uniform(0.4, 1.2)])
    airway = block.ellipsoid(at, radii, angle + np.pi / 2 + block.rng.normal(0, 0.4))
    airway += block.noise(block.radius_mm * 0.5) * (block.radius_mm * block.uniform(0.02, 0.12))
    block.paint(airway > -block.uniform(2, 7), T.MUSCLE)
    block.paint(airway > -block.uniform(0.7, 3), T.MUCOSA)
    return airway


def _paint_brain(block: Block, lesion: Array) -> None:
    """Folded layers, and swelling round the lesion that can be plainer than the lesion itself."""
    folds = abs(block.noise(block.uniform(6, 12), 1)) + 0.35 * block.noise(25, 1) + block.uniform(0, 0.3)
    block.regions[:] = T.WHITE_MATTER
    block.paint(folds < 0.6, T.GREY_MATTER)
    block.paint(folds < block.uniform(0, 0.15), T.FLUID)
    if block.chance(0.8):
        reach = block.uniform(1, 14) * (1 + 0.7 * block.noise(block.uniform(8, 20), 1))
        block.paint(lesion + reach + 4 * (folds.clip(0, 1) - 0.7) > 0, T.LESION)
    for kind, share in ((T.FLUID, 0.4), (T.AIR, 0.4)):
        if block.chance(share):
            at, angle = block.beside_lesion(block.uniform(1.8, 2.6))
            radii = block.radius_mm * np.array([2, 1, 3] if kind == T.AIR else [1, 0.8, 1.3])
            block.paint((block.ellipsoid(at, radii, angle + np.pi / 2, 0.5) > 0) & (lesion < 0), kind)


def among_neighbours(block: Block, lesion: Array, airway: Array) -> Array:
    """Let the lesion creep along the airway, stop at what resists it, and lie beside look-alikes."""
    rng, radius = block.rng, block.radius_mm
    if block.chance(0.45):
        thickness = block.uniform(3, 10) * (1 + 0.35 * block.noise(12))
        creeping = np.minimum(lesion + radius * block.uniform(0, 0.35), thickness + airway)
        lesion = np.maximum(creeping, lesion - radius * block.uniform(0, 0.6))
    if block.chance(0.6):
        shares = rng.random(len(block.kinds)) * np.isin(block.kinds, (T.MUSCLE, T.BONE, T.VESSEL, T.FLUID, T.MARROW))
        resistance = (shares * radius * block.uniform(0.1, 0.7)).astype(np.float32).take(block.regions)
        lesion = lesion - in_plane_blur(resistance, np.full(2, block.uniform(0.8, 2.2)))
    for _ in range(rng.binomial(3, block.clutter / 2)):  # a muscle, a gland or a node that dents it
        kind = block.any_of((T.MUSCLE, T.MUSCLE, T.MUSCLE, T.FAT, T.GLAND, T.MARROW, T.NODE, T.NODE))
        at, angle = block.beside_lesion(block.uniform(0.85, 1.35))
        radii = radius * np.array([block.uniform(1, 4), block.uniform(0.25, 0.6), block.uniform(0.35, 1.3)])
        neighbour = block.ellipsoid(at, radii if kind != T.NODE else radii[1] * np.array([1.5, 1, 1.1]), angle + 1.57)
        gap_mm = block.uniform(0.3, 1.5) * block.chance(0.7)
        block.paint(neighbour > -gap_mm, block.any_of((T.FAT, T.FAT, T.MUSCLE)))
        block.paint(neighbour > 0, kind)
        lesion = np.minimum(lesion, -neighbour - gap_mm)
    if block.chance(0.45 * block.clutter):  # part of a capsule
        capsule = (lesion > -block.uniform(0.6, 2.5)) & (lesion < 0) & (block.noise(radius) > block.uniform(-1, 0.7))
        block.paint(capsule, block.any_of((T.FAT, T.MUSCLE, T.MUSCLE, T.MUCOSA, T.BONE)))
    for _ in range(rng.binomial(2, block.clutter / 2)):
        size = block.uniform(1, 3.5)
        vessel = block.ellipsoid(block.beside_lesion(block.uniform(0.9, 1.6))[0], (99, size, size))
        block.paint(vessel > 0, T.VESSEL)
        lesion = np.minimum(lesion, -vessel - 0.5)
    # It bulges into the airway, but seldom closes it.
    airway = np.minimum(airway, np.maximum(-lesion, airway - (block.uniform(0, 3) + 1.3 * (1 - block.clutter)) ** 2))
    lining_mm = block.uniform(0.4, 1.3) * block.chance(0.4)
    is_near = lesion > -10
    block.paint((airway > -lining_mm) & is_near, T.MUCOSA)
    block.paint((airway > 0) & is_near, T.FLUID if block.chance(0.07) and block.clutter == 1 else T.AIR)
    return np.minimum(lesion, -airway - lining_mm)


def acquire_block(block: Block, lesion: Array, *, is_brain: bool = False, is_typical: bool = False) -> Array:
    """The three sequences. Their structure is shared, and their contrast is typical, loosely so, or anything."""
    rng, radius, kinds = block.rng, block.radius_mm, np.array(block.kinds)
    softness_mm = block.uniform(0.15, 0.8) * np.exp(block.uniform(0, 0.9) * block.noise(radius))
    cover = block.by_slice((0.5 + lesion / (4 * softness_mm)).clip(0, 1))
    if block.chance(0.45):  # it infiltrates, and what it invades shows through
        cover *= 1 - block.uniform(0.1, 0.7) * (0.4 + 0.5 * block.noise(radius * 0.7, by_slice=True)).clip(0, 1)
    if not is_brain and block.chance(0.3):  # invaded muscle and bone keep some of their look
        kept = np.isin(kinds, (T.MUSCLE, T.MARROW, T.BONE)) * rng.uniform(0, 0.7, len(kinds))
        cover *= 1 - block.by_slice(kept.astype(np.float32).take(block.regions))
    parts = []
    if block.chance(0.75 if is_brain else 0.18):
        inner = lesion - block.uniform(1, 6) + block.noise(block.uniform(2.5, 8), 1) * block.uniform(0.3, 3.5)
        parts.append((block.by_slice((inner * block.uniform(0.4, 2)).clip(0, 1)), True))
    if block.chance(0.4):  # a part with a signal of its own
        part = (block.noise(radius * block.uniform(0.3, 1), by_slice=True) - block.uniform(0, 1)) * block.uniform(1, 5)
        parts.append((part.clip(0, 1), False))
    textures = [block.noise(grain * block.uniform(0.7, 1.4), 1, by_slice=True) for grain in (1.2, 3, 8)]
    textures.append(_fibres(block) * block.clutter**2)
    septa = np.exp(-((block.noise(block.uniform(4, 12), by_slice=True) * 9) ** 2)) * (textures[2] > 0)
    veins = np.exp(-((block.noise(9, by_slice=True) * 11) ** 2)) * (textures[1] + textures[2] - 1.2).clip(0, 1)
    is_air = block.by_slice(np.isin(kinds, T.AIR).take(block.regions))
    roughness = rng.uniform(0, 1, len(kinds)) ** 1.5 * (
        0.08 if is_brain else block.uniform(0.05, 0.2) * block.clutter**0.6
    )
    rough = block.by_slice(roughness.astype(np.float32).take(block.regions)) * (1 - is_air)

    looseness = block.uniform(0.05, 0.3) if block.chance(0.78) else None
    looseness = 0.08 if is_typical else looseness
    does_enhance, images = block.chance(0.85), []
    # Contrast only brightens, so in a true head a region's own shade is the same with and without it.
    t1_shades = rng.normal(0, 0.13, len(kinds)) if is_typical else None
    for name in SEQUENCES:
        typical = signal(name, fat_suppressed=name != "T1" and not is_brain and block.chance(0.45))
        own = float(typical[T.LESION])
        necrosis = float(typical[T.FLUID]) * block.uniform(0.5, 1.1) + block.uniform(0, 0.25)
        if is_brain:
            typical[T.LESION] = block.uniform(0.55, 0.85) if name == "T2" else block.uniform(0.34, 0.45)
            own = {"T1": 0.34, "T2": 0.64, "T1CE": block.uniform(0.58, 1.15) if does_enhance else 0.33}[name]
        if looseness is None:
            typical, (own, necrosis) = rng.uniform(0.05, 1, len(T)), rng.uniform(0.12, 1, 2).tolist()
        spread = (looseness or 0.1) * (0.5 if is_brain else 1)
        own *= float(np.exp(rng.normal(0, 0.7 * spread)))
        typical = typical * np.exp(rng.normal(0, spread, len(T)))
        if not is_brain:
            typical[T.NODE] = own
        shades = rng.normal(0, 0.04 if is_brain else 0.13, len(kinds))
        values = typical[kinds] * np.exp(shades if t1_shades is None or name == "T2" else t1_shades) * (kinds != T.AIR)
        image = block.by_slice(values.astype(np.float32).take(block.regions))
        image += rough * _mixed(rng, textures, (0.6, 0.6, 0.3, 0.9)) * (0.5 + image)
        inside = own * (
            1 + block.uniform(0.1, 1) ** 2 * 0.17 * block.clutter**0.3 * _mixed(rng, textures, (0.6, 0.6, 0.7, 0.2))
        )
        for part, is_necrosis in parts:
            inside += part * ((necrosis if is_necrosis else own * block.uniform(0.65, 1.35)) - inside)
        inside *= 1 + block.uniform(-0.5, 0.4) * block.chance(0.35) * septa
        if name == "T1CE":
            image += veins * block.uniform(0, 0.7) * (1 - is_air)
        image += cover * (inside - image)
        image *= np.exp(block.uniform(0, 0.12) * block.noise(45, by_slice=True))
        noise = rng.standard_normal(image.shape, np.float32) * block.uniform(0.005, 0.04) * block.clutter**0.5
        blur_px = block.uniform(0.25, 0.7) / block.spacing_mm[1:]
        images.append(abs(in_plane_blur(image.clip(0) + noise, np.hypot(blur_px, 0.4))))
    return np.stack(images, 1)


def _fibres(block: Block) -> Array:
    """Streaks that run one way, as in muscle."""
    angle, wander = block.uniform(0, np.pi), block.noise(12, by_slice=True) * block.uniform(0.5, 3)
    across_mm = abs(block.x) * float(np.cos(angle)) + block.y * float(np.sin(angle)) + wander
    profile = ndimage.gaussian_filter1d(block.rng.standard_normal(1024, np.float32), 4 * block.uniform(0.5, 1.2))
    return (profile / profile.std()).take((4 * across_mm).astype(np.int32), mode="wrap")


def _mixed(rng: Generator, textures: list[Array], sizes: tuple[float, ...]) -> Array:
    return np.sum([texture * float(rng.normal(0, size)) for texture, size in zip(textures, sizes, strict=True)], 0)


def in_plane_blur(planes: Array, sigma_px: Array) -> Array:
    apart = (np.subtract.outer(np.arange(size), np.arange(size)) for size in planes.shape[-2:])
    rows, columns = (
        np.exp(-np.minimum((steps / sigma) ** 2 / 2, 30)).astype(np.float32)
        for steps, sigma in zip(apart, sigma_px, strict=True)
    )
    return (rows / rows.sum(1, keepdims=True)) @ planes @ (columns / columns.sum(0))
