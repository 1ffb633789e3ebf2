"""Writing an RTSTRUCT: a new one, or a copy of an existing one with more ROIs."""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydicom import DataElement, Dataset, FileMetaDataset
from pydicom.datadict import keyword_dict
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from nasoseg import DISCLAIMER
from nasoseg.errors import UserError
from nasoseg.geometry.contours import trace_polygons
from nasoseg.grid import Array
from nasoseg.io.dicom.derived import Provenance, TypedRoi, dataset_of, make_room_for, patient_and_study, start_series
from nasoseg.io.dicom.roi_masks import count_referenced, plane_grid, read_roi
from nasoseg.io.dicom.rois import (
    FLIP_LPS,
    list_rois,
    opened,
    referenced_frames,
    referenced_images,
    referenced_series,
)
from nasoseg.io.dicom.stack import ImageStack, Plane
from nasoseg.io.identity import disagreement, identity_from

MAX_CONTOURS = 50_000

_STUDY_SOP_CLASS = "1.2.840.10008.3.1.2.3.1"
# They vouch for the original, or describe the machine that made it.
_NOT_INHERITED = (
    "ReviewDate",
    "ReviewTime",
    "ReviewerName",
    "DigitalSignaturesSequence",
    "MACParametersSequence",
    "InstanceCreatorUID",
    "DeviceSerialNumber",
    "StationName",
)


def new_structure_set(rois: Sequence[TypedRoi], stack: ImageStack, provenance: Provenance) -> Dataset:
    dataset = patient_and_study(stack)
    series = dataset_of(SeriesInstanceUID=stack.series_uid)
    series.add(encoded_sequence("ContourImageSequence", map(reference_item, stack.planes)))
    study = dataset_of(
        ReferencedSOPClassUID=_STUDY_SOP_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame = dataset.FrameOfReferenceUID
    dataset.ReferencedFrameOfReferenceSequence = [
        dataset_of(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
    ]
    dataset.StructureSetLabel = provenance.label
    _stamp(dataset, provenance)
    _add_rois(dataset, rois, stack, provenance, frame=frame, references_planes=True)
    return dataset


def extended_structure_set(
    existing: Path, rois: Sequence[TypedRoi], stack: ImageStack, provenance: Provenance
) -> Dataset:
    """A copy of `existing`, as a new and unapproved instance, with `rois` after its own.

    A ROI of the same name in which nothing is drawn, as a template leaves it, gives up its place and its number.
    """
    with opened(existing) as original:
        if original.get("Modality") != "RTSTRUCT":
            raise UserError(existing, "is not an RTSTRUCT; give `add_to` the structure set's file.")
        if differences := disagreement(identity_from(original.get), stack.identity):
            raise UserError(existing, f"is of another patient than {stack.where} (by {differences}); give their own.")
        original.decode()
        dataset = Dataset({element.tag: element for element in original if element.keyword not in _NOT_INHERITED})
        _name_predecessor(dataset, original.SOPInstanceUID)
        drawn = {item.ReferencedROINumber for item in dataset.ROIContourSequence if item.get("ContourSequence")}
        taken = {_folded(item.get("ROIName")) for item in dataset.StructureSetROISequence if item.ROINumber in drawn}
    for roi in rois:
        if _folded(roi.name) in taken:
            way_out = "choose another name in the site file or, to export, with `name`"
            raise UserError(existing, f"already has a ROI called {roi.name}; {way_out}.")
    frames = referenced_frames(dataset)
    references_planes = count_referenced(referenced_images(referenced_series(dataset)), stack) > 0
    if not references_planes and (
        stack.grid.frame not in frames or any(read_roi(roi, stack).absent_contours for roi in list_rois(existing))
    ):
        raise UserError(
            existing,
            f"was not drawn on {stack.where}; choose its own series with `reference` (to export, `series`) or, "
            "if that is a CT, with `planning_ct`.",
        )
    label = dataset.get("StructureSetLabel")
    dataset.StructureSetLabel = provenance.label_from(str(label)) if label else provenance.label
    _stamp(dataset, provenance)
    frame = stack.grid.frame if stack.grid.frame in frames else frames[0]
    _add_rois(dataset, rois, stack, provenance, frame=frame, references_planes=references_planes)
    return dataset


def _folded(name: object) -> str:
    return str(name).strip().casefold()


def _name_predecessor(dataset: Dataset, uid: str) -> None:
    dataset.PredecessorStructureSetSequence = [
        dataset_of(ReferencedSOPClassUID=RTStructureSetStorage, ReferencedSOPInstanceUID=uid)
    ]


def _stamp(dataset: Dataset, provenance: Provenance) -> None:
    if provenance.replaces:
        _name_predecessor(dataset, provenance.replaces)
    start_series(dataset, provenance)
    dataset.SOPClassUID = RTStructureSetStorage
    dataset.Modality = "RTSTRUCT"
    dataset.OperatorsName = None
    dataset.StructureSetDate, dataset.StructureSetTime = dataset.SeriesDate, dataset.SeriesTime
    earlier = (dataset.get("StructureSetDescription") or "").removeprefix(DISCLAIMER).strip()
    dataset.StructureSetDescription = f"{provenance.description} {earlier}"[:1024].strip()
    dataset.ApprovalStatus = "UNAPPROVED"
    dataset.file_meta = FileMetaDataset()
    # A long contour overflows the 16-bit length of explicit VR.
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian


def _add_rois(
    dataset: Dataset,
    rois: Sequence[TypedRoi],
    stack: ImageStack,
    provenance: Provenance,
    *,
    frame: str | None,
    references_planes: bool,
) -> None:
    make_room_for([roi.name for roi in rois], dataset)
    described, drawn, observed = (
        dataset.setdefault(keyword, []).value
        for keyword in ("StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence")
    )
    used = [item.get("ROINumber") for item in described] + [item.get("ObservationNumber") for item in observed]
    placeholders = {_folded(item.get("ROIName")): item.ROINumber for item in described}
    for unused, roi in enumerate(rois, start=max(filter(None, used), default=0) + 1):
        number = placeholders.get(_folded(roi.name), unused)
        for items in (described, drawn, observed):
            items[:] = [item for item in items if item.get("ReferencedROINumber", item.get("ROINumber")) != number]
        described.append(
            dataset_of(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=frame,
                ROIName=roi.name,
                ROIDescription=provenance.description,
                ROIGenerationAlgorithm=provenance.algorithm.value,
                ROIGenerationDescription=provenance.mark and provenance.mark.value,
            )
        )
        drawn.append(dataset_of(ReferencedROINumber=number, ROIDisplayColor=list(roi.colour)))
        if roi.planes:
            drawn[-1].add(encoded_sequence("ContourSequence", _contours(roi, stack, references_planes)))
        observed.append(
            dataset_of(
                ObservationNumber=unused,
                ReferencedROINumber=number,
                RTROIInterpretedType=roi.kind,
                ROIInterpreter=None,
            )
        )


def _contours(roi: TypedRoi, stack: ImageStack, references_planes: bool) -> list[bytes]:
    contours: list[bytes] = []
    for index, plane in roi.planes.items():
        polygons, affine = trace_polygons(plane), plane_grid(stack, index).affine
        if len(contours) + len(polygons) > MAX_CONTOURS:
            raise UserError(
                f'"{roi.name}"',
                f"needs more than {MAX_CONTOURS:,} contours; remove its specks, or use `file_format` seg.",
            )
        reference = reference_item(stack.planes[index]) if references_planes else None
        contours += (contour_item(affine[:3, 3] + polygon @ affine[:3, 1:3].T, reference) for polygon in polygons)
    return contours


def encoded_sequence(keyword: str, items: Iterable[bytes]) -> DataElement:
    return DataElement(keyword, "OB", b"".join(items))


def reference_item(plane: Plane) -> bytes:
    return _element(
        "Item",
        _element("ReferencedSOPClassUID", plane.sop_class_uid.encode(), b"\0")
        + _element("ReferencedSOPInstanceUID", plane.sop_instance_uid.encode(), b"\0")
        + (b"" if plane.frame_number is None else _element("ReferencedFrameNumber", b"%d" % plane.frame_number)),
    )


def contour_item(points_mm: Array, reference: bytes | None) -> bytes:
    """`points_mm` is n×3, in RAS+."""
    numbers = tuple((points_mm * FLIP_LPS).ravel().tolist())
    return _element(
        "Item",
        (_element("ContourImageSequence", reference) if reference else b"")
        + _element("ContourGeometricType", b"CLOSED_PLANAR")
        + _element("NumberOfContourPoints", b"%d" % len(points_mm))
        + _element("ContourData", (b"\\%.6f" * len(numbers) % numbers)[1:]),
    )


def _element(keyword: str, value: bytes, padding: bytes = b" ") -> bytes:
    value += padding * (len(value) % 2)
    return struct.pack("<HHI", *divmod(keyword_dict[keyword], 0x10000), len(value)) + value
