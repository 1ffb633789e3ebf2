import numpy as np
import pytest
import torch
from torch import nn

from nasoseg.devices import choose_device
from nasoseg.errors import UserError
from nasoseg.networks.dcnet import DCNet, PyramidPooling
from nasoseg.networks.fcn import FCN
from nasoseg.networks.layers import for_inference
from nasoseg.networks.runtime import OnnxRuntime, context_indices, predict_slices
from nasoseg.networks.torch_runtime import TorchRuntime, as_onnx
from nasoseg.recipe import load_recipe

BUILDERS = {
    "fcn": lambda: FCN(3, 4),
    "depthwise": lambda: DCNet(3, layers=(5, 2, 2, 2, 2), dropout=0),
    "full": lambda: DCNet(3, layers=(5, 2, 2, 2, 2), dense_layer="full", dropout=0),
    "coarse": lambda: DCNet(3, layers=(1, 1, 1), dense_layer="full", dropout=0, width=8, coarseness=2),
}


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_fcn_has_the_papers_size():
    assert parameters(FCN(3)) == pytest.approx(2.07e6, rel=0.005)


def test_dcnet_has_the_papers_size_and_channels():
    encoder = DCNet(1).encoder
    assert [transition[-1].out_channels for transition in encoder.transitions] == [80, 112, 128, 136]
    assert parameters(DCNet(1)) == pytest.approx(0.28e6, rel=0.05)
    assert [layer.spread.dilation[0] for layer in encoder.blocks[0].layers] == [1, 2, 4, 8] * 3
    assert [skip.shape[1:] for skip in encoder(torch.rand(2, 1, 32, 32))] == [
        (16, side, side) for side in (32, 16, 8, 8, 8)
    ]


def test_dcnet_gives_six_outputs_and_every_weight_reaches_the_fused_one():
    network = BUILDERS["full"]()
    outputs = network(torch.rand(4, 3, 24, 40))
    assert outputs.shape == (4, 6, 24, 40)
    outputs[:, 0].square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_a_coarse_dcnet_can_tell_the_pixels_of_a_block_apart():
    network, slices = BUILDERS["coarse"](), torch.rand(2, 3, 24, 40)
    smooth = network(slices)
    network.decoder.detail.weight.data[1] = 1
    changed = (network(slices) - smooth).abs().amax((0, 1)) > 1e-4
    assert changed.shape == (24, 40) and changed[::2, 1::2].all() and changed.sum() == 12 * 20


def test_pyramid_pooling_carries_one_corner_to_the_other():
    pyramid, maps = PyramidPooling(16), torch.rand(1, 16, 13, 20, requires_grad=True)
    for branch in pyramid.branches:
        nn.init.ones_(branch.weight)
    pyramid(maps)[0, :, -1, -1].sum().backward()
    assert maps.grad[0, :, 0, 0].all()


def as_if_trained(kind):
    torch.manual_seed(0)
    network = BUILDERS[kind]()
    if detail := getattr(network.decoder, "detail", None):
        nn.init.normal_(detail.weight, std=0.1)
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        for values in (norm.weight, norm.running_var):
            nn.init.uniform_(values, 0.5, 2)
        for values in (norm.bias, norm.running_mean):
            nn.init.normal_(values, 0, 0.3)
    return network.eval()


@pytest.mark.parametrize("kind", BUILDERS)
def test_onnx_runtime_computes_what_torch_does_at_any_size(kind):
    network, rng = as_if_trained(kind), np.random.default_rng(0)
    graph = as_onnx(network, load_recipe("dcnet-paper").refiners.dcnet)
    runtimes = (TorchRuntime(network), OnnxRuntime(graph, network.stride))
    for slices, rows, columns in [(1, 8, 8), (3, 24, 48), (2, 37, 90), (9, 101, 60)]:
        image, slabs = rng.random((slices, 3, rows, columns), np.float32), np.arange(slices)[:, None]
        expected, found = (predict_slices(runtime, image, [1, 0, 1], slabs, mirror=True) for runtime in runtimes)
        assert found.shape == (slices, rows, columns) and expected.std() > 1e-5
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("kind", BUILDERS)
def test_the_tuned_path_computes_what_the_plain_network_does(kind):
    network, slices = as_if_trained(kind), torch.rand(2, 3, 24, 32)
    plain = network(slices)
    with torch.inference_mode():
        torch.testing.assert_close(for_inference(network)(slices), plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("slice_mm", "expected"), [(6, [[0, 0, 1], [3, 4, 5]]), (2.5, [[0, 0, 2], [2, 4, 5]])])
def test_neighbours_lie_about_five_millimetres_away(slice_mm, expected):
    assert context_indices([0, 4], 1, slice_mm, 6).tolist() == expected


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_an_absent_device_is_refused():
    with pytest.raises(UserError, match="`device` cpu"):
        choose_device("cuda")
