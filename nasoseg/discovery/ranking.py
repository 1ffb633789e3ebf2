"""Which sequence each volume of a study is, whether it covers the nasopharynx, and how well it would serve."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from nasoseg.case import SequenceName
from nasoseg.discovery.names import plain, sequence_in, sequence_named, words
from nasoseg.discovery.site import NO_RULE, SiteRules
from nasoseg.discovery.sources import Verdict
from nasoseg.discovery.weighting import (
    ContrastInStudy,
    is_fat_suppressed,
    name_of,
    plane_of,
    unusable_by_header,
    weighting_by_timing,
    weighting_of,
)
from nasoseg.grid import Array
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.text import grouped

# Why a volume loses, for each place of its rank.
DRAWBACKS = (
    "no site rule, or a later one",
    "not in a folder named after the sequence",
    "not axial",
    "named after another region",
    "not an original image",
    "opposed-phase, dynamic, single-shot or one of several echoes",
    "the other kind of fat suppression",
    "not named after the nasopharynx",
    "its contrast is only inferred",
    "not corrected for distortion",
)
_DIXON_TYPES = {"DIXON", "W", "WATER", "IP", "IN_PHASE"}
_OPPOSED_PHASE_TYPES = {"OP", "OPP_PHASE", "OUT_PHASE"}
_LESSER_KIND = words(
    r"opp|(?<!pre )(?<!post )op$|out ?(?:of )?phase|dyn\w*|dce|twist|disco|haste|ssfse|ssh", "动态|反相"
)
_UNCORRECTED = words(r"nd$|^orig")

_MARGIN_MM = 10
_NASOPHARYNX = words(r"naso\w*|npc?|npx|cavum|post ?nasal|skull ?base|upper", "鼻咽")
_HEAD = words(r"head|face", "头")
_ELSEWHERE = words(r"neck|hals|cou|lower|brain|orbits?|c ?spine|spine|chest|thorax", "[颈脑]")


def judge_stacks(stacks: Sequence[ImageStack], rules: SiteRules, fat_suppressed_t2: bool | None) -> list[Verdict]:
    """One verdict for each stack, in order; none is chosen yet."""
    folder_names = _folder_names(stacks)
    contrast = ContrastInStudy(folder_names)
    verdicts: dict[ImageStack, Verdict] = {}
    for series in grouped(stacks, _series_of):
        is_localiser = len({plane_of(stack.grid) for stack in series}) == 3
        kinds = Counter(map(_kind_of, series))
        for stack in series:
            if unusable := unusable_by_header(stack) or ("a localiser" if is_localiser else ""):
                verdicts[stack] = Verdict(stack, None, unusable, rank=(NO_RULE,))
            else:
                is_repeat = kinds[_kind_of(stack)] > 1
                verdicts[stack] = _judge(
                    stack, folder_names[stack], contrast, rules, fat_suppressed_t2 is not False, is_repeat
                )
    _keep_to_the_nasopharynx(verdicts)
    return [verdicts[stack] for stack in stacks]


def _series_of(stack: ImageStack) -> Hashable:
    return stack.series_uid, stack.series_number


def _kind_of(stack: ImageStack) -> Hashable:
    return stack.acquisition.image_type, plane_of(stack.grid)


def _folder_names(stacks: Sequence[ImageStack]) -> dict[ImageStack, str]:
    """The name of each volume's folder, if that is the folder of its series alone."""
    series_under: dict[Path, set[Hashable]] = defaultdict(set)
    usable = [stack for stack in stacks if not unusable_by_header(stack)]
    for stack in usable:
        for folder in stack.planes[0].path.parents[:2]:
            series_under[folder].add(_series_of(stack))
    is_lone = len(set(map(_series_of, usable))) == 1
    names = {}
    for stack in stacks:
        folder = stack.planes[0].path.parent
        if sequence_named(folder.parent.name) and not sequence_named(folder.name):
            folder = folder.parent  # "T2WI/DICOM/1.dcm" is as good as "T2WI/1.dcm"
        # The folder of a lone series may be the patient's, whose name ("post-RT") says nothing about the series.
        is_own = len(series_under[folder]) == 1 and (not is_lone or sequence_in(folder.name))
        names[stack] = folder.name if is_own else ""
    return names


def _judge(
    stack: ImageStack,
    folder_name: str,
    contrast: ContrastInStudy,
    rules: SiteRules,
    wants_fat_suppressed_t2: bool,
    is_repeat: bool,
) -> Verdict:
    rule = rules.matching([stack.description, stack.acquisition.protocol, folder_name])
    by_folder = sequence_named(folder_name)
    sequence: SequenceName | None
    is_inferred, warning, conflict = False, "", ""
    if rule:
        sequence, reason = rule.sequence, rule.reason
    elif by_folder:
        sequence, reason = by_folder, f"in the folder {folder_name}"
        if (by_timing := weighting_by_timing(stack.acquisition)) and by_timing.kind not in (None, by_folder[:2]):
            warning = f"Series {stack.short_name} is {reason}, but its timings are those of {by_timing.kind}."
    else:
        sequence, reason = weighting_of(stack, folder_name)
        if sequence == "T1":
            is_given, evidence, is_inferred, doubt, is_conflict = contrast.of(stack)
            sequence, reason = "T1CE" if is_given else "T1", f"{reason}; {evidence}"
            warning = doubt and f"Series {stack.short_name} was taken for {sequence} ({evidence}), but {doubt}."
            if is_conflict:
                conflict = f"may be T1 or T1CE ({evidence}, but {doubt})"

    fat_suppressed = is_fat_suppressed(stack, folder_name)
    image_type, name = set(stack.acquisition.image_type), plain(name_of(stack))
    rank = (
        rule.preference if rule else NO_RULE,
        not by_folder,
        plane_of(stack.grid) != "axial",
        region_of(stack) == BodyRegion.ELSEWHERE,
        # Scanners call Dixon images derived, though they are what the sequence is acquired for.
        "DERIVED" in image_type and ("MPR" in image_type or not image_type & _DIXON_TYPES),
        bool(is_repeat or image_type & _OPPOSED_PHASE_TYPES or _LESSER_KIND.search(name)),
        fat_suppressed != (wants_fat_suppressed_t2 if sequence == "T2" else sequence == "T1CE"),
        region_of(stack) != BodyRegion.NASOPHARYNX,
        is_inferred,
        bool("ND" in image_type or _UNCORRECTED.search(name)),
    )
    return Verdict(
        stack, sequence, reason, is_fat_suppressed=fat_suppressed, rank=rank, warning=warning, conflict=conflict
    )


def _keep_to_the_nasopharynx(verdicts: dict[ImageStack, Verdict]) -> None:
    """A neck stack is no candidate even as the only one of its sequence, unless a rule or a folder's name says so."""
    axial = [stack for stack, verdict in verdicts.items() if verdict.sequence and plane_of(stack.grid) == "axial"]
    if not axial:
        return
    level = level_of_nasopharynx(axial)
    for stack in axial:
        preference, is_outside_named_folder = verdicts[stack].rank[:2]
        if preference != NO_RULE or not is_outside_named_folder:
            continue
        if stack in level.elsewhere:
            reason = f"at another level than series {level.stack.short_name}"
            verdicts[stack] = replace(verdicts[stack], sequence=None, reason=reason)
        elif level.is_guess:
            warning = (
                f"Series lie at several levels; that of series {level.stack.short_name} was taken for the nasopharynx."
            )
            verdicts[stack] = replace(verdicts[stack], warning=warning)


class BodyRegion(IntEnum):
    ELSEWHERE = 0
    UNNAMED = 1
    NASOPHARYNX = 2


@dataclass(frozen=True)
class Level:
    """`stack` is centred on the nasopharynx; `is_guess` if no name set it apart from those `elsewhere`."""

    stack: ImageStack
    elsewhere: frozenset[ImageStack]
    is_guess: bool


def region_of(stack: ImageStack) -> BodyRegion:
    name = plain(name_of(stack))
    if _NASOPHARYNX.search(name):
        return BodyRegion.NASOPHARYNX
    return BodyRegion.ELSEWHERE if _ELSEWHERE.search(name) and not _HEAD.search(name) else BodyRegion.UNNAMED


def level_of_nasopharynx(axial: Sequence[ImageStack]) -> Level:
    """By name; else the level that most volumes cover; else the upper one, since the other is then the neck."""
    covers = _covers(axial)
    regions, covering = list(map(region_of, axial)), covers.sum(axis=0)
    # The middle of a volume that spans both head and neck is the level of neither.
    is_apart = ~(covers | covers.T)
    pairs_apart = ((covers.astype(np.float32) @ is_apart) * covers).sum(axis=1)
    best = max(
        range(len(axial)),
        key=lambda index: (not pairs_apart[index], regions[index], covering[index], axial[index].grid.centre_mm[2]),
    )
    elsewhere = np.flatnonzero(~covers[:, best]).tolist()
    is_guess = any(regions[index] >= regions[best] for index in elsewhere)
    return Level(axial[best], frozenset(axial[index] for index in elsewhere), is_guess)


def _covers(stacks: Sequence[ImageStack]) -> Array:
    """[i, j]: whether the middle of j lies within the slab of i, or their places cannot be compared."""
    grids = [stack.grid for stack in stacks]
    centres_mm = np.array([grid.centre_mm for grid in grids])
    normals = np.array([grid.affine[:3, 0] / grid.spacing_mm[0] for grid in grids])
    from_middle_mm = normals @ centres_mm.T - (normals * centres_mm).sum(axis=1, keepdims=True)
    reach_mm = np.array([[grid.extent_mm[0] / 2 + _MARGIN_MM] for grid in grids])
    frames = np.unique([grid.frame or "" for grid in grids], return_inverse=True)[1]
    is_faulty = np.array([stack.fault is not None for stack in stacks])
    return (np.abs(from_middle_mm) <= reach_mm) | (frames[:, None] != frames) | is_faulty[:, None]
