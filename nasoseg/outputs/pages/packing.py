"""Scans and masks as text for the viewer, and back. Every case pays for this, so nothing is resampled here."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod

import numpy as np
from isal import isal_zlib
from PIL import Image

from nasoseg.geometry.boxes import bounding_box, box_between, box_limits, grown, whole_box
from nasoseg.geometry.orientation import acquired_axis, reorient
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.outputs.pages.drawing import Window, grey_window

# The grey of the first window's white. The rest is room for the user to widen it.
WHITE = 196

# A small image is magnified, and its flaws with it.
_JPEG_QUALITY, _SMALL_JPEG_QUALITY, _SMALL_VOXELS = 77, 90, 1_500_000
_SHARP_MM = 1.2
_STRIP_ROWS = 4096  # every browser has a canvas this tall
_BODY_ABOVE, _BODY_MARGIN_MM, _SAMPLES_A_SIDE = 0.1, 10, 48


@dataclass(frozen=True, eq=False)
class PackedImage:
    """`strips` are JPEG files in base64, which hold all rows of all slices, one below the other."""

    grid: Grid
    strips: list[str]

    @classmethod
    def of(cls, image: Volume, most_voxels: int) -> "PackedImage":
        """Cropped to the body, and averaged in whole blocks until it has `most_voxels` at most."""
        image = _in_memory_order(image)
        steps = np.maximum(np.array(image.grid.shape) // _SAMPLES_A_SIDE, 1)
        sample = np.ascontiguousarray(image.voxels[:: steps[0], :: steps[1], :: steps[2]])
        low, high = window = grey_window(sample[:, ::2, ::2])
        image = image.cropped(_body_box(image.grid, sample > low + _BODY_ABOVE * (high - low), steps))
        grey = _binned_grey(image, _bin_factors(image.grid, most_voxels), window)
        rows, strips = grey.voxels.reshape(-1, grey.grid.shape[2]), []
        quality = _SMALL_JPEG_QUALITY if rows.size < _SMALL_VOXELS else _JPEG_QUALITY
        for first in range(0, len(rows), _STRIP_ROWS):
            Image.fromarray(rows[first : first + _STRIP_ROWS]).save(file := io.BytesIO(), "JPEG", quality=quality)
            strips.append(base64.b64encode(file.getbuffer()).decode())
        return cls(grey.grid, strips)

    def unpacked(self) -> Volume:
        strips = [np.asarray(Image.open(io.BytesIO(base64.b64decode(one)), formats=["JPEG"])) for one in self.strips]
        return Volume(np.concatenate(strips).reshape(self.grid.shape), self.grid)


def _in_memory_order(image: Volume) -> Volume:
    strides = np.array(image.voxels.strides)
    order = np.argsort(-np.abs(strides), kind="stable")
    return reorient(image, (image.grid.affine[:3, :3] * np.where(strides < 0, -1, 1))[:, order])


def _body_box(grid: Grid, is_body: Array, steps: Array) -> Box:
    """`is_body` is a sample, taken at `steps`. Every acquired slice is kept, as the signal fades towards the last."""
    if not (coarse := bounding_box(is_body)):
        return whole_box(grid.shape)
    starts, stops = box_limits(coarse) * steps
    margin = np.maximum(np.ceil(_BODY_MARGIN_MM / grid.spacing_mm), steps)
    margin[acquired_axis(grid)] = max(grid.shape)
    return grown(box_between(starts, stops, grid.shape), margin, margin, grid.shape)


def _bin_factors(grid: Grid, most_voxels: int) -> Array:
    """The finest axes are coarsened first: together while that keeps them sharp, and then one at a time."""
    factors = np.ones(3, int)
    while prod(grid.shape // factors) > most_voxels:
        spacing_mm = np.where(factors < grid.shape, factors * grid.spacing_mm, np.inf)
        finest = np.flatnonzero(spacing_mm < 1.2 * spacing_mm.min())
        stays_sharp = ((factors + 1) * grid.spacing_mm)[finest].max() < _SHARP_MM
        factors[finest if stays_sharp else finest[0]] += 1
    return factors


def _binned_grey(image: Volume, factors: Array, window: Window) -> Volume:
    """A slice at a time, which stays in the processor's cache."""
    (low, high), (deep, tall, wide) = window, factors.tolist()
    slices, rows, columns = shape = tuple((image.grid.shape // factors).tolist())
    voxels, grey = image.voxels[:, : rows * tall, : columns * wide], np.empty(shape, np.uint8)
    scale = WHITE / (high - low)
    for index in range(slices):
        first, *rest = (voxels[index * deep + step, row::tall] for step, row in product(range(deep), range(tall)))
        lines = first.astype(np.float32)
        for part in rest:
            lines += part
        sums = reduce(np.add, (lines[:, column::wide] for column in range(wide)))
        sums *= scale / (deep * tall * wide)
        sums += 0.5 - low * scale
        grey[index] = sums.clip(0, 255, out=sums)
    affine = image.grid.affine.copy()
    affine[:3, 3] = image.grid.to_patient((factors - 1) / 2)
    affine[:3, :3] *= factors
    return Volume(grey, replace(image.grid, shape=(slices, rows, columns), affine=affine))


@dataclass(frozen=True)
class Block:
    """A box of the viewer's grid, with a byte for each of its voxels in `packed` unless it is a mere box."""

    start: list[int]
    shape: list[int]
    packed: str = ""

    @classmethod
    def of_box(cls, box: Box) -> "Block":
        starts, stops = box_limits(box)
        return cls(starts.tolist(), (stops - starts).tolist())

    @classmethod
    def of(cls, voxels: Array, box: Box, as_bytes: Callable[[Array], Array] = np.asarray) -> "Block":
        packed = isal_zlib.compress(as_bytes(voxels[box]).astype(np.uint8).tobytes(), 2)
        return replace(cls.of_box(box), packed=base64.b64encode(packed).decode())

    def box_in(self, grid: Grid) -> Box:
        return box_between(self.start, np.add(self.start, self.shape), grid.shape)

    def on(self, grid: Grid) -> Array:
        voxels, content = np.zeros(grid.shape, np.uint8), isal_zlib.decompress(base64.b64decode(self.packed))
        voxels[self.box_in(grid)] = np.frombuffer(content, np.uint8).reshape(self.shape)
        return voxels
