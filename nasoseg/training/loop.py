"""The training loop that every network shares, with checkpoints from which it goes on after a kill."""

import sys
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from nasoseg.atomic import whole_file
from nasoseg.errors import UserError
from nasoseg.networks.layers import Network, channels_last, mixed_precision, training_precision
from nasoseg.recipe import NetworkRecipe, Training
from nasoseg.stages.refiner import Epoch, Run
from nasoseg.training import team
from nasoseg.training.losses import integrated_loss, patch_dice_loss
from nasoseg.training.optimisers import make_optimisers
from nasoseg.training.sampling import UNCHANGED, Subject, draw_batch

CHECKPOINT_SECONDS = 20.0
_VALIDATION_BATCHES = 12
_WARM_UP_SHARE, _FEWEST_STEPS = 0.03, 50
_PLATEAU_EPOCHS = 10
_SURELY_NOT = -30.0


class State(BaseModel):
    step: int = 0
    seconds: float = 0
    share_done: float = 0
    phase: int = 0
    rate_factor: float = 1
    best_dice: float = 0
    epochs_without_gain: int = 0
    epochs: list[Epoch] = []


def save_checkpoint(path: Path, network: nn.Module, optimisers: Sequence[Optimizer], state: State) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    moments = {parameter: state for optimiser in optimisers for parameter, state in optimiser.state.items()}
    for owner, parameter in network.named_parameters():
        tensors |= {f"{owner}/{name}": tensor for name, tensor in moments.get(parameter, {}).items()}
    with whole_file(path) as staged:
        packed = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(packed, staged, {"state": state.model_dump_json()})


def load_checkpoint(path: Path, network: nn.Module, optimisers: Sequence[Optimizer]) -> State:
    """Restore `network` and `optimisers` in place, if there is a checkpoint."""
    if not path.exists():
        return State()
    groups: dict[str, dict[str, torch.Tensor]] = {}
    try:
        with safe_open(path, "pt") as file:
            state = State.model_validate_json(file.metadata()["state"])
            for key in file.keys():  # noqa: SIM118
                owner, name = key.split("/")
                groups.setdefault(owner, {})[name] = file.get_tensor(key)
        network.load_state_dict(groups.pop("network"))
    except (OSError, SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise UserError(path, "is damaged; delete it and use `resume` to train that network again.") from error
    owners = {parameter: owner for owner, parameter in network.named_parameters()}
    for optimiser in optimisers:
        for parameter in optimiser.param_groups[0]["params"]:
            # A fused optimiser walks raw memory, so each moment needs its parameter's layout back.
            optimiser.state[parameter] = {
                name: torch.empty_like(parameter).copy_(tensor)
                if tensor.ndim
                else tensor.to(parameter.device, copy=True)
                for name, tensor in groups.get(owners[parameter], {}).items()
            }
    return state


def fit_network(
    network: Network,
    recipe: NetworkRecipe,
    training: Sequence[Subject],
    validation: Sequence[Subject],
    run: Run,
    strength: float = 1,
) -> list[Epoch]:
    """Train `network` in place, going on from the checkpoint if there is one.

    A `strength` under 1 takes fewer and smaller steps, so that a few slices do not wipe out what the network knew.
    """
    started = time.monotonic()
    settings, device = recipe.training, training[0].image.device
    precision = training_precision(device)
    channels_last(network).train()
    optimisers = make_optimisers(network, settings, precision)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == torch.float16)
    state = load_checkpoint(run.checkpoint, network, optimisers)
    stream = (run.seed, zlib.crc32(run.name.encode()))
    held_out = [
        draw_batch(validation, recipe, UNCHANGED, np.random.default_rng((*stream, number)))
        for number in range(_VALIDATION_BATCHES if validation else 0)
    ]

    most_steps = max(round(strength * settings.steps), min(settings.steps, _FEWEST_STEPS))
    if strength == 1 and run.seconds is not None:
        most_steps = sys.maxsize
    started -= state.seconds
    saved, losses, phase = state.seconds, [], None
    while state.share_done < 1:
        rate = _learning_rate(settings, state) * strength ** (1 / 3)
        if phase != (phase := settings.phases[state.phase]):
            network.encoder.requires_grad_(phase != "decoder")
            network.decoder.requires_grad_(phase != "encoder")
        # Seeding each step makes a resumed run draw what the unbroken one would have.
        rng = np.random.default_rng((*stream, state.step, team.rank()))
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        inputs, truth = draw_batch(training, recipe, settings.augmentation, rng)
        with mixed_precision(device, precision):
            logits = network(inputs)
        loss = _loss(logits, truth, settings)
        scaler.scale(loss).backward()
        team.average_gradients(network)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            scaler.step(optimiser)
        scaler.update()
        network.zero_grad()
        losses.append(loss.detach() / logits.shape[1])

        state.step, state.seconds = state.step + 1, time.monotonic() - started
        share = max(state.step / most_steps, 0 if run.seconds is None else state.seconds / run.seconds)
        state.share_done = team.leaders(min(share, 1), device)
        if state.step % settings.steps_per_epoch == 0 or state.share_done == 1:
            dice = _dice(network, held_out, precision)
            _end_epoch(state, float(torch.stack(losses).mean()), dice, run)
            state.rate_factor = team.leaders(state.rate_factor, device)
            losses.clear()
        if team.is_leader() and (state.seconds - saved >= CHECKPOINT_SECONDS or state.share_done == 1):
            save_checkpoint(run.checkpoint, network, optimisers, state)
            saved = state.seconds
        run.progress(f"Training {run.name}", state.share_done)
    return state.epochs


def _loss(logits: Tensor, truth: Tensor, settings: Training) -> Tensor:
    """Summed over the structures. One that was never drawn is taken as rightly answered, except within the primary."""
    if truth.shape[1] > 1:
        is_unknown = (truth < 0) & (truth[:, :1] < 0.5)
        logits, truth = torch.where(is_unknown, _SURELY_NOT, logits), truth.clamp(min=0)
        return torch.stack(
            [_loss(*one, settings) for one in zip(logits.split(1, 1), truth.split(1, 1), strict=True)]
        ).sum()
    loss = integrated_loss(logits, truth, settings.class_balance)
    return loss + settings.patch_dice * patch_dice_loss(logits, truth) if settings.patch_dice else loss


def _learning_rate(settings: Training, state: State) -> float:
    """Also moves `state` on to the phase that is due, which starts at the full rate again."""
    phase, share = divmod(state.share_done * len(settings.phases), 1)
    if phase != state.phase:
        state.phase, state.rate_factor, state.epochs_without_gain = int(phase), 1, 0
    factor = state.rate_factor if settings.schedule == "plateau" else min(share / _WARM_UP_SHARE + 0.01, 1 - share)
    return settings.learning_rate * factor


def _end_epoch(state: State, loss: float, dice: float | None, run: Run) -> None:
    if not np.isfinite(loss):
        raise UserError(run.checkpoint.parent, f"training {run.name} diverged; lower learning_rate in the recipe.")
    state.epochs.append(Epoch(step=state.step, seconds=state.seconds, loss=loss, validation_dice=dice))
    if dice is None or dice > state.best_dice:
        state.best_dice, state.epochs_without_gain = dice or 0, 0
        return
    state.epochs_without_gain += 1
    if state.epochs_without_gain == _PLATEAU_EPOCHS:
        state.rate_factor, state.epochs_without_gain = state.rate_factor / 10, 0


@torch.no_grad()
def _dice(network: Network, batches: Sequence[tuple[Tensor, Tensor]], precision: torch.dtype) -> float | None:
    """Pooled over the held-out patches."""
    shared = total = 0
    network.eval()
    for inputs, truth in batches:
        with mixed_precision(inputs.device, precision):
            drawn = (network(inputs)[:, : truth.shape[1]] > 0) & (truth >= 0)
        shared += int((drawn & (truth >= 0.5)).sum())
        total += int(drawn.sum() + (truth >= 0.5).sum())
    network.train()
    return 2 * shared / total if total else None
