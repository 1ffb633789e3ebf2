"""The commissioning report's pictures: volumes against each other, and the slices on which a contour is most wrong."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from nasoseg.geometry.boxes import bounding_box, whole_box
from nasoseg.geometry.resample import resample
from nasoseg.grid import Array, Grid, Volume
from nasoseg.outputs.pages.drawing import (
    OUTLINE_COLOUR,
    as_grey,
    draw_outline,
    draw_sides,
    draw_text,
    grey_window,
    radiological,
)

WIDTH_INCHES = 8.5  # so that the lettering can be read on a tablet
TRUTH_COLOUR = (80, 230, 255)

_SLICES = 4
_SIDE_PX = 300
_LEAST_SIDE_MM = 80
_SOFT_TISSUE_HOUNSFIELD = (-160, 240)
_MARKS = (("#1f5fa8", "o"), ("#c2410c", "^"))


def limits_of_agreement(volumes_ml: Array) -> tuple[float, float, float]:
    """Bland and Altman's bias and 95% limits, of (case, 2): the true and the predicted volume."""
    errors_ml = volumes_ml[:, 1] - volumes_ml[:, 0]
    bias_ml, reach_ml = errors_ml.mean(), 1.96 * errors_ml.std(ddof=1) if len(errors_ml) > 1 else np.nan
    return bias_ml, bias_ml - reach_ml, bias_ml + reach_ml


def volume_plot(volumes_ml: Sequence[Array]) -> bytes:
    """For each of one or two models, (case, 2): the true and the predicted volume."""
    figure = Figure(figsize=(WIDTH_INCHES, 3.6), layout="constrained")
    direct, errors = figure.subplots(1, 2)
    for letter, pairs_ml, (colour, marker) in zip("AB", volumes_ml, _MARKS, strict=False):
        style = {"color": colour, "marker": marker, "linestyle": "", "alpha": 0.7, "markersize": 5}
        if not len(pairs_ml):
            continue
        direct.plot(*pairs_ml.T, clip_on=False, label=f"Model {letter}", **style)
        errors.plot(pairs_ml.mean(1), np.diff(pairs_ml)[:, 0], **style)
        for level_ml, dashes in zip(limits_of_agreement(pairs_ml), "-::", strict=False):
            errors.axhline(np.nan_to_num(level_ml), color=colour, linestyle=dashes, visible=not np.isnan(level_ml))
    span_ml = (0, 1.05 * np.concatenate(volumes_ml).max(initial=1))
    direct.plot(span_ml, span_ml, color="grey", linewidth=1, zorder=0)
    direct.set(xlim=span_ml, ylim=span_ml, xlabel="Reference, ml", ylabel="Model, ml")
    errors.axhline(0, color="grey", linewidth=1, zorder=0)
    errors.set(xlim=span_ml, xlabel="Mean of the two, ml", ylabel="Model minus reference, ml")
    for axes in (direct, errors):
        axes.grid(alpha=0.3)
    if len(volumes_ml) > 1 and any(map(len, volumes_ml)):
        direct.legend()
    return as_png(figure)


def as_png(figure: Figure) -> bytes:
    # A name may be in a script that the font lacks.
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format="png", dpi=120)
        return file.getvalue()


def worst_slices(mask: Volume, truth: Volume, image: Volume | None, *, is_ct: bool) -> bytes:
    """A strip of the axial slices with the most wrong voxels, from below, as PNG. The masks differ, on one grid."""
    mask, truth = radiological(mask), radiological(truth)
    wrong = np.count_nonzero(mask.voxels != truth.voxels, axis=(1, 2))
    indices = sorted(index for index in np.argsort(-wrong, kind="stable")[:_SLICES].tolist() if wrong[index])
    either = mask.voxels[indices] | truth.voxels[indices]
    around = mask.grid.cropped(bounding_box(either) or np.s_[0:1, 0:1, 0:1])
    pixel_mm = max(_LEAST_SIDE_MM, 1.25 * around.extent_mm[1:].max()) / _SIDE_PX
    window = grey_window(image.voxels) if image and not is_ct else _SOFT_TISSUE_HOUNSFIELD
    strip = Image.new("RGB", (_SLICES * _SIDE_PX, _SIDE_PX), "white")
    for place, index in enumerate(indices):
        centre_mm = mask.grid.to_patient([index, *mask.grid.to_index(around.centre_mm)[1:]])
        view = _square(mask.grid, centre_mm, pixel_mm)
        grey = as_grey(resample(image, view).voxels[0], window) if image else np.zeros(view.shape[1:], np.uint8)
        panel = Image.fromarray(grey).convert("RGB")
        # The thinner goes on top, so that both show where they agree, and on paper without colour.
        for outlined, colour, width_px in ((truth, TRUTH_COLOUR, 4), (mask, OUTLINE_COLOUR, 2)):
            plane = outlined.cropped((slice(index, index + 1), *whole_box(mask.grid.shape)[1:]))
            draw_outline(panel, resample(plane, view, "nearest").voxels[0] > 0.5, colour, width_px)
        draw_sides(panel)
        draw_text(panel, (6, 6), f"z = {centre_mm[2]:.0f} mm", size_px=18)
        strip.paste(panel.crop((0, 0, _SIDE_PX - 2, _SIDE_PX)), (place * _SIDE_PX, 0))
    with io.BytesIO() as file:
        strip.save(file, "png")
        return file.getvalue()


def _square(grid: Grid, centre_mm: Array, pixel_mm: float) -> Grid:
    affine = grid.affine.copy()
    affine[:3, 1:3] *= pixel_mm / grid.spacing_mm[1:]
    affine[:3, 3] = centre_mm - affine[:3, 1:3].sum(1) * (_SIDE_PX - 1) / 2
    return Grid((1, _SIDE_PX, _SIDE_PX), affine, grid.frame)
