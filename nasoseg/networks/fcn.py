"""The plain convolutional networks: the CODL paper's localiser, and its rivals on NPC by Zhao and by Li."""

from collections.abc import Callable
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from nasoseg.networks.layers import ConvUnit, Network, logit_layer

_HALVINGS, _AUXILIARY_PATHS = 4, 3


class FCN(Network):
    """Three poolings down and three upsamplings back, with added skips. The paper's `width` is 32."""

    stride = 8
    encoder: nn.ModuleList
    decoder: nn.ModuleList

    def __init__(self, channels: int, width: int = 32, answers: int = 1) -> None:
        super().__init__()
        deep, self.answers = 4 * width, answers
        self.encoder = nn.ModuleList(
            [
                ConvUnit(channels, width, 3),
                ConvUnit(width, 2 * width, 5),
                ConvUnit(2 * width, deep, 7),
                nn.Sequential(*(ConvUnit(deep, deep, 3) for _ in range(4))),
            ]
        )
        # One logit is the paper's two-class softmax with one class fixed at zero.
        self.decoder = nn.ModuleList(
            [
                ConvUnit(deep, deep, 7),
                ConvUnit(deep, 2 * width, 5),
                ConvUnit(2 * width, width, 3),
                logit_layer(width, answers),
            ]
        )

    def forward(self, features: Tensor) -> Tensor:
        *downward, bottom = self.encoder
        *upward, classifier = self.decoder
        skips = []
        for unit in downward:
            skips.append(unit(features))
            features = functional.max_pool2d(skips[-1], 2)
        features = bottom(features)
        for unit in upward:
            features = unit(functional.interpolate(features, scale_factor=2)) + skips.pop()
        return classifier(features)


class LightFCN(Network):
    """The same in 3×3 kernels, narrowed before each upsampling: a third of the work. A fourth pooling sees more."""

    stride = 16
    encoder: nn.ModuleList
    decoder: nn.ModuleList

    def __init__(self, channels: int, width: int, answers: int = 1) -> None:
        super().__init__()
        widths, self.answers = [width * times for times in (1, 2, 3, 4, 6)], answers
        self.encoder = nn.ModuleList(
            [ConvUnit(channels, width, 3), *(_two_convolutions(*pair) for pair in pairwise(widths))]
        )
        steps = (
            nn.ModuleList([ConvUnit(deep, fine, 1), ConvUnit(fine, fine, 3)]) for deep, fine in pairwise(widths[::-1])
        )
        self.decoder = nn.ModuleList([*steps, logit_layer(width, answers)])

    def forward(self, features: Tensor) -> Tensor:
        skips = [self.encoder[0](features)]
        for level in self.encoder[1:]:
            skips.append(level(functional.avg_pool2d(skips[-1], 2)))
        *steps, classifier = self.decoder
        features = skips.pop()
        for narrow, join in cast(list[nn.ModuleList], steps):
            skip = skips.pop()
            features = join(functional.interpolate(narrow(features), skip.shape[2:]) + skip)
        return classifier(features)


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(ConvUnit(inputs, outputs, 3), ConvUnit(outputs, outputs, 3))


def _normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True))


def _doubling(inputs: int, outputs: int) -> nn.Module:
    return _normalised(nn.ConvTranspose2d(inputs, outputs, 2, 2, bias=False))


def _cropped(maps: Tensor, like: Tensor) -> Tensor:
    """An odd side is rounded up on the way down, and so comes back too long."""
    return maps[..., : like.shape[2], : like.shape[3]]


class _Decoder(nn.Module):
    def __init__(self, widths: list[int], auxiliary_paths: int) -> None:
        super().__init__()
        self.doublings = nn.ModuleList(_doubling(deep, shallow) for deep, shallow in pairwise(widths[::-1]))
        self.joins = nn.ModuleList(_two_convolutions(2 * width, width) for width in widths[-2::-1])
        self.classifier = logit_layer(widths[0])
        self.paths = nn.ModuleList(
            nn.Sequential(*(_doubling(*pair) for pair in pairwise(widths[level::-1])), logit_layer(widths[0]))
            for level in range(1, auxiliary_paths + 1)
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        below = levels[-1]
        for skip, doubling, join in zip(levels[-2::-1], self.doublings, self.joins, strict=True):
            below = join(torch.cat([skip, _cropped(doubling(below), skip)], 1))
        # The paths serve only to guide the training.
        guides = [_cropped(path(levels[level]), below) for level, path in enumerate(self.paths, 1) if self.training]
        return torch.cat([self.classifier(below), *guides], 1)


class _UShaped(Network):
    stride = 2**_HALVINGS
    encoder: nn.ModuleList

    def __init__(
        self, channels: int, width: int, descent: Callable[[int, int], nn.Module], auxiliary_paths: int
    ) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(_HALVINGS + 1)]
        self.encoder = nn.ModuleList(
            [_two_convolutions(channels, width), *(descent(*pair) for pair in pairwise(widths))]
        )
        self.decoder = _Decoder(widths, auxiliary_paths)

    def forward(self, features: Tensor) -> Tensor:
        return self.decoder([features := level(features) for level in self.encoder])


class Zhao(_UShaped):
    """Zhao et al. (2019). In training, three of the encoder's lower levels each also draw the tumour by themselves."""

    def __init__(self, channels: int, width: int) -> None:
        def descent(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), _two_convolutions(inputs, outputs))

        super().__init__(channels, width, descent, _AUXILIARY_PATHS)


class Li(_UShaped):
    """Li et al. (2019). The way down learns as the way up does: a strided convolution mirrors each transposed one."""

    def __init__(self, channels: int, width: int) -> None:
        def descent(inputs: int, outputs: int) -> nn.Module:
            halving = _normalised(nn.Conv2d(inputs, outputs, 2, 2, bias=False))
            return nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), halving, _two_convolutions(outputs, outputs))

        super().__init__(channels, width, descent, 0)
