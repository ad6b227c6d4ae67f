"""The optimisation loop that every network shares: learning-rate schedule, progress, checkpoints and resuming."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn

CHECKPOINT_INTERVAL_SECONDS = 30.0
_WARMUP_FRACTION = 0.03  # of all steps
_MAX_GRADIENT_NORM = 5.0

console = Console(stderr=True, markup=False, highlight=False)


def run_training_loop(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    compute_loss: Callable[[np.random.Generator, int], Tensor],
    *,
    step_count: int,
    seed: int,
    checkpoint_path: Path,
    sampler_state: Tensor | None = None,
) -> None:
    """Train `network` up to step `step_count`, with a linear warm-up and a cosine decay.

    Each step is seeded by `seed` and its own index, so a resumed run ends with the weights of an uninterrupted one.

    Args:
        network: The network to train. It is left in evaluation mode.
        optimizer: Its learning rates are the peaks of the schedule.
        compute_loss: Returns the loss, given the step's random generator and index.
        step_count: The total number of steps, including those that the checkpoint has already taken.
        seed: The seed of all steps.
        checkpoint_path: Training resumes from this file if it exists. Its stem names the stage in progress messages.
        sampler_state: A tensor that `compute_loss` updates in place, which is saved and restored with the weights.
    """
    stage_name = checkpoint_path.stem
    peak_learning_rates = [group["lr"] for group in optimizer.param_groups]
    first_step = 0
    if checkpoint_path.exists():
        first_step = _restore_checkpoint(checkpoint_path, network, optimizer, sampler_state)
        console.print(f"{stage_name}: resuming at step {first_step} of {step_count}")

    network.train()
    last_save_time = time.monotonic()
    recent_losses = []
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        steps = range(first_step, step_count)
        for step in progress.track(steps, total=step_count, completed=first_step, description=stage_name):
            rng = np.random.default_rng([seed, step])
            torch.manual_seed(int(rng.integers(2**31)))
            for group, peak_learning_rate in zip(optimizer.param_groups, peak_learning_rates):
                group["lr"] = _compute_learning_rate(peak_learning_rate, step, step_count)
            loss = compute_loss(rng, step)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
            optimizer.step()
            recent_losses.append(loss.item())

            is_last_step = step + 1 == step_count
            if is_last_step or time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS:
                checkpoint = {
                    "network": network.state_dict(),
                    "optimiser": optimizer.state_dict(),
                    "step": step + 1,
                    "memory": sampler_state,
                }
                save_checkpoint(checkpoint, checkpoint_path)
                console.print(f"{stage_name}: step {step + 1} of {step_count}, loss {np.mean(recent_losses):.3f}")
                last_save_time = time.monotonic()
                recent_losses = []
    network.eval()


def save_checkpoint(checkpoint: object, path: Path) -> None:
    """Write `checkpoint` to `path` atomically, so that an interruption leaves the previous one intact."""
    partial_path = path.with_suffix(".partial")
    torch.save(checkpoint, partial_path)
    partial_path.replace(path)


def load_network_weights(network: nn.Module, checkpoint_path: Path) -> None:
    """Load only the weights of the checkpoint at `checkpoint_path` into `network`."""
    network.load_state_dict(torch.load(checkpoint_path)["network"])


def _restore_checkpoint(
    path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, sampler_state: Tensor | None
) -> int:
    """Load the checkpoint at `path` into the other arguments, and return the number of steps that it has taken."""
    checkpoint = torch.load(path, map_location="cpu")
    network.load_state_dict(checkpoint["network"])
    optimizer.load_state_dict(checkpoint["optimiser"])
    # A run that is extended to more steps mines other candidates, so the saved state may no longer fit.
    if sampler_state is not None and checkpoint["memory"].shape == sampler_state.shape:
        sampler_state.copy_(checkpoint["memory"])
    return checkpoint["step"]


def _compute_learning_rate(peak_learning_rate: float, step: int, step_count: int) -> float:
    warmup = min(1, (step + 1) / (_WARMUP_FRACTION * step_count))
    return peak_learning_rate * warmup * float(1 + np.cos(np.pi * step / step_count)) / 2
