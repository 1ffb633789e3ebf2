"""Bringing a case's sequences into the reference's coordinates, where their pixels show which T1 has contrast."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Literal

import numpy as np

from nasoseg.case import SEQUENCES, Case, Scan, SequenceName
from nasoseg.discovery.sources import option_of
from nasoseg.errors import UserError
from nasoseg.geometry.registration import Alignment, align_sequence
from nasoseg.geometry.resample import moved, resample
from nasoseg.geometry.smoothing import binned, blurred
from nasoseg.grid import Array, Grid, Volume
from nasoseg.inference.segmentation import Flag
from nasoseg.threads import in_threads

_STEP_MM, _SIGMA_MM, _SHADING_MM, _RIM_MM = 3.0, 1.5, 20.0, 8.0
_BRIGHTER, _MUCH_BRIGHTER = np.log([1.35, 1.6])
# Shares of typical tissue. What enhances is about as bright as muscle before; a flow void or suppressed fat is darker.
_BODY_ABOVE, _NOISE_BELOW, _TISSUE_ABOVE = 0.3, 0.15, 0.7
# Shares of the head's inside. Contrast brightens 0.2% to 12% of real heads; fat suppression far more, and their rim.
_ENHANCED_SHARE, _UNCHANGED_SHARE, _CLEAR_RATIO = 0.01, 0.001, 5
_FAT_SHARE, _FAT_RIM_SHARE = 0.15, 0.3
_FEWEST_VOXELS = 2000


@dataclass(frozen=True)
class Aligned:
    """`alignments` has no entry for the reference."""

    volumes: dict[SequenceName, Volume]
    alignments: dict[SequenceName, Alignment]
    flags: list[Flag] = field(default_factory=list)  # what the pixels say against the scans


def align_case(case: Case, wanted: Collection[SequenceName] = SEQUENCES) -> Aligned:
    reference = case.image
    others = [name for name in case.scans if name in wanted and name != case.reference]
    small = binned(reference) if others else reference
    found = in_threads(lambda name: align_sequence(case.scans[name].volume, small), others)
    aligned = Aligned({}, dict(zip(others, found, strict=True)))
    for name, scan in case.scans.items():
        if name not in wanted:
            continue
        if name == case.reference:
            aligned.volumes[name] = reference
            continue
        alignment = aligned.alignments[name]
        if alignment.verdict == "unmatched":
            raise UserError(
                scan.where,
                f"does not show the same anatomy as {case.scans[case.reference].where}; "
                f"choose another with {option_of(name)}, or leave it out with {option_of(name)} none.",
            )
        aligned.volumes[name] = moved(scan.volume, alignment.transform, reference.grid.frame)
    for name in aligned.volumes:
        if blank := case.scans[name].blank_slices:
            message = f"{name} has no image in {len(blank)} of its slices, the first being slice {blank[0] + 1}."
            aligned.flags.append(Flag(code="blank-slice", message=message))
    aligned.flags.extend(_contrast_flags(case, aligned.volumes))
    return aligned


def _contrast_flags(case: Case, volumes: dict[SequenceName, Volume]) -> Iterator[Flag]:
    """Refuse T1s whose pixels contradict their headers or names. What the user has settled is only flagged."""
    used = [name for name in volumes if name != "T2"]
    if len(used) == 2:
        plain, enhanced = case.scans["T1"], case.scans["T1CE"]
        brighter = more_enhanced(volumes["T1"], volumes["T1CE"])
        if brighter == "first" and not (plain.is_settled and enhanced.is_settled):
            raise _mistaken(enhanced=plain, plain=enhanced, taken=f"`t1` {_quoted(plain)} `t1ce` {_quoted(enhanced)}")
        if brighter == "first":
            yield Flag(code="doubtful-contrast", message="T1 looks enhanced beside T1CE; they may be swapped.")
        if brighter == "neither":
            message = "T1CE shows no enhancement beside T1; both may be from before, or after, the injection."
            yield Flag(code="doubtful-contrast", message=message)
    for name, spare in product(used, case.spare_t1s):
        own = case.scans[name]
        alignment = align_sequence(spare.volume, own.volume)
        if alignment.verdict in ("agreed", "registered"):
            brighter = more_enhanced(own.volume, moved(spare.volume, alignment.transform, own.volume.grid.frame))
            taken = f"{option_of(name)} {_quoted(own)}"
            if brighter == "second":
                raise _mistaken(enhanced=spare, plain=own, taken=taken)
            if brighter == "first" and name == "T1":
                raise _mistaken(enhanced=own, plain=spare, taken=taken)


def _mistaken(*, enhanced: Scan, plain: Scan, taken: str) -> UserError:
    return UserError(
        enhanced.where,
        f"looks enhanced beside {plain.where}, against what their headers or names say; if it has contrast, give "
        f"`t1` {_quoted(plain)} `t1ce` {_quoted(enhanced)}, and otherwise {taken} (or `rules` for a batch).",
    )


def _quoted(scan: Scan) -> str:
    return shlex.quote(scan.short_name)


def more_enhanced(first: Volume, second: Volume) -> Literal["first", "second", "neither"] | None:
    """Which of two aligned T1s is clearly enhanced beside the other; None if the images cannot tell.

    Movement and noise brighten as many places as they darken. Contrast only brightens.
    """
    smooth = _smoothed(first)
    grid = smooth.grid
    images = [_relative(volume.voxels) for volume in (smooth, resample(_smoothed(second), grid))]
    body = (np.minimum(*images) > _NOISE_BELOW) & (np.maximum(*images) > _BODY_ABOVE)
    rim = body & (_blur(np.maximum(*images) > _BODY_ABOVE, grid, _RIM_MM) < 0.85)
    inside = body & ~rim
    if inside.sum() < _FEWEST_VOXELS:
        return None
    change = np.log(images[1].clip(1e-3) / images[0].clip(1e-3))
    # The commonest ratio is that of muscle and brain, which hardly enhance; slow changes are the coils'.
    counts, edges = np.histogram(change[body], 60, (-1.5, 1.5))
    commonest = np.convolve(counts, [1, 2, 3, 2, 1], "same").argmax()
    change -= edges[commonest : commonest + 2].mean()
    steady = body & (abs(change) < _BRIGHTER)
    if not steady.any():
        return None
    change -= _blur(change * steady, grid, _SHADING_MM) / (_blur(steady, grid, _SHADING_MM) + 1e-3)

    def is_fat(brighter: Array) -> bool:
        return bool(brighter[inside].mean() > _FAT_SHARE or brighter[rim].sum() > _FAT_RIM_SHARE * rim.sum())

    def enhanced_share(rise: Array, before: Array) -> float:
        was_tissue = before > _TISSUE_ABOVE * np.median(before[steady])
        return 0 if is_fat(rise > _BRIGHTER) else float((was_tissue & (rise > least))[inside].mean())

    # Where fat is suppressed in one only, whatever holds no fat looks a little brighter there.
    differs_in_fat = is_fat(change > _BRIGHTER) or is_fat(-change > _BRIGHTER)
    least = _MUCH_BRIGHTER if differs_in_fat else _BRIGHTER
    of_first, of_second = enhanced_share(-change, images[1]), enhanced_share(change, images[0])
    if of_first > max(_ENHANCED_SHARE, _CLEAR_RATIO * of_second):
        return "first"
    if of_second > max(_ENHANCED_SHARE, _CLEAR_RATIO * of_first):
        return "second"
    return "neither" if max(of_first, of_second) < _UNCHANGED_SHARE and not differs_in_fat else None


def _smoothed(volume: Volume) -> Volume:
    small = binned(volume)
    small = Volume(small.voxels - small.voxels.min(), small.grid)
    return blurred(small, np.full(3, _SIGMA_MM), np.maximum(small.grid.spacing_mm, _STEP_MM))


def _relative(voxels: Array) -> Array:
    tissue = voxels[voxels > _NOISE_BELOW * np.percentile(voxels, 99)]
    return voxels / np.median(tissue) if tissue.size else voxels


def _blur(voxels: Array, grid: Grid, sigma_mm: float) -> Array:
    return blurred(Volume(voxels.astype(np.float32), grid), np.full(3, sigma_mm), grid.spacing_mm).voxels
