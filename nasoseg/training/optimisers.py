"""The optimisers that a recipe can name."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from nasoseg.recipe import Training

_MOMENTUM = 0.9
_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5
_NARROWEST_MATRIX = 8


class Muon(Optimizer):
    """Momentum made near orthogonal, so that a step moves all of a layer's features and not only the loudest few.

    torch's own takes no convolution kernels, and computes in bfloat16 even on CPUs that emulate it.
    """

    def __init__(self, kernels: Iterable[Tensor], weight_decay: float, precision: torch.dtype) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})
        self._precision = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            if not (state := self.state[kernel]):
                state["momentum"] = torch.zeros_like(kernel)
            ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM).permute(0, 2, 3, 1)
            matrix = _orthogonalised(ahead.flatten(1), self._precision)
            # This scale gives a step the size of AdamW's, so that both share one learning rate.
            size = 0.2 * max(matrix.shape) ** 0.5 * group["lr"]
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.permute(0, 2, 3, 1).sub_(matrix.reshape(ahead.shape), alpha=size)


def _orthogonalised(matrix: Tensor, precision: torch.dtype) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T, precision).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = (matrix / matrix.norm().clamp(min=1e-7)).to(precision)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def make_optimisers(network: nn.Module, settings: Training, precision: torch.dtype) -> list[Optimizer]:
    """Each has one group of parameters, and together they cover the network."""
    parameters, decay = list(network.parameters()), settings.weight_decay
    if settings.optimiser == "sgd":
        return [SGD(parameters, momentum=_MOMENTUM, weight_decay=decay)]
    if settings.optimiser == "adamw":
        return [AdamW(parameters, betas=(0.9, 0.99), weight_decay=decay, fused=True)]
    return muon_and_adamw(network, decay, precision)


def muon_and_adamw(network: nn.Module, weight_decay: float, precision: torch.dtype) -> list[Optimizer]:
    rest = [parameter for parameter in network.parameters() if not _is_matrix(parameter)]
    return [
        Muon(filter(_is_matrix, network.parameters()), weight_decay, precision),
        AdamW(rest, betas=(0.9, 0.99), weight_decay=0, fused=True),
    ]


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and min(len(parameter), parameter[0].numel()) >= _NARROWEST_MATRIX
