"""The guide's network: a small U-Net on each slice of a window, whose deeper levels also see the other slices."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from nasoseg.networks.layers import ConvUnit, Network, logit_layer
from nasoseg.networks.window import CHANNELS

_WIDTHS = (16, 32, 64, 96)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(ConvUnit(width, width, 3), ConvUnit(width, width, 3))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class _AcrossSlices(nn.Module):
    """Adds to each pixel what lies below it, above it, and in the middle of the whole window."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = ConvUnit(4 * width, width, 1)

    def forward(self, features: Tensor, links: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1)
        below, above = ((link @ pixels.flatten(1)).view_as(pixels) for link in (links[0], links[1]))
        third = pixels.shape[1] // 3
        middle = links[2] @ pixels[:, third:-third, third:-third].mean((1, 2))
        together = torch.cat([pixels, below, above, middle[:, None, None].expand_as(pixels)], 3)
        return features + self.mix(together.permute(0, 3, 1, 2))


class GuideNetwork(Network):
    """Takes the slices of one or more windows, and their `slice_links`, to logits (slice, row, column)."""

    stride = 2 ** (len(_WIDTHS) - 1)

    def __init__(self) -> None:
        super().__init__()
        pairs = list(pairwise(_WIDTHS))
        self.first = ConvUnit(CHANNELS, _WIDTHS[0], 3)
        self.downs = nn.ModuleList(nn.Sequential(ConvUnit(fine, wide, 3), _Residual(wide)) for fine, wide in pairs)
        self.across_down = nn.ModuleList([_AcrossSlices(_WIDTHS[2]), _AcrossSlices(_WIDTHS[3])])
        self.deepest = _Residual(_WIDTHS[3])
        self.across_up = nn.ModuleList([_AcrossSlices(_WIDTHS[3]), _AcrossSlices(_WIDTHS[2])])
        self.narrow = nn.ModuleList(ConvUnit(wide, fine, 1) for fine, wide in pairs[::-1])
        self.ups = nn.ModuleList([_Residual(_WIDTHS[2]), _Residual(_WIDTHS[1]), ConvUnit(_WIDTHS[0], _WIDTHS[0], 3)])
        self.last = logit_layer(_WIDTHS[0])

    def forward(self, slices: Tensor, links: Tensor) -> Tensor:
        features, skips = self.first(slices), []
        for level, down in enumerate(self.downs):
            skips.append(features)
            features = down(functional.avg_pool2d(features, 2))
            if level:
                features = self.across_down[level - 1](features, links)
        features = self.deepest(features)
        for level, (narrow, up) in enumerate(zip(self.narrow, self.ups, strict=True)):
            if level < len(self.across_up):
                features = self.across_up[level](features, links)
            features = up(skips.pop() + functional.interpolate(narrow(features), scale_factor=2.0))
        return self.last(features)[:, 0]
