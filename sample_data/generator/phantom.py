"""A generated patient: three MR sequences of one head, and the lesion's label."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from nasoseg.case import SEQUENCES, SequenceName
from nasoseg.grid import Array, Grid, Shape, Volume
from sample_data.generator.head import Head, Section, random_head
from sample_data.generator.tissues import Tissue, signal

SHAPE: Shape = (18, 160, 136)
FIELD_MM = (90, 208, 176.8)
# Slices run towards the head, rows backwards and columns to the patient's left, as in an axial DICOM image.
AXIAL_AXES = np.array([[0, 0, -1], [0, -1, 0], [1, 0, 0]])


@dataclass(frozen=True, eq=False)
class Phantom:
    """The scans (int16) and the label (bool) share one grid."""

    head: Head | None
    scans: Mapping[SequenceName, Volume]
    label: Volume
    fat_suppressed: frozenset[SequenceName]
    nodes: Volume | None = None


def make_phantom(
    seed: int | Sequence[int], *, shape: Shape = SHAPE, lesion: bool | None = None, node: bool | None = None
) -> Phantom:
    """The field of view is fixed, so a smaller `shape`, such as (12, 64, 56), is the same head, coarser and faster.

    `lesion` and `node` are left to chance unless given.
    """
    rng = np.random.default_rng(seed)
    head = random_head(rng, lesion=lesion, node=node)
    grid = _oblique_slab(head, shape, rng)
    fat_suppressed = frozenset(name for name in SEQUENCES if name != "T1" and rng.random() < 0.5)
    section = head.section(grid)
    scans = {
        name: Volume(acquire(section, name, stream, fat_suppressed=name in fat_suppressed), grid)
        for name, stream in zip(SEQUENCES, rng.spawn(len(SEQUENCES)), strict=True)
    }
    label = section.average(np.arange(len(Tissue)) == Tissue.LESION) >= 0.5
    return Phantom(head, scans, Volume(label, grid), fat_suppressed)


def acquire(section: Section, sequence: SequenceName, rng: Generator, *, fat_suppressed: bool = False) -> Array:
    """A magnitude image with its own contrast, blur, bias field, noise and scale."""
    values = signal(sequence, fat_suppressed=fat_suppressed) * rng.normal(1, 0.05, len(Tissue))
    image = ndimage.gaussian_filter(section.average(values, mottle=0.05), (0, 0.5, 0.5))
    z, y, x = np.ix_(*(np.linspace(-1, 1, size, dtype=np.float32) for size in image.shape))
    slopes, near_coil = rng.normal(0, 0.08, 3).tolist(), rng.uniform(0.05, 0.3)
    image *= np.exp(slopes[0] * z + slopes[1] * y + slopes[2] * x + near_coil * (x**2 + y**2))
    noise_level, scale = rng.uniform(0.01, 0.025), rng.uniform(100, 170)
    real, imaginary = noise_level * rng.standard_normal((2, *image.shape), np.float32)
    return np.rint(scale * np.hypot(image + real, imaginary)).astype(np.int16)


def random_uid(rng: Generator) -> str:
    return f"2.25.{uuid.UUID(bytes=rng.bytes(16), version=4).int}"


def _oblique_slab(head: Head, shape: Shape, rng: Generator) -> Grid:
    """Slices that a radiographer angled roughly to the head."""
    to_patient = np.linalg.inv(head.to_anatomy)
    error = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (6, 2, 3), degrees=True).as_matrix()
    axes = error @ (to_patient[:3, :3] / np.linalg.norm(to_patient[:3, :3], axis=0)) @ AXIAL_AXES
    affine = np.eye(4)
    affine[:3, :3] = axes * np.round(np.divide(FIELD_MM, shape), 3)
    centre_mm = to_patient[:3] @ (0, -4, -9, 1) + rng.uniform(-1, 1, 3) * (3, 3, 6)
    affine[:3, 3] = centre_mm - affine[:3, :3] @ ((np.array(shape) - 1) / 2)
    return Grid(shape, affine, random_uid(rng))
