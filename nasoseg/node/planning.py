"""Which of the CTs that have come in under a patient's ID is the one to put an MR's contours on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from nasoseg.discovery.site import Rule, SiteRules
from nasoseg.errors import UserError
from nasoseg.io.dicom.derived import is_own_file
from nasoseg.io.dicom.folder import discover
from nasoseg.io.dicom.registration import Route, routes_between
from nasoseg.io.dicom.rois import opened
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.identity import Identity, disagreement
from nasoseg.node.inbox import CT, REGISTRATIONS, STRUCTURE_SETS, refused_count
from nasoseg.node.settings import NodeSettings
from nasoseg.text import listed


@dataclass(frozen=True)
class PlanningCT:
    """`routes` lead from the MR's frame to the CT's, by registration objects that others have made."""

    folder: Path
    stack: ImageStack
    routes: tuple[Route, ...]


def find_planning_ct(mr: ImageStack, patient: Path, settings: NodeSettings) -> PlanningCT | None:
    """None if no CT has come that might be one. A UserError says why those that have cannot serve."""
    patterns = SiteRules(tuple(Rule(None, pattern, 0) for pattern in settings.planning_ct))
    volumes = [
        stack
        for folder in (sorted(patient.glob(f"*/{CT}-*")) if settings.planning_ct else ())
        for stack in discover(folder).stacks
        if len(stack.planes) > 1 and patterns.matching([stack.description or " "])
    ]
    if not volumes:
        return None
    mr_date, mr_issuer = _date_and_issuer(mr)
    # One that nasoseg made itself may come back from a PACS, and would pass for the planning system's.
    registrations, structure_sets = (
        [file for file in sorted(patient.glob(f"*/{kind}/*.dcm")) if not is_own_file(file)]
        for kind in (REGISTRATIONS, STRUCTURE_SETS)
    )
    drawn_on = _series_drawn_on(structure_sets)
    ranked, faults = [], []
    for stack in volumes:
        ct_date, ct_issuer = _date_and_issuer(stack)
        if differences := _differences(mr.identity, stack.identity, [mr_issuer, ct_issuer]):
            faults.append(UserError(stack.where, f"has the MR's patient ID, but another {differences}."))
        elif mr_date and ct_date and (days := abs(ct_date - mr_date).days) > settings.planning_ct_days:
            faults.append(UserError(stack.where, f"is {days} days from the MR, past planning_ct_days."))
        else:
            frames = mr.grid.frame, stack.grid.frame
            routes = routes_between(frames[0], frames[1], registrations, (mr, stack)) if frames[0] and frames[1] else []
            rank = bool(routes), stack.series_uid in drawn_on, ct_date or date.min
            ranked.append((rank, PlanningCT(stack.planes[0].path.parent, stack, tuple(routes))))
    if not ranked:
        raise faults[0]
    best, *rivals = [ct for rank, ct in ranked if rank == max(rank for rank, _ in ranked)]
    if rivals:
        numbers = listed(ct.stack.short_name for ct in (best, *rivals))
        way_out = "send the structure set or the registration of one, or set planning_ct in the site file"
        raise UserError(patient, f"CT series {numbers} could equally be the planning CT; {way_out}.")
    if refused_count(best.folder):
        raise UserError(best.stack.where, "lacks images that the node had to refuse; send it again.")
    return best


def _differences(mr: Identity, ct: Identity, issuers: Sequence[str]) -> str:
    """Stricter than where a user names the CT: here the ID alone does not vouch for two different names."""
    if all(issuers) and len(set(issuers)) > 1:
        return "issuer of that ID"
    is_vouched_for = mr.birth_date and mr.birth_date == ct.birth_date and not mr.is_born_on_new_year
    names_differ = mr.name and ct.name and mr.name != ct.name
    return disagreement(mr, ct) or ("name" if names_differ and not is_vouched_for else "")


def _date_and_issuer(stack: ImageStack) -> tuple[date | None, str]:
    with opened(stack.planes[0].path, pixels=False) as dataset:
        day, issuer = (str(dataset.get(keyword) or "").strip() for keyword in ("StudyDate", "IssuerOfPatientID"))
    try:
        return date.fromisoformat(day), issuer
    except ValueError:
        return None, issuer


def _series_drawn_on(structure_sets: Sequence[Path]) -> set[str]:
    found: set[str] = set()
    for path in structure_sets:
        with suppress(UserError), opened(path, pixels=False) as dataset:
            found |= {
                str(series.get("SeriesInstanceUID"))
                for frame in dataset.get("ReferencedFrameOfReferenceSequence") or ()
                for study in frame.get("RTReferencedStudySequence") or ()
                for series in study.get("RTReferencedSeriesSequence") or ()
            }
    return found
