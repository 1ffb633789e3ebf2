"""DICOM Spatial Registration objects (PS3.3 C.20.2)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.uid import DeformableSpatialRegistrationStorage

from nasoseg.errors import UserError
from nasoseg.formats.dicom.roi import FLIP_LPS
from nasoseg.formats.dicom.stack import ImageStack
from nasoseg.grid import Array

_SWAP_LPS_AND_RAS = np.diag([*FLIP_LPS, 1])


@dataclass(frozen=True, eq=False)
class Route:
    """`transform` takes RAS+ points of the frame `source` to the frame `target`, as the objects at `paths` say."""

    source: str
    target: str
    transform: Array
    paths: tuple[Path, ...]


def read_registration(path: Path, stacks: Sequence[ImageStack] = ()) -> list[Route]:
    """A route from each frame that the object names to the object's own. A deformable registration gives none.

    An item may name its images in place of their frame; it counts if they belong to one of `stacks`.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = pydicom.dcmread(path, force=True)
            if dataset.SOPClassUID == DeformableSpatialRegistrationStorage:
                return []
            # pydicom reads a cut-off sequence without complaint, and its last matrix may then be missing.
            stored = dataset.get_item("RegistrationSequence")
            if isinstance(stored, RawDataElement) and len(stored.value or b"") < stored.length:
                raise EOFError(path)
            return [
                Route(frame, str(dataset.FrameOfReferenceUID), _transform(item), (path,))
                for item in dataset.RegistrationSequence
                if (frame := _frame_of(item, stacks))
            ]
    except Exception as error:  # pydicom reports damage by a dozen types
        raise UserError(path, "is a damaged registration object; export it again, or remove it.") from error


def routes_between(
    source: str, target: str, registrations: Sequence[Path], stacks: Sequence[ImageStack] = ()
) -> list[Route]:
    """The ways from one frame to another that take the fewest objects, each used in either direction."""
    steps = [step for path in registrations for step in _steps(read_registration(path, stacks))]
    routes, reached = [Route(source, source, np.eye(4), ())], {source}
    while routes and target not in reached:
        routes = [
            Route(source, step.target, step.transform @ route.transform, route.paths + step.paths)
            for route in _distinct(routes)
            for step in steps
            if step.source == route.target and step.target not in reached
        ]
        reached |= {route.target for route in routes}
    return [route for route in routes if route.target == target]


def _frame_of(item: pydicom.Dataset, stacks: Sequence[ImageStack]) -> str | None:
    images = {str(image.get("ReferencedSOPInstanceUID")) for image in item.get("ReferencedImageSequence") or ()}
    frames = (stack.grid.frame for stack in stacks if any(plane.sop_instance_uid in images for plane in stack.planes))
    return str(item.get("FrameOfReferenceUID") or "") or next(frames, None)


def _transform(item: pydicom.Dataset) -> Array:
    """The matrices are row-major, in LPS, and the first is applied first."""
    (registration,) = item.MatrixRegistrationSequence
    first, *others = (
        np.array(matrix.FrameOfReferenceTransformationMatrix, float).reshape(4, 4)
        for matrix in registration.MatrixSequence
    )
    for matrix in others:
        first = matrix @ first
    if not (np.isfinite(first).all() and np.allclose(first[3], (0, 0, 0, 1), atol=1e-6) and np.linalg.det(first)):
        raise ValueError("The matrix is not an invertible affine transform.")
    return _SWAP_LPS_AND_RAS @ first @ _SWAP_LPS_AND_RAS


def _steps(routes: list[Route]) -> list[Route]:
    """Every pair of frames that one object relates."""
    if routes and all(route.source != route.target for route in routes):
        routes = [*routes, Route(routes[0].target, routes[0].target, np.eye(4), routes[0].paths)]
    return [
        Route(start.source, end.source, np.linalg.inv(end.transform) @ start.transform, start.paths)
        for start in routes
        for end in routes
        if start.source != end.source
    ]


def _distinct(routes: list[Route]) -> list[Route]:
    """Copies of an object would otherwise multiply the routes at every step."""
    return list({(route.target, route.transform.tobytes()): route for route in routes}.values())
