"""What the stages built on a network share.

A stage's file holds its weights for torch, and the same network as an ONNX graph. A stage that is only loaded and
asked on a CPU runs the graph, and never imports torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import load_file, save

from nasoseg.case import WorkingImage
from nasoseg.grid import Array, Box
from nasoseg.networks.runtime import Runtime, context_indices, predict_slices
from nasoseg.recipe import NetworkRecipe, NetworkRefinerRecipe
from nasoseg.stages.refiner import BoxedCase

if TYPE_CHECKING:
    from nasoseg.networks.layers import Network


GRAPH_KEY, STRIDE_KEY = "onnx.graph", "onnx.stride"


@dataclass(frozen=True, eq=False)
class Example:
    """A training case as the network sees it: `planes` and `labels` may be coarser in plane than `image`.

    There is a label for each of the network's answers, or None where that structure was never drawn.
    """

    image: WorkingImage
    planes: Array
    labels: Sequence[Array | None]
    boxes: Sequence[Box] = ()


class NetworkStage:
    recipe: NetworkRecipe

    def __init__(self, recipe: NetworkRecipe, device: str, answers: int = 1) -> None:
        self.recipe, self.device, self.answers = recipe, device, answers
        self.is_pretrained = False
        self._stored: dict[str, Array] = {}

    @cached_property
    def network(self) -> "Network":
        import torch

        from nasoseg.networks.build import build_network

        network = build_network(self.recipe, self.answers)
        if weights := {name: array for name, array in self._stored.items() if name not in (GRAPH_KEY, STRIDE_KEY)}:
            network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network.to(self.device)

    @cached_property
    def runtime(self) -> Runtime:
        if self.device == "cpu" and GRAPH_KEY in self._stored:
            from nasoseg.networks.runtime import OnnxRuntime

            return OnnxRuntime(self._stored[GRAPH_KEY].tobytes(), int(self._stored[STRIDE_KEY]))
        from nasoseg.networks.torch_runtime import TorchRuntime

        return TorchRuntime(self.network)

    def save(self, path: Path) -> None:
        from nasoseg.networks.torch_runtime import as_onnx

        arrays = {name: tensor.cpu().contiguous().numpy() for name, tensor in self.network.state_dict().items()}
        graph = np.frombuffer(as_onnx(self.network, self.recipe), np.uint8)
        path.write_bytes(save(arrays | {GRAPH_KEY: graph, STRIDE_KEY: np.array(self.network.stride)}))

    def load(self, path: Path) -> None:
        """Build at once what will be used, so that a file that does not fit the recipe fails here."""
        self._stored = load_file(path)
        vars(self).pop("network", None)
        vars(self).pop("runtime", None)
        _ = self.runtime

    def start_from(self, path: Path, answers: Sequence[int] = ()) -> None:
        """Take a trained stage's weights. `answers` says which of its answers each of ours begins as."""
        self._stored, self.is_pretrained = load_file(path), True
        vars(self).pop("network", None)
        if answers:
            last = max(name for name in self._stored if name.startswith("decoder."))
            for part in ("weight", "bias"):
                name = f"{last.rpartition('.')[0]}.{part}"
                self._stored[name] = self._stored[name][list(answers)]
        self.to_train()

    def example(self, boxed: BoxedCase) -> Example:
        return Example(boxed.case.image, boxed.case.image.voxels, [boxed.case.label], boxed.boxes)

    def to_train(self) -> "Network":
        """The network, with all forgotten that was made from its present weights."""
        network, self._stored = self.network, {}
        vars(self).pop("runtime", None)
        return network

    def _predict(self, image: WorkingImage, planes: Array, slices: slice) -> Array:
        """The probability on `slices` of `planes`, which is `image` cropped or shrunk in plane."""
        centres = np.arange(slices.start, slices.stop)
        slabs = context_indices(centres, self.recipe.context_slices, image.grid.spacing_mm[0], len(planes))
        training, mirror = self.recipe.training, self.recipe.mirror
        predict = partial(predict_slices, self.runtime, mirror=mirror, smallest_px=min(training.patch_px))
        probability = predict(planes, image.present, slabs)
        # Only a network that has met heads every way up can be asked about one that is turned over.
        if mirror and training.augmentation.rotation_deg == 180 and "head-foot" in training.augmentation.flips:
            turned = predict(planes.swapaxes(2, 3), image.present, slabs[:, ::-1])
            probability = (probability + turned.swapaxes(-1, -2)) / 2
        return probability


class NetworkRefiner(NetworkStage):
    recipe: NetworkRefinerRecipe

    def predict(self, image: WorkingImage, box: Box, prior: Array | None) -> Array:
        slices, rows, columns = box
        seen_rows, seen_columns = self._widened(rows, image.grid.shape[1]), self._widened(columns, image.grid.shape[2])
        seen = self._predict(image, image.voxels[..., seen_rows, seen_columns], slices)
        top, left = rows.start - seen_rows.start, columns.start - seen_columns.start
        probability = seen[:, top : rows.stop - seen_rows.start, left : columns.stop - seen_columns.start]
        weight = self.recipe.localiser_weight
        return probability if prior is None else (1 - weight) * probability + weight * prior[box]

    def _widened(self, side: slice, size: int) -> slice:
        """Real surroundings rather than zeros, up to a size that the network was trained on and can pool."""
        length = max(side.stop - side.start, min(self.recipe.training.patch_px))
        length += -length % self.runtime.stride
        start = max(min((side.start + side.stop - length) // 2, size - length), 0)
        return slice(start, min(start + length, size))
