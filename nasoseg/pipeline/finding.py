"""What was found in one case, before any of it is written."""

from dataclasses import dataclass

from nasoseg.case import Case
from nasoseg.geometry.boxes import box_limits
from nasoseg.grid import Box, Volume
from nasoseg.pipeline.align import Aligned
from nasoseg.pipeline.outline import Outline
from nasoseg.store.guide import GUIDE
from nasoseg.store.result import DroppedComponent, Flag, HintedLesion, ModelUsed, Result, SeriesUsed, VoxelBox


@dataclass(frozen=True, eq=False)
class Finding:
    """`model` is None if the contour was completed from a user's drawing.

    It is semi-automatic if the user said where the tumour is, by a drawing, a hint or a box.
    """

    case: Case
    aligned: Aligned
    outline: Outline
    model: ModelUsed | None
    flags: tuple[Flag, ...]
    is_semi_automatic: bool = False

    @property
    def image(self) -> Volume:
        return self.case.scans[self.case.reference].volume

    @property
    def is_demonstration(self) -> bool:
        return bool(self.model and self.model.demonstration)


def _voxel_box(box: Box) -> VoxelBox:
    starts, stops = box_limits(box)
    return VoxelBox(start=starts[::-1].tolist(), stop=stops[::-1].tolist())


def as_result(finding: Finding, seconds: dict[str, float]) -> Result:
    case, drawn = finding.case, finding.outline
    series = {case.reference: SeriesUsed(source=case.scans[case.reference].where, alignment="reference")}
    for name, alignment in finding.aligned.alignments.items():
        series[name] = SeriesUsed(
            source=case.scans[name].where,
            alignment=alignment.verdict,
            shift_mm=round(alignment.shift_mm, 2),
            rotation_deg=round(alignment.rotation_deg, 2),
        )
    return Result(
        case=case.name,
        status="ok" if drawn.kept else "empty",
        algorithm="semi-automatic" if finding.is_semi_automatic else "automatic",
        volume_ml=round(drawn.kept.volume_ml, 3) if drawn.kept else 0,
        confidence=round(drawn.kept.confidence, 3) if drawn.kept else None,
        box=drawn.box and _voxel_box(drawn.box),
        localiser_box=drawn.found_box and _voxel_box(drawn.found_box),
        reference=case.reference,
        series=series,
        model=finding.model,
        lesions=tuple(
            HintedLesion(
                hint=_voxel_box(lesion.hint),
                volume_ml=round(lesion.found.volume_ml, 3) if lesion.found else 0,
                confidence=lesion.found and round(lesion.found.confidence, 3),
                drawn_by=finding.model.refiner if finding.model and not lesion.is_guided else GUIDE,
            )
            for lesion in drawn.lesions
        ),
        dropped_components=tuple(
            DroppedComponent(
                volume_ml=round(component.volume_ml, 4),
                confidence=round(component.confidence, 3),
                centre_mm=tuple(round(position, 1) for position in component.centre_mm),
            )
            for component in drawn.dropped
        ),
        flags=finding.flags,
        seconds=seconds,
    )
