"""DCNet's dilated dense block, and the same without its dense links."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from nasoseg.networks.layers import ConvUnit, memory_format

DenseLayerKind = Literal["depthwise", "full"]

_DILATIONS = (1, 2, 4, 8)


class DenseLayer(nn.Module):
    """A 1×1 convolution over all earlier maps, then a dilated 3×3.

    "depthwise" is the paper's: it first normalises all its inputs anew, which is most of its cost.
    "full" normalises only its own few outputs, and spends a little of the saving on a full 3×3.
    """

    def __init__(self, inputs: int, growth: int, dilation: int, kind: DenseLayerKind) -> None:
        super().__init__()
        self.normalise = nn.BatchNorm2d(inputs) if kind == "depthwise" else None
        self.mix = nn.Conv2d(inputs, growth, 1, bias=False)
        self.spread = (
            nn.Conv2d(growth, growth, 3, padding=dilation, dilation=dilation, groups=growth, bias=False)
            if kind == "depthwise"
            else ConvUnit(growth, growth, 3, dilation)
        )

    def forward(self, features: Tensor) -> Tensor:
        if not self.normalise:
            return self.spread(self.mix(features))
        mixed = self.mix(functional.relu(self.normalise(features), inplace=True))
        # On a CPU, torch 2.13 corrupts memory in the bfloat16 gradient of a dilated depthwise convolution.
        with torch.autocast("cpu", enabled=False):
            return self.spread(mixed.float()).to(mixed.dtype)

    def infer(self, pixels: Tensor) -> Tensor:
        """The same on (batch, row, column, channel), where a matrix product can read part of a buffer in place."""
        if norm := self.normalise:
            assert norm.running_var is not None and norm.running_mean is not None
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            pixels = torch.addcmul(norm.bias - norm.running_mean * scale, pixels, scale).relu_()
        mixed = (pixels.flatten(0, 2) @ self.mix.weight.flatten(1).T).unflatten(0, pixels.shape[:3])
        return self.spread(mixed.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class DenseBlock(nn.Module):
    def __init__(self, inputs: int, layers: int, growth: int, kind: DenseLayerKind, dropout: float) -> None:
        super().__init__()
        self.growth, self.outputs = growth, inputs + layers * growth
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(
            DenseLayer(inputs + number * growth, growth, _DILATIONS[number % len(_DILATIONS)], kind)
            for number in range(layers)
        )

    def forward(self, features: Tensor) -> Tensor:
        is_inferring = not (self.training or torch.is_grad_enabled() or torch.jit.is_tracing())
        if is_inferring and memory_format(features.device) == torch.channels_last:
            return self._fill_buffer(features)
        for layer in self.layers:
            features = torch.cat([features, self.dropout(layer(features))], 1)
        return features

    def _fill_buffer(self, features: Tensor) -> Tensor:
        """With no gradients to track, each layer writes into one buffer and nothing is concatenated."""
        batch, filled, rows, columns = features.shape
        buffer = features.new_empty(batch, rows, columns, self.outputs)
        buffer[..., :filled] = features.permute(0, 2, 3, 1)
        for layer in self.layers:
            assert isinstance(layer, DenseLayer)
            buffer[..., filled : filled + self.growth] = layer.infer(buffer[..., :filled])
            filled += self.growth
        return buffer.permute(0, 3, 1, 2)


class PlainBlock(nn.Sequential):
    """Each layer sees only the one before it. A last 1×1 convolution gives as many channels as a dense block has."""

    def __init__(self, inputs: int, layers: int, growth: int, kind: DenseLayerKind, dropout: float) -> None:
        super().__init__()
        self.outputs = inputs + layers * growth
        for number in range(layers):
            self.append(DenseLayer(growth if number else inputs, growth, _DILATIONS[number % len(_DILATIONS)], kind))
            self.append(nn.Dropout(dropout))
        self.append(ConvUnit(growth, self.outputs, 1))
