"""The ROIs of an RTSTRUCT or a SEG, as contours in patient coordinates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from math import ceil
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.pixels.utils import get_expected_length

from nasoseg.case import Colour
from nasoseg.errors import UserError
from nasoseg.geometry.contours import trace_polygons
from nasoseg.grid import Array
from nasoseg.io.files import shown
from nasoseg.io.identity import NOBODY, Identity, identity_from
from nasoseg.io.nifti import Mark
from nasoseg.text import respelt

ImageReference = tuple[str, int | None]  # a SOPInstanceUID and, in a multi-frame file, a frame number

MANUFACTURER = "nasoseg"
AUTO_SUFFIX = "^auto"
FLIP_LPS = (-1, -1, 1)

MAX_SEG_PIXELS = 2**30

_XOR = "CLOSEDPLANAR_XOR"
_CLOSED = ("CLOSED_PLANAR", _XOR)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_FAINT = "nowhere reaches half of its MaximumFractionalValue; export it as a BINARY segmentation."


class Algorithm(StrEnum):
    AUTOMATIC = "AUTOMATIC"
    SEMIAUTOMATIC = "SEMIAUTOMATIC"
    MANUAL = "MANUAL"


@dataclass(frozen=True, eq=False)
class Roi:
    """A ROI as read. Each contour is n×3, in RAS+. `mark` is set on our own output that nobody has approved.

    With no contours, it says that the structure is not there.
    """

    path: Path
    name: str
    frame: str | None
    images: frozenset[ImageReference]
    series_uids: frozenset[str]
    contours: tuple[Array, ...]
    mark: Mark | None
    is_xor: bool = False  # where contours cross, their overlap is outside
    step_mm: float | None = None  # between its planes, if the file says
    fault: str = ""  # why it cannot be filled
    identity: Identity = NOBODY

    @property
    def is_unreviewed(self) -> bool:
        return self.mark is not None


@dataclass(frozen=True, eq=False)
class PlacedRoi:
    """A ROI to write. `planes` holds its voxels on each plane of a stack that it touches, by the plane's index."""

    name: str
    colour: Colour
    planes: Mapping[int, Array]


def mark_of(name: str, recorded: str | None) -> Mark | None:
    """`recorded` is the ROI's algorithm text. Other programs may drop that, but keep the name."""
    named = Mark.AUTOMATIC if name.casefold().endswith(AUTO_SUFFIX) else None
    return next((mark for mark in Mark if mark == recorded), named)


@contextmanager
def opened(path: Path, *, pixels: bool = True) -> Iterator[Dataset]:
    """pydicom parses lazily, so what goes wrong inside the block is the file's fault too."""
    try:
        dataset = dcmread(path, force=True, stop_before_pixels=not pixels)
        for element in dataset.values():
            is_sized = isinstance(element, RawDataElement) and element.length != _UNDEFINED_LENGTH
            if is_sized and len(element.value or b"") != element.length:  # type: ignore[union-attr]
                raise EOFError(path)
        yield dataset
    except UserError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise UserError(shown(path), "is missing or may not be read; check the path and its permissions.") from error
    except Exception as error:
        raise UserError(shown(path), "is truncated, damaged or not DICOM; copy or export it again.") from error


def list_rois(path: Path, *, with_empty: bool = False) -> tuple[Roi, ...]:
    """The ROIs that enclose something and, if asked, those left empty. Points and open contours are never listed."""
    with opened(path) as dataset:
        if dataset.get("Modality") == "SEG":
            rois = _segments(dataset, path)
        elif dataset.get("Modality") == "RTSTRUCT":
            rois = _structures(dataset, path)
        else:
            raise UserError(
                shown(path), "is neither an RTSTRUCT nor a DICOM SEG; give the file that holds the contours."
            )
        identity = identity_from(dataset.get)
        return tuple(replace(roi, identity=identity) for roi in rois if roi.contours or roi.fault or with_empty)


def referenced_series(structure_set: Dataset) -> list[Dataset]:
    return [
        series
        for frame in _items(structure_set, "ReferencedFrameOfReferenceSequence")
        for study in _items(frame, "RTReferencedStudySequence")
        for series in _items(study, "RTReferencedSeriesSequence")
    ]


def referenced_frames(structure_set: Dataset) -> list[str]:
    holders = [*_items(structure_set, "ReferencedFrameOfReferenceSequence"), structure_set]
    return list(dict.fromkeys(_uids(holders, "FrameOfReferenceUID")))


def referenced_images(holders: Iterable[Dataset], keyword: str = "ContourImageSequence") -> frozenset[ImageReference]:
    return frozenset(
        (str(image.ReferencedSOPInstanceUID), None if frame is None else int(frame))
        for holder in holders
        for image in _items(holder, keyword)
        if image.get("ReferencedSOPInstanceUID")
        for frame in np.atleast_1d(image.get("ReferencedFrameNumber"))
    )


def _structures(dataset: Dataset, path: Path) -> Iterator[Roi]:
    series, frames = referenced_series(dataset), referenced_frames(dataset)
    drawn: dict[int, list[Dataset]] = defaultdict(list)
    for item in dataset.ROIContourSequence:
        drawn[item.get("ReferencedROINumber")] += _items(item, "ContourSequence")
    for item in dataset.StructureSetROISequence:
        name, listed = _name(item, "ROIName", f"ROI {item.ROINumber}"), drawn[item.ROINumber]
        contours = [one for one in listed if one.get("ContourGeometricType") in _CLOSED and "ContourData" in one]
        polygons = tuple(points for points in map(_points_mm, contours) if len(points) >= 3)
        if listed and not polygons:
            continue
        frame = item.get("ReferencedFrameOfReferenceUID") or (frames[0] if len(frames) == 1 else None)
        # A set that spans several frames lists the images of all, which says nothing about one ROI.
        own_series = series if len(frames) <= 1 else []
        yield Roi(
            path,
            name,
            frame and str(frame),
            referenced_images(contours) or referenced_images(own_series),
            frozenset(_uids(own_series, "SeriesInstanceUID")),
            polygons,
            None
            if dataset.get("ApprovalStatus") == "APPROVED"
            else mark_of(name, item.get("ROIGenerationDescription")),
            is_xor=any(contour.ContourGeometricType == _XOR for contour in contours),
        )


def _points_mm(contour: Dataset) -> Array:
    # The bytes as stored: pydicom would make and validate an object for each number.
    text = (contour.get_item("ContourData").value or b"").strip(b"\0 ")
    points = np.array(text.split(b"\\") if text else [], float).reshape(-1, 3)
    if not np.isfinite(points).all():
        raise ValueError("A contour's coordinate is not a number.")
    return points * FLIP_LPS


def _segments(dataset: Dataset, path: Path) -> Iterator[Roi]:
    """Frames are traced into contours, so that one cropped, flipped or at another pixel size lands where it should."""
    frames, shape = dataset.PerFrameFunctionalGroupsSequence, (dataset.Rows, dataset.Columns)
    if max(len(frames), int(dataset.get("NumberOfFrames") or 1)) * shape[0] * shape[1] > MAX_SEG_PIXELS:
        raise UserError(shown(path), f"is past the limit of {MAX_SEG_PIXELS:,} pixels; export fewer segments.")
    shared = _items(dataset, "SharedFunctionalGroupsSequence")
    frame_pixels = _frame_pixels(dataset, path)
    threshold = 1.0
    # Some programs declare a maximum of 255 and store 0 and 1.
    if dataset.SegmentationType == "FRACTIONAL" and frame_pixels.max() > 1:
        threshold = int(dataset.MaximumFractionalValue) / 2
    contours: dict[int, list[Array]] = {}
    derivations: dict[int, list[Dataset]] = defaultdict(list)
    for frame, pixels in zip(frames, frame_pixels, strict=True):
        groups = [frame, *shared]
        origin, steps = _placement(groups, path)
        if dataset.SegmentationType == "LABELMAP":
            planes = {int(number): pixels == number for number in np.unique(pixels) if number}
        else:
            planes = {_group(groups, "SegmentIdentificationSequence").ReferencedSegmentNumber: pixels >= threshold}
        for number, plane in planes.items():
            if pixels.any():
                polygons = [(origin + polygon @ steps) * FLIP_LPS for polygon in trace_polygons(plane)]
                contours.setdefault(number, []).extend(polygons)
            derivations[number] += [item for group in groups for item in _items(group, "DerivationImageSequence")]
    measures = _group([*frames[:1], *shared], "PixelMeasuresSequence")
    step_mm = abs(float(measures.get("SpacingBetweenSlices") or 0)) or None
    series = _items(dataset, "ReferencedSeriesSequence")
    for segment in dataset.SegmentSequence:
        if not (number := segment.SegmentNumber) and dataset.SegmentationType == "LABELMAP":
            continue  # the background
        name = _name(segment, "SegmentLabel", f"Segment {number}")
        yield Roi(
            path,
            name,
            next(_uids([dataset], "FrameOfReferenceUID"), None),
            referenced_images(derivations[number], "SourceImageSequence")
            or referenced_images([dataset], "SourceImageSequence")
            or referenced_images(series, "ReferencedInstanceSequence"),
            frozenset(_uids(series, "SeriesInstanceUID")),
            tuple(contours.get(number, ())),
            mark_of(name, segment.get("SegmentAlgorithmName") if _is_ours(dataset) else None),
            step_mm=step_mm,
            fault=_FAINT if contours.get(number) == [] else "",
        )


def _frame_pixels(dataset: Dataset, path: Path) -> Array:
    """Frames × rows × columns. pydicom ignores surplus bytes, which would shift every frame after the first."""
    count, rows, columns = len(dataset.PerFrameFunctionalGroupsSequence), dataset.Rows, dataset.Columns
    if dataset["PixelData"].is_undefined_length:  # compressed
        return dataset.pixel_array.reshape(-1, rows, columns)
    stored, expected = np.frombuffer(dataset.PixelData, np.uint8), get_expected_length(dataset)
    if len(stored) in (expected, expected + expected % 2):
        return dataset.pixel_array.reshape(-1, rows, columns)
    # Bits should run on from frame to frame, but some programs start each frame at a whole byte.
    padded = count * ceil(rows * columns / 8)
    if dataset.BitsAllocated == 1 and len(stored) in (padded, padded + padded % 2):
        bits = np.unpackbits(stored[:padded].reshape(count, -1), axis=1, count=rows * columns, bitorder="little")
        return bits.reshape(count, rows, columns)
    problem = f"has {len(stored):,} bytes of PixelData where its frames need {expected:,}"
    raise UserError(shown(path), f"{problem}, so its mask would be shifted; export it again, or as an RTSTRUCT.")


def _placement(groups: list[Dataset], path: Path) -> tuple[Array, Array]:
    """A frame's first pixel, and its steps (2×3) to the next row and the next column, in LPS."""
    origin = _group(groups, "PlanePositionSequence").get("ImagePositionPatient")
    cosines = _group(groups, "PlaneOrientationSequence").get("ImageOrientationPatient")
    spacing = _group(groups, "PixelMeasuresSequence").get("PixelSpacing")
    if not (origin and cosines and spacing):
        raise UserError(shown(path), "does not say where its frames lie in the patient; export it as an RTSTRUCT.")
    return np.array(origin, float), np.array(cosines, float).reshape(2, 3)[::-1] * np.array(spacing, float)[:, None]


def _name(item: Dataset, keyword: str, otherwise: str) -> str:
    return respelt(str(item.get(keyword) or otherwise), "latin-1")


def _is_ours(dataset: Dataset) -> bool:
    return bool(dataset.get("Manufacturer") == MANUFACTURER)


def _group(groups: list[Dataset], keyword: str) -> Dataset:
    return next((item for group in groups for item in _items(group, keyword)), Dataset())


def _items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return list(dataset.get(keyword) or ())


def _uids(holders: Iterable[Dataset], keyword: str) -> Iterator[str]:
    return (str(holder.get(keyword)) for holder in holders if holder.get(keyword))
