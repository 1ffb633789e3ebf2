from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from nasoseg.networks.build import build_network
from nasoseg.networks.runtime import OnnxRuntime, predict_slices
from nasoseg.networks.torch_runtime import TorchRuntime, as_onnx
from nasoseg.recipe import load_recipe
from nasoseg.training.losses import integrated_loss

OUTPUTS = {"unet": 1, "unet-plus-plus": 4, "fcn": 1, "zhao": 4, "li": 1} | {
    f"dcnet-{part}": 6 for part in ("no-pyramid", "no-skips", "no-dense", "one-loss")
}


def network_of(name, **changes):
    torch.manual_seed(0)
    (recipe,) = load_recipe(name).refiners.by_name().values()
    small = {"growth": 4, "width": 16, "layers": (2, 2, 2, 2, 2)} if "dcnet" in name else {"width": 4}
    return build_network(recipe.model_copy(update={"context_slices": 0, **small, **changes}))


def reaches(output, source):
    (gradient,) = torch.autograd.grad(output.sum(), source, retain_graph=True, allow_unused=True)
    return gradient is not None and bool(gradient.any())


@pytest.mark.parametrize(("name", "outputs"), OUTPUTS.items())
def test_it_trains_on_any_patch_and_each_weight_learns_in_one_phase(name, outputs):
    network = network_of(name)
    logits = network(torch.rand(2, 3, 24, 40))
    assert logits.shape == (2, outputs, 24, 40)
    logits.sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    phased = [*network.encoder.parameters(), *network.decoder.parameters()]
    assert sorted(map(id, phased)) == sorted(map(id, network.parameters()))


@pytest.mark.parametrize("name", ["unet", "unet-plus-plus", "zhao", "li", "dcnet-no-dense"])
def test_onnx_runtime_computes_what_torch_does_at_any_size(name):
    network, rng = network_of(name), np.random.default_rng(0)
    for _ in range(30):  # so that the normalisations let the signal through
        network(torch.rand(2, 3, 32, 32) * 4 - 1)
    graph = as_onnx(network, load_recipe("dcnet-paper").refiners.dcnet)
    runtimes = (TorchRuntime(network), OnnxRuntime(graph, network.stride))
    for slices, rows, columns in [(1, 8, 8), (3, 37, 90)]:
        image, slabs = rng.random((slices, 3, rows, columns), np.float32), np.arange(slices)[:, None]
        expected, found = (predict_slices(runtime, image, [1, 1, 1], slabs, mirror=False) for runtime in runtimes)
        assert expected.std() > 1e-4
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("name", "width", "millions"), [("unet", 64, 31.0), ("unet-plus-plus", 32, 9.04)])
def test_the_published_width_gives_the_published_size(name, width, millions):
    with torch.device("meta"):
        network = network_of(name, width=width)
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(millions * 1e6, rel=0.03)


def test_zhaos_paths_train_the_lower_layers_without_the_deeper_ones_and_leave_the_answer_alone():
    network = network_of("zhao")
    outputs = network(torch.rand(2, 3, 32, 32))
    first_weights = [next(level.parameters()) for level in network.encoder]
    depths = [sum(reaches(outputs[:, index].square(), weights) for weights in first_weights) for index in range(4)]
    assert depths == [5, 2, 3, 4]
    assert not any(reaches(outputs[:, 0], weights) for weights in network.decoder.paths.parameters())


def test_lis_way_down_mirrors_its_way_up():
    modules = list(network_of("li").modules())
    down = [layer.weight.shape for layer in modules if isinstance(layer, nn.Conv2d) and layer.stride == (2, 2)]
    assert len(down) == 4
    assert down == [layer.weight.shape for layer in modules if isinstance(layer, nn.ConvTranspose2d)][::-1]


@pytest.mark.parametrize(("name", "expected"), [("dcnet", True), ("dcnet-no-pyramid", False)])
def test_only_the_pyramid_sees_the_far_end_of_a_slice(name, expected):
    slices = torch.rand(1, 3, 16, 400, requires_grad=True)
    network_of(name).eval()(slices)[0, 0, :, 0].sum().backward()
    assert slices.grad[..., -1].any() == expected


@pytest.mark.parametrize(("name", "expected"), [("dcnet", 5), ("dcnet-no-skips", 1)])
def test_without_skips_the_decoder_reads_only_the_deepest_block(name, expected):
    network = network_of(name)
    levels = [level.detach().requires_grad_() for level in network.encoder(torch.rand(2, 3, 32, 32))]
    outputs = network.decoder(levels).square()
    assert sum(reaches(outputs, level) for level in levels) == expected and reaches(outputs, levels[-1])


def test_without_dense_links_a_silenced_layer_cuts_its_block_but_the_channels_are_the_same():
    maps, passes = torch.rand(2, 16, 8, 8, requires_grad=True), []
    for name in ("dcnet", "dcnet-no-dense"):
        block = network_of(name).encoder.blocks[0].eval()
        nn.init.zeros_(next(block.parameters()))
        assert block(maps).shape[1] == 16 + 2 * 4
        passes.append(reaches(block(maps), maps))
    assert passes == [True, False]


def test_one_loss_is_six_times_that_of_the_fused_output():
    slices, truth = torch.rand(2, 3, 16, 16), (torch.rand(2, 1, 16, 16) > 0.8).float()
    fused = network_of("dcnet")(slices)[:, :1]
    loss = integrated_loss(network_of("dcnet-one-loss")(slices), truth, 0)
    torch.testing.assert_close(loss, 6 * integrated_loss(fused, truth, 0))


@pytest.mark.parametrize("name", ["unet", "unet-plus-plus"])
def test_weights_that_monais_network_stored_give_its_answers(name):
    stored = load_file(Path(__file__).parents[1] / f"released/version-1/{name}.safetensors")
    slices, logits, network = stored.pop("slices"), stored.pop("logits"), network_of(name, width=2).eval()
    network.load_state_dict(stored)
    torch.testing.assert_close(network(slices.float()), logits, rtol=0, atol=1e-4)
