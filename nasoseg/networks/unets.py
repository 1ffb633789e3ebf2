"""U-Net (Ronneberger et al. 2015) and U-Net++ (Zhou et al. 2018): five levels whose channels double from `width`.

Model folders store the weights under the names of these parts, which are also those of MONAI's networks.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from nasoseg.networks.layers import ConvUnit, Network, logit_layer

_HALVINGS = 4


def _named(**parts: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(parts))


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    units = ConvUnit(inputs, outputs, 3), ConvUnit(outputs, outputs, 3)
    first, second = (_named(conv=convolution, adn=_named(N=norm, A=relu)) for convolution, norm, relu in units)
    return _named(conv_0=first, conv_1=second)


class _Ascent(nn.Module):
    """Doubles the map from below, and joins it with the `joined` earlier maps of its own level."""

    def __init__(self, width: int, level: int, joined: int) -> None:
        super().__init__()
        own = width * 2**level
        doubled = own if level else 2 * own
        self.upsample = _named(deconv=nn.ConvTranspose2d(2 * own, doubled, 2, 2))
        self.convs = _two_convolutions(joined * own + doubled, own)

    def forward(self, below: Tensor, earlier: list[Tensor]) -> Tensor:
        doubled = self.upsample(below)
        if not torch.compiler.is_exporting():  # a training patch may halve to an odd side
            rows, columns = (own - its for own, its in zip(earlier[0].shape[2:], doubled.shape[2:], strict=True))
            doubled = functional.pad(doubled, (0, columns, 0, rows), "replicate")
        return self.convs(torch.cat([*earlier, doubled], 1))


class _Levels(Network):
    stride = 2**_HALVINGS

    def __init__(self, channels: int, width: int, level_names: list[str]) -> None:
        super().__init__()
        self.body = nn.ModuleDict({level_names[0]: _two_convolutions(channels, width)})
        for level, name in enumerate(level_names[1:]):
            convolutions = _two_convolutions(width * 2**level, width * 2 ** (level + 1))
            self.body[name] = _named(pool=nn.MaxPool2d(2), convs=convolutions)

    @property
    def encoder(self) -> nn.ModuleList:  # type: ignore[override]
        return nn.ModuleList([*self.body.values()][: _HALVINGS + 1])

    @property
    def decoder(self) -> nn.ModuleList:  # type: ignore[override]
        return nn.ModuleList([*self.body.values()][_HALVINGS + 1 :])

    def levels(self, features: Tensor) -> list[Tensor]:
        return [features := level(features) for level in [*self.body.values()][: _HALVINGS + 1]]


class UNet(_Levels):
    def __init__(self, channels: int, width: int = 64) -> None:
        super().__init__(channels, width, ["conv_0", *(f"down_{level + 1}" for level in range(_HALVINGS))])
        self.body.update({f"upcat_{level + 1}": _Ascent(width, level, 1) for level in range(_HALVINGS)})
        self.body["final_conv"] = logit_layer(width)

    def forward(self, slices: Tensor) -> Tensor:
        *skips, features = self.levels(slices)
        for level in reversed(range(_HALVINGS)):
            features = self.body[f"upcat_{level + 1}"](features, [skips[level]])
        return self.body["final_conv"](features)


class UNetPlusPlus(_Levels):
    """Gives the outputs of its four nested U-Nets, that of the deepest first."""

    def __init__(self, channels: int, width: int = 32) -> None:
        super().__init__(channels, width, [f"conv_{level}_0" for level in range(_HALVINGS + 1)])
        self._nodes = [(level, step) for step in range(1, _HALVINGS + 1) for level in range(_HALVINGS + 1 - step)]
        self.body.update({f"upcat_{level}_{step}": _Ascent(width, level, step) for level, step in self._nodes})
        self.body.update({f"final_conv_0_{step}": logit_layer(width) for step in range(1, _HALVINGS + 1)})

    def forward(self, slices: Tensor) -> Tensor:
        maps = [[first] for first in self.levels(slices)]
        for level, step in self._nodes:
            maps[level].append(self.body[f"upcat_{level}_{step}"](maps[level + 1][step - 1], maps[level]))
        return torch.cat([self.body[f"final_conv_0_{step}"](maps[0][step]) for step in range(_HALVINGS, 0, -1)], 1)
