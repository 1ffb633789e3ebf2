"""One case as a picture: three planes through the contour, and below them a row of closer axial slices."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from nasoseg import DISCLAIMER
from nasoseg.case import Colour
from nasoseg.geometry.boxes import box_limits
from nasoseg.grid import Array, Box
from nasoseg.outputs.pages.drawing import TEXT_COLOUR, Window, as_grey, draw_outline, draw_text, grey_window, typeset
from nasoseg.outputs.pages.review import (
    AXIAL,
    CONTOUR,
    DROPPED,
    PLANES,
    TRUTH,
    UNEDITED,
    Review,
    ShownRegion,
    ViewPlane,
    volume_text,
)

_SCALE_BARS_MM = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_LARGE_PX = 300

PICTURE_SIGNATURE = "nasoseg preview"

_GAP_PX, _MARGIN_PX, _LINE_PX, _TILE_PX, _TILES = 6, 16, 22, 191, 6
_PANEL_PX, _TOP_PX = 2 * _TILE_PX + _GAP_PX, 56
_TILES_TOP_PX = _TOP_PX + _PANEL_PX + _GAP_PX
_SURE_TILE = 2  # it always cuts the contour
WIDTH_PX = 3 * _PANEL_PX + 2 * _GAP_PX + 2 * _MARGIN_PX
# Left, top and side of the parts that serve as thumbnails.
AXIAL_SQUARE_PX = (_MARGIN_PX, _TOP_PX, _PANEL_PX)
CLOSE_SQUARE_PX = (_MARGIN_PX + _SURE_TILE * (_TILE_PX + _GAP_PX), _TILES_TOP_PX, _TILE_PX)

_HEAD_MM, _CLOSEST_MM, _BORDER_MM = 200, 70, 16
_SPECK_ML = 0.2
_MOST_TILES_APART, _MOST_FLAG_LINES = 2, 12
_PAGE, _TEXT, _QUIET, _WARNING = (17, 21, 27), (232, 236, 241), (154, 165, 180), (255, 200, 87)


@dataclass(frozen=True, eq=False)
class Field:
    """The cube that is shown. `centre_mm` is measured along the grid's axes from its first corner."""

    centre_mm: Array
    side_mm: float


def draw_panel(
    view: Review, plane: ViewPlane, index: int, field: Field, window: Window, side_px: int, caption: str
) -> Image.Image:
    """A square picture of a `radiological` review."""
    panel, is_large = Image.new("RGB", (side_px, side_px)), side_px >= _LARGE_PX
    axes = [axis for axis in (2, 1, 0) if axis != plane.axis]  # across, then down
    px_per_mm, shape = side_px / field.side_mm, np.array(view.grid.shape)
    # The slice axis points to the head, and so runs up the picture.
    steps_px = (view.grid.spacing_mm * px_per_mm * (-1, 1, 1))[axes]
    origin_px = side_px / 2 - (field.centre_mm * px_per_mm * (-1, 1, 1))[axes]

    def corners_px(starts: Array, stops: Array) -> Array:
        return np.sort(origin_px + steps_px * np.array([starts, stops])[:, axes], axis=0)

    def cut(voxels: Array) -> Array:
        return np.moveaxis(voxels, plane.axis, 0)[index, :: -1 if plane.axis else 1]

    scan_px = corners_px(0 * shape, shape)
    visible_px = np.clip(scan_px, 0, side_px)
    shown_px = visible_px.round().astype(int)
    (left, top), (right, bottom) = np.clip((visible_px - scan_px[0]) / np.abs(steps_px), 0, shape[axes]).tolist()
    width, height = np.maximum(shown_px[1] - shown_px[0], 1).tolist()
    part = (left, top, right, bottom)
    grey = Image.fromarray(as_grey(cut(next(iter(view.images.values())).voxels), window))
    picture = grey.resize((width, height), Image.Resampling.BICUBIC, part).convert("RGB")

    for layer, box in view.boxes:
        if box[plane.axis].start <= index < box[plane.axis].stop:
            corners = corners_px(*box_limits(box)) - shown_px[0]
            ImageDraw.Draw(picture).rectangle(corners.round().ravel().tolist(), outline=layer.colour)
    regions = cut(view.regions.voxels)
    masks = {DROPPED: regions > 1}
    for layer, volume in {UNEDITED: view.unedited, TRUTH: view.truth}.items():
        masks |= {layer: cut(volume.voxels)} if volume else {}
    masks |= {layer: cut(view.others[layer.name].voxels) for layer in view.parts} | {CONTOUR: regions == 1}
    for layer, mask in masks.items():
        draw_outline(picture, mask, layer.colour, 1 if layer == UNEDITED else 2, part)
    panel.paste(picture, tuple(shown_px[0].tolist()))

    middle, end, size_px = side_px // 2, side_px - 6, 17 if is_large else 13
    places = {"lm": (6, middle), "rm": (end, middle), "mt": (middle, 6), "mb": (middle, end)}
    for mark, (anchor, position) in zip(plane.marks if is_large else plane.marks[:2], places.items(), strict=False):
        draw_text(panel, position, mark, anchor=anchor, size_px=size_px)
    draw_text(panel, (7, 4), caption, size_px=14 if is_large else 12)
    _draw_scale_bar(panel, px_per_mm)
    return panel


def _draw_scale_bar(panel: Image.Image, px_per_mm: float) -> None:
    length_mm = max((mm for mm in _SCALE_BARS_MM if mm * px_per_mm <= 0.3 * panel.width), default=1)
    end, bottom = panel.width - 9, panel.height - 9
    bar = (end - round(length_mm * px_per_mm) - 1, bottom - 3, end, bottom)
    ImageDraw.Draw(panel).rectangle(bar, TEXT_COLOUR, outline="black")
    draw_text(panel, (end - 2, bottom - 6), f"{length_mm} mm", anchor="rs", size_px=12)


def write_preview(path: Path, review: Review) -> None:
    view = review.radiological()
    reference, image = next(iter(view.images.items()))
    focus, overview = view.focus, _overview(view)
    window = grey_window(image.voxels[focus[0]] if np.ptp(image.voxels[focus[0]]) else image.voxels)

    flag_lines = _flag_lines(view)
    legend_y = _TILES_TOP_PX + _TILE_PX + _LINE_PX
    page = Image.new("RGB", (WIDTH_PX, legend_y + _LINE_PX * (len(flag_lines) + 1) + 10), _PAGE)
    for number, plane in enumerate(PLANES):
        panel = draw_panel(view, plane, focus[plane.axis], overview, window, _PANEL_PX, f"{plane.name}, {reference}")
        page.paste(panel, (_MARGIN_PX + number * (_PANEL_PX + _GAP_PX), _TOP_PX))
    for number, tile in enumerate(_tiles(view, overview, window)):
        page.paste(tile, (_MARGIN_PX + number * (_TILE_PX + _GAP_PX), _TILES_TOP_PX))
    _draw_header(page, view, _TOP_PX // 2)
    _draw_legend(page, view, legend_y)
    for number, line in enumerate(flag_lines, 1):
        _write(page, _MARGIN_PX, legend_y + 4 + number * _LINE_PX, line, _WARNING)
    (info := PngInfo()).add_text("Software", PICTURE_SIGNATURE)
    page.save(path, "PNG", compress_level=1, pnginfo=info)


def _limits_mm(view: Review, boxes: Sequence[Box]) -> tuple[Array, Array]:
    limits_mm = np.array([box_limits(box) for box in boxes]) * view.grid.spacing_mm
    return limits_mm[:, 0].min(axis=0) - _BORDER_MM / 2, limits_mm[:, 1].max(axis=0) + _BORDER_MM / 2


def _overview(view: Review) -> Field:
    """As near the middle of the scan as will hold what was found, so that the side of a lesion is plain to see."""
    extent_mm = view.grid.extent_mm
    regions = [view.contour, view.true_region, *(region for _, region in _set_apart(view))]
    boxes = [*(region.box for region in regions if region), *(box for _, box in view.boxes)]
    if not boxes:
        return Field(extent_mm / 2, extent_mm.max())
    low_mm, high_mm = _limits_mm(view, boxes)
    side_mm = max(min(extent_mm.max(), _HEAD_MM), (high_mm - low_mm).max())
    return Field(np.clip(extent_mm / 2, high_mm - side_mm / 2, low_mm + side_mm / 2), side_mm)


def _close_up(view: Review, boxes: Sequence[Box]) -> Field:
    low_mm, high_mm = _limits_mm(view, boxes)
    return Field((low_mm + high_mm) / 2, max((high_mm - low_mm)[1:].max(), _CLOSEST_MM))


def _set_apart(view: Review) -> list[tuple[str, ShownRegion]]:
    """What gets a tile of its own: the largest parts of further structures, or else dropped components."""
    parts = [(layer.name, region) for layer, regions in view.parts.items() for region in regions]
    parts.sort(key=lambda part: -part[1].volume_ml)
    # A tile shows the whole slice, and so both of two nodes that lie level.
    firsts = [next(level) for _, level in groupby(parts, lambda part: part[1].focus[0])]
    return [*firsts, *(("dropped", region) for region in view.dropped)][:_MOST_TILES_APART]


def _tiles(view: Review, overview: Field, window: Window) -> Iterator[Image.Image]:
    """Slices spread over the contour, or over the whole scan if there is none; then what lies apart from it."""
    apart, slices = _set_apart(view), view.grid.shape[0]
    count, field, first, last = _TILES - len(apart), overview, slices // 10, slices - 1 - slices // 10
    if boxes := [region.box for region in (view.contour, view.true_region) if region]:
        field = _close_up(view, boxes)
        first, last = min(box[0].start for box in boxes), max(box[0].stop for box in boxes) - 1
    if last - first < count - 1:
        first = min((first + last + 2 - count) // 2, last - _SURE_TILE)
        last = first + count - 1
    for index in np.linspace(first, last, count).round().astype(int):
        if 0 <= index < slices:
            yield draw_panel(view, AXIAL, index, field, window, _TILE_PX, f"Slice {index + 1} of {slices}")
        else:
            tile = Image.new("RGB", (_TILE_PX, _TILE_PX))
            _write(tile, _TILE_PX // 2, _TILE_PX // 2, "Beyond the scan", _QUIET, anchor="mm")
            yield tile
    for name, region in apart:
        caption = f"Slice {region.focus[0] + 1}: {name}, {region.size}"
        field = _close_up(view, [region.box]) if region.volume_ml < _SPECK_ML else overview
        yield draw_panel(view, AXIAL, region.focus[0], field, window, _TILE_PX, caption)


def _draw_header(page: Image.Image, view: Review, y: int) -> None:
    end = WIDTH_PX - _MARGIN_PX
    if view.is_demonstration:
        ImageDraw.Draw(page).rounded_rectangle((end - 164, y - 14, end - 1, y + 14), 5, _WARNING)
        _write(page, end - 82, y, "DEMONSTRATION", _PAGE, 16, "mm")
    # Names in a cohort mostly differ at their ends.
    title = view.title
    room_px = WIDTH_PX - 230 - _width(view.headline, 18)
    while _width(title, 24) > np.clip(room_px, WIDTH_PX / 6, WIDTH_PX / 2):
        title = f"...{title[4:]}"
    x = _write(page, _MARGIN_PX, y + 8, title, _TEXT, 24, "ls")
    _write(page, x + 20, y + 8, view.headline, _TEXT, 18, "ls")


def _draw_legend(page: Image.Image, view: Review, y: int) -> None:
    names = {CONTOUR: view.contour_layer.name} if view.contour else {}
    names |= {layer: layer.name for layer, regions in view.parts.items() if regions}
    if view.unedited:
        names[UNEDITED] = UNEDITED.name
    if view.truth:
        names[TRUTH] = f"{TRUTH.name}, {view.true_region.size if view.true_region else 'empty'}"
    if dropped := view.dropped:
        names[DROPPED] = f"{len(dropped)} dropped, {volume_text(sum(region.volume_ml for region in dropped))}"
    x = _MARGIN_PX
    for layer, name in (names | {layer: layer.name for layer, _ in view.boxes}).items():
        page.paste(layer.colour, (x, y - 1, x + 16, y + 2))
        x = _write(page, x + 22, y, name, _TEXT) + 18
    # A long legend sends the notice to the page's last line, which is otherwise a margin.
    fits = x + _width(DISCLAIMER, 14) < WIDTH_PX - _MARGIN_PX
    _write(page, WIDTH_PX - _MARGIN_PX, y if fits else page.height - 10, DISCLAIMER, _QUIET, 14 if fits else 12, "rm")


def _flag_lines(view: Review) -> list[str]:
    lines = []
    for flag in view.flags:
        text = f"{flag.short}: {flag.long}"
        letters = int(len(text) * 0.92 * (WIDTH_PX - 2 * _MARGIN_PX) / _width(text, 14))
        lines += textwrap.wrap(text, letters, subsequent_indent="    ")
    return (
        lines if len(lines) <= _MOST_FLAG_LINES else [*lines[: _MOST_FLAG_LINES - 1], "More flags are in result.json."]
    )


def _width(text: str, size_px: int) -> float:
    line, font = typeset(text, size_px)
    return font.getlength(line)


def _write(page: Image.Image, x: int, y: int, text: str, colour: Colour, size_px: int = 14, anchor: str = "lm") -> int:
    """Returns where text that starts at `x` ends."""
    line, font = typeset(text, size_px)
    ImageDraw.Draw(page).text((x, y), line, colour, font, anchor)
    return x + round(font.getlength(line))
