"""Reading a few attributes from many files, quickly and whatever their state."""

import math
import warnings
from functools import lru_cache
from typing import Any, BinaryIO

from pydicom import Dataset
from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import STR_VR

from nasoseg.formats.names import respelt

# Hospital files bend the standard in many harmless ways, and pydicom remarks on each.
warnings.filterwarnings("ignore", module=r"pydicom(\.|$)")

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
