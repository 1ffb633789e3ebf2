"""What was found in one case, before any of it is written."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from nasoseg.case import PRIMARY, Case, Structure
from nasoseg.errors import Place
from nasoseg.inference.outline import Outline

if TYPE_CHECKING:
    from nasoseg.inference.align import Aligned
    from nasoseg.outputs.result import Result


@dataclass(frozen=True)
class Flag:
    """A reason to look at a contour more closely."""

    code: str
    message: str


@dataclass(frozen=True)
class ModelUsed:
    name: str
    fingerprint: str
    refiner: str
    demonstration: bool
    was_trained_on_case: bool = False


@dataclass(frozen=True, eq=False)
class Segmentation:
    """`model` is None if the contour was completed from a user's drawing.

    It is semi-automatic if the user said where the tumour is, by a drawing, a hint or a box.
    """

    case: Case = field(repr=False)
    aligned: "Aligned" = field(repr=False)
    outline: Outline = field(repr=False)
    model: ModelUsed | None
    flags: tuple[Flag, ...]
    is_semi_automatic: bool = False
    seconds: Mapping[str, float] = field(default_factory=dict, repr=False)
    primary: str = PRIMARY  # the name of what `outline` holds

    @property
    def structures(self) -> dict[str, Structure]:
        """The primary first."""
        kept = self.outline.kept
        first = Structure(
            self.primary, self.outline.mask, kept.volume_ml if kept else 0, kept.confidence if kept else None
        )
        return {structure.name: structure for structure in (first, *self.outline.others)}

    @property
    def is_demonstration(self) -> bool:
        return bool(self.model and self.model.demonstration)

    def save(
        self,
        folder: Place,
        *,
        planning_ct: Place | None = None,
        add_to: Place | None = None,
        probability: bool = False,
        overwrite: bool = False,
    ) -> "Result":
        """Write the files of one case into `folder`, whole or not at all."""
        from nasoseg.outputs.save import save

        return save(
            self,
            Path(folder),
            Path(planning_ct) if planning_ct else None,
            probability,
            overwrite,
            add_to=Path(add_to) if add_to else None,
        )
