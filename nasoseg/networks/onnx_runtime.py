"""A trained network run by ONNX Runtime, which starts in a tenth of the time that torch takes."""

import os
from collections.abc import Callable

import numpy as np

from nasoseg.grid import Array
from nasoseg.threads import in_threads

# Its official builds report to their maker over the network unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

_FATAL_ONLY = 4


def open_graph(graph: bytes) -> Callable[[dict[str, Array]], Array]:
    """The graph as a function from its inputs, by name, to its first output."""
    onnxruntime.disable_telemetry_events()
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
