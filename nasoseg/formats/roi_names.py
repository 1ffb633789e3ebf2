"""Which of the named structures in an RTSTRUCT, a SEG or a 3D Slicer segmentation is the tumour."""

import re
from collections.abc import Sequence
from os import PathLike

from nasoseg.errors import UserError
from nasoseg.formats.names import plain, words

# Best first. A bare "GTV" may include nodes, so it counts only where no ROI is named as the primary.
_TUMOUR_NAMES = (("gtvp", "gtvnx", "gtvnp", "gtvt", "gtvprimary"), ("gtvpauto",), ("gtv",))
_MAY_BE_THE_TUMOUR = re.compile(r"gtv(?!l?n(?![xp]))|tumou?r|lesion|primary|npc|肿瘤|原发|病灶")
_OTHER_STRUCTURE = words(
    r"gtv ?(?:l?n|nd|nodal)|(?:lymph)?nodes?|ln|[cp]tv[a-z]*|oars?|(?:brain|body|head|skull|foreground)(?:mask)?"
    r"|brainstem|(?:spinal)?cord|parotids?|chiasm|optic[a-z]*|eyes?|lens|cochlea|mandible|larynx|external|couch",
    "淋巴|脑干|脊髓|腮腺",
)


class NoLabel(UserError):
    """Nothing is damaged or unclear: the label that is asked for is not there."""


def choose_name(
    drawn: Sequence[str], empty: Sequence[str], wanted: str | None, where: str | PathLike[str], kind: str
) -> str:
    """The name that fits `wanted`, or else the primary tumour's usual names, ignoring case and separators.

    An empty structure says that there is no lesion, unless it may be a template's and the tumour has another name.
    """
    if wanted:
        exact = [name for name in (*drawn, *empty) if name == wanted]
        tiers = [exact, *([name for name in names if _key(name) == _key(wanted)] for names in (drawn, empty))]
    else:
        tiers = [[name for name in names if _key(name) in keys] for names in (drawn, empty) for keys in _TUMOUR_NAMES]
    fitting = list(dict.fromkeys(next(filter(None, tiers), [])))
    what = f"the name {wanted}" if wanted else "the primary tumour"
    if not fitting:
        names = ", ".join(dict.fromkeys((*drawn, *empty)))
        raise NoLabel(where, f"no {kind} fits {what} (there are {names}); choose one with --roi.")
    if fitting[0] in drawn:
        if len(fitting) > 1:
            raise UserError(where, f"several ROIs fit {what} ({', '.join(fitting)}); choose one with --roi.")
    elif not wanted and (rivals := [name for name in drawn if _MAY_BE_THE_TUMOUR.search(_key(name))]):
        raise UserError(where, f"{fitting[0]} is empty but {rivals[0]} is drawn; choose the tumour with --roi.")
    return fitting[0]


def is_other_structure(name: str) -> bool:
    """Such as a node, an organ or a target with a margin."""
    return bool(_OTHER_STRUCTURE.search(plain(name)))


def is_same_name(one: str, other: str) -> bool:
    return _key(one) == _key(other)


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
