"""What each file is, from its header alone, quickly and whatever its state."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset, uid
from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import STR_VR

from nasoseg.io.dicom.damage import as_damaged, is_garbled, rejoined, with_strays_as_damaged
from nasoseg.io.dicom.stack import (
    DAMAGED,
    START_BYTES,
    Acquisition,
    FileHeader,
    Image,
    has_prefix,
    is_failed_copy,
    starts_like_dicom,
)
from nasoseg.io.identity import KEYWORDS, Identity, identity_from
from nasoseg.text import respelt

_KEYWORDS = """
    SpecificCharacterSet ImageType SOPClassUID SOPInstanceUID StudyDate AcquisitionDateTime SeriesTime AcquisitionTime
    Modality Manufacturer SeriesDescription FrameType ComplexImageComponent AcquisitionContrast PatientName PatientID
    ContrastBolusAgent ContrastBolusAgentSequence ScanningSequence ScanOptions SequenceName SliceThickness
    RepetitionTime EchoTime InversionTime EchoNumbers SpacingBetweenSlices ProtocolName ContrastBolusVolume
    ContrastBolusStartTime FlipAngle PulseSequenceName EchoPulseSequence EchoPlanarPulseSequence
    SpectrallySelectedSuppression InversionTimes EffectiveEchoTime DiffusionBValue ContrastBolusAgentAdministered
    StudyInstanceUID SeriesInstanceUID SeriesNumber AcquisitionNumber InstanceNumber ImagePositionPatient
    ImageOrientationPatient FrameOfReferenceUID TemporalPositionIdentifier StackID TemporalPositionIndex
    SamplesPerPixel NumberOfFrames Rows Columns PixelSpacing BitsAllocated RescaleIntercept RescaleSlope
    PatientBirthDate PatientSex SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
"""
_TAGS: list[BaseTag | int] = [Tag(keyword) for keyword in _KEYWORDS.split()]
_KEYWORD_OF = dict(zip(map(int, _TAGS), _KEYWORDS.split(), strict=True))
_TEXT_TAGS = {tag for tag in _KEYWORD_OF if dictionary_VR(tag) in STR_VR}
_GROUP_KEYWORDS = """
    PixelMeasuresSequence PlanePositionSequence PlaneOrientationSequence PixelValueTransformationSequence
    FrameContentSequence MRImageFrameTypeSequence MRTimingAndRelatedParametersSequence MREchoSequence
    MRModifierSequence MRDiffusionSequence ContrastBolusUsageSequence UnassignedSharedConvertedAttributesSequence
    UnassignedPerFrameConvertedAttributesSequence
"""
_FUNCTIONAL_GROUPS = {tag_for_keyword(keyword) for keyword in _GROUP_KEYWORDS.split()}
_UNDEFINED_LENGTH = 0xFFFFFFFF

_MODALITY_OF_CLASS: dict[str, str] = {
    uid.MRImageStorage: "MR",
    uid.EnhancedMRImageStorage: "MR",
    uid.LegacyConvertedEnhancedMRImageStorage: "MR",
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
}
_UNCOMPRESSED = {uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian}
_ELEMENT_HEADER_BYTES = 8
_NO_AGENT = re.compile(r"|no?|none|无|n/?a|nil|null|off|false|[-0. ]+|(no|non|without)[ -]?(contrast|agent).*", re.I)
_TECHNIQUE_OF = (
    ("EchoPulseSequence", "SPIN", "SE"),
    ("EchoPulseSequence", "GRADIENT", "GR"),
    ("EchoPlanarPulseSequence", "YES", "EP"),
    ("SpectrallySelectedSuppression", "FAT", "FS"),
)


def read_until(stream: BinaryIO, last_keyword: str) -> Dataset:
    """Vendors' private groups, often most of a header, come late, so stopping early saves most of the time."""
    last_tag = tag_for_keyword(last_keyword) or 0

    def is_past(tag: BaseTag, _vr: str | None, _length: int) -> bool:
        if not tag >> 16:
            raise ValueError("Zeros stand where an attribute should begin.")
        return int.__gt__(tag, last_tag)  # several times faster than a Tag's own comparison

    stream.seek(0)
    return read_partial(stream, is_past, force=True, specific_tags=_TAGS)


class Attributes:
    """Values by keyword, each a tuple. An attribute that is empty, cut short or undecodable is absent."""

    def __init__(self, dataset: Dataset, inherited: "Attributes | None" = None) -> None:
        self._values: dict[str, tuple[Any, ...]] = dict(inherited._values) if inherited else {}
        self.unreadable: set[str] = set()
        self.has_zeroed_text = False
        self._add(dataset)

    def _add(self, dataset: Dataset) -> None:
        for element in list(dataset.values()):
            tag = int(element.tag)
            if tag in _FUNCTIONAL_GROUPS:
                for item in dataset[tag].value[:1]:
                    self._add(item)
            elif keyword := _KEYWORD_OF.get(tag):
                if isinstance(element, RawDataElement):
                    character_set = self._values.get("SpecificCharacterSet", ())
                    values = _decoded(tag, element.VR, element.length, element.value, *element[5:7], character_set)
                    self.has_zeroed_text |= tag in _TEXT_TAGS and 0 in (element.value or b"")[:-1]
                else:
                    values = _as_tuple(element.value)
                if values is None:
                    self.unreadable.add(keyword)
                elif values:
                    self._values[keyword] = values

    def all(self, keyword: str) -> tuple[Any, ...]:
        return self._values.get(keyword, ())

    def text(self, keyword: str) -> str:
        text = "\\".join(map(str, self.all(keyword))).strip(" \0")
        return text if text.isascii() else respelt(text, "latin-1")

    def terms(self, keyword: str) -> tuple[str, ...]:
        return tuple(self.text(keyword).upper().split("\\")) if keyword in self._values else ()

    def numbers(self, keyword: str) -> tuple[float, ...]:
        """Empty unless every value is a finite number."""
        if keyword not in self._values:
            return ()
        try:
            numbers = tuple(map(float, self._values[keyword]))
        except (TypeError, ValueError):
            return ()
        return numbers if all(map(math.isfinite, numbers)) else ()

    def number(self, *keywords: str) -> float | None:
        """The value of the first of `keywords` that has one."""
        for keyword in keywords:
            if numbers := self.numbers(keyword):
                return numbers[0]
        return None


@lru_cache(maxsize=4096)  # the slices of a series share nearly all their values
def _decoded(
    tag: int, vr: str | None, length: int, raw: bytes | None, implicit: bool, little: bool, character_set: tuple[str]
) -> tuple[Any, ...] | None:
    if length != _UNDEFINED_LENGTH and len(raw or b"") < length:
        return None
    try:
        element = RawDataElement(Tag(tag), vr, length, raw, 0, implicit, little)
        return _as_tuple(convert_raw_data_element(element, encoding=convert_encodings(list(character_set))).value)
    except Exception:  # pydicom raises many kinds on bad bytes
        return None


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if isinstance(value, MultiValue | Sequence | list):
        return tuple(value)
    return () if value is None or value == "" else (value,)


def read_file_headers(paths: Iterable[Path]) -> list[FileHeader]:
    return with_strays_as_damaged(rejoined([_read_file_header(path) for path in paths]))


def _read_file_header(path: Path) -> FileHeader:
    try:
        with path.open("rb") as stream:
            start = stream.read(START_BYTES)
            if starts_like_dicom(start):
                for last_keyword in ("RescaleSlope", "SeriesInstanceUID", "SOPInstanceUID"):
                    try:
                        header = _parse(path, stream, last_keyword)
                    except Exception:  # pydicom raises many kinds; what precedes the damage still tells the series
                        continue
                    if has_prefix(start) or header.sop_class_uid or header.modality:
                        return header
    except OSError:
        return FileHeader(path, problem="may not be read; check its permissions.")
    return FileHeader(path, has_prefix(start) or is_failed_copy(path, start), DAMAGED)


def _parse(path: Path, stream: BinaryIO, last_keyword: str) -> FileHeader:
    dataset = read_until(stream, last_keyword)
    values = Attributes(dataset)
    header = _identify(path, dataset, values, os.fstat(stream.fileno()).st_size)
    if is_garbled(header.sop_class_uid, header.modality, header.study_uid, header.series_uid, header.frame_uid):
        return as_damaged(header)
    expects_image = header.sop_class_uid in _MODALITY_OF_CLASS or not header.sop_class_uid
    if not expects_image and not (header.modality in ("MR", "CT") and values.all("ImagePositionPatient")):
        return header
    if not (values.number("Rows") and values.number("Columns") and values.number("BitsAllocated")):
        return replace(header, problem=DAMAGED) if expects_image else header
    if header.modality not in ("MR", "CT"):
        return header
    if (values.number("SamplesPerPixel") or 1) != 1 or "MOSAIC" in header.image_type:
        return replace(header, problem="is a colour or mosaic image, not a slice; export the original series.")

    frame_count = int(values.number("NumberOfFrames") or 1)
    frames: dict[int | None, Attributes] = {None: values}
    if frame_count > 1 or not values.all("ImagePositionPatient"):
        dataset = read_until(stream, "PerFrameFunctionalGroupsSequence")
        shared = Attributes((dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0], values)
        items = dataset.get("PerFrameFunctionalGroupsSequence") or []
        # The file ends before its pixels. A deflated one is read to its end at once, which fails if it is cut.
        is_deflated = dataset.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
        if stream.tell() >= header.size_bytes and not is_deflated:
            return replace(header, problem=DAMAGED)
        frames = {number: Attributes(item, shared) for number, item in enumerate(items, 1)}
    images = tuple(image for number, frame in frames.items() if (image := _image(frame, number)))
    if not images or len(images) != frame_count:
        return replace(header, problem="has no usable position, orientation, pixel size or scale; export it again.")
    pixel_bits = frame_count * images[0].shape[0] * images[0].shape[1] * (values.number("BitsAllocated") or 0)
    is_uncompressed = dataset.file_meta.get("TransferSyntaxUID", uid.ImplicitVRLittleEndian) in _UNCOMPRESSED
    is_short = is_uncompressed and stream.tell() + _ELEMENT_HEADER_BYTES + pixel_bits / 8 > header.size_bytes
    return replace(header, images=images, problem=DAMAGED if is_short else "")


def _identify(path: Path, dataset: Dataset, values: Attributes, size_bytes: int) -> FileHeader:
    sop_class_uid = values.text("SOPClassUID")
    if not sop_class_uid and dataset.file_meta.get("TransferSyntaxUID"):  # it follows the class, so that is whole
        sop_class_uid = str(dataset.file_meta.get("MediaStorageSOPClassUID", ""))
    series_number = values.number("SeriesNumber")
    return FileHeader(
        path,
        is_dicom=True,
        sop_class_uid=sop_class_uid,
        sop_instance_uid=values.text("SOPInstanceUID") or str(dataset.file_meta.get("MediaStorageSOPInstanceUID", "")),
        modality=values.text("Modality").upper() or _MODALITY_OF_CLASS.get(sop_class_uid, ""),
        identity=_identity(*map(values.text, KEYWORDS)),
        study_uid=values.text("StudyInstanceUID"),
        study_date=values.text("StudyDate"),
        series_uid=values.text("SeriesInstanceUID"),
        series_number=None if series_number is None else int(series_number),
        description=values.text("SeriesDescription"),
        image_type=values.terms("ImageType"),
        frame_uid=values.text("FrameOfReferenceUID"),
        size_bytes=size_bytes,
        has_zeroed_text=values.has_zeroed_text
        and dataset.file_meta.get("MediaStorageSOPClassUID", sop_class_uid) in _MODALITY_OF_CLASS,
    )


@lru_cache(maxsize=16)  # the slices of a series share it
def _identity(*texts: str) -> Identity:
    return identity_from(dict(zip(KEYWORDS, texts, strict=True)).get)


def _image(values: Attributes, frame_number: int | None) -> Image | None:
    position, orientation = values.numbers("ImagePositionPatient"), values.numbers("ImageOrientationPatient")
    spacing = values.numbers("PixelSpacing")
    if (len(position), len(orientation), len(spacing)) != (3, 6, 2) or min(spacing) <= 0:
        return None
    for keyword in ("RescaleSlope", "RescaleIntercept"):
        if keyword in values.unreadable or (values.all(keyword) and not values.numbers(keyword)):
            return None
    return Image(
        frame_number,
        position,
        orientation,
        spacing,
        shape=(int(values.number("Rows") or 0), int(values.number("Columns") or 0)),
        thickness_mm=abs(values.number("SpacingBetweenSlices", "SliceThickness") or 1),
        slope=values.number("RescaleSlope") or 1.0,
        intercept=values.number("RescaleIntercept") or 0.0,
        acquisition=_acquisition(values),
        stack_id=values.text("StackID"),
        echo_number=values.number("EchoNumbers"),
        time_point=values.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
        acquisition_number=values.number("AcquisitionNumber"),
        instance_number=values.number("InstanceNumber"),
    )


def _acquisition(values: Attributes) -> Acquisition:
    has_agent = bool(
        not _NO_AGENT.fullmatch(values.text("ContrastBolusAgent"))
        or values.all("ContrastBolusAgentSequence")
        or values.number("ContrastBolusVolume")
    )
    enhanced_technique = (term for keyword, value, term in _TECHNIQUE_OF if value in values.terms(keyword))
    time = values.text("AcquisitionTime") or values.text("AcquisitionDateTime")[8:] or values.text("SeriesTime")
    return Acquisition(
        image_type=(values.terms("FrameType") or values.terms("ImageType")) + values.terms("ComplexImageComponent"),
        technique=(*values.terms("ScanningSequence"), *values.terms("ScanOptions"), *enhanced_technique),
        weighting=values.text("AcquisitionContrast"),
        protocol=values.text("ProtocolName"),
        sequence_name=values.text("SequenceName") or values.text("PulseSequenceName"),
        manufacturer=values.text("Manufacturer"),
        repetition_ms=values.number("RepetitionTime") or None,
        echo_ms=values.number("EffectiveEchoTime", "EchoTime") or None,
        inversion_ms=values.number("InversionTimes", "InversionTime") or None,
        flip_deg=values.number("FlipAngle") or None,
        b_value=values.number("DiffusionBValue"),
        has_contrast_agent=has_agent and values.text("ContrastBolusAgentAdministered") != "NO",
        time_s=_seconds(time),
        injection_time_s=_seconds(values.text("ContrastBolusStartTime")),
    )


def _seconds(time: str) -> float | None:
    """None for midnight too, which is how anonymisers blank a time."""
    match = re.match(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)?", time)
    return (3600 * int(match[1]) + 60 * int(match[2]) + float(match[3] or 0) or None) if match else None
