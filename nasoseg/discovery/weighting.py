"""What kind of image an MR volume is, and whether a T1 was acquired after the injection."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from nasoseg.discovery.names import (
    FLAIR,
    marks_contrast,
    plain,
    says_contrast,
    says_fat_suppression,
    sequence_in,
    words,
)
from nasoseg.grid import Grid
from nasoseg.io.dicom.stack import Acquisition, ImageStack
from nasoseg.text import grouped

MIN_SLICES = 3

_UNUSABLE_TYPES = {
    "a localiser": {"LOCALIZER", "SURVEY", "SCOUT"},
    "diffusion": {"DIFFUSION", "ADC", "EADC", "TRACEW", "FA"},
    "not a magnitude image": {"P", "PHASE", "PHASE MAP", "I", "IMAGINARY", "REAL", "R"},
    "a fat-only image": {"F", "FAT"},
    "a projection": {"MIP", "MIP_SAG", "MIP_COR", "MIP_TRA", "PROJECTION IMAGE", "MAX_IP", "COLLAPSE", "SCREEN SAVE"},
    "a subtraction": {"SUB", "SUBTRACTION"},
    "a parameter map": {"T1 MAP", "T2 MAP", "T2_STAR MAP", "B0 MAP", "FIELD_MAP", "FAT_FRAC", "PERFUSION"},
}
_LOCALISER = words(
    r"locali[sz]\w*|loc(?:ator)?|(?:aa\w*)?scout|(?:smart|coil)?survey\w*|3 ?pl(?:ane)?|tri ?plan\w*"
    r"|cal|calib\w*|ref ?scan|sense ?ref\w*|shim\w*|mrac",
    "^(?!.*t[12]).*定位",  # beside a sequence's name, it means the scan for planning
)
_DIXON = r"(?:m?dixon|ideal|flex|wfi|wfs)"  # each maker has a name of its own
_UNUSABLE_NAMES = {
    "diffusion": words(r"e?dwi\w*|e?adc|dti|diff\w*|resolve|ivim|tracew|muse|b\d{3,4}", "弥散|扩散"),
    "a fat-only image": words(rf"^fat(?! ?s[au])|{_DIXON}.* f(?:at)?$|fat only", "(?<![压壓抑])脂[相像]"),
    "a projection": words(r"mip|minip"),
    "a subtraction": words(r"sub|subtract\w*", "减影"),
    "angiography or perfusion": words(r"tof|mra|mrv|angio\w*|perf\w*|p?c?asl"),
    "not T1- or T2-weighted": words(r"\w*map|mapping|swi|swan|t2 star|ciss|fiesta|trufi|b ?[ft]fe"),
}
_WATER_IMAGE = words(rf"{_DIXON}.* w$")
_FAT_SUPPRESSING_OPTIONS = {"FS", "SFS", "WE", "FSA_GEMS", "FSI_GEMS", "FSL_GEMS", "FSS_GEMS"}
_STIR_BELOW_MS = 300
_FLAIR_ABOVE_MS = 1500

_CLOCK_SLACK_S = 60
_LONGEST_STUDY_S = 7200


class Weighting(NamedTuple):
    kind: Literal["T1", "T2"] | None
    evidence: str


def name_of(stack: ImageStack) -> str:
    return stack.description or stack.acquisition.protocol


def plane_of(grid: Grid) -> str:
    return ("sagittal", "coronal", "axial")[int(np.abs(grid.affine[:3, 0]).argmax())]


def unusable_by_header(stack: ImageStack) -> str:
    """Why the volume is no anatomical MR, whatever its folder is called; empty if it may be."""
    if stack.modality != "MR":
        return f"{stack.modality}, not MR"
    acquisition = stack.acquisition
    # A real image is the usual form of an inversion recovery.
    terms = set(acquisition.image_type[2:]) - ({"R", "REAL"} if acquisition.inversion_ms else set())
    if reason := next((reason for reason, types in _UNUSABLE_TYPES.items() if terms & types), ""):
        return reason
    if _LOCALISER.search(plain(name_of(stack))):
        return "a localiser"
    if (acquisition.b_value or 0) > 10 or acquisition.weighting == "DIFFUSION":
        return "diffusion"
    if "EP" in acquisition.technique or acquisition.sequence_name.lstrip("*").startswith(("ep_", "epse", "re_b")):
        return "echo-planar, as in diffusion"
    return f"fewer than {MIN_SLICES} slices" if len(stack.planes) < MIN_SLICES and not stack.fault else ""


def weighting_of(stack: ImageStack, folder_name: str) -> Weighting:
    """Timings count for more than names, which are typed by hand and copied between protocols."""
    acquisition, name = stack.acquisition, plain(name_of(stack))
    if reason := next((reason for reason, pattern in _UNUSABLE_NAMES.items() if pattern.search(name)), ""):
        return Weighting(None, reason)
    by_timing = weighting_by_timing(acquisition)
    if FLAIR.search(name) and not (by_timing and by_timing.kind == "T1") and sequence_in(name) is None:
        return Weighting(None, "FLAIR")
    if by_timing:
        return by_timing
    for source, text in (
        ("AcquisitionContrast", acquisition.weighting),
        ("the description", stack.description),
        ("the protocol name", acquisition.protocol),
        ("the folder name", folder_name),
    ):
        if sequence := sequence_in(text):
            return Weighting("T2" if sequence == "T2" else "T1", f"by {source}")
    return Weighting(None, "neither timings nor names show T1 or T2")


def weighting_by_timing(acquisition: Acquisition) -> Weighting | None:
    """None if the timings are absent or fit more than one kind."""
    repetition_ms, echo_ms, inversion_ms = acquisition.repetition_ms, acquisition.echo_ms, acquisition.inversion_ms
    if not repetition_ms or not echo_ms:
        return None
    timings = f"TR {repetition_ms:.4g}, TE {echo_ms:.3g}" + (f", TI {inversion_ms:.4g}" if inversion_ms else "") + " ms"
    if "GR" in acquisition.technique and "SE" not in acquisition.technique:
        if echo_ms >= 12:
            return Weighting(None, f"T2*-weighted ({timings})")
        is_balanced = acquisition.sequence_name.lstrip("*").startswith(("tfi", "ci3d"))
        is_balanced |= repetition_ms < 15 and (acquisition.flip_deg or 0) > 40
        return None if is_balanced else Weighting("T1", timings)
    if repetition_ms < 1000:
        return Weighting("T1", timings) if echo_ms <= 35 else None
    if inversion_ms and inversion_ms > _FLAIR_ABOVE_MS and echo_ms >= 60:
        return Weighting(None, f"FLAIR ({timings})")
    if inversion_ms and inversion_ms < _STIR_BELOW_MS:
        return Weighting("T2", timings) if echo_ms >= 25 else None
    if inversion_ms and echo_ms <= 40:
        return Weighting("T1", timings)
    if echo_ms >= 55:
        return Weighting("T2", timings)
    return Weighting(None, f"proton density ({timings})") if repetition_ms >= 1800 and echo_ms <= 40 else None


def is_fat_suppressed(stack: ImageStack, folder_name: str) -> bool:
    acquisition = stack.acquisition
    return bool(
        _FAT_SUPPRESSING_OPTIONS.intersection(acquisition.technique)
        or {"W", "WATER"}.intersection(acquisition.image_type)
        or ((acquisition.repetition_ms or 0) >= 1000 and 0 < (acquisition.inversion_ms or 0) < _STIR_BELOW_MS)
        or _WATER_IMAGE.search(plain(name_of(stack)))
        or says_fat_suppression(name_of(stack))
        or says_fat_suppression(folder_name)
    )


class Contrast(NamedTuple):
    is_given: bool
    evidence: str
    is_inferred: bool = False  # from the order of series, or a bare "pre" or "post"
    doubt: str = ""  # weaker evidence to the contrary
    is_conflict: bool = False  # the tags and an explicit marker disagree


class ContrastInStudy:
    """Tags count first, then explicit markers such as "+C", then a bare "pre" or "post", then the order of series.

    `folder_names` has, for each volume of the study, the name of its own folder or nothing.
    """

    def __init__(self, folder_names: Mapping[ImageStack, str]) -> None:
        self._marked: dict[ImageStack, bool | None] = {}
        self._said: dict[ImageStack, bool | None] = {}
        # Some scanners give every series the examination's protocol name.
        protocols = grouped(folder_names, lambda stack: stack.acquisition.protocol)
        shared = {same[0].acquisition.protocol for same in protocols if len({one.series_uid for one in same}) > 1}
        for stack, folder_name in folder_names.items():
            if stack.modality == "MR":
                names = ("" if not stack.description and name_of(stack) in shared else name_of(stack), folder_name)
                self._marked[stack] = _first_known(map(marks_contrast, names))
                self._said[stack] = _first_known([self._marked[stack], *map(says_contrast, names)])
        # Some scanners copy the agent into every series of the study, or into every T1. It then tells none apart.
        t1s = [stack for stack in self._said if not unusable_by_header(stack) and _is_t1(stack)]
        compared = t1s if len({stack.series_uid for stack in t1s}) > 1 else self._said
        self._is_agent_everywhere = all(stack.acquisition.has_contrast_agent for stack in compared)
        self._is_agent_copied = all(stack.acquisition.has_contrast_agent for stack in self._said)
        self._first_tagged = min((_order(stack) for stack in t1s if self._by_tags(stack)), default=None)
        self._first_named = min((_order(stack) for stack, said in self._said.items() if said), default=None)
        enhanced = (
            stack
            for stack, said in self._said.items()
            if stack.acquisition.time_s
            and not _is_before_injection(stack)
            and (said or (said is None and stack in t1s and stack.acquisition.has_contrast_agent))
        )
        self._first_enhanced = min(enhanced, key=_order, default=None)

    def of(self, stack: ImageStack) -> Contrast:
        marked, said = self._marked[stack], self._said[stack]
        named = "named as with contrast" if said else "named as without contrast"
        if (tagged := self._by_tags(stack)) is not None:
            evidence = "a contrast agent is recorded" if tagged else "acquired before the injection"
            if said in (None, tagged):
                return Contrast(tagged, evidence)
            return Contrast(tagged, evidence, doubt=f"it is {named}", is_conflict=marked is not None)
        if marked is None and said and self._first_tagged and _order(stack) < self._first_tagged:
            return Contrast(False, "acquired before the first T1 that records a contrast agent")
        if said is not None:
            is_agent_unexplained = (
                not said and stack.acquisition.has_contrast_agent and not self._has_other_agent(stack)
            )
            doubt = "a contrast agent is recorded" if is_agent_unexplained else ""
            return Contrast(said, named, is_inferred=marked is None, doubt=doubt)
        if self._is_agent_copied and self._first_named and _order(stack) < self._first_named:
            return Contrast(False, "acquired before the series named as with contrast", is_inferred=True)
        if stack.acquisition.has_contrast_agent:
            return Contrast(True, "a contrast agent is recorded")
        if (first := self._first_enhanced) and 0 < _order(stack)[0] - _order(first)[0] < _LONGEST_STUDY_S:
            return Contrast(True, f"acquired after the contrast series {first.short_name}", is_inferred=True)
        return Contrast(False, "no sign of contrast")

    def _has_other_agent(self, stack: ImageStack) -> bool:
        return any(one.acquisition.has_contrast_agent and one.series_uid != stack.series_uid for one in self._said)

    def _by_tags(self, stack: ImageStack) -> bool | None:
        """A missing agent says nothing, since operators forget to enter it."""
        if _is_before_injection(stack):
            return False
        return True if stack.acquisition.has_contrast_agent and not self._is_agent_everywhere else None


def _first_known(answers: Iterable[bool | None]) -> bool | None:
    return next((answer for answer in answers if answer is not None), None)


def _order(stack: ImageStack) -> tuple[float, int]:
    return stack.acquisition.time_s or 0, stack.series_number or 0


def _is_before_injection(stack: ImageStack) -> bool:
    time_s, injection_s = stack.acquisition.time_s, stack.acquisition.injection_time_s
    return bool(time_s and injection_s and time_s < injection_s - _CLOCK_SLACK_S)


def _is_t1(stack: ImageStack) -> bool:
    return weighting_of(stack, "").kind == "T1"
