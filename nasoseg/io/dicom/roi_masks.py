"""Between ROIs and masks, on the acquired planes of a stack, which need not form a regular grid."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from nasoseg.errors import UserError
from nasoseg.geometry.contours import fill_outlines, fill_polygons
from nasoseg.geometry.orientation import first_voxel, reorient, shares_voxels
from nasoseg.grid import Array, Grid, Volume, check_grid
from nasoseg.io.dicom.pixels import onto_grid
from nasoseg.io.dicom.rois import ImageReference, Roi
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.files import shown
from nasoseg.io.identity import disagreement

_ON_PLANE_MM = 0.5
_SAME_PLANE_MM = 0.1
_THICKEST_SLICE_MM = 10
_OWN_GRID_VOXELS = 2**25


@dataclass(frozen=True)
class RoiMask:
    """`absent_contours` lie where the stack has no slice, so a mask with any is incomplete."""

    mask: Volume
    absent_contours: int
    is_resampled: bool = False


def stack_of(roi: Roi, stacks: Sequence[ImageStack]) -> ImageStack:
    """The stack that a ROI was drawn on: by its images, else its frame, and by geometry only if it names neither."""
    best = max(stacks, key=lambda stack: count_referenced(roi.images, stack), default=None)
    if best and count_referenced(roi.images, best):
        return best
    if roi.frame or roi.images:
        stacks = [stack for stack in stacks if roi.frame and stack.grid.frame == roi.frame]
    stacks = [stack for stack in stacks if stack.series_uid in roi.series_uids] or stacks
    counts = [sum(map(len, _polygons_by_plane(roi, stack).values())) for stack in stacks]
    if roi.frame and 2 * max(counts, default=0) <= len(roi.contours):
        # It has planes of its own, and any series of its frame that covers it will do.
        covering = min(stacks, key=lambda stack: _count_uncovered(roi, stack), default=None)
        if covering and _count_uncovered(roi, covering) < max(len(roi.contours), 1):
            return covering
    fitting = [stack for stack, count in zip(stacks, counts, strict=True) if count == max(counts) > 0]
    if not fitting:
        raise UserError(
            shown(roi.path), f"{roi.name} was drawn on a series that is not here; add that series to the folder."
        )
    if len({stack.grid.frame for stack in fitting}) > 1:
        raise UserError(
            shown(roi.path),
            f"{roi.name} names no images and fits series in several frames of reference; "
            "put it in a folder with only the series that it was drawn on.",
        )
    return min(fitting, key=lambda stack: stack.grid.voxel_ml)


def read_roi(roi: Roi, stack: ImageStack) -> RoiMask:
    """Fill those contours that lie on planes of the stack. The mask is bool, on `stack.grid`."""
    if stack.fault:
        raise stack.fault
    polygons = _polygons_by_plane(roi, stack)
    voxels = np.zeros((len(stack.planes), *stack.plane_shape), bool)
    for index, on_plane in polygons.items():
        voxels[index] = _filled(roi, on_plane, stack.plane_shape)
    return RoiMask(from_planes(voxels, stack), len(roi.contours) - sum(map(len, polygons.values())))


def place_roi(roi: Roi, stack: ImageStack) -> RoiMask:
    """As `read_roi`, but a ROI on planes of its own is resampled, and one that would give a wrong mask is refused."""
    if roi.fault:
        raise UserError(shown(roi.path), f"{roi.name} {roi.fault}")
    if differences := disagreement(roi.identity, stack.identity):
        problem = f"is of another patient than {stack.where} (by {differences}); use this patient's own contours."
        raise UserError(shown(roi.path), problem)
    filled = read_roi(roi, stack)
    if filled.absent_contours and _has_own_planes(roi, stack, filled.absent_contours):
        from nasoseg.geometry.resample import resample_mask  # SciPy is slow to import, and most ROIs never get here

        mask = resample_mask(_on_own_planes(roi, stack.grid), stack.grid)
        filled = RoiMask(mask, _count_uncovered(roi, stack), is_resampled=True)
    if roi.contours and not filled.mask.voxels.any():
        problem = f"covers no voxel of {stack.where}, as it is too small or lies on absent slices"
        raise UserError(shown(roi.path), f"{roi.name} {problem}; add the whole series that it was drawn on.")
    return filled


def count_referenced(images: frozenset[ImageReference], stack: ImageStack) -> int:
    """How many of the stack's planes are among `images`; a reference with no frame number means every frame."""
    return sum(
        not images.isdisjoint((plane.sop_instance_uid, frame) for frame in (plane.frame_number or 1, None))
        for plane in stack.planes
    )


def _filled(roi: Roi, polygons: Sequence[Array], shape: tuple[int, int]) -> Array:
    return (fill_polygons if roi.is_xor else fill_outlines)(polygons, shape)


def _normal_of(stack: ImageStack) -> Array:
    normal = np.cross(stack.grid.affine[:3, 1], stack.grid.affine[:3, 2])
    return normal / np.linalg.norm(normal)


def _depths_mm(stack: ImageStack) -> Array:
    return np.array([plane.origin_mm for plane in stack.planes]) @ _normal_of(stack)


def _polygons_by_plane(roi: Roi, stack: ImageStack) -> dict[int, list[Array]]:
    normal, depths_mm = _normal_of(stack), _depths_mm(stack)
    tolerance_mm = np.min(np.abs(np.diff(depths_mm)) / 4, initial=_ON_PLANE_MM)
    polygons = defaultdict(list)
    for contour in roi.contours:
        along_mm = contour @ normal
        index = int(np.abs(depths_mm - along_mm.mean()).argmin())
        if np.abs(along_mm - depths_mm[index]).max() > tolerance_mm:
            continue
        polygon = plane_grid(stack, index).to_index(contour)[:, 1:]
        if (polygon.max(axis=0) > -0.5).all() and (polygon.min(axis=0) + 0.5 < stack.plane_shape).all():
            polygons[index].append(polygon)
    return polygons


def _has_own_planes(roi: Roi, stack: ImageStack, off_plane: int) -> bool:
    """Whether contours miss the stack's planes by being tilted or finer, and not for want of slices."""
    if _count_uncovered(roi, stack) == off_plane:
        return False
    lacks_images = 0 < count_referenced(roi.images, stack) < len(roi.images)
    return not lacks_images or any(np.ptp(contour @ _normal_of(stack)) > _ON_PLANE_MM for contour in roi.contours)


def _count_uncovered(roi: Roi, stack: ImageStack) -> int:
    """How many contours have their middle beyond the stack, or in a gap of it."""
    middles_mm = np.reshape([contour.mean(axis=0) for contour in roi.contours], (-1, 3))
    depths_mm = _depths_mm(stack)
    step_mm = np.median(np.abs(np.diff(depths_mm))) if len(depths_mm) > 1 else stack.grid.spacing_mm[0]
    off_mm = np.abs((middles_mm @ _normal_of(stack))[:, None] - depths_mm).min(axis=1)
    in_plane = stack.grid.to_index(middles_mm)[:, 1:] + 0.5
    is_in_view = ((in_plane >= 0) & (in_plane <= stack.grid.shape[1:])).all(axis=1)
    return int((~is_in_view | (off_mm > step_mm / 2 + _SAME_PLANE_MM)).sum())


def _on_own_planes(roi: Roi, image: Grid) -> Volume:
    """The ROI on a grid along its own planes, with finer pixels than the image's."""
    centred = np.concatenate([contour - contour.mean(axis=0) for contour in roi.contours])
    axes = np.linalg.eigh(centred.T @ centred)[1]  # the first is the planes' normal
    contours = [contour @ axes for contour in roi.contours]
    if max(np.ptp(contour[:, 0]) for contour in contours) > _ON_PLANE_MM:
        raise UserError(shown(roi.path), f"{roi.name} has contours that are not parallel; export it on axial planes.")
    contours.sort(key=lambda contour: contour[:, 0].mean())
    depths_mm = np.array([contour[:, 0].mean() for contour in contours])
    firsts = np.flatnonzero(np.diff(depths_mm, prepend=-np.inf) > _SAME_PLANE_MM)
    depths_mm, gaps_mm = depths_mm[firsts], np.diff(depths_mm[firsts])
    step_mm = min(roi.step_mm or np.inf, gaps_mm.min(initial=_THICKEST_SLICE_MM))
    if len(firsts) == 1 and not roi.step_mm:
        step_mm = image.spacing_mm[0]
    # A wider gap is empty, unless it repeats: a CT may change its slice step part of the way.
    repeats = np.isclose(gaps_mm[1:], gaps_mm[:-1], rtol=0.1) & (not roi.step_mm)
    is_step = (gaps_mm < 1.5 * step_mm) | np.isin(np.arange(len(gaps_mm)), np.flatnonzero(repeats)[:, None] + (0, 1))
    reach_mm = np.pad(np.where(is_step & (gaps_mm <= _THICKEST_SLICE_MM), gaps_mm, step_mm), 1, constant_values=step_mm)

    points = np.concatenate(contours)
    low_mm, extent_mm = np.array([depths_mm[0], *points.min(axis=0)[1:]]), np.ptp(points, axis=0)
    count = round((depths_mm[-1] - depths_mm[0]) / step_mm) + 1
    pixel_mm = max(image.spacing_mm.min() / 4, np.sqrt(count * extent_mm[1:].prod() / _OWN_GRID_VOXELS))
    spacing_mm = np.array([step_mm, pixel_mm, pixel_mm])
    low_mm[1:] -= pixel_mm / 2
    rows, columns = (np.ceil(extent_mm[1:] / pixel_mm).astype(int) + 2).tolist()
    affine = np.eye(4)
    affine[:3] = axes @ np.column_stack([np.diag(spacing_mm), low_mm])
    grid = Grid((count, rows, columns), affine, image.frame)
    check_grid(grid, shown(roi.path))
    voxels, slices_mm = np.zeros(grid.shape, bool), low_mm[0] + step_mm * np.arange(count)
    for index, (first, stop) in enumerate(pairwise([*firsts, len(contours)])):
        polygons = [(contour - low_mm)[:, 1:] / pixel_mm for contour in contours[first:stop]]
        off_mm = 2 * (slices_mm - depths_mm[index])
        is_near = (-reach_mm[index] - _SAME_PLANE_MM <= off_mm) & (off_mm <= reach_mm[index + 1] + _SAME_PLANE_MM)
        voxels[is_near] = _filled(roi, polygons, (rows, columns))
    return Volume(voxels, grid)


def plane_grid(stack: ImageStack, index: int) -> Grid:
    """The pixels of one acquired plane, where its own header puts them."""
    affine = stack.grid.affine.copy()
    affine[:3, 3] = stack.planes[index].origin_mm
    return replace(stack.grid, shape=(1, *stack.plane_shape), affine=affine)


def onto_planes(mask: Volume, stack: ImageStack) -> Mapping[int, Array]:
    """The mask on each plane that it touches."""
    if not (stack.is_regular and shares_voxels(mask.grid, stack.grid)):
        return _interpolated(mask, stack)
    mask = reorient(mask, stack.grid.affine[:3, :3])
    start = first_voxel(mask.grid, stack.grid)
    low, high = np.clip([start, start + mask.grid.shape], 0, stack.grid.shape)
    patches = mask.voxels[*map(slice, low - start, high - start)]
    _, rows, columns = map(slice, low, high)
    return {
        index: _on_blank_plane(patch, rows, columns, stack)
        for index, patch in enumerate(patches, int(low[0]))
        if patch.any()
    }


def from_planes(voxels: Array, stack: ImageStack) -> Volume:
    """A mask given plane by plane, on the stack's regular grid."""
    return Volume(voxels if stack.is_regular else onto_grid(voxels.view(np.uint8), stack) >= 0.5, stack.grid)


def _interpolated(mask: Volume, stack: ImageStack) -> Mapping[int, Array]:
    """Only the pixels within the mask's field of view are sampled."""
    from nasoseg.geometry.resample import resample_mask  # SciPy is slow to import, and most masks never get here

    corners_mm = mask.grid.corners_mm
    planes = {}
    for index in range(len(stack.planes)):
        grid = plane_grid(stack, index)
        corners = grid.to_index(corners_mm)
        starts = np.clip(np.ceil(corners.min(axis=0) - 0.01), 0, None).astype(int)
        stops = np.minimum(np.floor(corners.max(axis=0) + 0.01) + 1, grid.shape).astype(int)
        if (stops <= starts).any():
            continue
        slices, rows, columns = map(slice, starts.tolist(), stops.tolist())
        patch = resample_mask(mask, grid.cropped((slices, rows, columns))).voxels[0]
        if patch.any():
            planes[index] = _on_blank_plane(patch, rows, columns, stack)
    return planes


def _on_blank_plane(patch: Array, rows: slice, columns: slice, stack: ImageStack) -> Array:
    plane = np.zeros(stack.plane_shape, bool)
    plane[rows, columns] = patch
    return plane
