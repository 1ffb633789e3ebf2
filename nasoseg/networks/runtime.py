"""Running a 2-D network over the slices of a volume. ONNX Runtime starts in a tenth of the time that torch takes."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from nasoseg.grid import Array
from nasoseg.threads import in_threads

CONTEXT_STEP_MM = 5.0


_FATAL_ONLY = 4


class Runtime(Protocol):
    """A trained network, ready to answer. Rows and columns must be multiples of `stride`."""

    stride: int
    batch_pixels: int

    def probabilities(self, image: Array, batches: list[Array], present: Array) -> Array:
        """(slab, row, column) for all the slabs in `batches`. `present` is 1 or 0 for each sequence."""


def context_indices(centres: ArrayLike, context_slices: int, slice_mm: float, slice_count: int) -> Array:
    """For each centre, the slices that the network sees with it: about 5 mm apart, whatever the scan's step."""
    offsets = np.arange(-context_slices, context_slices + 1) * max(1, round(CONTEXT_STEP_MM / slice_mm))
    return np.add.outer(centres, offsets).clip(0, slice_count - 1)


def predict_slices(
    runtime: Runtime, image: Array, present: ArrayLike, slabs: Array, *, mirror: bool, smallest_px: int = 0
) -> Array:
    """The probability (slab, row, column), or (slab, structure, row, column), for each row of indices in `slabs`.

    `image` is (slice, sequence, row, column). With `mirror`, each answer is averaged with that for the mirror image.
    """
    first, (rows, columns) = slabs.min(), image.shape[2:]
    sides = [max(smallest_px, side) + -max(smallest_px, side) % runtime.stride for side in (rows, columns)]
    top, left = (sides[0] - rows) // 2, (sides[1] - columns) // 2
    padded = np.zeros((slabs.max() + 1 - first, image.shape[1], *sides), np.float32)
    inside = np.s_[..., top : top + rows, left : left + columns]
    padded[inside] = image[first : first + len(padded)]
    size = max(1, runtime.batch_pixels // padded[0, 0].size)
    batches = np.split(slabs - first, range(size, len(slabs), size))
    present = np.asarray(present, np.float32)
    probability = runtime.probabilities(padded, batches, present)
    if mirror:
        probability += runtime.probabilities(padded[..., ::-1].copy(), batches, present)[..., ::-1]
        probability /= 2
    return probability[inside]


def open_graph(graph: bytes) -> Callable[[dict[str, Array]], Array]:
    """The graph as a function from its inputs, by name, to its first output."""
    onnxruntime = _silent_onnxruntime()
    options = onnxruntime.SessionOptions()
    # A batch a core is faster than all cores on each small layer, and no thread spins between calls.
    options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


class OnnxRuntime:
    batch_pixels = 2**14

    def __init__(self, graph: bytes, stride: int) -> None:
        self._run, self.stride = open_graph(graph), stride

    def probabilities(self, image: Array, batches: list[Array], present: Array) -> Array:
        return np.concatenate(in_threads(lambda slabs: self._run({"slabs": image[slabs], "present": present}), batches))


@cache
def _silent_onnxruntime() -> Any:
    """Its official builds report to their maker over the network, unless this variable is set before they load."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def simplified(graph: bytes) -> bytes:
    """With its constants folded, so that it opens quickly. It still runs on any processor."""
    onnxruntime = _silent_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(path := Path(folder, "graph.onnx"))
        onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return path.read_bytes()
