"""What an RTSTRUCT, a SEG and a registration object all take from their source series."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.charset import convert_encodings
from pydicom.uid import generate_uid
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, MAX_VALUE_LEN

from nasoseg import DISCLAIMER, __version__
from nasoseg.errors import UserError
from nasoseg.io.dicom.rois import MANUFACTURER, Algorithm, PlacedRoi, opened
from nasoseg.io.dicom.stack import ImageStack, Plane
from nasoseg.io.nifti import Mark

SERIES_NUMBER = 9001
TYPE_2_OF_SOURCE = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
)

_UTF_8 = "ISO_IR 192"
_MAX_NAME_BYTES = 64
_COPIED_IF_PRESENT = ("SpecificCharacterSet", "IssuerOfPatientID", "StudyDescription", "StudyInstanceUID")
# A planning system finds the patient and the images by these, so they must stay as they are, however flawed.
_MATCHED_ON = ("PatientName", "PatientID", "IssuerOfPatientID", "StudyInstanceUID", "FrameOfReferenceUID")
_SEXES = {"M": "M", "F": "F", "O": "O", "MALE": "M", "FEMALE": "F", "OTHER": "O"}
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d(([0-5]\d|60)(\.\d{1,6})?)?)?", re.ASCII)
_UID = re.compile(r"[012](\.(0|[1-9]\d*))+", re.ASCII)
# No word of a Western language is made of accented letters alone, or has four in a row.
_NOT_WESTERN = re.compile(r"[\x81-\xfe]{4}|(?<![A-Za-z\x81-\xfe])[\x81-\xfe]{2,}(?![A-Za-z\x81-\xfe])")


@dataclass(frozen=True, eq=False)
class TypedRoi(PlacedRoi):
    """`kind` is its RT ROI Interpreted Type, if that is known."""

    kind: str | None = None


@dataclass(frozen=True)
class Provenance:
    """`doubts` are the review flags: by each one's code, a sentence that names no file, or nothing.

    `replaces` is the SOP Instance UID of a structure set that was sent before, and no longer holds.
    """

    algorithm: Algorithm
    demonstration: bool
    doubts: Mapping[str, str] = field(default_factory=dict)
    replaces: str | None = None

    @property
    def mark(self) -> Mark | None:
        if self.demonstration:
            return Mark.DEMONSTRATION
        return None if self.algorithm is Algorithm.MANUAL else Mark.AUTOMATIC

    @property
    def label(self) -> str:
        return self.label_from("" if len(self._warnings) > 1 else MANUFACTURER)

    @property
    def _warnings(self) -> list[str]:
        due = {"DEMO": self.demonstration, "CHECK": self.doubts, "NEW": self.replaces}
        return [word for word, is_due in due.items() if is_due]

    def label_from(self, earlier: str) -> str:
        """At most 16 characters, for the places where a planning system shows what it imports."""
        warnings = [word for word in self._warnings if word not in earlier.split()]
        return " ".join([*warnings, earlier])[:16].strip()

    @property
    def description(self) -> str:
        """At most 1,024 characters, and ASCII, which every character set holds. The codes are never cut off."""
        flags = f"CHECK: {', '.join(self.doubts)}. " if self.doubts else ""
        flags += "Replaces an earlier structure set of this study. " * bool(self.replaces)
        text = " ".join([flags + DISCLAIMER, *filter(None, self.doubts.values())]).replace("°", " degrees")
        return re.sub("[^ -~]", "?", text)[:1024]


def is_own_file(path: Path) -> bool:
    """One that a clinician has approved since is theirs."""
    with suppress(UserError), opened(path, pixels=False) as dataset:
        return dataset.get("Manufacturer") == MANUFACTURER and dataset.get("ApprovalStatus") in (None, "UNAPPROVED")
    return False


def patient_and_study(stack: ImageStack) -> Dataset:
    """The patient, study and frame of reference of a stack."""
    dataset = Dataset()
    with opened(stack.planes[0].path, pixels=False) as source:
        for keyword in TYPE_2_OF_SOURCE:
            setattr(dataset, keyword, None)
        for keyword in (*TYPE_2_OF_SOURCE, *_COPIED_IF_PRESENT):
            if source.get(keyword):
                dataset.add(source[keyword])
        # Where an anonymiser removed a required UID, its stand-in is at least the same each time.
        dataset.FrameOfReferenceUID = stack.grid.frame or generate_uid(entropy_srcs=["frame", stack.series_uid])
        dataset.setdefault("StudyInstanceUID", generate_uid(entropy_srcs=["study", stack.series_uid]))
    return dataset


def mend_copied_values(dataset: Dataset) -> Iterator[str]:
    """Anonymisers leave values that DICOM forbids. Respell or empty them, and tell of each that is lost or left."""
    for keyword in dict.fromkeys((*TYPE_2_OF_SOURCE, "StudyDescription", *_MATCHED_ON)):
        if not dataset.get(keyword) or (valid := _valid_value(dataset[keyword])) == _text(dataset[keyword]):
            continue
        if keyword in _MATCHED_ON:
            yield f"The source's {keyword} is not valid DICOM; it was kept, so that the file still matches its images."
            continue
        dataset.add_new(keyword, dataset[keyword].VR, valid)
        if not valid:
            yield f"The source's {keyword} is not valid DICOM, so it was left empty."


def _valid_value(element: DataElement) -> str:
    """The same meaning in a spelling that DICOM allows, or else nothing."""
    text = _text(element)
    if element.keyword == "PatientSex":
        return _SEXES.get(text.upper(), "")
    if element.VR == "DA":
        with suppress(ValueError):
            digits = re.sub("[-./]", "", text)
            return digits if re.fullmatch("[12][0-9]{7}", digits) and datetime.strptime(digits, "%Y%m%d") else ""
        return ""
    if element.VR == "TM":
        return text.replace(":", "") if _TIME.fullmatch(text.replace(":", "")) else ""
    groups = text.split("=") if element.VR == "PN" else [text]
    is_flawed = (
        max(map(len, groups)) > MAX_VALUE_LEN.get(element.VR, 64)
        or re.search(r"[\x00-\x1f\\]", text)
        or (element.VR == "UI" and not _UID.fullmatch(text))
        or (element.VR == "PN" and (len(groups) > 3 or any(group.count("^") > 4 for group in groups)))
    )
    return "" if is_flawed else text


def _text(element: DataElement) -> str:
    return "\\".join(map(str, element.value)) if element.VM > 1 else str(element.value)


def start_series(dataset: Dataset, provenance: Provenance) -> None:
    """Make `dataset` the one instance of a new series of ours."""
    now = datetime.now()
    dataset.SOPInstanceUID = generate_uid(prefix=None)
    dataset.SeriesInstanceUID = generate_uid(prefix=None)
    dataset.InstanceCreationDate = dataset.SeriesDate = now.strftime("%Y%m%d")
    dataset.InstanceCreationTime = dataset.SeriesTime = now.strftime("%H%M%S")
    dataset.SeriesNumber = SERIES_NUMBER
    dataset.InstanceNumber = 1
    dataset.SeriesDescription = f"{provenance.label}: research, not a medical device"
    dataset.Manufacturer = dataset.ManufacturerModelName = MANUFACTURER
    dataset.SoftwareVersions = __version__


def check_names(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if not name.strip() or not name.isprintable() or "\\" in name or len(name.encode()) > _MAX_NAME_BYTES:
            raise UserError(
                f'"{name}"',
                f"a ROI's name has 1 to {_MAX_NAME_BYTES} bytes and no backslash or control character; choose another.",
            )
        if name.strip().casefold() in seen:
            raise UserError(f'"{name}"', "two ROIs would have this name; give each a name of its own.")
        seen.add(name.strip().casefold())


def make_room_for(names: Sequence[str], dataset: Dataset) -> None:
    """Keep the source's character set, unless it cannot spell one of the names."""
    text, declared = "".join(names), dataset.get("SpecificCharacterSet")
    is_plain = isinstance(declared, str) and declared.startswith(("ISO_IR", "GB")) and declared != "ISO_IR 6"
    codec = convert_encodings(declared)[0] if is_plain else "ascii"
    if text.encode(codec, "ignore").decode(codec) == text:
        return
    dataset.decode()
    texts = [(one, _text(one)) for one in dataset.iterall() if one.VR in CUSTOMIZABLE_CHARSET_VR and one.VM]
    is_latin_1 = convert_encodings(declared) in (["latin_1"], ["iso8859"])
    if not (is_latin_1 and any(_NOT_WESTERN.search(value) for _, value in texts)):
        dataset.SpecificCharacterSet = _UTF_8
        return
    # Scanners in China write GBK and declare Latin-1, or nothing. Transcoding that would garble the patient's name.
    for character_set, codec, repertoire in ((_UTF_8, "utf-8", "utf-8"), ("GB18030", "gb18030", "gbk")):
        with suppress(UnicodeError):
            text.encode(repertoire)
            for element, value in [(one, value.encode("latin-1").decode(codec)) for one, value in texts]:
                element.value = value
            dataset.SpecificCharacterSet = character_set
            return
    name = next(name for name in names if not name.isascii())
    raise UserError(f'"{name}"', "cannot be spelled without garbling the patient's name; choose a name in ASCII.")


def dataset_of(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def file_references(planes: Iterable[Plane]) -> list[Dataset]:
    """One item for each file, however many of its frames are among `planes`."""
    return [
        dataset_of(ReferencedSOPClassUID=plane.sop_class_uid, ReferencedSOPInstanceUID=plane.sop_instance_uid)
        for plane in {plane.path: plane for plane in planes}.values()
    ]


def kind_of(name: str) -> str | None:
    """The target volume that a ROI's name stands for. Of any other ROI nothing is known, so nothing is claimed."""
    kind = name[:3].upper()
    return kind if kind in ("GTV", "CTV", "PTV") else None
