"""Whether two scans are of one patient: the one rule, for sequences, labels and the planning CT alike."""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nasoseg.formats.folder_names import is_part_of_export
from nasoseg.formats.names import TECHNICAL, is_label_name, plain, respelt, sequence_in, sequence_of_file, words

KEYWORDS = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")

_PLACEHOLDER = re.compile(
    r"(?:anon|anonymous|anonymi[sz]ed|deidentified|removed|unknown|none|null|na|noname|name|patient|id|匿名|0|x)*"
)
_BIRTH_DATE = re.compile(r"(?!1900)(?:19|20)\d\d[01]\d[0-3]\d")
_NOT_THE_PATIENT = words(
    rf"{TECHNICAL}|[ces]|n|ce|gd|km|pre|post|stir|contrast|labels?|segs?|segmentations?|masks?|gtv\w*|rois?|gt|images?"
    r"|img|raw|orig\w*|reg\w*|coreg\w*|resampled|aligned|n4|corrected|crop\w*|norm\w*|old|new|final|v\d+",
    r"\+|[增强平扫压脂轴位横断]{2,}|(?<!\d)(?:19|20)\d\d[01]\d[0-3]\d(?:\d{6})?(?!\d)",
)
_NUMBERED_PATIENT = re.compile(r"\b(?:case|patient|pat|pt|p|sub|subject|npc) ?0*(\d+)")
_SCANNERS_NAME = words(r"[tf]?se|ser|series|vibe|lava|thrive|mp ?rage|f?spgr|[ft]fe|tirm|dixon")
_CHANNEL = re.compile(r" 000\d$")  # nnU-Net's


@dataclass(frozen=True, slots=True)
class Identity:
    """Digests, so that no identifier leaves this module. What is blank, or an anonymiser's placeholder, is empty."""

    patient_id: str = ""
    name: str = ""
    birth_date: str = ""
    sex: str = ""
    is_born_on_new_year: bool = False  # the date that registries and anonymisers put for an unknown one

    @property
    def is_named(self) -> bool:
        return bool(self.patient_id or self.name)


NOBODY = Identity()


def identity_from(value_of: Callable[[str], object]) -> Identity:
    """`value_of` looks up a DICOM keyword, as a dataset's `get` does."""
    patient_id, name, birth_date, sex = (
        respelt(str(value_of(keyword) or "").strip(" \0"), "latin-1") for keyword in KEYWORDS
    )
    name, birth_date = _letters(name.strip("=").split("=")[0]), _letters(birth_date)
    return Identity(
        "" if _PLACEHOLDER.fullmatch(_letters(patient_id)) else digest(patient_id),
        "" if _PLACEHOLDER.fullmatch(name) else digest(name),
        digest(birth_date) if _BIRTH_DATE.fullmatch(birth_date) else "",
        digest(sex[:1].upper()) if sex[:1].upper() in ("M", "F") else "",
        birth_date.endswith("0101"),
    )


def disagreement(one: Identity, other: Identity) -> str:
    """What shows them to be two patients, such as "ID and sex"; empty if nothing does.

    One patient has one birth date and sex. The same ID then vouches for a name that is spelt in two ways, and the same
    name with the same birth date for the IDs of two departments. A name alone vouches for nothing: many are common.
    """
    pairs = {
        "ID": (one.patient_id, other.patient_id),
        "name": (one.name, other.name),
        "birth date": (one.birth_date, other.birth_date),
        "sex": (one.sex, other.sex),
    }
    same = {field for field, (first, second) in pairs.items() if first and first == second}
    differing = [field for field, pair in pairs.items() if all(pair) and field not in same]
    is_vouched_for = "ID" in same or ({"name", "birth date"} <= same and not one.is_born_on_new_year)
    if not differing or (is_vouched_for and {"birth date", "sex"}.isdisjoint(differing)):
        return ""
    return " and ".join(filter(None, [", ".join(differing[:-1]), differing[-1]]))


def names_differ(one: Path, other: Path) -> Literal["surely", "perhaps", "no"]:
    """Whether two files or series folders are named after two patients, as 003_T1CE.nii and 004_T2.nii are.

    A small number, or one in a name that a scanner gave, may be the number of the series.
    """
    one, other = one.absolute(), other.absolute()
    (first, named_first), (second, named_second) = _patient_in(one), _patient_in(other)
    if first == second or not (first and second) or named_first in other.parents or named_second in one.parents:
        return "no"
    numbered = [_NUMBERED_PATIENT.search(name) for name in (first, second)]
    if numbered[0] and numbered[1]:
        return "no" if numbered[0][1] == numbered[1][1] else "surely"
    if _has_its_own(one, other) and _has_its_own(other, one):
        return "surely"
    numbers = [re.findall(r"\d+", name) for name in (first, second)]
    if re.sub(r"\d+", "#", first) != re.sub(r"\d+", "#", second) or [*map(int, numbers[0])] == [*map(int, numbers[1])]:
        return "no"
    is_converted = one.with_name(f"{one.name.split('.nii')[0]}.json").exists()  # dcm2niix leaves this beside it
    if (is_converted and named_first == one) or numbers[0][0] == numbers[1][0]:
        return "no"
    if named_first == one and any(_SCANNERS_NAME.search(plain(file.name)) for file in (one, other)):
        return "perhaps" if plain(one.name).startswith(numbers[0][0]) else "no"
    return "surely" if any(len(own[0]) > 2 or int(own[0]) > 9 for own in numbers) else "perhaps"


def _patient_in(path: Path) -> tuple[str, Path]:
    """What is left of a name without the words for the image, and whose name it is: its own, or a folder's."""
    for place in (path, *path.parents):
        name, channels = _CHANNEL.subn("", plain(place.name))
        if place == path and not path.is_dir():
            # In "image1.nii" and "image2.nii", the numbers tell the sequences apart.
            is_told = channels or sequence_of_file(path) or is_label_name(path.name)
            name = name if is_told else ""
        elif is_part_of_export(place.name):
            continue
        if rest := " ".join(_NOT_THE_PATIENT.sub(" ", name).split()):
            return rest, place
    return "", path


def _has_its_own(file: Path, stranger: Path) -> bool:
    """Whether beside `file` there lies one of the same patient that could have served in place of `stranger`."""
    sequence = sequence_in(stranger.name)
    if not (sequence and file.is_file()):
        return False
    alike = (one for one in file.parent.iterdir() if one != file and sequence_of_file(one) == sequence)
    return any(_patient_in(one)[0] == _patient_in(file)[0] for one in alike)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
