"""A prediction and its truth on one grid: the one on which the truth was drawn, or corrected."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nasoseg.datasets.labelled import Label, LabelChoice
from nasoseg.datasets.labels import find_structures
from nasoseg.discovery.sources import Source, grid_of, read_source, where_is
from nasoseg.errors import UserError
from nasoseg.evaluation.pairing import Truth
from nasoseg.evaluation.predictions import MaskFile, Prediction, as_drawn, read_contours, read_masks, rois_of
from nasoseg.geometry.boxes import box_on, box_voxels, whole_box
from nasoseg.geometry.orientation import frames_differ, overlaps, shares_voxels
from nasoseg.geometry.resample import moved, resample, resample_mask
from nasoseg.grid import Grid, Volume, check_grid
from nasoseg.io.dicom.stack import ImageStack
from nasoseg.io.nifti import is_nifti
from nasoseg.outputs.corrections import is_same_contour, original_masks
from nasoseg.text import counted


@dataclass(frozen=True)
class Asked:
    """The structures, the primary first, as they are found in the truth and in the predictions."""

    of_truth: tuple[LabelChoice, ...]
    of_predictions: tuple[LabelChoice, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(choice.structure for choice in self.of_truth)


@dataclass(frozen=True)
class Placed:
    """One structure, in the coordinates of the case's `image`. With no prediction, there is no `mask`."""

    mask: Volume | None
    truth: Volume
    probability: Volume | None = None


@dataclass(frozen=True)
class PlacedCase:
    """`structures` are those that the truth has. `problem` says why there is no prediction."""

    structures: Mapping[str, Placed]
    labels: Mapping[str, Label]
    image: Source
    problem: UserError | None = None
    has_lost_probability: bool = False


def place(truth: Truth, file: MaskFile | None, asked: Asked) -> PlacedCase:
    """Raises if the truth cannot be used."""
    prediction, problem = None, None
    try:
        prediction = _read(truth, file, asked.of_predictions)
    except UserError as error:
        problem = error
    images = replace(truth.images, reference=prediction.image) if prediction else truth.images
    labels, structures = find_structures(truth.label, images, asked.of_truth), {}
    for choice in (choice for choice in asked.of_predictions if choice.structure in labels):
        name, label = choice.structure, labels[choice.structure]
        if not (file and prediction):
            grid = _covering(grid_of(images.reference), [label.mask], truth.name)
            structures[name] = Placed(None, resample_mask(label.mask, grid))
            continue
        mask = prediction.masks[name]
        if _is_contoured(label) and not (label.image == prediction.image and _is_regular(label.image)):
            with suppress(UserError):  # such as a CT that was exported only in part
                sent = _as_sent(truth, file, label.image, [choice])
                mask = Volume(sent.masks[name].voxels, label.mask.grid) if sent else mask
        grid = _covering(_drawn_grid(label, prediction), [label.mask, mask], truth.name)
        mask, outline = resample_mask(mask, grid), resample_mask(label.mask, grid)
        specks = np.count_nonzero(mask.voxels != outline.voxels)
        if specks and _is_contoured(label) and file.structure_set and is_same_contour(outline, mask, is_traced=True):
            note = f"{name} counts as untouched: it differs only by specks ({counted(int(specks), 'pixel')})"
            outline, labels[asked.names[0]] = mask, _noted(labels[asked.names[0]], note)
        probability = None if structures or not prediction.probability else _onto(prediction.probability, grid)
        structures[name] = Placed(mask, outline, probability)
    return PlacedCase(structures, labels, images.reference, problem, bool(prediction and prediction.lost_probability))


def _noted(label: Label, note: str) -> Label:
    return replace(label, notes=(*label.notes, note))


def _as_sent(truth: Truth, file: MaskFile, image: Source | None, choices: Sequence[LabelChoice]) -> Prediction | None:
    """The very contours that went to the planning system, if they lie on `image`.

    Any other way from the MR's grid moves a border by a voxel here and there, which would pass for an edit.
    """
    if not isinstance(image, ImageStack) or (file.has_edited_masks and not truth.is_result_of(file)):
        return None
    from nasoseg.io.dicom.roi_masks import count_referenced  # pydicom is slow to import

    rois = file.rois()
    if any(count_referenced(roi.images, image) for roi in rois):
        return read_contours(file, rois, image, choices, truth.images.aliases)
    return None


def _read(truth: Truth, file: MaskFile | None, choices: Sequence[LabelChoice]) -> Prediction:
    if file is None:
        raise UserError(truth.name, "has no prediction; segment it, or take it out of the truth.")
    if file.problem:
        raise file.problem
    if truth.is_result_of(file):
        return as_drawn(
            original_masks(file.path.parent, file.result, grid_of(truth.images.reference)), truth.images, choices
        )
    reference = truth.images.reference
    if getattr(reference, "modality", "") == "CT" and (sent := _as_sent(truth, file, reference, choices)):
        return sent
    if is_nifti(file.path):
        return read_masks(file, truth.images, choices)
    from nasoseg.io.dicom.folder import discover  # pydicom is slow to import
    from nasoseg.io.dicom.registration import link_frames
    from nasoseg.io.dicom.roi_masks import count_referenced, stack_of

    rois, aliases = file.rois(), truth.images.aliases
    first, *_ = rois_of(file, rois, choices[0], aliases)
    stacks = [image for image in truth.images.best_first if isinstance(image, ImageStack)]
    if not any(count_referenced(first.images, stack) for stack in stacks):
        stacks += [*discover(truth.label.folder).stacks, *discover(file.path.parent).stacks]
    stack = stack_of(first, stacks)
    prediction = read_contours(file, rois, stack, choices, aliases)
    if isinstance(reference, Path) and (stack.modality != "CT" or shares_voxels(grid_of(reference), stack.grid)):
        if not overlaps(stack.grid, grid_of(reference), np.eye(4)):
            raise UserError(file.path, f"does not overlap {where_is(reference)}; check that both are of the same scan.")
        return replace(prediction, image=reference)
    if stack.modality != "CT" or stack == reference:
        return prediction
    # Contours on the CT, and a truth on the MR.
    scan = read_source(reference)
    link = link_frames(scan, read_source(stack), discover(truth.label.folder).registrations, stack.where, stacks)
    on_scan = [moved(mask, np.linalg.inv(link.transform), scan.grid.frame) for mask in prediction.masks.values()]
    masks = [resample_mask(mask, _covering(scan.grid, on_scan, truth.name)) for mask in on_scan]
    return Prediction(dict(zip(prediction.masks, masks, strict=True)), reference)


def _is_regular(image: Source | None) -> bool:
    return not isinstance(image, ImageStack) or image.is_regular


def _is_contoured(label: Label) -> bool:
    return not any(is_nifti(path) for path, _ in label.origins)


def _drawn_grid(label: Label, prediction: Prediction) -> Grid:
    """For a truth on another series, that series' voxels within the prediction's field of view."""
    image, grid = label.image, prediction.grid
    if isinstance(image, ImageStack) and image != prediction.image and (image.modality == "CT" or _is_contoured(label)):
        box = box_on(whole_box(grid.shape), grid, label.mask.grid)
        return label.mask.grid.cropped(box) if box_voxels(box) else grid
    if frames_differ(grid, label.mask.grid):
        problem = "lies in another frame of reference than the prediction; check that both are of one scan."
        raise UserError(label.origins[0][0], problem)
    return grid


def _covering(grid: Grid, masks: Sequence[Volume], where: str) -> Grid:
    """`grid`, grown to hold all of the masks: what a field of view cuts off still counts."""
    beyond = [mask for mask in masks if not mask.grid.coincides_with(grid) and mask.voxels.any()]
    if not beyond:
        return grid
    points_mm = np.concatenate([mask.grid.to_patient(np.argwhere(mask.voxels)) for mask in beyond])
    indices = np.rint(grid.to_index(points_mm)).astype(int)
    starts, stops = np.minimum(indices.min(axis=0), 0), np.maximum(indices.max(axis=0) + 1, grid.shape)
    slices, rows, columns = map(slice, starts.tolist(), stops.tolist())
    grown = grid.cropped((slices, rows, columns))
    check_grid(grown, where)
    return grown


def _onto(probability: Volume, grid: Grid) -> Volume:
    return Volume(probability.voxels, grid) if probability.grid.coincides_with(grid) else resample(probability, grid)
