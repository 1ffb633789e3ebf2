"""A mask as a line of text. With it result.json knows what was drawn, even once the mask's file has been edited."""

import base64
import zlib
from math import ceil, prod

import numpy as np

from nasoseg.geometry.boxes import bounding_box
from nasoseg.grid import MAX_VOXELS, Array

_LIMITS = np.dtype(("<u4", (3, 3)))  # the shape, then the start and the stop of the box that holds the mask


def packed(voxels: Array) -> str:
    box = bounding_box(voxels) or (slice(0, 0),) * 3
    limits = np.array([voxels.shape, [side.start for side in box], [side.stop for side in box]], _LIMITS.base)
    bits = np.packbits(voxels[box] != 0, axis=-1)  # row by row, so that rows repeat and deflate well
    return base64.b64encode(zlib.compress(limits.tobytes() + bits.tobytes())).decode()


def unpacked_mask(text: str) -> Array:
    """Raises ValueError if `packed` did not write the text."""
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(base64.b64decode(text), MAX_VOXELS)
    except zlib.error as error:
        raise ValueError("The mask is damaged.") from error
    if not stream.eof:
        raise ValueError("The mask is cut short.")
    shape, starts, stops = np.frombuffer(content, _LIMITS, 1)[0].tolist()
    if prod(shape) > MAX_VOXELS:
        raise ValueError("The mask is too large.")
    voxels = np.zeros(shape, bool)
    inside = voxels[*map(slice, starts, stops)]
    slices, rows, columns = inside.shape
    bits = np.frombuffer(content, np.uint8, offset=_LIMITS.itemsize).reshape(slices, rows, ceil(columns / 8))
    inside[...] = np.unpackbits(bits, axis=-1, count=columns)
    return voxels
