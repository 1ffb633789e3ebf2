"""Every label of a cohort over its image, on one page, so that a flipped or shifted one stands out."""

import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import ceil, sqrt
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from nasoseg.atomic import whole_file
from nasoseg.case import Colour
from nasoseg.grid import Array, Volume
from nasoseg.outputs.pages.drawing import draw_outline, draw_sides, draw_slice, draw_text, grey_window, radiological
from nasoseg.outputs.pages.review import structure_layers
from nasoseg.text import numbered

TILE_PX = 192
_LINE_PX, _MAX_COLUMNS = 17, 10
_MAX_NAME_LENGTH = 26


def draw_tile(
    name: str, image: Volume, label: Volume, others: Mapping[str, Volume | None] | None = None
) -> Image.Image:
    """The axial slice that best shows `label`, and `others` with it if any does; the middle slice if all are empty.

    All lie on `image`'s grid. A further structure is None if it was never drawn.
    """
    others, view, outline = others or {}, radiological(image), radiological(label).voxels
    layers = structure_layers(others)
    further = {key: radiological(mask).voxels for key, mask in others.items() if mask}
    areas = np.count_nonzero(outline, axis=(1, 2))
    further_areas = {key: np.count_nonzero(mask, axis=(1, 2)) for key, mask in further.items()}
    beside = sum(further_areas.values(), 0 * areas)
    merit = next((one for one in (areas * beside, areas, beside) if one.any()), None)
    index = len(areas) // 2 if merit is None else int(merit.argmax())
    picture = draw_slice(view, index, grey_window(view.voxels[index]), TILE_PX)
    for key, mask in further.items():
        draw_outline(picture, mask[index], layers[key].colour)
    draw_outline(picture, outline[index])
    tile = Image.new("RGB", (TILE_PX, TILE_PX))
    tile.paste(picture, ((TILE_PX - picture.width) // 2, (TILE_PX - picture.height) // 2))
    draw_sides(tile)
    # Names in a cohort mostly differ at their ends.
    draw_text(tile, (3, 1), name if len(name) <= _MAX_NAME_LENGTH else f"...{name[3 - _MAX_NAME_LENGTH :]}")

    def size(by_slice: Array, nothing: str) -> str:
        return f"{by_slice.sum() * label.grid.voxel_ml:.1f} ml" if by_slice.any() else nothing

    draw_text(tile, (3, TILE_PX - 1), size(areas, "no lesion"), anchor="ld")
    for line, (key, layer) in enumerate(layers.items()):
        text = f"{key} {size(further_areas[key], 'empty') if key in further else 'not drawn'}"
        tint = cast(Colour, tuple((value + 255) // 2 for value in layer.colour))
        draw_text(tile, (TILE_PX - 3, TILE_PX - 1 - _LINE_PX * line), text, anchor="rd", colour=tint)
    return tile


def write_contact_sheet(path: Path, tiles: Sequence[Image.Image]) -> Path:
    """Write one or more tiles, in reading order, as a PNG: at `path`, or under a number if another file is there."""
    columns = min(ceil(sqrt(len(tiles))), _MAX_COLUMNS)
    step_px = TILE_PX + 2
    sheet = Image.new("RGB", (columns * step_px, ceil(len(tiles) / columns) * step_px), "dimgrey")
    for position, tile in enumerate(tiles):
        row, column = divmod(position, columns)
        sheet.paste(tile, (column * step_px + 1, row * step_px + 1))
    names = map(path.with_stem, numbered(path.stem))
    path = next(name for name in names if not os.path.lexists(name) or _is_untouched_sheet(name))
    (info := PngInfo()).add_text("Software", _signature(sheet))
    with whole_file(path) as staged:
        sheet.save(staged, "PNG", compress_level=3, pnginfo=info)
    return path


def _signature(sheet: Image.Image) -> str:
    """Editors keep a PNG's text, so it vouches for the pixels too."""
    return f"nasoseg contact sheet {zlib.crc32(sheet.tobytes()):08x}"


def _is_untouched_sheet(path: Path) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as sheet:
        return "Software" in sheet.info and sheet.info["Software"] == _signature(sheet)
    return False
