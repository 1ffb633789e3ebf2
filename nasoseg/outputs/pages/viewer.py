"""One case as a page on which to scroll through it. It holds the scans, so it can be redrawn without them."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from nasoseg.case import SequenceName
from nasoseg.errors import UserError
from nasoseg.geometry.boxes import bounding_box, enclosing
from nasoseg.geometry.masks import connected_regions
from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Grid, Volume, check_grid
from nasoseg.outputs.pages.drawing import as_grey
from nasoseg.outputs.pages.html import embedded, render
from nasoseg.outputs.pages.packing import WHITE, Block, PackedImage
from nasoseg.outputs.pages.review import (
    CONTOUR,
    DROPPED,
    FOUND_BOX,
    GROWN_BOX,
    HINT,
    PLANES,
    PROBABILITY,
    TRUTH,
    UNEDITED,
    Layer,
    Note,
    Review,
    ShownRegion,
    structure_layers,
)
from nasoseg.threads import in_threads

# In one image. Every result has a viewer, which must be quick and small: there, the reference and then each other
# sequence get a share of it. Outlines are never shrunk.
_MOST_VOXELS, _SHARES_IN_RESULT = 10_000_000, (0.65, 0.24, 0.24)
_MOST_LINKS = 6  # to the parts of one layer
_STRIP = re.compile(r'<script type="text/plain" data-image="(\d)">([^<]*)')


@dataclass(frozen=True, eq=False)
class SavedViewer:
    """`review` is the case as nasoseg drew it, whatever was edited since, and `drawn` the same as the page holds it."""

    review: Review
    images: Sequence[PackedImage]
    drawn: Mapping[str, Any]


def write_viewer(
    path: Path,
    review: Review,
    command: Sequence[str] = (),
    *,
    is_full: bool = False,
    earlier: SavedViewer | None = None,
    record: object = None,
) -> None:
    """`command` is the words that segment this case, to which the page adds the user's boxes; else it takes none.

    It `is_full` if it may take longer for finer images. Those of an `earlier` viewer are kept as they are.
    `record` is for `embedded` to find near the page's start.
    """
    view = review.radiological()
    images = earlier.images if earlier else _packed_images(review, is_full=is_full)
    blocks = _blocks(view, is_full=is_full)
    places = [(view.contour_layer, view.contour), (TRUTH, view.true_region)]
    for layer, regions in (*view.parts.items(), (DROPPED, view.dropped)):
        places += [(layer, region) for region in regions[:_MOST_LINKS]]
    scan = {
        "shape": view.grid.shape,
        "affine": view.grid.affine.tolist(),
        "spacingMm": view.grid.spacing_mm.tolist(),
        "focus": view.focus.tolist(),
        "planes": [asdict(plane) for plane in PLANES],
        "firstPlane": _first_plane(review.grid, view.grid),
        "images": [
            {"name": name, "shape": one.grid.shape, "fromView": _between(view.grid, one.grid).tolist()}
            for name, one in zip(view.images, images, strict=True)
        ],
        "white": WHITE,
        "layers": [asdict(layer) | asdict(block) for layer, block in blocks.items() if block],
        "hint": asdict(HINT),
        "givenHints": [asdict(Block.of_box(hint)) for hint in view.hints],
        "maskAxes": _mask_axes(review.grid, view.grid),
        "command": " ".join(map(_quoted, command)),
        "headline": view.headline,
        "flags": list(map(asdict, view.flags)),
        "structures": [view.primary, *view.others],
        "isDemonstration": view.is_demonstration,
    }
    page = render(
        "viewer.html",
        title=view.title,
        view=view,
        layers=blocks,
        places=[(layer, region) for layer, region in places if region],
        scan=scan | ({"drawn": earlier.drawn} if earlier else {}),
        # Base64 needs no escaping, and would take milliseconds of it.
        strips=[(number, Markup(strip)) for number, image in enumerate(images) for strip in image.strips],
        record=record,
    )
    path.write_bytes(page.encode(errors="backslashreplace"))


def read_viewer(path: Path, title: str) -> SavedViewer:
    try:
        page = path.read_text("utf-8")
        scan = embedded(page, "scan")
        grid, drawn = Grid(tuple(scan["shape"]), np.array(scan["affine"])), scan.get("drawn", scan)
        check_grid(grid, path)
        strips, images = _STRIP.findall(page), {}
        for number, image in enumerate(scan["images"]):
            own = Grid(tuple(image["shape"]), grid.affine @ np.linalg.inv(image["fromView"]))
            images[image["name"]] = PackedImage(own, [strip for owner, strip in strips if int(owner) == number])
        return SavedViewer(_as_drawn(title, drawn, images, grid), list(images.values()), drawn)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(path, "is missing or damaged; outline the case again with `overwrite`.") from error


def _packed_images(review: Review, *, is_full: bool) -> list[PackedImage]:
    limits = [round(_MOST_VOXELS * (1 if is_full else share)) for share in _SHARES_IN_RESULT]
    return in_threads(lambda job: PackedImage.of(*job), zip(review.images.values(), limits, strict=False))


def _first_plane(stored: Grid, view: Grid) -> int:
    """The acquired one: that of a single slice, or of clearly thicker slices, or else of the slices as stored."""
    thickness_mm = np.where(np.equal(stored.shape, 1), np.inf, stored.spacing_mm)
    axis = thickness_mm.argmax() if thickness_mm.max() > 1.1 * np.median(thickness_mm) else 0
    return int(np.abs(_between(stored, view)[:3, axis]).argmax())


def _between(grid: Grid, target: Grid) -> Array:
    """From the indices of one to those of the other."""
    return (np.linalg.inv(target.affine) @ grid.affine).round(9) + 0


def _blocks(view: Review, *, is_full: bool) -> dict[Layer, Block | None]:
    """In the order of drawing. A layer with nothing in it is None."""

    def around(regions: Sequence[ShownRegion | None], volume: Volume, as_bytes: Any = np.asarray) -> Block | None:
        boxes = [region.box for region in regions if region]
        return Block.of(volume.voxels, reduce(enclosing, boxes), as_bytes) if boxes else None

    blocks: dict[Layer, Block | None] = {layer: Block.of_box(box) for layer, box in view.boxes if layer != HINT}
    if view.probability:
        # A search of the whole scan for faint traces takes as long as an image.
        found = [region.box for region in (view.contour, *view.dropped) if region]
        box = reduce(enclosing, found, view.box) if view.box and not is_full else bounding_box(view.probability.voxels)
        blocks[PROBABILITY] = box and Block.of(view.probability.voxels, box, partial(as_grey, window=(0, 1)))
        blocks[DROPPED] = around(view.dropped, view.regions, lambda ranks: ranks > 1)
    if view.unedited and (box := bounding_box(view.unedited.voxels)):
        blocks[UNEDITED] = Block.of(view.unedited.voxels, box)
    if view.truth:
        blocks[TRUTH] = around([view.true_region], view.truth)
    for layer, regions in reversed(view.parts.items()):
        blocks[layer] = around(regions, view.others[layer.name])
    if not view.is_bare:
        blocks[view.contour_layer] = around([view.contour], view.regions, lambda ranks: ranks == 1)
    return blocks


def _as_drawn(title: str, drawn: Mapping[str, Any], images: Mapping[SequenceName, PackedImage], grid: Grid) -> Review:
    blocks = {one["key"]: Block(one["start"], one["shape"], one["packed"]) for one in drawn["layers"]}
    boxes = {key: block.box_in(grid) for key, block in blocks.items()}

    def voxels_of(layer: Layer) -> Array:
        return blocks[layer.key].on(grid) if layer.key in blocks else np.zeros(grid.shape, np.uint8)

    regions = voxels_of(CONTOUR).astype(np.int32)
    if box := boxes.get(DROPPED.key):
        ranks = connected_regions(voxels_of(DROPPED)[box])[0].astype(np.int32)
        regions[box] += (ranks + 1) * (ranks > 0)
    volumes, (primary, *others) = {name: one.unpacked() for name, one in images.items()}, drawn["structures"]
    reference, layers = next(iter(volumes)), structure_layers(others)
    return Review(
        title=title,
        headline=drawn["headline"],
        images=volumes | {reference: resample(volumes[reference], grid)},
        regions=Volume(regions, grid),
        probability=Volume(voxels_of(PROBABILITY) / np.float32(255), grid),
        found_box=boxes.get(FOUND_BOX.key),
        box=boxes.get(GROWN_BOX.key),
        flags=[Note(**flag) for flag in drawn["flags"]],
        is_demonstration=drawn["isDemonstration"],
        hints=[Block(**hint).box_in(grid) for hint in drawn["givenHints"]],
        others={name: Volume(voxels_of(layers[name]) > 0, grid) for name in others},
        primary=primary,
    )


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
