"""Train the guide on generated scenes: `python -m sample_data.train_guide models/guide/guide.safetensors`."""

import argparse
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from safetensors.numpy import save
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset

from nasoseg.devices import choose_device
from nasoseg.geometry.boxes import bounding_box, box_limits
from nasoseg.grid import Array
from nasoseg.networks.guide import GuideNetwork
from nasoseg.networks.layers import channels_last, for_inference, memory_format, mixed_precision, training_precision
from nasoseg.networks.torch_runtime import exported
from nasoseg.networks.window import CHANNELS, WINDOW_PX, Surroundings, guide_input, slice_links
from nasoseg.stages.network_stage import GRAPH_KEY
from nasoseg.training.optimisers import muon_and_adamw
from sample_data.generator.scenes import Scene, make_scene

MINUTES = 75.0  # the bundled guide had 7,000 steps in that time, on one core
_LEARNING_RATE, _WEIGHT_DECAY = 3e-3, 0.05
# One size of batch lets the convolutions keep their compiled kernels.
_BATCH_SLICES = {"cuda": 264, "mps": 88, "cpu": 44}
_LONE_SHARE = 0.2
# Making a scene costs more than showing it, so each is shown several times, with other hints and sequences.
_SCENES_KEPT, _SLICES_A_SCENE = 400, 44
_SUBSETS = ([0, 1, 2], [1], [2], [0], [1, 2], [0, 2], [0, 1])
_VOLUME_SUBSETS, _SLICE_SUBSETS = (0.46, 0.17, 0.14, 0.05, 0.09, 0.05, 0.04), (0.08, 0.6, 0.2, 0.06, 0.02, 0.02, 0.02)
# Clinicians include a voxel that is partly tumour.
_INSIDE = 0.4

Example = tuple[Array, Array]


def example(scene: Scene, rng: Generator, *, is_lone_slice: bool) -> Example:
    """The guide's input for a rough hint of the scene's lesion, and the label in the same window."""
    voxels, label, spacing_mm = scene.voxels, scene.label, scene.spacing_mm
    if is_lone_slice:
        areas = (label > _INSIDE).sum((1, 2))
        index = rng.choice(np.flatnonzero(areas > max(0.25 * areas.max(), 80)))
        voxels, label = voxels[index : index + 1], label[index : index + 1]
    for axis, share in ((-1, 0.5), (-2, 0.2), (0, 0.3)):  # mostly upright, as a head is
        if rng.random() < share:
            voxels, label = np.flip(voxels, axis), np.flip(label, axis)
    if rng.random() < 0.15:
        voxels, label, spacing_mm = voxels.swapaxes(-1, -2), label.swapaxes(-1, -2), spacing_mm[[0, 2, 1]]
    mask = label > _INSIDE
    tight = bounding_box(mask)
    assert tight
    low, high = (limits.astype(float) for limits in box_limits(tight))
    drawn = None
    if high[0] - low[0] > 2 and rng.random() < 0.35:
        drawn = _drawn_slices(mask, tight[0], rng)
        seen = bounding_box(drawn > 0)
        assert seen
        low[1:], high[1:] = (limits[1:] for limits in box_limits(seen))
    else:
        inward, outward = ((0.1, 0.1), (0.25, 0.25), (0.03, 0.35))[rng.choice(3, p=(0.62, 0.26, 0.12))]
        moves = rng.uniform(-inward, outward, (2, 2)) * (high - low)[1:]
        if rng.random() < 0.08:  # one side far out
            end, axis = rng.integers(2, size=2).tolist()
            moves[end, axis] = rng.uniform(0.2, 0.7) * (high - low)[1 + axis]
        low[1:], high[1:] = low[1:] - moves[0], high[1:] + moves[1]
        if high[0] - low[0] > 2 and rng.random() < 0.15:
            low[0], high[0] = max(low[0] - rng.integers(-1, 2), 0), min(high[0] + rng.integers(-1, 2), len(mask))
    # One slice beyond each end, unless the scan ends there.
    first, stop = max(int(low[0]) - (rng.random() < 0.95), 0), int(high[0]) + (rng.random() < 0.95)
    low[0], high[0] = low[0] - first, high[0] - first

    subset = _SUBSETS[rng.choice(len(_SUBSETS), p=_SLICE_SUBSETS if is_lone_slice else _VOLUME_SUBSETS)]
    given = np.zeros_like(voxels[first:stop])
    given[:, subset] = voxels[first:stop, subset] ** np.float32(np.exp(rng.normal(0, 0.15)))
    if rng.random() < 0.1:  # stored as it was windowed
        given = np.minimum(given, given.max((0, 2, 3), keepdims=True) * np.float32(rng.uniform(0.6, 1)))
    if len(subset) > 1 and rng.random() < 0.3:  # the patient moved a little
        given[:, subset[0]] = np.roll(given[:, subset[0]], rng.integers(-1, 2, 2).tolist(), (1, 2))
    if len(subset) > 1 and rng.random() < 0.05:  # a series that ends early
        given[rng.integers(len(given)) :, rng.choice(subset)] = 0
    around = Surroundings(given, spacing_mm, low, high, None if drawn is None else drawn[first:stop])
    return guide_input(around), (0.5 + 3 * (around.to_window(label[first:stop]) - _INSIDE)).clip(0, 1)


def _drawn_slices(mask: Array, slices: slice, rng: Generator) -> Array:
    """About the largest slice, often with both ends, and at times one more."""
    areas = mask.sum((1, 2))
    indices = [int(np.argmax(areas * rng.uniform(0.8, 1, len(areas))))]
    if rng.random() < 0.55:
        indices += [slices.start, slices.stop - 1]
    if rng.random() < 0.2:
        indices.append(int(rng.integers(slices.start, slices.stop)))
    drawn = np.zeros(mask.shape, np.float32)
    drawn[indices] = np.where(mask[indices], 1, -1)
    return drawn


class _Batches(IterableDataset[tuple[Tensor, Tensor, Tensor]]):
    """Endless batches of so many slices: the guide's input, the labels, and the links between a window's slices."""

    def __init__(self, slices: int) -> None:
        self._slices = slices

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        threadpool_limits(1)
        rng = np.random.default_rng(torch.initial_seed())  # each worker has its own
        scenes = deque((make_scene(rng) for _ in range(8)), _SCENES_KEPT)
        while True:
            scenes.extend(make_scene(rng) for _ in range(self._slices // _SLICES_A_SCENE))
            batch, room = [], self._slices
            while room:
                scene = scenes[rng.integers(len(scenes))]
                is_lone_slice = room - len(scene.label) < _LONE_SHARE * self._slices - 4
                batch.append(example(scene, rng, is_lone_slice=is_lone_slice))
                room -= len(batch[-1][1])
            slices, labels = (torch.from_numpy(np.concatenate(arrays)).half() for arrays in zip(*batch, strict=True))
            yield slices, labels, torch.from_numpy(slice_links([len(label) for _, label in batch]))


def _loss(logits: Tensor, labels: Tensor, over_window: Tensor) -> tuple[Tensor, Tensor]:
    """Cross-entropy less Dice, and the mean Dice. A window weighs as the root of its number of slices."""
    probability = logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    by_slice = torch.stack([probability * labels, probability + labels, entropy], 1).mean((2, 3))
    shared, both, entropy = (over_window @ by_slice).T
    dice, weights = 2 * shared / (both + 1e-6), over_window.diagonal().sqrt()
    weights = weights / weights.sum()
    return (2 * entropy - dice) @ weights, dice.detach() @ weights


def train(minutes: float, seed: int) -> GuideNetwork:
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    device = torch.device(choose_device())
    network, precision = GuideNetwork().to(device), training_precision(device)
    channels_last(network)
    optimisers = muon_and_adamw(network, _WEIGHT_DECAY, precision)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == torch.float16)
    workers = 0 if device.type == "cpu" else max((os.cpu_count() or 1) - 2, 1)
    batches = DataLoader(_Batches(_BATCH_SLICES[device.type]), None, num_workers=workers, pin_memory=workers > 0)
    recent: deque[Tensor] = deque(maxlen=500)
    start = time.monotonic()
    for step, batch in enumerate(batches, 1):
        slices, labels, links = (tensor.to(device, non_blocking=True) for tensor in batch)
        with mixed_precision(device, precision):
            logits = network(slices.to(precision, memory_format=memory_format(device)), links)
        loss, dice = _loss(logits.float(), labels.float(), links[2])
        scaler.scale(loss).backward()
        share_left = max(1 - (time.monotonic() - start) / (60 * minutes), 0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(step / 100, 1, 1.25 * share_left)
            scaler.step(optimiser)
        scaler.update()
        network.zero_grad()
        recent.append(dice)
        if step % 500 == 0 or not share_left:
            mean = torch.stack([*recent]).mean()
            print(f"step {step}: Dice {mean:.3f} after {time.monotonic() - start:.0f} s", flush=True)
        if not share_left:
            break
    return network.cpu()


def save_guide(network: GuideNetwork, path: Path) -> None:
    slices, links = torch.zeros(5, CHANNELS, WINDOW_PX, WINDOW_PX), torch.from_numpy(slice_links([5]))
    graph = exported(for_inference(network), {"slices": (slices, (0,)), "links": (links, (1, 2))}, "guide")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(save({GRAPH_KEY: np.frombuffer(graph, np.uint8)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--minutes", type=float, default=MINUTES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    save_guide(train(arguments.minutes, arguments.seed), arguments.output)
