"""What a clinician is shown of one case, in the picture and in the viewer alike."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from nasoseg.case import NODES, PRIMARY, Colour, SequenceName
from nasoseg.geometry.boxes import bounding_box, box_limits, box_on
from nasoseg.geometry.masks import boxes_of, connected_regions
from nasoseg.grid import Array, Box, Grid, Volume
from nasoseg.inference.segmentation import Segmentation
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
UNEDITED = Layer("unedited", "Before editing", (175, 175, 150))
_STRUCTURE_COLOURS: tuple[Colour, ...] = ((50, 110, 255), (255, 140, 0), (190, 60, 255), (170, 255, 0))


def structure_layers(names: Iterable[str]) -> dict[str, Layer]:
    """For the structures beside the primary. The nodes always have the first colour."""
    ordered = enumerate(sorted(names, key=lambda name: name != NODES))
    colours = _STRUCTURE_COLOURS
    return {name: Layer(f"structure-{number}", name, colours[number % len(colours)]) for number, name in ordered}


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

    `regions` is 1 in the contour, and 2 or more in the dropped components. `others` are the further structures, and
    `unedited` is what nasoseg drew where the user has changed it. It `is_bare` if nothing was outlined or tried.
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
    others: Mapping[str, Volume] = field(default_factory=dict)
    primary: str = PRIMARY
    unedited: Volume | None = None
    is_bare: bool = False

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
    def contour_layer(self) -> Layer:
        return replace(CONTOUR, name=self.primary) if self.others else CONTOUR

    @cached_property
    def parts(self) -> dict[Layer, list[ShownRegion]]:
        """Of each further structure, the largest first."""
        layers = structure_layers(self.others).items()
        return {layer: _largest_first(_regions_in(self.others[name], connected=True)) for name, layer in layers}

    @property
    def dropped(self) -> list[ShownRegion]:
        return _largest_first(region for region in self._regions if region.rank > 1)

    @cached_property
    def true_region(self) -> ShownRegion | None:
        regions = _regions_in(self.truth) if self.truth else []
        return regions[0] if regions else None

    @property
    def focus(self) -> Array:
        """The voxel to look at first."""
        for region in filter(None, (self.contour, self.true_region, *chain(*self.parts.values()))):
            return region.focus
        box = self.hints[0] if self.hints else self.box
        return np.sum(box_limits(box), axis=0) // 2 if box else np.array(self.grid.shape) // 2

    @cached_property
    def _regions(self) -> list[ShownRegion]:
        return _regions_in(self.regions)

    def radiological(self) -> "Review":
        """The same, with its axes turned to point to the patient's head, back and left."""
        return self._radiological

    @cached_property
    def _radiological(self) -> "Review":
        """Kept, so that the picture and the viewer search the masks only once."""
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
            others={name: radiological(mask) for name, mask in self.others.items()},
            unedited=self.unedited and radiological(self.unedited),
        )


def as_review(found: Segmentation, truth: Volume | None = None) -> Review:
    outline, structures = found.outline, found.structures
    remarks = [f"confidence {outline.kept.confidence:.2f}"] if outline.kept else []
    volumes_ml = {name: structure.volume_ml for name, structure in structures.items()}
    return Review(
        title=found.case.name,
        headline=headline_of(volumes_ml, *remarks, *["semi-automatic"] * found.is_semi_automatic),
        images={found.case.reference: found.case.image} | found.aligned.volumes,
        regions=outline.regions,
        probability=outline.probability,
        found_box=outline.found_box,
        # The guide grows no box: it only looks through one.
        box=None if outline.lesions and all(lesion.is_guided for lesion in outline.lesions) else outline.box,
        hints=[lesion.hint for lesion in outline.lesions],
        truth=truth,
        flags=[Note(flag.code, flag.message) for flag in found.flags],
        is_demonstration=found.is_demonstration,
        others={name: structure.volume for name, structure in structures.items() if name != found.primary},
        primary=found.primary,
    )


def headline_of(volumes_ml: Mapping[str, float], *remarks: str, edited: Collection[str] = ()) -> str:
    """The remarks are on the primary, which comes first, and needs no name if it is alone."""
    parts: list[str] = []
    for name, volume_ml in volumes_ml.items():
        size = volume_text(volume_ml) if volume_ml else "empty" if name in edited else "nothing found"
        words = [f"{name} {size}" if len(volumes_ml) > 1 else size, *["edited"] * (name in edited)]
        parts.append(", ".join([*words, *(() if parts else remarks)]))
    return "; ".join(parts)


def volume_text(volume_ml: float) -> str:
    """A speck is not rounded to nothing."""
    return "under 0.1 ml" if 0 < volume_ml < 0.1 else f"{volume_ml:.1f} ml"


def _largest_first(regions: Iterable[ShownRegion]) -> list[ShownRegion]:
    return sorted(regions, key=lambda region: -region.volume_ml)


def _regions_in(labels: Volume, *, connected: bool = False) -> list[ShownRegion]:
    """One for each value, or for each `connected` part."""
    if not (occupied := bounding_box(labels.voxels)):
        return []
    corner, voxels, regions = box_limits(occupied)[0], labels.voxels[occupied].astype(np.int32), []
    if connected:
        voxels = connected_regions(voxels)[0]
    for rank, box in boxes_of(voxels).items():
        indices = np.argwhere(voxels[box] == rank) + box_limits(box)[0] + corner
        # The centroid itself lies outside a horseshoe.
        distances = np.square((indices - indices.mean(axis=0)) * labels.grid.spacing_mm).sum(axis=1)
        slices, rows, columns = map(slice, indices.min(axis=0).tolist(), (indices.max(axis=0) + 1).tolist())
        volume_ml = len(indices) * labels.grid.voxel_ml
        regions.append(ShownRegion(rank, (slices, rows, columns), indices[distances.argmin()], volume_ml))
    return regions
