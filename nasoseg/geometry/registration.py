"""Rigid registration of one scan to another of the same patient."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nasoseg.geometry.matching import (
    ScanPair,
    climb,
    distinctness,
    likely_starts,
    mutual_information,
    parallel_edges,
    surely_improves,
)
from nasoseg.geometry.orientation import carried, distance_mm, overlaps, rotation_deg
from nasoseg.geometry.smoothing import binned, levelled
from nasoseg.grid import Array, Grid, Volume

Agreement = Literal["agreed", "registered", "unconfirmed", "unmatched"]

_FINE_MM, _COARSE_MM, _SEARCH_MM = 1.5, 3.5, 5.0
_FEW_POINTS, _SOME_POINTS, _MANY_POINTS = 1500, 4000, 15_000
# Sequences of a patient who lay still are measured up to about this far apart.
_AGREES_WITHIN_MM = 0.85
# Real sequences of one head score 0.037 to 0.19, and those of two heads up to 0.017.
_MIN_DISTINCTNESS = 0.03


@dataclass(frozen=True, eq=False)
class Alignment:
    """`transform` takes the moving scan's patient coordinates to the reference's; `shift_mm` is that of its centre.

    The transform is exactly the identity unless the verdict is "registered". "agreed": the images bear out their
    coordinates. "unconfirmed": the coordinates overlap, but the images are too thin, plain or unlike to check them.
    "unmatched": nothing relates the two scans, and they must not be used together.
    """

    transform: Array
    shift_mm: float
    rotation_deg: float
    verdict: Agreement


def align_sequence(moving: Volume, reference: Volume) -> Alignment:
    """Bring one MR sequence onto another. Apply the result with `moved`, which also gives it the reference's frame.

    Coordinates are trusted if both scans name the same frame of reference, or neither names one. If only one does,
    they are a guess that the images must confirm. Those of two different frames play no part.
    """
    frames = (moving.grid.frame, reference.grid.frame)
    trusted, both_named = frames[0] == frames[1], all(frames)
    if (trusted or not both_named) and overlaps(reference.grid, moving.grid, np.eye(4)):
        alignment = _from_coordinates(moving, reference)
        return alignment if trusted or alignment.verdict != "unconfirmed" else register_from_scratch(moving, reference)
    return _unmoved("unmatched") if trusted and both_named else register_from_scratch(moving, reference)


def register_from_scratch(moving: Volume, reference: Volume) -> Alignment:
    """Register scans whose coordinates are unrelated, save that both know roughly which way the patient faces."""
    fine = _fine_pair(moving, reference)
    to_moving = _search(fine)
    return _registered(to_moving, moving.grid) if _matches(fine, to_moving) else _unmoved("unmatched")


def _from_coordinates(moving: Volume, reference: Volume) -> Alignment:
    fine, identity = _fine_pair(moving, reference), np.eye(4)
    points_mm = fine.points(identity, _FEW_POINTS)
    if not len(points_mm):
        return _unmoved("unconfirmed")

    def is_slight(to_moving: Array) -> bool:
        return distance_mm(to_moving, identity, points_mm) < _AGREES_WITHIN_MM

    nearby = climb(parallel_edges, fine, identity, _FEW_POINTS)
    if is_slight(nearby) and _matches(fine, nearby):
        return _unmoved("agreed")
    to_moving = _best(fine, [nearby, *_climb_information(fine, [identity])])
    if not _matches(fine, to_moving):
        to_moving = _search(fine)
    if _matches(fine, to_moving) and not is_slight(to_moving) and surely_improves(fine, to_moving):
        return _registered(to_moving, moving.grid)
    return _unmoved("agreed" if _matches(fine, identity) else "unconfirmed")


def _fine_pair(moving: Volume, reference: Volume) -> ScanPair:
    return ScanPair.at_scale(levelled(binned(reference)), levelled(binned(moving)), _FINE_MM)


def _search(fine: ScanPair) -> Array:
    starts = likely_starts(ScanPair.at_scale(fine.reference, fine.moving, _SEARCH_MM))
    return _best(fine, _climb_information(fine, starts))


def _climb_information(fine: ScanPair, starts: list[Array]) -> list[Array]:
    for pair in (ScanPair.at_scale(fine.reference, fine.moving, _COARSE_MM), fine):
        starts = [climb(mutual_information, pair, start, _SOME_POINTS) for start in starts]
    return starts


def _best(fine: ScanPair, candidates: list[Array]) -> Array:
    chosen = max(candidates, key=lambda candidate: distinctness(fine, candidate))
    return climb(parallel_edges, fine, chosen, _MANY_POINTS)


def _matches(fine: ScanPair, to_moving: Array) -> bool:
    return distinctness(fine, to_moving) >= _MIN_DISTINCTNESS


def _unmoved(verdict: Agreement) -> Alignment:
    return Alignment(np.eye(4), 0.0, 0.0, verdict)


def _registered(to_moving: Array, moving: Grid) -> Alignment:
    transform = np.linalg.inv(to_moving)
    shift_mm = float(np.linalg.norm(carried(transform, moving.centre_mm) - moving.centre_mm))
    return Alignment(transform, shift_mm, rotation_deg(transform), "registered")
