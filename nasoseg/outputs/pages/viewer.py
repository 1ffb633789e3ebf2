"""One case as a page on which to scroll through it."""

import base64
import io
import os
import re
import shlex
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from nasoseg.geometry.boxes import bounding_box, box_between, box_limits
from nasoseg.geometry.orientation import acquired_axis
from nasoseg.geometry.resample import resample, respaced
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.outputs.pages.drawing import as_grey, grey_window
from nasoseg.outputs.pages.html import render
from nasoseg.outputs.pages.review import CONTOUR, DROPPED, HINT, PLANES, PROBABILITY, TRUTH, Review
from nasoseg.threads import in_threads

# These keep three sequences to a few megabytes. Outlines are never shrunk.
_MOST_VOXELS, _JPEG_QUALITY = 5_500_000, 85
# Room above the first window's white, for the user to widen it.
_HEADROOM = 1.3
_MOST_DROPPED_LINKS = 6


def write_viewer(path: Path, review: Review, command: Sequence[str]) -> None:
    """`command` is the words that segment this case, to which the page adds the user's boxes and an output."""
    view = review.radiological()
    regions, grid = view.regions.voxels, _shrunk(view.grid)
    contents = {layer: _packed_box(box) for layer, box in view.boxes if layer != HINT}
    if view.probability:
        contents[PROBABILITY] = _packed_voxels(view.probability.voxels, lambda part: as_grey(part, (0, 1)))
        contents[DROPPED] = _packed_voxels(regions, lambda ranks: ranks > 1)
    if view.truth:
        contents[TRUTH] = _packed_voxels(view.truth.voxels, np.asarray)
    if view.probability:
        contents[CONTOUR] = _packed_voxels(regions, lambda ranks: ranks == 1)
    places = [(CONTOUR, view.contour), (TRUTH, view.true_region)]
    places += [(DROPPED, region) for region in view.dropped[:_MOST_DROPPED_LINKS]]
    page = render(
        "viewer.html",
        title=view.title,
        view=view,
        planes=PLANES,
        layers=contents,
        hint=HINT,
        places=[(layer, region) for layer, region in places if region],
        scan={
            "shape": view.grid.shape,
            "spacingMm": view.grid.spacing_mm.tolist(),
            "focus": view.focus.tolist(),
            "planes": [asdict(plane) for plane in PLANES],
            "firstPlane": acquired_axis(view.grid),
            "imageShape": grid.shape,
            "images": [_packed_slices(image, grid) for image in view.images.values()],
            "white": 255 / _HEADROOM,
            "layers": [asdict(layer) | content for layer, content in contents.items() if content],
            "hint": asdict(HINT),
            "givenHints": list(map(_packed_box, view.hints)),
            "maskAxes": _mask_axes(review.grid, view.grid),
            "command": " ".join(map(_quoted, command)),
        },
    )
    path.write_text(page, "utf-8", "backslashreplace")


def _mask_axes(mask: Grid, view: Grid) -> list[dict[str, object]]:
    """For each of i, j and k in mask.nii.gz, the axis of `view` that it became."""
    steps = (np.linalg.inv(view.affine) @ mask.affine)[:3, 2::-1].T
    return [{"axis": int(abs(step).argmax()), "isFlipped": bool(step.sum() < 0)} for step in steps]


def _quoted(word: str) -> str:
    """For the shell of this machine."""
    if sys.platform == "win32":
        return word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"'
    if word.isprintable():
        return shlex.quote(word)
    # A line break, or a name in another encoding, would not survive the clipboard.
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def _shrunk(grid: Grid) -> Grid:
    """The same field of view, with its finest axes coarsened until it has few enough voxels."""
    shape, spacing_mm = np.array(grid.shape), grid.spacing_mm.min()
    while shape.prod() > _MOST_VOXELS:
        spacing_mm *= 1.02
        shape = np.minimum(shape, np.ceil(grid.extent_mm / spacing_mm))
    return respaced(grid, grid.extent_mm / shape)


def _packed_slices(image: Volume, grid: Grid) -> list[str]:
    low, high = grey_window(image.voxels)
    # Resampling fills the outside with zero, which must come out black.
    raised = resample(image, grid, "cubic", lambda voxels: voxels.astype(np.float32, order="C") - low)

    def packed(plane: Array) -> str:
        grey = Image.fromarray(as_grey(plane, (0, (high - low) * _HEADROOM)))
        grey.save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY, optimize=True)
        return base64.b64encode(file.getvalue()).decode()

    return in_threads(packed, raised.voxels)


def _packed_box(box: Box) -> dict[str, object]:
    starts, stops = box_limits(box)
    return {"start": starts.tolist(), "shape": (stops - starts).tolist()}


def _packed_voxels(voxels: Array, as_bytes: Callable[[Array], Array]) -> dict[str, object]:
    """Empty if there is nothing to draw. `as_bytes` keeps zero as it is."""
    if not (outer := bounding_box(voxels)) or not (inner := bounding_box(part := as_bytes(voxels[outer]))):
        return {}
    starts, stops = box_limits(inner) + box_limits(outer)[0]
    packed = base64.b64encode(zlib.compress(part[inner].tobytes())).decode()
    return _packed_box(box_between(starts, stops, voxels.shape)) | {"packed": packed}
