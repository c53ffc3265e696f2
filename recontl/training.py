"""The one training loop.

It trains a module against a loss that has one value per model. A `Stack` of M dense networks
takes data with a leading model axis and gives M values. Any other module is a stack of one, and
needs no such axis.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from recontl.settings import Schedule

Data = tuple[Tensor, ...]  # the inputs, and then whatever the loss compares the outputs with
State = dict[str, Tensor]

#: Called at each validation with the share of the steps that is done.
report_progress: ContextVar[Callable[[float], None]] = ContextVar("report_progress")


class Diverged(ArithmeticError):
    """A loss is NaN or infinite. The arguments are the step and the places of those models."""


@dataclass(frozen=True)
class Fit:
    best: State  #: Each model's weights at its own best validation.
    curves: dict[str, Tensor]  #: Name → (validations, models).


def fit(
    module: nn.Module,
    loss: Callable[..., Tensor],
    validate: Callable[..., dict[str, Tensor]],
    train: Data,
    valid: Data | None,
    schedule: Schedule,
    seeds: int | Sequence[int],
) -> Fit:
    """Minimise `loss(module(inputs), *labels)`, and leave the module at its last step.

    `validate` takes the same arguments as `loss`, and returns named values. The best checkpoint
    is the earliest with the lowest "criterion", or the last one if there is no validation set.
    `seeds` orders the batches: one for each model of a stack, or a bare number.
    """
    axis = np.ndim(seeds)
    size = train[0].shape[axis]
    batch = min(schedule.batch, size)
    steps = schedule.steps or schedule.epochs * (size // batch)
    validate_every = schedule.validate_every or size // batch

    weights = [weight for weight in module.parameters() if weight.requires_grad]
    adam = torch.optim.AdamW(weights, schedule.rate, weight_decay=schedule.weight_decay, fused=True)
    cycle = None
    if schedule.one_cycle:
        cycle = torch.optim.lr_scheduler.OneCycleLR(adam, schedule.rate, total_steps=steps)

    live = module.state_dict()
    best = {name: value.clone() for name, value in live.items()}
    lowest = torch.full(np.shape(seeds), torch.inf, device=train[0].device)
    recent, curves = [], defaultdict(list)

    _start_training(module)
    for step, (inputs, *labels) in zip(range(1, steps + 1), batches(train, batch, seeds)):  # noqa: B905
        losses = loss(module(inputs), *labels)
        adam.zero_grad()
        losses.sum().backward()  # models share no weights, so each gets its own gradient
        adam.step()
        if cycle:
            cycle.step()
        recent.append(losses.detach())
        if step % validate_every and step < steps:
            continue

        scores = {"train_loss": torch.stack(recent).mean(0)}
        recent.clear()
        if valid:
            scores |= validate(predict(module, valid[0], axis), *valid[1:])
            _start_training(module)
        finite = torch.stack(list(scores.values())).isfinite().all(0)
        if not finite.all():
            raise Diverged(step, (~finite).flatten().nonzero().flatten().tolist())
        for name, value in scores.items():
            curves[name].append(value.tolist())
        curves["step"].append(np.full(lowest.shape, step).tolist())

        criterion = scores["criterion"] if valid else torch.full_like(lowest, -step)
        if (improved := criterion < lowest).any():
            lowest = torch.minimum(criterion, lowest)
            for name, value in live.items():
                mask = improved.view(improved.shape + (1,) * (value.ndim - axis))
                torch.where(mask, value, best[name], out=best[name])
        report_progress.get(lambda share: None)(step / steps)

    return Fit(best, {k: torch.tensor(np.array(v)).view(len(v), -1) for k, v in curves.items()})


def _start_training(module: nn.Module) -> None:
    """Training mode, except that a frozen BatchNorm keeps its statistics."""
    for part in module.train().modules():
        if isinstance(part, _NormBase) and part.affine and not part.weight.requires_grad:
            part.eval()


def batches(data: Data, batch: int, seeds: int | Sequence[int]) -> Iterator[list[Tensor]]:
    """Endless batches. Each model reshuffles each epoch, and drops an incomplete last batch."""
    stack, axis = np.shape(seeds), np.ndim(seeds)
    size = data[0].shape[axis]
    rngs = [np.random.default_rng(seed) for seed in np.ravel(seeds)]
    # Short epochs are shuffled many at a time, and a tensor that is listed twice is read once.
    epochs = np.tile(np.arange(size), (max(1, 10_000 // size), 1))
    rows = {id(tensor): tensor.flatten(0, axis) for tensor in data}
    shapes = {key: (*stack, batch, *tensor.shape[1:]) for key, tensor in rows.items()}
    while True:
        orders = [rng.permuted(epochs, axis=1)[:, : size - size % batch] for rng in rngs]
        table = np.hstack([order.reshape(-1, batch) + m * size for m, order in enumerate(orders)])
        for index in torch.as_tensor(table, device=data[0].device):
            drawn = {k: v.index_select(0, index).view(shapes[k]) for k, v in rows.items()}
            yield [drawn[id(tensor)] for tensor in data]


@torch.no_grad()
def predict(module: nn.Module, inputs: Tensor, axis: int = 0) -> Any:
    """The module's outputs in evaluation mode, a few megabytes of input at a time."""
    module.eval()
    rows = min(max(4, 2**19 // inputs.shape[axis + 1 :].numel()), 8192)
    chunks = inputs.tensor_split(-(-inputs.shape[axis] // rows), axis)  # even, so none is one row
    # A lone module may be a user's, and may work in place.
    parts = [module(part if axis else part.clone()) for part in chunks]
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], tuple):
        return tuple(torch.cat(outputs, axis) for outputs in zip(*parts, strict=True))
    return torch.cat(parts, axis)
