"""What `nasoseg inspect` says about a case."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from nasoseg.case import ScanOptions, SequenceName
from nasoseg.discovery.cases import open_cases
from nasoseg.discovery.sources import CaseSource, RefusedCase, SequenceChoice, Verdict, short_name, where_is
from nasoseg.discovery.weighting import name_of, plane_of
from nasoseg.errors import Place, UserError
from nasoseg.grid import Grid
from nasoseg.io.files import shown
from nasoseg.io.nifti import read_header


@dataclass(frozen=True)
class VolumeReport:
    """`size` and `spacing_mm` run (columns, rows, slices), as on a scanner's console."""

    series: str
    where: str
    series_uid: str | None
    modality: str | None
    description: str
    plane: str
    size: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    frame_of_reference: str | None
    irregularity: str
    used_as: SequenceName | None
    reason: str
    problem: str


@dataclass(frozen=True)
class CaseReport:
    name: str
    refusal: str | None
    reference: SequenceName | None
    sequences: dict[SequenceName, str]
    notes: tuple[str, ...]
    volumes: tuple[VolumeReport, ...]


def inspect(path: Place, **scans: Unpack[ScanOptions]) -> list[CaseReport]:
    """Each case under `path` with its series, from headers alone."""
    with open_cases([Path(path)], SequenceChoice.of(**scans)) as cases:
        return list(map(report_on, cases))


def report_on(case: CaseSource | RefusedCase) -> CaseReport:
    volumes = tuple(map(_report_on_volume, case.verdicts))
    if isinstance(case, RefusedCase):
        return CaseReport(case.name, str(case.error), None, {}, (), volumes)
    refusal = next((volume.problem for volume in volumes if volume.used_as and volume.problem), None)
    sequences = {sequence: short_name(source) for sequence, source in case.sequences.items()}
    return CaseReport(case.name, refusal, case.reference, sequences, case.notes, volumes)


def _report_on_volume(verdict: Verdict) -> VolumeReport:
    source = verdict.source
    stack = None if isinstance(source, Path) else source
    grid: Grid | None
    try:
        grid = read_header(source).grid if isinstance(source, Path) else source.grid
        problem = str(stack.fault) if stack and stack.fault else ""
    except UserError as error:
        grid, problem = None, f"{shown(error.where)}: {error.problem}"
    is_passed_over = verdict.sequence and not verdict.is_chosen
    return VolumeReport(
        series=short_name(source),
        where=where_is(source),
        series_uid=stack.series_uid if stack else None,
        modality=stack.modality if stack else None,
        description=name_of(stack) if stack else "",
        plane=plane_of(grid) if grid else "",
        size=grid.shape[::-1] if grid else (),
        spacing_mm=tuple(grid.spacing_mm[::-1].round(4).tolist()) if grid else (),
        frame_of_reference=grid.frame if grid else None,
        irregularity=stack.irregularity if stack else "",
        used_as=verdict.sequence if verdict.is_chosen else None,
        reason=f"{verdict.sequence}: {verdict.reason}" if is_passed_over else verdict.reason,
        problem=problem,
    )
