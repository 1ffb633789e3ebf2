"""Whether a T1 was acquired before or after the injection."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nasoseg.formats.dicom.stack import ImageStack
from nasoseg.formats.dicom.weighting import name_of, unusable_by_header, weighting_of
from nasoseg.formats.grouping import grouped
from nasoseg.formats.names import marks_contrast, says_contrast

_CLOCK_SLACK_S = 60
_LONGEST_STUDY_S = 7200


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
            return Contrast(True, f"acquired after the contrast series {first.label}", is_inferred=True)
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
