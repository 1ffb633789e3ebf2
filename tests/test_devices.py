"""No test here has a GPU: torch is made to answer as it does on one."""

import shutil

import pytest
import torch

from nasoseg import devices
from nasoseg.batch import processes
from nasoseg.errors import UserError
from nasoseg.networks import dcnet as dense
from nasoseg.networks import layers
from nasoseg.networks.build import build_network
from nasoseg.recipe import load_recipe
from nasoseg.stages.network_stage import NetworkStage

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging..."


@pytest.fixture
def cards(monkeypatch):
    """Pretend to have CUDA cards whose first kernel raises `error`. Gives the cards that were made current."""

    def pretend(count=1, error=None):
        def ones(*shape, device=None, real=torch.ones, **options):
            if error and device == "cuda":
                raise RuntimeError(error)
            return real(*shape, **options)

        answers = {"is_available": True, "device_count": count, "get_device_name": "Card"}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
        monkeypatch.setattr(torch.cuda, "set_device", (current := []).append)
        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(devices, "_likely_gpus", lambda: ["cuda"])
        return current

    devices._fault_of.cache_clear()
    yield pretend
    devices._fault_of.cache_clear()


@pytest.mark.parametrize(("error", "cause"), [(NO_KERNEL, "no kernel image"), ("CUDA out of memory", "no memory")])
def test_a_card_that_cannot_run_a_kernel_is_passed_over_aloud(cards, nasoseg, sample_data, tmp_path, error, cause):
    cards(error=error)
    outcome = nasoseg("segment", sample_data / "nifti/phantom003", "-o", tmp_path)
    assert outcome.status == 0 and outcome.err.count("Using the CPU") == 1 and cause in outcome.err
    with pytest.raises(UserError, match=cause):
        devices.choose_device("cuda")


@pytest.mark.parametrize("count", [1, 3])
def test_each_card_gets_one_worker(cards, monkeypatch, count):
    current = cards(count)
    monkeypatch.setattr(processes, "usable_cores", lambda: 16)
    monkeypatch.setattr(processes, "_BYTES_A_WORKER", 1)
    assert processes.default_worker_count(devices.choose_device("auto", lambda count: count - 1)) == count
    assert current == [2] * (count > 1) and processes.default_worker_count("cpu") == 8


@pytest.mark.parametrize("command", ["segment", "preview"])
@pytest.mark.parametrize("error", [torch.OutOfMemoryError("Tried 2 GiB"), RuntimeError("MPS backend out of memory")])
def test_a_full_device_is_not_blamed_on_the_model(nasoseg, sample_data, tmp_path, monkeypatch, command, error):
    def load(*_):
        raise error

    monkeypatch.setattr(NetworkStage, "load", load)
    model = shutil.copytree(sample_data.parent / "models/demo", tmp_path / "model")
    outcome = nasoseg(command, sample_data / "nifti/phantom003", "-o", tmp_path / "out.png", "--model", model)
    assert outcome.status == 1 and "memory" in outcome.err and "safetensors" not in outcome.err


@pytest.mark.parametrize("name", ["dcnet", "dcnet-paper", "li"])
def test_in_the_layout_for_mps_no_layer_meets_channels_last(monkeypatch, name):
    for_mps = layers.memory_format(torch.device("mps"))
    for module in (layers, dense):
        monkeypatch.setattr(module, "memory_format", lambda device: for_mps)
    (recipe,) = load_recipe(name).refiners.by_name().values()
    network, seen = layers.channels_last(build_network(recipe)), []
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d | torch.nn.MaxPool2d | torch.nn.AvgPool2d):
            layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].is_contiguous()))
    inputs = layers.as_input(torch.rand(2, 2 * recipe.context_slices + 1, 3, 64, 64), torch.ones(3))
    network(inputs)
    with torch.no_grad():
        network.eval()(inputs)
    assert seen and all(seen)
