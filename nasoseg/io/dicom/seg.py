"""Writing a DICOM SEG through highdicom, which is slow to import."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.uid import MRImageStorage

from nasoseg import __version__
from nasoseg.errors import UserError
from nasoseg.grid import MAX_VOXELS, Array
from nasoseg.io.dicom.derived import (
    TYPE_2_OF_SOURCE,
    Provenance,
    TypedRoi,
    file_references,
    make_room_for,
    patient_and_study,
    start_series,
)
from nasoseg.io.dicom.rois import FLIP_LPS, MANUFACTURER
from nasoseg.io.dicom.stack import ImageStack

_ALTERED_STRUCTURE = hd.sr.CodedConcept("49755003", "SCT", "Morphologically Abnormal Structure")
_NEOPLASM = hd.sr.CodedConcept("108369006", "SCT", "Neoplasm")
_TISSUE = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
_ARTIFICIAL_INTELLIGENCE = hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")


def new_segmentation(rois: Sequence[TypedRoi], stack: ImageStack, provenance: Provenance) -> Dataset:
    # A SEG needs at least one frame, even if it is empty.
    indices = sorted({index for roi in rois for index in roi.planes}) or [0]
    shape = (len(indices), *stack.plane_shape, len(rois))
    if np.prod(shape) > MAX_VOXELS:
        raise UserError(stack.where, f"this SEG is past the limit of {MAX_VOXELS:,} pixels; write an RTSTRUCT instead.")
    pixels = np.zeros(shape, bool)
    for channel, roi in enumerate(rois):
        for index, plane in roi.planes.items():
            pixels[indices.index(index), ..., channel] = plane

    header = patient_and_study(stack)
    make_room_for([roi.name for roi in rois], header)
    start_series(header, provenance)
    dataset = hd.seg.Segmentation(
        [_stand_in(header.StudyInstanceUID, header.FrameOfReferenceUID, stack, index) for index in indices],
        pixels,
        "BINARY",
        [_description(number, roi, provenance) for number, roi in enumerate(rois, start=1)],
        header.SeriesInstanceUID,
        header.SeriesNumber,
        header.SOPInstanceUID,
        header.InstanceNumber,
        MANUFACTURER,
        MANUFACTURER,
        __version__,
        device_serial_number="none",
        content_label=provenance.label.upper().replace(" ", "_"),
        omit_empty_frames=bool(pixels.any()),
    )
    dataset.update(header)
    dataset.ImageComments = provenance.description
    _reference_planes(dataset, stack)
    return dataset


def _stand_in(study_uid: str, frame: str, stack: ImageStack, index: int) -> Dataset:
    """A plane as a flawless single-frame image whose UID is its index.

    highdicom refuses a source with a missing or flawed attribute, and a multi-frame file with more than our stack.
    """
    image = Dataset()
    for keyword in TYPE_2_OF_SOURCE:
        setattr(image, keyword, None)
    image.StudyInstanceUID, image.FrameOfReferenceUID = study_uid, frame
    image.Modality, image.SOPClassUID = "MR", MRImageStorage
    image.SeriesInstanceUID, image.SOPInstanceUID = stack.series_uid, str(index)
    image.Rows, image.Columns = stack.plane_shape
    spacing_mm = stack.grid.spacing_mm
    image.SliceThickness, *image.PixelSpacing = _decimals(spacing_mm)
    if stack.is_regular:  # or highdicom infers it from the planes that have a frame
        image.SpacingBetweenSlices = image.SliceThickness
    image.ImageOrientationPatient = _decimals((stack.grid.affine[:3, :3] / spacing_mm).T[[2, 1]] * FLIP_LPS)
    image.ImagePositionPatient = _decimals(stack.planes[index].origin_mm * FLIP_LPS)
    return image


def _reference_planes(dataset: Dataset, stack: ImageStack) -> None:
    """Replace the references to stand-ins with the real ones."""
    frames = dataset.PerFrameFunctionalGroupsSequence
    sources = [frame.DerivationImageSequence[0].SourceImageSequence[0] for frame in frames]
    # Frames on one plane share an item, so every index is read before any is replaced.
    for source, index in [(source, int(source.ReferencedSOPInstanceUID)) for source in sources]:
        source.update(file_references([stack.planes[index]])[0])
        if frame_number := stack.planes[index].frame_number:
            source.ReferencedFrameNumber = frame_number
    dataset.ReferencedSeriesSequence[0].ReferencedInstanceSequence = file_references(stack.planes)
    dataset.pop("SourceImageSequence", None)


def _description(number: int, roi: TypedRoi, provenance: Provenance) -> hd.seg.SegmentDescription:
    algorithm = hd.AlgorithmIdentificationSequence(
        provenance.mark or MANUFACTURER, _ARTIFICIAL_INTELLIGENCE, __version__
    )
    category, kind = (_ALTERED_STRUCTURE, _NEOPLASM) if roi.kind == "GTV" else (_TISSUE, _TISSUE)
    segment = hd.seg.SegmentDescription(
        number,
        roi.name,
        category,
        kind,
        provenance.algorithm.value,
        algorithm if provenance.mark else None,
        display_color=hd.color.CIELabColor.from_rgb(*roi.colour),
    )
    segment.SegmentDescription = provenance.description
    return segment


def _decimals(values: Array) -> list[str]:
    return [f"{value:.9g}" for value in values.ravel()]
