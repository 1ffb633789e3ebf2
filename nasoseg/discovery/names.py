"""What the name of a file, a folder or a series says of its content."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from nasoseg.case import SequenceName
from nasoseg.text import respelt

# Of "a.seg.nrrd" the "seg" stays, since it tells a label.
_FORMAT_SUFFIX = re.compile(r"\.(?:nii(?:\.gz)?|nrrd|nhdr|mh[ad])$")
_UNDECODED = re.compile("[\udc80-\udcff]")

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


def _legible(name: str) -> str:
    """Unzipping on Linux leaves a name's GBK bytes as they were."""
    return respelt(name, "utf-8") if _UNDECODED.search(name) else name


def words(alternatives: str, chinese: str = "") -> re.Pattern[str]:
    """A pattern for whole words in `plain` text; digits may touch them. Chinese words need no space around them."""
    return re.compile(rf"(?<![a-z])(?:{alternatives})(?![a-z])" + (f"|{chinese}" if chinese else ""))


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Lower case, with single spaces for separators and around T1 and T2: "AxT1WI+C.nii" gives "ax t1 +c"."""
    text = _FORMAT_SUFFIX.sub("", unicodedata.normalize("NFKC", _legible(name)).casefold())
    text = re.sub(r"t2w? ?\*", "t2star", text)
    text = re.sub(
        r"(?<![a-z])(|[ces]|ce|gd|fs|d|o?ax|tra|o?cor|o?sag|pre|post)(t[12])(?!\d)(?:wi?(?!e))?", r"\1 \2 ", text
    )
    return " ".join(re.sub(r"[^\w+]|_", " ", text).split())


_T1 = words(r"t1(?!\d)|mp ?rage|bravo|f?spgr|vibe|lava|e?thrive")
_T2 = words(r"t2(?!\d)|stir|tirm")
_NEITHER = words(r"t2 f|t[12] (?:star|rho|map\w*)|adc|dwi|prob(?:ability)?")
FLAIR = words(r"flair|dark ?fluid|da fl")
_NOT_MR = words(r"ct|cbct|pet|dose|rtdose")
_CONTRAST = words(
    r"ce|gd|gado?|gadolinium|gadovist|dotarem|km|(?:post ?)?contrast|post(?:c| ?con|ga?d)|post (?:c|inj\w*)(?! ?spine)"
    r"|enh(?:anced)?|w(?:ith)? con|t1 (?:fs ?)?(?:c|ce|gd)(?:fs)?(?! ?spine)|c t1|t1 (?:.* )?(?:(?:fs|tra) c$|mdc|zq)"
)
_INJECTION = "(?:注[药藥射]|打[药藥针針]|[给給][药藥])"
_CONTRAST_SIGN = re.compile(
    rf"\+ ?c(?:fs|on)?(?![a-z])|(?<![a-z])c ?\+|[增増][强強]|[强強]化|造影|[对對]比[剂劑]|[钆釓]|{_INJECTION}[后後]"
)
_NO_CONTRAST_SIGN = re.compile(
    rf"(?<![a-z+])c-(?![^ _.])| -c(?![a-z])|平[扫掃]|(?:[增増][强強]|[强強]化|造影|{_INJECTION})前"
    r"|[未无無非不](?:[增増][强強]|[强強]化|造影|注[药藥射]|[对對]比[剂劑])",
    re.I,
)
# The name of a whole examination, which says nothing of one series.
_BOTH = re.compile(
    r"\b(?:w(?:ith)?[ +]+(?:and )?(?:wo|w o|without)|pre[ +]+(?:and )?post)\b(?: con\w*)?|平[扫掃].{0,3}增[强強]"
)
_NO_CONTRAST = words(
    r"(?:pre|non?|without|wo|w o|ohne) ?(?:contrast|con|ce|gd|gado?|gadolinium|km|enhanced|inj\w*)"
    r"|pre ?c(?! ?spine)|senza mdc|unenhanced|native?|plain"
)
# What a scanner puts beside a sequence's name: its plane, technique and region.
TECHNICAL = (
    r"t[12]|o?ax|axial|axi|tra|trans|o?cor|coronal|o?sag|sagittal|fs|fat ?sat|spair|spir|dixon|[tf]?se|[23]d|mm|w|wi"
    r"|vibe|lava|thrive|bravo|mp ?rage|f?spgr|[ft]fe|flair|space|cube|water|head|neck|np|nasopharynx"
)
# Before any other word, as in "pre-CCRT" or "post nasal", it is that word which they speak of.
_PRE_OR_POST = words(rf"(pre|post)(?=$| ?[^a-z ]| (?:{TECHNICAL})(?![a-z]))")
_FAT_SUPPRESSION = words(
    r"(?:c|ce|tse|fse)?fs|fat ?sat|fat ?sup\w*|spair|spir|stir|tirm|water", "[压壓抑]脂|脂肪抑制|水[相像]"
)
_LABEL = words(r"labels?|segs?|segmentations?|[a-z]*masks?|gtv[a-z]*|rois?|gt|(?:ground)?truth")
_LABEL_UNLESS_A_SEQUENCE = words(r"tumou?r|lesion|contours?")
_SEQUENCE_ALONE = re.compile(r"(?:(?:ce?|gd) )?t[12](?: ?(?:\+ ?)?(?:ce?|gd|n|fs|pre|post))*")


def marks_contrast(name: str) -> bool | None:
    """True for an explicit marker such as "+C", False for one such as "non-contrast"; None for neither or both."""
    unsigned, signs = _NO_CONTRAST_SIGN.subn(" ", _BOTH.sub("", _legible(name)))
    rest, denials = _NO_CONTRAST.subn(" ", _BOTH.sub("", plain(unsigned)))
    is_marked = bool(_CONTRAST.search(rest) or _CONTRAST_SIGN.search(rest))
    return is_marked if is_marked != bool(signs or denials) else None


def says_contrast(name: str) -> bool | None:
    """By an explicit marker or else a bare "pre" or "post", which is weaker: it may speak of the treatment."""
    if (marked := marks_contrast(name)) is not None:
        return marked
    bare = set(_PRE_OR_POST.findall(_BOTH.sub("", plain(name))))
    return bare == {"post"} if len(bare) == 1 else None


def says_fat_suppression(name: str) -> bool:
    text = plain(name)
    return bool(_FAT_SUPPRESSION.search(text) and not re.search(r"\bnon? ?(fs|fat)|[不非无][压壓抑]脂", text))


def sequence_in(name: str) -> SequenceName | None:
    """The sequence that a name mentions, be it an image's name ("case7_t2w.nii") or a label's ("ROI-CE-T1.nii")."""
    text = plain(name)
    is_t1, is_t2 = bool(_T1.search(text)), bool(_T2.search(text))
    if is_t1 and is_t2:
        is_t1, is_t2 = "t1" in text.split(), "t2" in text.split()
    if is_t1 == is_t2 or _NEITHER.search(text) or (is_t2 and FLAIR.search(text)):
        return None
    if is_t2:
        return "T2"
    return "T1CE" if says_contrast(name) else "T1"


def names_other_image(name: str) -> bool:
    """Such as FLAIR, diffusion or CT."""
    return not sequence_in(name) and any(pattern.search(plain(name)) for pattern in (_NEITHER, FLAIR, _NOT_MR))


def is_label_name(name: str) -> bool:
    text = plain(name)
    return bool(_LABEL.search(text) or (_LABEL_UNLESS_A_SEQUENCE.search(text) and not sequence_in(name)))


def sequence_named(name: str) -> SequenceName | None:
    """The sequence, if the name is nothing but a spelling of one, such as the folder name "CE-T1WI"."""
    return sequence_in(name) if _SEQUENCE_ALONE.fullmatch(plain(name)) else None


def sequence_of_file(file: Path) -> SequenceName | None:
    """By its own name, or else by that of a folder such as "T2WI"."""
    return None if is_label_name(file.name) else sequence_in(file.name) or sequence_named(file.parent.name)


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
