"""The two stages, one call each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from recontl import training
from recontl.application import Application, Task, check_device
from recontl.custom.problem import Problem
from recontl.custom.tasks import GENTLE_RATE
from recontl.custom.templates import Network, uncompiled
from recontl.engine.jobs import progress_bar
from recontl.engine.runs import in_place_of_fit
from recontl.methods import Method, find_method
from recontl.variations import source_stage, target_stage


def train_source(
    problem: Application,
    method: str | Method = "reconstruction",
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> nn.Module:
    """Run the source stage.

    Args:
        problem: A `Problem`, or one of the paper's applications.
        method: "reconstruction" for L_S + α·L_R, "conventional" for L_S, or a `Method`.
        seed: Draws the weights, the batches and the validation set.
        device: Where to train. The result is there too.

    Returns:
        The source network at its best checkpoint, without its decoder.
    """
    with _showing_steps("source stage"):
        return source_stage(problem, find_method(method), seed, check_device(device)).load()


def train_target(
    problem: Application,
    source: nn.Module | None,
    *,
    fine_tune: bool = False,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> nn.Module:
    """Freeze a copy of the source's feature stage, and train a head on the target task.

    Args:
        problem: A `Problem`, or one of the paper's applications.
        source: What `train_source` returned, or your own trained model of raw inputs.
            It is left as it is. With None, a whole network is trained.
        fine_tune: After the head, go on to train every layer.
        seed: Draws the weights, the batches and the validation set.
        device: Where to train. The result is there too.

    Returns:
        The target network at its best checkpoint, from raw inputs to the labels' units.

    Example:
        >>> from recontl.mnist import Digits
        >>> problem = Digits(profile="smoke")
        >>> train_target(problem, train_source(problem)).training
        False
    """
    transfers = source is not None
    method = Method("target", transfers=transfers, fine_tunes=fine_tune and transfers)
    weights = None if source is None else uncompiled(source).state_dict()
    if isinstance(problem, Problem):
        if weights and not isinstance(uncompiled(source), Network):
            weights = {f"model.{name}": value for name, value in weights.items()}
        if method.fine_tunes and problem.target and not problem.target.schedule:
            method = replace(method, rate=GENTLE_RATE, weight_decay=0)
    with _showing_steps("target stage"):
        return target_stage(problem, method, weights, seed, check_device(device)).load()


@contextmanager
def _showing_steps(stage: str) -> Iterator[None]:
    """Meanwhile, a training that takes over a second shows how many of its steps are done."""

    def fit(
        model: nn.Module, loss: Callable, validate: Callable, task: Task, seed: int
    ) -> training.History:
        _, steps, _ = task.schedule.for_size(len(task.train[0]))
        with progress_bar(f"{stage}: at most {steps:,} steps", steps, delay=1) as bar:

            def counted(*batch: Tensor) -> Tensor:
                bar.update()
                return loss(*batch)

            return plain_fit(model, counted, validate, task, seed)

    with in_place_of_fit(fit) as plain_fit:
        yield
