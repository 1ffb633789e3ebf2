"""What a run does to each case."""

from dataclasses import dataclass, replace
from pathlib import Path

from nasoseg.formats.hints import Hints
from nasoseg.formats.sources import CaseSource
from nasoseg.store.model import Model
from nasoseg.store.result import VoxelBox


@dataclass(frozen=True)
class Settings:
    """As `SegmentOptions`, with what to write."""

    model: Model | None = None
    refiner: str | None = None
    device: str = "auto"
    box: VoxelBox | None = None
    planning_ct: Path | None = None
    probability: bool = False
    hints: Hints | None = None

    @property
    def is_pointed(self) -> bool:
        return bool(self.box or self.hints)

    def for_case(self, source: CaseSource, *, is_alone: bool) -> "Settings":
        """Hints and the planning CT are looked for in the patient's folder and, for a case alone, as paths stand."""
        planning_ct = self.planning_ct
        if planning_ct and not (is_alone and planning_ct.exists()):
            planning_ct = source.folder / planning_ct
        hints = self.hints and self.hints.for_case(source, is_alone=is_alone)
        return replace(self, planning_ct=planning_ct, hints=hints)
