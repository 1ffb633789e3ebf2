"""The transform from an MR's frame of reference to a planning CT's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from nasoseg.errors import UserError
from nasoseg.formats.dicom.spatial_registration import Route, routes_between
from nasoseg.formats.dicom.stack import ImageStack
from nasoseg.geometry.matching.blur import binned
from nasoseg.geometry.matching.overlap import overlaps
from nasoseg.geometry.registration import register_from_scratch
from nasoseg.geometry.rigid import distance_mm
from nasoseg.grid import Array, Grid, Volume

# Soft tissue spans a tenth of the Hounsfield scale, and holds most of what MR shows.
_WINDOW_HOUNSFIELD, _WINDOW_GREY = (-1000, -150, 150, 1200), (0, 0.25, 0.7, 1)
_OBJECTS_AGREE_WITHIN_MM = 0.5


@dataclass(frozen=True, eq=False)
class FrameLink:
    """`transform` takes the MR's patient coordinates to the CT's. One by mutual information needs a review."""

    transform: Array
    method: Literal["same frame", "registration object", "mutual information"]


def link_frames(
    mr: Volume, ct: Volume, registrations: Sequence[Path], where: str, stacks: Sequence[ImageStack] = ()
) -> FrameLink:
    """`ct` is in Hounsfield units. A scan that names no frame shares it with nothing, so it is registered.

    `stacks` are the series at hand, for registration objects that name images in place of frames.
    """
    link = _stated_link(mr.grid, ct.grid, registrations, stacks)
    if link is None:
        alignment = register_from_scratch(_windowed(ct), mr)
        if alignment.verdict != "registered":
            raise UserError(
                where,
                "the CT and the MR lie in different frames of reference and their images do not match; check that "
                "both show this patient's head, or export the planning system's registration into the CT's folder.",
            )
        return FrameLink(np.linalg.inv(alignment.transform), "mutual information")
    if not overlaps(mr.grid, ct.grid, link.transform):
        raise UserError(where, f"the CT covers none of the MR ({link.method}); choose the CT of the head and neck.")
    return link


def _stated_link(mr: Grid, ct: Grid, registrations: Sequence[Path], stacks: Sequence[ImageStack]) -> FrameLink | None:
    if not (mr.frame and ct.frame):
        return None
    if mr.frame == ct.frame:
        return FrameLink(np.eye(4), "same frame")
    routes = routes_between(mr.frame, ct.frame, registrations, stacks)
    for route in routes:
        turn = route.transform[:3, :3]
        if np.linalg.det(turn) < 0 or not np.allclose(turn @ turn.T, np.eye(3), atol=2e-3):
            raise UserError(_files(route), "scales, shears or mirrors the MR; export a rigid registration instead.")
        if distance_mm(route.transform, routes[0].transform, mr.corners_mm) > _OBJECTS_AGREE_WITHIN_MM:
            problem = f"registers the MR to the CT differently from {_files(routes[0])}; keep only the approved one."
            raise UserError(_files(route), problem)
    return FrameLink(routes[0].transform, "registration object") if routes else None


def _files(route: Route) -> str:
    return " with ".join(map(str, route.paths))


def _windowed(ct: Volume) -> Volume:
    small = binned(ct)
    return Volume(np.interp(small.voxels, _WINDOW_HOUNSFIELD, _WINDOW_GREY).astype(np.float32), small.grid)
