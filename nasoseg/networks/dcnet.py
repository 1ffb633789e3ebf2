"""DCNet: dense blocks, pyramid pooling, and a decoder with an output at each level."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from nasoseg.networks.layers import ConvUnit, Network, logit_layer, memory_format

DenseLayerKind = Literal["depthwise", "full"]

_DILATIONS = (1, 2, 4, 8)

_POOLED_BLOCKS = 2
_PYRAMID_BINS = (1, 2, 3, 6)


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
        is_inferring = not (self.training or torch.is_grad_enabled() or torch.compiler.is_exporting())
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


def _resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return maps if maps.shape[2:] == tuple(size) else functional.interpolate(maps, size, mode="bilinear")


def _bin_means(maps: Tensor, bins: int) -> Tensor:
    batch, channels, rows, columns = maps.shape
    return maps.reshape(batch, channels, bins, rows // bins, bins, columns // bins).mean((3, 5))


def _compression(inputs: int, outputs: int, kind: DenseLayerKind) -> nn.Module:
    if kind == "full":
        return ConvUnit(inputs, outputs, 1)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), nn.Conv2d(inputs, outputs, 1, bias=False))


class Encoder(nn.Module):
    def __init__(
        self,
        channels: int,
        layers: Sequence[int],
        growth: int,
        kind: DenseLayerKind,
        dropout: float,
        *,
        width: int,
        coarseness: int,
        dense_links: bool,
        skips: bool,
    ) -> None:
        super().__init__()
        self.stem = ConvUnit(channels, width, 2 + coarseness, stride=coarseness)
        self.blocks, self.transitions, self.skips = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        channels = width
        for level, count in enumerate(layers):
            block = (DenseBlock if dense_links else PlainBlock)(channels, count, growth, kind, dropout)
            self.blocks.append(block)
            self.skips.append(
                nn.Conv2d(block.outputs, width, 1) if skips or level == len(layers) - 1 else nn.Identity()
            )
            channels = block.outputs // 2
            # The last block's plain convolution is both its transition and its skip.
            if level < len(layers) - 1:
                self.transitions.append(_compression(block.outputs, channels, kind))

    def forward(self, slices: Tensor) -> list[Tensor]:
        features, skips = self.stem(slices), []
        for level, (block, skip) in enumerate(zip(self.blocks, self.skips, strict=True)):
            features = block(features)
            skips.append(skip(features))
            if level < len(self.transitions):
                features = self.transitions[level](features)
            if level < _POOLED_BLOCKS:
                features = functional.avg_pool2d(features, 2)
        return skips


class PyramidPooling(nn.Module):
    """Appends the map's averages over 1×1, 2×2, 3×3 and 6×6 bins, which doubles its channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(channels, channels // len(_PYRAMID_BINS), 1) for _ in _PYRAMID_BINS)

    def forward(self, features: Tensor) -> Tensor:
        size = features.shape[2:]
        # Neither ONNX nor Apple's GPUs pool into bins that do not divide the map evenly.
        most = max(_PYRAMID_BINS)
        divisible = _resized(features, [(side + most - 1) // most * most for side in size])
        pooled = (
            _resized(functional.relu(branch(_bin_means(divisible, bins))), size)
            for bins, branch in zip(_PYRAMID_BINS, self.branches, strict=True)
        )
        return torch.cat([features, *(maps.to(features.dtype) for maps in pooled)], 1)


class Decoder(nn.Module):
    def __init__(self, levels: int, *, width: int, coarseness: int, pyramid_pooling: bool, skips: bool) -> None:
        super().__init__()
        self.pyramid, self.joins_skips = PyramidPooling(width) if pyramid_pooling else nn.Identity(), skips
        doubled = [pyramid_pooling] + [skips] * (levels - 1)
        self.joins = nn.ModuleList(ConvUnit((1 + twice) * width, width, 3) for twice in doubled)
        self.sides = nn.ModuleList(logit_layer(width) for _ in range(levels))
        self.fusion = nn.Parameter(torch.full((levels, 1, 1), 1 / levels))
        self.coarseness, self.detail = coarseness, None
        if coarseness > 1:  # what each pixel of a block adds to the smooth outputs
            self.detail = nn.Conv2d(width, coarseness**2, 1, bias=False)
            nn.init.zeros_(self.detail.weight)

    def forward(self, skips: list[Tensor]) -> Tensor:
        outputs: list[Tensor] = []
        below, size = None, [side * self.coarseness for side in skips[0].shape[2:]]
        for skip, join, side in zip(reversed(skips), self.joins, self.sides, strict=True):
            if below is None:
                below = join(self.pyramid(skip))
            else:
                below = _resized(below, skip.shape[2:])
                below = join(torch.cat([skip, below], 1) if self.joins_skips else below)
            outputs.insert(0, _resized(side(below).float().contiguous(), size))
        sides = torch.cat(outputs, 1)
        if self.detail:
            sides = sides + functional.pixel_shuffle(self.detail(below).float().contiguous(), self.coarseness)
        return torch.cat([(sides * self.fusion).sum(1, keepdim=True), sides], 1)


class DCNet(Network):
    """Gives the fused output S0, then one side output a block, finest first. The defaults are the paper's.

    `width` counts the channels of the stem, the skips and the decoder. With `coarseness` 2 the stem halves the slice.
    """

    def __init__(
        self,
        channels: int,
        *,
        layers: Sequence[int] = (12,) * 5,
        growth: int = 12,
        dense_layer: DenseLayerKind = "depthwise",
        dropout: float = 0.2,
        width: int = 16,
        coarseness: int = 1,
        pyramid_pooling: bool = True,
        skips: bool = True,
        dense_links: bool = True,
        side_losses: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(
            channels,
            layers,
            growth,
            dense_layer,
            dropout,
            width=width,
            coarseness=coarseness,
            dense_links=dense_links,
            skips=skips,
        )
        self.decoder = Decoder(
            len(layers), width=width, coarseness=coarseness, pyramid_pooling=pyramid_pooling, skips=skips
        )
        self.side_losses, self.stride = side_losses, coarseness * 2**_POOLED_BLOCKS

    def forward(self, slices: Tensor) -> Tensor:
        outputs = self.decoder(self.encoder(slices))
        # The paper's single loss is that of S0, taken once for each output.
        return outputs if self.side_losses else outputs[:, :1].expand_as(outputs)
