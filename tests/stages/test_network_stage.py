import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from nasoseg.geometry.boxes import whole_box
from nasoseg.recipe import DCNetRecipe, load_recipe
from nasoseg.stages.network_stage import NetworkRefiner
from tests.support.training import blob_case


def untrained(rotation_deg):
    table = load_recipe("anywhere").refiners.dcnet.model_dump() | {"layers": (1, 1, 1), "growth": 4}
    table["training"]["augmentation"]["rotation_deg"] = rotation_deg
    torch.manual_seed(0)
    return NetworkRefiner(DCNetRecipe.model_validate(table), "cpu")


@pytest.mark.parametrize("rotation_deg", [180, 10])
def test_only_a_network_trained_every_way_up_is_asked_about_the_turned_head(rotation_deg):
    refiner, image = untrained(rotation_deg), blob_case(shape=(4, 48, 48)).image
    turned = replace(image, voxels=image.voxels[::-1].swapaxes(2, 3))
    plain, other = (refiner.predict(one, whole_box(image.grid.shape), None) for one in (image, turned))
    assert np.allclose(other[::-1].swapaxes(1, 2), plain, rtol=1e-5, atol=0) == (rotation_deg == 180)


def test_onnx_runtime_is_told_not_to_report_before_it_loads():
    script = """
import os, sys
class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            sys.exit(print(os.environ["ORT_DISABLE_TELEMETRY"]))
sys.meta_path.insert(0, Watcher())
from nasoseg.networks.runtime import open_graph
open_graph(b"")
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"
