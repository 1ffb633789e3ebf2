"""Whether two scans are of one patient: the one rule, for sequences, labels and the planning CT alike."""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from nasoseg.text import listed, respelt

KEYWORDS = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")

_PLACEHOLDER = re.compile(
    r"(?:anon|anonymous|anonymi[sz]ed|deidentified|removed|unknown|none|null|na|noname|name|patient|id|匿名|0|x)*"
)
_BIRTH_DATE = re.compile(r"(?!1900)(?:19|20)\d\d[01]\d[0-3]\d")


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

    @property
    def key(self) -> str:
        """The birth date keeps two hospitals' equal IDs apart, and makes an ID harder to find by trying each."""
        who = self.patient_id or (self.name if self.birth_date and not self.is_born_on_new_year else "")
        return who and text_digest(f"{who} {self.birth_date}")


NOBODY = Identity()


def identity_from(value_of: Callable[[str], object]) -> Identity:
    """`value_of` looks up a DICOM keyword, as a dataset's `get` does."""
    patient_id, name, birth_date, sex = (
        respelt(str(value_of(keyword) or "").strip(" \0"), "latin-1") for keyword in KEYWORDS
    )
    name, birth_date = _letters(name.strip("=").split("=")[0]), _letters(birth_date)
    return Identity(
        "" if _PLACEHOLDER.fullmatch(_letters(patient_id)) else text_digest(patient_id),
        "" if _PLACEHOLDER.fullmatch(name) else text_digest(name),
        text_digest(birth_date) if _BIRTH_DATE.fullmatch(birth_date) else "",
        text_digest(sex[:1].upper()) if sex[:1].upper() in ("M", "F") else "",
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
    return listed(differing)


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
