"""Drawing batches of patches, with random changes that a scan might have had anyway.

Random numbers come from numpy and the pixels stay on their device, so a seed means the same everywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from nasoseg.case import SEQUENCES, TISSUE_LEVEL
from nasoseg.geometry.boxes import bounding_box, box_between, box_limits, box_voxels, enclosing, grown, whole_box
from nasoseg.grid import Array, Box
from nasoseg.networks.layers import as_input
from nasoseg.networks.runtime import context_indices
from nasoseg.recipe import Augmentation, NetworkRecipe
from nasoseg.stages.network_stage import Example

_LEVELS = 255
_SURROUNDINGS = (2, 48, 48)
_TUMOUR_POINTS = 4000
_BOX_SHARE = 0.7  # of the patches not aimed at the tumour

UNCHANGED = Augmentation(
    rotation_deg=0, zoom=0, warp_px=0, flips=(), intensity=0, bias_field=0, noise=0, sequence_dropout=0
)


@dataclass(frozen=True, eq=False)
class Subject:
    """A case ready for sampling, in 8 bits: `image` is (slice, sequence, row, column) and `labels` (slice, structure,
    row, column). `tumour_points` has an array for each structure that is there.
    """

    image: Tensor
    labels: Tensor
    slice_mm: float
    present: tuple[bool, ...]
    is_drawn: tuple[bool, ...]
    tumour_points: Sequence[Array]
    body: Box
    boxes: Sequence[Box]


def make_subject(example: Example, device: str = "cpu", most_bytes: float = inf) -> Subject:
    """Only the head is kept, and only the surroundings of its labels and best box if that is over `most_bytes`."""
    labels = np.stack([np.zeros_like(example.labels[0]) if one is None else one for one in example.labels], 1)
    shape = example.planes[:, 0].shape
    body = bounding_box(example.planes.max(1) > TISSUE_LEVEL / 2) or whole_box(shape)
    wanted = [*filter(None, [bounding_box(labels.any(1))]), *example.boxes[:1]]
    kept = grown(reduce(enclosing, wanted, body), (1, 8, 8), (1, 8, 8), shape)
    if wanted and box_voxels(kept) * (len(SEQUENCES) + len(example.labels)) > most_bytes:
        kept = grown(reduce(enclosing, wanted), _SURROUNDINGS, _SURROUNDINGS, shape)
    image, labels = (array[kept[0], :, kept[1], kept[2]] for array in (example.planes, labels))
    corner, points = box_limits(kept)[0], [np.argwhere(label > 0.25) for label in labels.swapaxes(0, 1)]
    limits = map(box_limits, (body, *example.boxes))
    body, *boxes = (box_between(starts - corner, stops - corner, image[:, 0].shape) for starts, stops in limits)
    planes, shares = (torch.as_tensor(array).mul(_LEVELS).round_().to(device, torch.uint8) for array in (image, labels))
    return Subject(
        image=planes,
        labels=shares,
        slice_mm=float(example.image.grid.spacing_mm[0]),
        present=example.image.present,
        is_drawn=tuple(label is not None for label in example.labels),
        tumour_points=[one[:: len(one) // _TUMOUR_POINTS + 1].astype(np.int16) for one in points if len(one)],
        body=body if box_voxels(body) else whole_box(image[:, 0].shape),
        boxes=[box for box in boxes if box_voxels(box)],
    )


def draw_batch(
    subjects: Sequence[Subject], recipe: NetworkRecipe, augmentation: Augmentation, rng: Generator
) -> tuple[Tensor, Tensor]:
    """A network's input, and the truth as (batch, structure, row, column), which is -1 for one that was not drawn."""
    training, device = recipe.training, subjects[0].image.device
    side_px = int(rng.choice(training.patch_px))
    patches, kept, is_drawn = [], [], []
    for offsets in patch_offsets(training.batch, side_px, augmentation, rng, device):
        subject = subjects[int(rng.integers(len(subjects)))]
        centre = _choose_centre(subject, side_px, training.tumour_share, rng)
        order = -1 if "head-foot" in augmentation.flips and rng.random() < 0.5 else 1
        if augmentation.lone_slice and rng.random() < augmentation.lone_slice:
            order = 0
        patch = _cut(subject, centre, offsets, recipe.context_slices, order)
        if rng.random() < augmentation.between_slices:
            centre[0] = int(np.clip(centre[0] + rng.choice((-1, 1)), 0, len(subject.image) - 1))
            patch.lerp_(_cut(subject, centre, offsets, recipe.context_slices, order), rng.uniform(0, 0.5))
        patches.append(patch)
        is_drawn.append(subject.is_drawn)
        kept.append(kept_sequences(subject.present, augmentation.sequence_dropout, rng))
    stacked, structures = torch.cat(patches).div_(_LEVELS), len(is_drawn[0])
    slabs = vary_intensities(stacked[:, :-structures].unflatten(1, (-1, len(SEQUENCES))), augmentation, rng)
    truth = stacked[:, -structures:] - _tensor(np.logical_not(is_drawn), device)[..., None, None]
    return as_input(slabs, torch.as_tensor(np.array(kept), device=device)), truth


def _choose_centre(subject: Subject, side_px: int, tumour_share: float, rng: Generator) -> list[int]:
    """Never the middle of the true box, or the network would learn that the tumour sits there."""
    if len(subject.tumour_points) and rng.random() < tumour_share:
        points = subject.tumour_points[int(rng.integers(len(subject.tumour_points)))]
        centre = rng.choice(points) + rng.normal(0, (4 / subject.slice_mm, side_px / 7, side_px / 7))
        return np.clip(centre.round(), 0, np.array(subject.image[:, 0].shape) - 1).astype(int).tolist()
    box = subject.body
    if subject.boxes and rng.random() < _BOX_SHARE:
        box = subject.boxes[int(rng.integers(len(subject.boxes)))]
    starts, stops = box_limits(box)
    inset = np.minimum((0, side_px // 3, side_px // 3), (stops - starts - 1) // 2)
    return rng.integers(starts + inset, stops - inset).tolist()


def _cut(subject: Subject, centre: list[int], offsets: Tensor, context_slices: int, order: int) -> Tensor:
    """The slab's planes and then the labels, sampled at `offsets` from `centre`: (1, plane, row, column).

    An `order` of -1 turns the slab over, and 0 puts its middle slice in the place of the neighbours.
    """
    slab = context_indices(centre[0], context_slices, subject.slice_mm, len(subject.image)).tolist()
    slab = slab[::order] if order else centre[:1] * len(slab)
    _, row, column = centre
    reach = len(offsets)
    top, left = max(row - reach, 0), max(column - reach, 0)
    window = np.s_[..., top : row + reach, left : column + reach]
    planes = torch.cat([*(subject.image[index][window] for index in slab), subject.labels[centre[0]][window]])
    rows, columns = planes.shape[1:]
    shift, size = offsets.new_tensor([[column - left + 0.5, row - top + 0.5], [columns, rows]])
    places = (offsets + shift) * (2 / size) - 1
    return functional.grid_sample(planes[None].float(), places[None], align_corners=False)


def patch_offsets(count: int, side_px: int, settings: Augmentation, rng: Generator, device: torch.device) -> Tensor:
    """Where each pixel of `count` patches lies from the patch's centre: (count, row, column, xy), in pixels."""
    angles = np.radians(settings.rotation_deg) * rng.uniform(-1, 1, count)
    rotations = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    scales = np.exp(settings.zoom * (rng.uniform(-1, 1, (count, 1)) + rng.uniform(-0.3, 0.3, (count, 2))))
    for axis, flip in enumerate(("left-right", "front-back")):
        if flip in settings.flips:
            scales[:, axis] *= rng.choice((-1, 1), count)
    line = torch.arange(side_px, device=device, dtype=torch.float32) - side_px // 2
    square = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1).view(1, -1, 2)
    offsets = (square @ _tensor(rotations * scales[:, None], device)).view(count, side_px, side_px, 2)
    warp = _smooth_field(rng.normal(0, settings.warp_px, (count, 2, 5, 5)), side_px, device)
    return offsets + warp.permute(0, 2, 3, 1)


def vary_intensities(slabs: Tensor, settings: Augmentation, rng: Generator) -> Tensor:
    """Gamma, gain, bias field and noise, each drawn anew for each sequence of (batch, context, sequence, y, x)."""
    batch, _, sequences, side_px, _ = slabs.shape
    each, device = (batch, 1, sequences, 1, 1), slabs.device
    gamma = _tensor(np.exp(settings.intensity * rng.uniform(-1.5, 1.5, each)), device)
    log_gain = settings.intensity * rng.uniform(-1, 1, (batch, sequences, 1, 1))
    log_bias = settings.bias_field * rng.normal(size=(batch, sequences, 3, 3)) * rng.random((batch, 1, 1, 1))
    field = _smooth_field(log_gain + log_bias, side_px, device)[:, None]
    # Gamma pivots on typical tissue, which normalisation holds in place on a real scan too.
    slabs = (slabs / TISSUE_LEVEL).clamp_(min=1e-6).log_().mul_(gamma).add_(field).exp_().mul_(TISSUE_LEVEL)
    if settings.noise:
        deviation = _tensor(settings.noise * TISSUE_LEVEL * rng.random(each) ** 2, device)
        # Uniform noise of unit variance: a fifth of the cost of Gaussian, and the same to a convolution.
        noise = _tensor(rng.random(slabs.shape[1:], np.float32) - 0.5, device) * 12**0.5
        slabs = slabs.addcmul_(noise, deviation).abs_()
    return slabs.clamp_(max=1)


def kept_sequences(present: Sequence[bool], dropout: float, rng: Generator) -> Array:
    """All those present or, with the chance `dropout`, any smaller non-empty set of them."""
    kept, count = np.array(present), sum(present)
    if count > 1 and rng.random() < dropout:
        kept[kept] = rng.integers(1, 2**count - 1) >> np.arange(count) & 1
    return kept


def _smooth_field(knots: Array, side_px: int, device: torch.device) -> Tensor:
    return functional.interpolate(_tensor(knots, device), side_px, mode="bilinear", align_corners=True)


def _tensor(values: ArrayLike, device: torch.device) -> Tensor:
    return torch.as_tensor(np.asarray(values, np.float32), device=device)
