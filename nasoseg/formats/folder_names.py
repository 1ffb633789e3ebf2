"""Telling a patient's folder from the folders of an export within it and of a collection around it."""

import re
from functools import lru_cache

from nasoseg.formats.names import plain, sequence_in, words

MAX_NAME_BYTES = 120

_PART_WORDS = (
    r"dicom\w*|dcm|nifti|nii|anat|ses|ima?ge?s?|img?|scans?|resources|files|stud(?:y|ies)|stu?|series|ser?|srs|exam|sdy"
    r"|mri?|ct|rt\w*|plan\w*|sim|reg|seg|reports?|viewer|cd|dvd|disc|pacs|ihe|pdi|export\w*|copy|backup|dup\w*"
    r"|original|old|new|misc|other|extra|junk|tmp|pre|post|baseline|follow|followup|up|fu|visit|head|neck|and|of"
    r"|nasopharynx|pet|petct|cbct|contrast|with|without"
)
_CHINESE_PART_WORDS = "鼻咽|[头颈部]|平扫|增强|定位|计划|磁共振|核磁|影像|图像|复查|[放化治]疗[前中后]?"
_PART = re.compile(
    rf"(?:(?:{_PART_WORDS})(?![a-z])|{_CHINESE_PART_WORDS}|[\d +])++|[a-z]|(?:pa|pat|s|e|dir) ?(?:\d{{5,}}|0+)"
)
_SERIES = words(r"locali[sz]er|scout|survey|dwi|adc|flair|ax|axial|tra|cor|coronal|sag|sagittal")
_UID_OR_DATE = re.compile(
    r"\d+(?:\.\d+){4,}|(?:19|20)\d\d[-_. ]?[01]\d[-_. ]?[0-3]\d(?!\d)|\d\d-\d\d-\d{4}|^(?:19|20)\d\d(?:-\d\d)?$"
)
_COLLECTION = words(
    r"patients|cases|subjects|cohorts?|data|datasets?|inputs?|inbox|batch|tree|root|train(?:ing)?|test(?:ing)?|val"
    r"|raw|samples|segments|archive|downloads|site|hospital"
)
_WITHIN_A_PATIENT = re.compile(
    r"(?<![a-z])(?:(?:pre|post|baseline)(?![a-z])|t[12](?!\d)"
    r"|(?:follow ?up|fu|visit|ses|session|ser?|series|srs)(?![a-z]) ?\d*)"
)
_OTHER_COPY = words(r"dicom\w*|dcm|nifti|nii|copy|backup|dup\w*|ct|rt\w*|plan\w*|sim|reg|seg|pet|petct|cbct")
_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.I)


@lru_cache(maxsize=4096)
def is_part_of_export(name: str) -> bool:
    """Such as "DICOM", "SE0003", "2024-01-02" or "t2_tse_tra". A bare number may well be a patient."""
    text = plain(name).removesuffix(" zip")
    if _UID_OR_DATE.search(name) or sequence_in(name) or _SERIES.search(text):
        return True
    return bool(_PART.fullmatch(text)) and not text.replace(" ", "").isdigit()


def patient_part(name: str) -> str:
    """The name without what tells a patient's visits or series apart: "mr001" of "MR001_pre" and of "MR001_visit2"."""
    return " ".join(_WITHIN_A_PATIENT.sub(" ", plain(name)).split())


def serial_of(name: str) -> str:
    """The number, date or single letter by which a folder such as "MR001" may be a patient's. Empty if it has none."""
    text = patient_part(name)
    if sequence_in(name) or _SERIES.search(text) or _OTHER_COPY.search(text):
        return ""
    return text if len(text) == 1 else "".join(filter(str.isdigit, text))


def is_collection(name: str) -> bool:
    return bool(_COLLECTION.search(plain(name)))


def safe_name(name: str) -> str:
    """`name` as one visible folder name on any system."""
    name = "".join(letter if letter.isprintable() and letter not in '<>:"/\\|?*' else "_" for letter in name)
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip(" .")
    return f"{name}_" if _WINDOWS_DEVICE.fullmatch(name) else name or "case"
