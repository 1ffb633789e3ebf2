"""From an MR's frame of reference to a planning CT's: by Spatial Registration objects (PS3.3 C.20.2), or the images.

The transform that was used is written as such an object too, so that a planning system can show that very fusion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.uid import DeformableSpatialRegistrationStorage, ImplicitVRLittleEndian, SpatialRegistrationStorage

from nasoseg.errors import UserError
from nasoseg.geometry.orientation import distance_mm, overlaps
from nasoseg.geometry.registration import register_from_scratch
from nasoseg.geometry.smoothing import binned
from nasoseg.grid import Array, Grid, Volume
from nasoseg.io.dicom.derived import Provenance, dataset_of, file_references, patient_and_study, start_series
from nasoseg.io.dicom.rois import FLIP_LPS, MANUFACTURER, Algorithm
from nasoseg.io.dicom.stack import ImageStack

_SWAP_LPS_AND_RAS = np.diag([*FLIP_LPS, 1])

# Soft tissue spans a tenth of the Hounsfield scale, and holds most of what MR shows.
_WINDOW_HOUNSFIELD, _WINDOW_GREY = (-1000, -150, 150, 1200), (0, 0.25, 0.7, 1)
_OBJECTS_AGREE_WITHIN_MM = 0.5
_OWN_LABEL = "NASOSEG_AUTO"
# From CID 7100.
_IDENTITY, _BY_CONTENT = ("125021", "Frame of Reference Identity"), ("125024", "Image Content-based Alignment")


@dataclass(frozen=True, eq=False)
class Route:
    """`transform` takes RAS+ points of the frame `source` to the frame `target`, as the objects at `paths` say."""

    source: str
    target: str
    transform: Array
    paths: tuple[Path, ...]
    is_unreviewed: bool = False  # nasoseg wrote the object


def read_registration(path: Path, stacks: Sequence[ImageStack] = ()) -> list[Route]:
    """A route from each frame that the object names to the object's own. A deformable registration gives none.

    An item may name its images in place of their frame; it counts if they belong to one of `stacks`.
    """
    try:
        dataset = pydicom.dcmread(path, force=True)
        if dataset.SOPClassUID == DeformableSpatialRegistrationStorage:
            return []
        # pydicom reads a cut-off sequence without complaint, and its last matrix may then be missing.
        stored = dataset.get_item("RegistrationSequence")
        if isinstance(stored, RawDataElement) and len(stored.value or b"") < stored.length:
            raise EOFError(path)
        # An anonymiser may remove the maker. A planning system that exports an approved copy names itself.
        maker = dataset.get("Manufacturer")
        is_ours = maker == MANUFACTURER if maker else dataset.get("ContentLabel") == _OWN_LABEL
        return [
            Route(frame, str(dataset.FrameOfReferenceUID), _transform(item), (path,), is_ours)
            for item in dataset.RegistrationSequence
            if (frame := _frame_of(item, stacks))
        ]
    except Exception as error:  # pydicom reports damage by a dozen types
        raise UserError(path, "is a damaged registration object; export it again, or remove it.") from error


def routes_between(
    source: str, target: str, registrations: Sequence[Path], stacks: Sequence[ImageStack] = (), *, own: bool = False
) -> list[Route]:
    """The ways from one frame to another that take the fewest objects, each used in either direction.

    nasoseg's own objects count only with `own`, as nobody has approved them.
    """
    objects = (read_registration(path, stacks) for path in registrations)
    steps = [step for routes in objects for step in _steps([one for one in routes if own or not one.is_unreviewed])]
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


def new_registration(link: FrameLink, mr: ImageStack, ct: ImageStack) -> pydicom.Dataset:
    """An object in the CT's study and frame, with an item for each series, as planning systems write theirs."""
    dataset = patient_and_study(ct)
    start_series(dataset, Provenance(Algorithm.AUTOMATIC, demonstration=False))
    dataset.SOPClassUID, dataset.Modality, dataset.BodyPartExamined = SpatialRegistrationStorage, "REG", "HEADNECK"
    dataset.ContentDate, dataset.ContentTime = dataset.SeriesDate, dataset.SeriesTime
    dataset.ContentLabel, dataset.ContentCreatorName = _OWN_LABEL, None
    dataset.ContentDescription = f"Unreviewed: MR to CT by {link.method}"
    dataset.RegistrationSequence = [
        _item(ct, dataset.FrameOfReferenceUID, np.eye(4), _IDENTITY),
        _item(mr, mr.grid.frame, link.transform, _BY_CONTENT if link.method == "mutual information" else None),
    ]
    on_ct, on_mr = (
        dataset_of(SeriesInstanceUID=stack.series_uid, ReferencedInstanceSequence=file_references(stack.planes))
        for stack in (ct, mr)
    )
    if (study := patient_and_study(mr).StudyInstanceUID) == dataset.StudyInstanceUID:
        dataset.ReferencedSeriesSequence = [on_ct, on_mr]
    else:
        dataset.ReferencedSeriesSequence = [on_ct]
        other = dataset_of(StudyInstanceUID=study, ReferencedSeriesSequence=[on_mr])
        dataset.StudiesContainingOtherReferencedInstancesSequence = [other]
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def _item(stack: ImageStack, frame: str | None, transform: Array, code: tuple[str, str] | None) -> pydicom.Dataset:
    in_lps = _SWAP_LPS_AND_RAS @ transform @ _SWAP_LPS_AND_RAS
    matrix = dataset_of(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=[f"{value:z.9f}" for value in in_lps.ravel()],
    )
    codes = [dataset_of(CodeValue=code[0], CodingSchemeDesignator="DCM", CodeMeaning=code[1])] if code else []
    item = dataset_of(
        ReferencedImageSequence=file_references(stack.planes),
        MatrixRegistrationSequence=[dataset_of(RegistrationTypeCodeSequence=codes, MatrixSequence=[matrix])],
    )
    if frame:
        item.FrameOfReferenceUID = frame
    return item


def _windowed(ct: Volume) -> Volume:
    small = binned(ct)
    return Volume(np.interp(small.voxels, _WINDOW_HOUNSFIELD, _WINDOW_GREY).astype(np.float32), small.grid)
