"""One plane of a case with its outlines, marks and scale bar."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from nasoseg.geometry.boxes import box_limits
from nasoseg.grid import Array
from nasoseg.report.drawing import TEXT_COLOUR, Window, as_grey, draw_outline, draw_text
from nasoseg.report.review import CONTOUR, DROPPED, TRUTH, Plane, Review

_SCALE_BARS_MM = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_LARGE_PX = 300


@dataclass(frozen=True, eq=False)
class Field:
    """The cube that is shown. `centre_mm` is measured along the grid's axes from its first corner."""

    centre_mm: Array
    side_mm: float


def draw_panel(
    view: Review, plane: Plane, index: int, field: Field, window: Window, side_px: int, caption: str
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
    masks = {DROPPED: regions > 1, **({TRUTH: cut(view.truth.voxels)} if view.truth else {}), CONTOUR: regions == 1}
    for layer, mask in masks.items():
        draw_outline(picture, mask, layer.colour, 2, part)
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
