"""Reasons to look at a contour more closely."""

from collections.abc import Iterator

import numpy as np

from nasoseg.case import Case, WorkingImage
from nasoseg.geometry.boxes import bounding_box
from nasoseg.geometry.coverage import Coverage
from nasoseg.grid import Volume
from nasoseg.inference.align import Aligned
from nasoseg.inference.model import Manifest, unusual_sequences
from nasoseg.inference.outline import Outline
from nasoseg.inference.segmentation import Flag
from nasoseg.stages.chain import Calibration

_LARGE_SHIFT_MM, _LARGE_ROTATION_DEG = 3.0, 3.0
_SUBSTANTIAL_ML, _SUBSTANTIAL_SHARE = 1.0, 0.25
_MOST_OF_HEAD, _ALL_OF_HEAD, _ALL_OF_CONTOUR = 0.55, 0.9, 0.98
_SAMPLED_VOXELS = 2000


def substantial_ranks(outline: Outline) -> list[int]:
    """The values in `outline.regions` of the dropped components that a clinician should see."""
    least_ml = min(_SUBSTANTIAL_ML, _SUBSTANTIAL_SHARE * outline.kept.volume_ml) if outline.kept else 0
    return [rank for rank, component in enumerate(outline.dropped, 2) if component.volume_ml >= least_ml]


def model_flags(image: WorkingImage, outline: Outline, manifest: Manifest, refiner: str) -> Iterator[Flag]:
    limits = manifest.calibration.get(refiner, Calibration())
    if manifest.demonstration:
        yield Flag(code="demonstration", message="Drawn by a demonstration model, which knows only generated phantoms.")
    if manifest.learned_nothing:
        message = "The model failed on the patients held out of its training, so this result means nothing."
        yield Flag(code="model-learned-nothing", message=message)
    if missing := [name for name in manifest.sequences if name not in image.sequences]:
        yield Flag(code="missing-sequence", message=f"The model knows {', '.join(missing)}, which this case lacks.")
    if unusual := unusual_sequences(image, manifest.appearance):
        message = f"The intensities of {', '.join(unusual)} are unlike those of the training scans."
        yield Flag(code="unlike-training-data", message=message)
    if outline.kept and outline.kept.confidence < limits.low_confidence:
        yield Flag(code="low-confidence", message=f"The model's confidence is only {outline.kept.confidence:.2f}.")
    if not outline.kept and (drawn := [other.name for other in outline.others if other.volume_ml]):
        message = f"{', '.join(drawn)} is doubtful, as no {manifest.structures[0]} was found beside it."
        yield Flag(code="no-primary", message=message)
    if outline.agreement is not None and outline.agreement < limits.low_agreement:
        message = f"The localiser and the refiner disagree (Dice {outline.agreement:.2f})."
        yield Flag(code="stages-disagree", message=message)


def review_flags(case: Case, aligned: Aligned, outline: Outline) -> Iterator[Flag]:
    """Those that hold however the contour was made."""
    yield from (Flag(code="input", message=note) for note in (case.source.notes if case.source else ()))
    yield from aligned.flags
    yield from _coverage_flags(aligned, outline.mask)
    for name, alignment in aligned.alignments.items():
        if alignment.shift_mm > _LARGE_SHIFT_MM or alignment.rotation_deg > _LARGE_ROTATION_DEG:
            movement = f"{alignment.shift_mm:.1f} mm and {alignment.rotation_deg:.1f}°"
            yield Flag(code="large-shift", message=f"{name} was moved by {movement} to match the reference.")
        if alignment.verdict == "unconfirmed":
            message = f"{name} was placed by its coordinates, which the images could not confirm."
            yield Flag(code="unconfirmed-alignment", message=message)
    if ranks := substantial_ranks(outline):
        volumes = ", ".join(f"{outline.dropped[rank - 2].volume_ml:.1f}" for rank in ranks)
        yield Flag(code="dropped-component", message=f"Other regions were found and left out: {volumes} ml.")
    if drawn := bounding_box(outline.mask.voxels):
        sides = zip(drawn, outline.regions.grid.shape, strict=True)
        if any(size > 1 and (side.start == 0 or side.stop == size) for side, size in sides):
            yield Flag(
                code="edge-of-scan", message="The contour reaches the edge of the scan, and may go on beyond it."
            )


def _coverage_flags(aligned: Aligned, mask: Volume) -> Iterator[Flag]:
    """Sequences often differ a little in reach, which matters only at the contour, or if none was found."""
    coverages = {name: Coverage(volume) for name, volume in aligned.volumes.items()}
    box = bounding_box(mask.voxels)
    drawn = np.argwhere(mask.voxels[box]) + [side.start for side in box] if box else np.empty((0, 3))
    steps = np.vstack([np.eye(3), -np.eye(3)])
    near_mm = mask.grid.to_patient((drawn[:: len(drawn) // _SAMPLED_VOXELS + 1, None] + steps).reshape(-1, 3))
    held = {name: coverage.holds(near_mm) for name, coverage in coverages.items()}
    shown = np.any(list(held.values()), axis=0)
    for name, coverage in coverages.items():
        share, fullest = min((coverage.share_of(other), other_name) for other_name, other in coverages.items())
        misses_contour = held[name].sum() < _ALL_OF_CONTOUR * shown.sum()
        if misses_contour or share < (_MOST_OF_HEAD if box else _ALL_OF_HEAD):
            reach = f"covers {min(share, 0.99):.0%} of what {fullest if fullest != name else 'another sequence'} shows"
            where = ", and not all of the contour and its border" if misses_contour else ""
            yield Flag(code="partial-coverage", message=f"{name} {reach}{where}; slices may be missing.")
