"""What the networks share, and the precision at which each device runs them."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from nasoseg.case import TISSUE_LEVEL

# Tumour pixels are rare. Starting there spares the first steps from unlearning an even guess.
_INITIAL_LOGIT = -3.0
_INITIAL_NORM = 2.0


class Network(nn.Module):
    """Takes slices (batch, channel, row, column) to logits (batch, output, row, column).

    The first outputs are the answer: one, or a localiser's one for each structure.
    Rows and columns are multiples of `stride`.
    """

    stride: int
    encoder: nn.Module
    decoder: nn.Module
    answers = 1


def as_input(slabs: Tensor, present: Tensor) -> Tensor:
    """(batch, context, sequence, row, column) as a network's input; `present` is (sequence) or (batch, sequence).

    Typical tissue becomes 0 and air -1. An absent sequence is 0 throughout, so that it shifts no layer's statistics.
    """
    centred = (slabs / TISSUE_LEVEL).sub_(1).mul_(present[..., None, :, None, None]).flatten(1, 2)
    return centred if torch.compiler.is_exporting() else centred.contiguous(memory_format=memory_format(centred.device))


class ConvUnit(nn.Sequential):
    """Convolution, batch normalisation, ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int = 1, stride: int = 1) -> None:
        padding = (kernel - 1) // 2 * dilation
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def logit_layer(inputs: int, outputs: int = 1) -> nn.Conv2d:
    """Half the inputs start firmly for the tumour and half against it.

    Small random weights can all turn negative in the first steps, and the network then never draws.
    """
    layer = nn.Conv2d(inputs, outputs, 1)
    assert layer.bias is not None
    # Each output has its own half, so that structures which look alike can part at once.
    is_against = torch.arange(inputs) >> torch.arange(outputs)[:, None] % 3 & 1
    layer.weight.data.copy_((1 - 2 * is_against)[..., None, None] * _INITIAL_NORM / inputs**0.5)
    nn.init.constant_(layer.bias, _INITIAL_LOGIT)
    return layer


def for_inference(network: Network) -> Network:
    """A frozen, channels-last copy with each normalisation folded into the convolution before it."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for unit in [module for module in network.modules() if isinstance(module, ConvUnit)]:
        convolution, normalisation, _ = unit
        assert isinstance(convolution, nn.Conv2d) and isinstance(normalisation, nn.BatchNorm2d)
        unit[0], unit[1] = fuse_conv_bn_eval(convolution, normalisation), nn.Identity()
    return channels_last(network)


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is quicker, but on MPS its gradients are wrong in normalisation and crash in pooling."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def channels_last(network: Network) -> Network:
    """Unless its device cannot take that."""
    return network.to(memory_format=memory_format(next(network.parameters()).device))


def training_precision(device: torch.device) -> torch.dtype:
    """Half precision wherever the hardware computes in it."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return torch.float32


def inference_precision(device: torch.device) -> torch.dtype:
    """float16 keeps three more bits than bfloat16, so that a GPU draws the CPU's contour."""
    return torch.float16 if device.type == "cuda" else torch.float32


def mixed_precision(device: torch.device, precision: torch.dtype) -> torch.autocast:
    enabled = precision != torch.float32
    return torch.autocast(device.type, precision if enabled else None, enabled)
