"""Bringing a case's sequences into the reference's coordinates."""

import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import product

from nasoseg.case import SEQUENCES, Case, Scan, SequenceName
from nasoseg.errors import UserError
from nasoseg.formats.sources import option_of
from nasoseg.geometry.matching.blur import binned
from nasoseg.geometry.registration import Alignment, align_sequence
from nasoseg.geometry.resample import moved
from nasoseg.grid import Volume
from nasoseg.pipeline.enhancement import more_enhanced
from nasoseg.store.result import Flag
from nasoseg.threads import in_threads


@dataclass(frozen=True)
class Aligned:
    """`alignments` has no entry for the reference."""

    volumes: dict[SequenceName, Volume]
    alignments: dict[SequenceName, Alignment]
    flags: list[Flag] = field(default_factory=list)  # what the pixels say against the scans


def align_case(case: Case, wanted: Collection[SequenceName] = SEQUENCES) -> Aligned:
    reference = case.scans[case.reference].volume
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
            raise _mistaken(enhanced=plain, plain=enhanced, taken=f"--t1 {_quoted(plain)} --t1ce {_quoted(enhanced)}")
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
        f"--t1 {_quoted(plain)} --t1ce {_quoted(enhanced)}, and otherwise {taken} (or --rules for a batch).",
    )


def _quoted(scan: Scan) -> str:
    return shlex.quote(scan.label)
