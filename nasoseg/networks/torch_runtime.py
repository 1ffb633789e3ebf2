"""A trained network run by torch, and its export for ONNX Runtime."""

import gzip
import hashlib
import inspect
import logging
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import torch
from torch import Tensor, nn

from nasoseg.atomic import whole_file
from nasoseg.case import SEQUENCES
from nasoseg.errors import UserError
from nasoseg.grid import Array
from nasoseg.networks.layers import Network, as_input, for_inference, inference_precision, mixed_precision
from nasoseg.networks.runtime import simplified
from nasoseg.recipe import NetworkRecipe

# On a CPU a batch should fit the cache; a GPU wants all the work at once.
_BATCH_PIXELS = {"cpu": 2**15, "cuda": 2**22, "mps": 2**20}


class TorchRuntime(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.stride = for_inference(network), network.stride
        self.device = next(network.parameters()).device
        self.batch_pixels = _BATCH_PIXELS[self.device.type]

    def forward(self, slabs: Tensor, present: Tensor) -> Tensor:
        logits = self.network(as_input(slabs, present))
        return (logits if getattr(self.network, "answers", 1) > 1 else logits[:, 0]).float().sigmoid()

    @torch.inference_mode()
    def probabilities(self, image: Array, batches: list[Array], present: Array) -> Array:
        planes, mask, *indices = (torch.as_tensor(array, device=self.device) for array in (image, present, *batches))
        with mixed_precision(self.device, inference_precision(self.device)):
            return torch.cat([self(planes[slabs], mask) for slabs in indices]).cpu().numpy()


def as_onnx(network: Network, recipe: NetworkRecipe) -> bytes:
    """The same function as `TorchRuntime`, for any batch, rows and columns."""
    # Export takes equal sizes to be bound to each other, so these match no other by chance.
    slabs = torch.zeros(13, 2 * recipe.context_slices + 1, len(SEQUENCES), 7 * network.stride, 11 * network.stride)
    inputs = {"slabs": (slabs, (0, 3, 4)), "present": (torch.ones(len(SEQUENCES)), ())}
    return exported(TorchRuntime(network).cpu().eval(), inputs, recipe.design)


def exported(module: nn.Module, inputs: Mapping[str, tuple[Tensor, tuple[int, ...]]], design: object) -> bytes:
    """The module as an ONNX graph. `inputs` are examples, each with its axes of any size.

    Exporting takes many seconds, so the graph is kept without weights in the user's cache, under its `design` and code.
    """
    import onnx

    code = sorted({Path(inspect.getfile(type(part))).read_bytes() for part in module.modules()})
    key = hashlib.sha256(repr((torch.__version__, design, module, code)).encode()).hexdigest()[:32]
    path = platformdirs.user_cache_path("nasoseg", appauthor=False) / "graphs" / f"{key}.onnx"
    weights = {name: tensor.contiguous().numpy() for name, tensor in module.state_dict().items()}
    try:
        graph = onnx.load_model_from_string(gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, zlib.error):
        graph = _export(module, inputs)
        for tensor in (tensor for tensor in graph.graph.initializer if tensor.name in weights):
            tensor.ClearField("raw_data")
        with suppress(UserError), whole_file(path) as staged:
            staged.write_bytes(gzip.compress(graph.SerializeToString()))
    for tensor in (tensor for tensor in graph.graph.initializer if tensor.name in weights):
        tensor.raw_data = weights[tensor.name].tobytes()
    return simplified(graph.SerializeToString())


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It remarks on packages that it does not need, and on its own use of deprecated functions."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        log.setLevel(level)


@_quiet_exporter()
def _export(module: nn.Module, inputs: Mapping[str, tuple[Tensor, tuple[int, ...]]]) -> Any:
    examples, free_axes = zip(*inputs.values(), strict=True)
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free_axes)
    # Optimising would fold weights into constants, which could not be replaced.
    program = torch.onnx.export(
        module, examples, input_names=[*inputs], dynamic_shapes=shapes, opset_version=18, optimize=False, verbose=False
    )
    assert program
    graph: Any = program.model_proto
    # These hold stack traces, with the paths of this machine.
    for part in (
        graph,
        graph.graph,
        *graph.graph.node,
        *graph.graph.input,
        *graph.graph.output,
        *graph.graph.initializer,
    ):
        part.ClearField("metadata_props")
    graph.graph.ClearField("value_info")
    return graph
