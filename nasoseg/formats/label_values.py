"""Which voxels of a NIfTI label are the tumour."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path

import numpy as np

from nasoseg.errors import UserError
from nasoseg.formats.archives import shown
from nasoseg.formats.itk_files import Segment, is_itk_file
from nasoseg.formats.nifti import read_header, read_nifti
from nasoseg.formats.roi_names import choose_name, is_other_structure
from nasoseg.geometry.boxes import bounding_box
from nasoseg.grid import Array, Volume

BINARY_VALUES = frozenset({1, 255})
MAX_VALUES = 64

_WHOLE_WITHIN = 0.01
_SCALED_WITHIN = 0.4
_SPLINE_OVERSHOOT = 0.35


def read_tumour(path: Path, values: Sequence[int], names: Sequence[str] = ()) -> Volume:
    """The segments called `names`, else the voxels that hold one of `values`, else what alone can be the tumour."""
    return read_tumour_as(path, values, names)[0]


def read_tumour_as(path: Path, values: Sequence[int], names: Sequence[str]) -> tuple[Volume, str]:
    """With the segments or values that were taken; nothing if the file left no choice."""
    if (names or not values) and (segments := _segments_of(path)):
        return _read_segments(path, segments, names)
    label, present = _read_label(path)
    if not values and len(present) > 1:
        raise _several(path, present)
    tumour = np.zeros(label.grid.shape, bool)
    if box := bounding_box(label.voxels):
        for value in present.intersection(values or present):
            tumour[box] |= label.voxels[box] == value
    return Volume(tumour, label.grid), f"value {_listed(values)}" if values else ""


def _segments_of(path: Path) -> tuple[Segment, ...]:
    return read_header(path).segments if is_itk_file(path) else ()


def _read_segments(path: Path, segments: Sequence[Segment], names: Sequence[str]) -> tuple[Volume, str]:
    layers = {layer: read_nifti(path, layer) for layer in {segment.layer for segment in segments}}
    drawn = [segment.name for segment in segments if (layers[segment.layer].voxels == segment.value).any()]
    empty = [segment.name for segment in segments if segment.name not in drawn]
    if not names and len(segments) == 1 and not is_other_structure(segments[0].name):
        names = [segments[0].name]
    chosen = [choose_name(drawn, empty, name, path, "segment") for name in names or [""]]
    if twice := [name for name in chosen if drawn.count(name) > 1]:
        raise UserError(path, f"has several segments called {twice[0]}; rename all but one.")
    grid = read_header(path).grid
    tumour = np.zeros(grid.shape, bool)
    for segment in segments:
        if segment.name in chosen:
            tumour |= layers[segment.layer].voxels == segment.value
    return Volume(tumour, grid), " + ".join(chosen)


def values_held(paths: Collection[Path], *, of_segments: bool = True) -> dict[Path, frozenset[int]]:
    """The non-zero values of each label. An unreadable one holds none; reading its tumour says what is wrong."""

    def values_in(path: Path) -> frozenset[int]:
        try:
            return _read_label(path)[1] if of_segments or not _segments_of(path) else frozenset()
        except UserError:
            return frozenset()

    with ThreadPoolExecutor(4) as pool:
        return dict(zip(paths, pool.map(values_in, paths), strict=True))


def check_values(paths: Collection[Path], values: Sequence[int], where: str | PathLike[str]) -> None:
    """Refuse what no label shows on its own: a case that holds only a 2 may hold only a node."""
    held = values_held(paths, of_segments=bool(values))  # segments go by name, and each file numbers its own
    present = frozenset().union(*held.values())
    if not values:
        if any(len(own) > 1 for own in held.values()) or (len(present) > 1 and present != BINARY_VALUES):
            raise _several(where, present)
        return
    if present and (unheld := set(values) - present):
        problem = f"no label holds the value {_listed(unheld)}, only {_listed(present)}"
        raise UserError(where, f"{problem}; choose among these with --label.")
    binary = [path for path, own in held.items() if 255 in own]
    if binary and 255 not in values and all(held[path] == {255} for path in binary):
        raise UserError(shown(binary[0]), "marks its tumour with 255 and would count as empty; add --label 255.")


def _read_label(path: Path) -> tuple[Volume, frozenset[int]]:
    label = read_nifti(path)
    voxels = _whole_numbers(label.voxels, path) if label.voxels.dtype.kind == "f" else label.voxels
    drawn = voxels[bounding_box(voxels) or slice(0)]
    present = np.unique(drawn[drawn != 0])
    if len(present) > MAX_VALUES:
        raise UserError(path, f"holds {len(present)} different values, so it is an image; give a mask instead.")
    return Volume(voxels, label.grid), frozenset(map(int, present))


def _whole_numbers(voxels: Array, path: Path) -> Array:
    drawn = voxels[voxels != 0]
    if not len(drawn):
        return voxels
    if drawn.min() == drawn.max() > 0 and drawn[0] < 1:  # such as a 1 that was divided by 255
        return voxels > 0
    error = np.abs(drawn - np.rint(drawn)).max()
    if error <= _WHOLE_WITHIN:
        return np.rint(voxels)
    # Storing in 8 bits with a scale factor moves each value a little, but leaves as many values as there were.
    if error <= min(drawn.max() / 255, _SCALED_WITHIN):
        values = np.unique(drawn)
        if len(values) == len(set(np.rint(values)) - {0}):
            return np.rint(voxels)
    # A binary mask whose border was interpolated.
    if drawn.min() > -_SPLINE_OVERSHOOT and 1 - _WHOLE_WITHIN <= drawn.max() < 1 + _SPLINE_OVERSHOOT:
        return voxels >= 0.5
    raise UserError(path, "holds fractions, so it is an image or an interpolated label; save it with whole numbers.")


def _several(where: str | PathLike[str], present: Collection[int]) -> UserError:
    return UserError(
        where,
        f"has several label values ({_listed(present)}); "
        f"say which is the tumour, such as --label {min(present)} (repeat the option to join values).",
    )


def _listed(values: Collection[int]) -> str:
    return ", ".join(map(str, sorted(values)))
