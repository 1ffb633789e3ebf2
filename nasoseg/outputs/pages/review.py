"""What a clinician is shown of one case, in the picture and in the viewer alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nasoseg.case import Colour, SequenceName
from nasoseg.geometry.boxes import bounding_box, box_limits, box_on
from nasoseg.geometry.masks import boxes_of
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.outputs.pages.drawing import OUTLINE_COLOUR, radiological


@dataclass(frozen=True)
class Note:
    short: str
    long: str


@dataclass(frozen=True)
class Layer:
    key: str
    name: str
    colour: Colour


CONTOUR = Layer("contour", "Contour", OUTLINE_COLOUR)
DROPPED = Layer("dropped", "Dropped", (255, 200, 0))
TRUTH = Layer("truth", "Truth", (60, 230, 120))
PROBABILITY = Layer("probability", "Probability", (255, 110, 230))
FOUND_BOX = Layer("found-box", "Localiser's box", (190, 160, 255))
GROWN_BOX = Layer("grown-box", "Grown box", (70, 190, 255))
HINT = Layer("hint", "Hint", (0, 255, 255))


@dataclass(frozen=True)
class ViewPlane:
    """The plane across `axis` of a radiological view, and the marks at its left, right, top and bottom."""

    name: str
    axis: int
    marks: str


PLANES = AXIAL, CORONAL, SAGITTAL = (
    ViewPlane("Axial", 0, "RLAP"),
    ViewPlane("Coronal", 1, "RLSI"),
    ViewPlane("Sagittal", 2, "APSI"),
)


@dataclass(frozen=True, eq=False)
class ShownRegion:
    """`rank` is its value in `Review.regions`, and `focus` the index of a voxel of it near its middle."""

    rank: int
    box: Box
    focus: Array
    volume_ml: float

    @property
    def size(self) -> str:
        return volume_text(self.volume_ml)


@dataclass(frozen=True, eq=False)
class Review:
    """`images` holds the reference first, and the other sequences in its coordinates. All else lies on its grid.

    `regions` is 1 in the contour, and 2 or more in the dropped components. `probability` is None if no model has run.
    """

    title: str
    headline: str
    images: Mapping[SequenceName, Volume]
    regions: Volume
    probability: Volume | None
    found_box: Box | None = None
    box: Box | None = None
    truth: Volume | None = None
    flags: Sequence[Note] = ()
    is_demonstration: bool = False
    hints: Sequence[Box] = ()

    @property
    def grid(self) -> Grid:
        return self.regions.grid

    @property
    def boxes(self) -> list[tuple[Layer, Box]]:
        boxes = [(FOUND_BOX, self.found_box), (GROWN_BOX, self.box), *((HINT, hint) for hint in self.hints)]
        return [(layer, box) for layer, box in boxes if box]

    @property
    def contour(self) -> ShownRegion | None:
        return next((region for region in self._regions if region.rank == 1), None)

    @property
    def dropped(self) -> list[ShownRegion]:
        """The largest first."""
        return sorted((region for region in self._regions if region.rank > 1), key=lambda region: -region.volume_ml)

    @cached_property
    def true_region(self) -> ShownRegion | None:
        regions = _regions_in(self.truth) if self.truth else []
        return regions[0] if regions else None

    @property
    def focus(self) -> Array:
        """The voxel to look at first."""
        if region := self.contour or self.true_region:
            return region.focus
        box = self.hints[0] if self.hints else self.box
        return np.sum(box_limits(box), axis=0) // 2 if box else np.array(self.grid.shape) // 2

    @cached_property
    def _regions(self) -> list[ShownRegion]:
        return _regions_in(self.regions)

    def radiological(self) -> "Review":
        """The same, with its axes turned to point to the patient's head, back and left."""
        regions = radiological(self.regions)
        return replace(
            self,
            images={name: radiological(image) for name, image in self.images.items()},
            regions=regions,
            probability=self.probability and radiological(self.probability),
            found_box=self.found_box and box_on(self.found_box, self.grid, regions.grid),
            box=self.box and box_on(self.box, self.grid, regions.grid),
            hints=[box_on(hint, self.grid, regions.grid) for hint in self.hints],
            truth=self.truth and radiological(self.truth),
        )


def volume_text(volume_ml: float) -> str:
    """A speck is not rounded to nothing."""
    return "under 0.1 ml" if 0 < volume_ml < 0.1 else f"{volume_ml:.1f} ml"


def _regions_in(labels: Volume) -> list[ShownRegion]:
    if not (occupied := bounding_box(labels.voxels)):
        return []
    corner, voxels, regions = box_limits(occupied)[0], labels.voxels[occupied].astype(np.int32), []
    for rank, box in boxes_of(voxels).items():
        indices = np.argwhere(voxels[box] == rank) + box_limits(box)[0] + corner
        # The centroid itself lies outside a horseshoe.
        distances = np.square((indices - indices.mean(axis=0)) * labels.grid.spacing_mm).sum(axis=1)
        slices, rows, columns = map(slice, indices.min(axis=0).tolist(), (indices.max(axis=0) + 1).tolist())
        volume_ml = len(indices) * labels.grid.voxel_ml
        regions.append(ShownRegion(rank, (slices, rows, columns), indices[distances.argmin()], volume_ml))
    return regions
