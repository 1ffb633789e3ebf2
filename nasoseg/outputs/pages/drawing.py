"""Drawing a slice as a radiologist views it (the patient's right on the left), and text in any script."""

from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.ImageFont import FreeTypeFont

from nasoseg.case import Colour
from nasoseg.geometry.masks import border
from nasoseg.geometry.orientation import reorient
from nasoseg.grid import Array, Volume

# Pillow looks for these among the system's fonts. They are the usual ones for Chinese on Windows, macOS and Linux.
_SYSTEM_FONTS = ("msyh.ttc", "Hiragino Sans GB.ttc", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc")
_NO_SUCH_LETTER = "\U0010ffff"
Window = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # left, top, right, bottom

OUTLINE_COLOUR: Colour = (255, 64, 64)
TEXT_COLOUR: Colour = (255, 255, 255)

# Columns: the patient directions of the slice, row and column axes (superior, posterior, left).
_RADIOLOGICAL_AXES = np.array([[0, 0, -1], [0, -1, 0], [1, 0, 0]])
_WINDOW_SAMPLES = 50_000
_BACKING = (0, 0, 0, 170)


def typeset(text: str, size_px: int) -> tuple[str, FreeTypeFont]:
    """`text` as one line, with a font that has all its letters; if there is none, those past ASCII are spelled out."""
    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    rare = {letter for letter in line if not letter.isascii()}
    for name in (None, _dejavu(), *_SYSTEM_FONTS):
        if (font := _font(name, size_px)) and all(_has_letter(font, letter) for letter in rare):
            return line, font
    return typeset(line.encode("ascii", "backslashreplace").decode(), size_px)


@cache
def _dejavu() -> str:
    """matplotlib ships it, but is slow to import."""
    package = find_spec("matplotlib")
    return str(Path((package and package.origin) or "").parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@cache
def _font(name: str | None, size_px: int) -> FreeTypeFont | None:
    with suppress(OSError):
        if name:
            return ImageFont.truetype(name, size_px, layout_engine=ImageFont.Layout.BASIC)
        return cast(FreeTypeFont, ImageFont.load_default(size_px))
    return None


def _has_letter(font: FreeTypeFont, letter: str) -> bool:
    return bytes(font.getmask(letter)) != bytes(font.getmask(_NO_SUCH_LETTER))


def radiological(volume: Volume) -> Volume:
    """A view of `volume` whose `voxels[k]` are the axial slices, from below, ready to draw."""
    return reorient(volume, _RADIOLOGICAL_AXES)


def grey_window(voxels: Array) -> Window:
    """The intensities to draw as black and white; a few bright voxels do not darken the rest."""
    sample = voxels.flat[:: (voxels.size // _WINDOW_SAMPLES) | 1].astype(np.float32)
    low = float(np.percentile(sample, 0.5))
    body = sample[sample > low]
    return low, float(np.percentile(body, 99.5)) if body.size else low + 1


def as_grey(voxels: Array, window: Window) -> Array:
    low, high = window
    return np.clip((voxels.astype(np.float32) - low) * (255 / (high - low)), 0, 255).round().astype(np.uint8)


def draw_slice(view: Volume, index: int, window: Window, side_px: int) -> Image.Image:
    """Slice `index` of a `radiological` view, in RGB at its true aspect, with its longer side `side_px` long."""
    grey = Image.fromarray(as_grey(view.voxels[index], window))
    extent_mm = view.grid.extent_mm[1:]
    height, width = (max(1, round(side_px * side / extent_mm.max())) for side in extent_mm)
    return grey.resize((width, height), Image.Resampling.BICUBIC).convert("RGB")


def draw_outline(
    picture: Image.Image, mask: Array, colour: Colour = OUTLINE_COLOUR, width_px: int = 1, part: Rectangle | None = None
) -> None:
    """Outline a 2-D mask that, or whose `part`, covers `picture`. A speck stays visible when the slice is shrunk."""
    if not mask.any():
        return
    scaled = Image.fromarray(mask.astype(np.float32)).resize(picture.size, Image.Resampling.BOX, part)
    if bounds := scaled.getbbox():
        inside = np.asarray(scaled.crop(bounds)) > 0
        picture.paste(colour, bounds, Image.fromarray(border(inside, width_px)))


def draw_sides(picture: Image.Image) -> None:
    """Mark the patient's right and left on an axial slice."""
    draw_text(picture, (3, picture.height // 2), "R", anchor="lm")
    draw_text(picture, (picture.width - 3, picture.height // 2), "L", anchor="rm")


def draw_text(
    picture: Image.Image,
    position_px: tuple[int, int],
    text: str,
    *,
    anchor: str = "la",
    colour: Colour = TEXT_COLOUR,
    size_px: int = 13,
) -> None:
    """One line, legible on any background. `anchor` is pillow's."""
    line, font = typeset(text, size_px)
    draw = ImageDraw.Draw(picture, "RGBA")
    left, top, right, bottom = draw.textbbox(position_px, line, font, anchor)
    draw.rectangle((left - 3, top - 3, right + 2, bottom + 2), _BACKING)
    draw.text(position_px, line, colour, font, anchor)
