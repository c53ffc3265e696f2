"""Trains many small dense networks as one.

A small network spends its time on the cost of each call, which a stack pays once for all. Every
tensor gains a leading axis for the members, and each member gets its own gradient.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import vmap

from recontl.engine.onednn import LARGE
from recontl.models import Parts, Standardise, WithDecoder
from recontl.training import Training

#: Modules with no weights or randomness of their own, and which keep any leading axes.
TRANSPARENT = {
    *(nn.Sequential, Parts, WithDecoder, Standardise, nn.Identity),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Softplus, nn.Tanh, nn.Sigmoid),
}


def can_stack(module: nn.Module) -> bool:
    """Whether it is made of plain dense layers alone. Anything else is trained by itself."""
    weights = [weight for _, weight in module.named_parameters(remove_duplicate=False)]
    if len(set(weights)) < len(weights) or not all(weight.requires_grad for weight in weights):
        return False
    return all(
        not getattr(part, "corrupt", None)
        and "forward" not in vars(part)
        and (_is_plain(part) if type(part) is nn.Linear else _is_transparent(part))
        for part in module.modules()
    )


def _is_plain(layer: nn.Module) -> bool:
    return [name for name, _ in layer.named_parameters()] == ["weight", "bias"]


def _is_transparent(part: nn.Module) -> bool:
    """One of those classes, or one that itself says `keeps_leading_axes = True`."""
    return type(part) in TRANSPARENT or vars(type(part)).get("keeps_leading_axes", False)


class Linears(nn.Module):
    """(M, batch, inputs) → (M, batch, outputs). The members' weights become views of these."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.stack([layer.bias.data[None] for layer in layers]))
        self.weight = nn.Parameter(torch.stack([layer.weight.data.T for layer in layers]))
        for m, layer in enumerate(layers):
            layer.bias.data, layer.weight.data = self.bias.data[m, 0], self.weight.data[m].T

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


def _joined(members: Sequence[nn.Module]) -> nn.Module:
    """One module with the members' structure, and all of their weights."""
    joined = deepcopy(members[0])
    for name, part in members[0].named_modules():
        parts: list[Any] = [member.get_submodule(name) for member in members]
        if isinstance(part, nn.Linear):
            joined.set_submodule(name, Linears(parts))
        for key, _ in part.named_buffers(recurse=False):  # such as a scaling's statistics
            values = torch.stack([p.get_buffer(key).reshape(1, -1) for p in parts])
            joined.get_submodule(name).register_buffer(key, values)
    return joined


class Stack(Training):
    """Several trainings with one loss, schedule and size, as one. Each keeps its checkpoints."""

    def __init__(self, members: Sequence[Training]) -> None:
        def stacked(part: str) -> tuple[Tensor, ...]:
            columns = zip(*(getattr(member, part) or () for member in members), strict=True)
            return tuple(map(torch.stack, columns))

        first, self.members = members[0], members
        largest = max(weight.numel() for weight in first.module.parameters())
        # A large validation set is faster one member at a time, since it then fits the cache.
        small = (first.valid and len(first.valid[0]) * largest < LARGE) or first.train[0].is_cuda
        module, valid = _joined([m.module for m in members]), stacked("valid") if small else None
        loss, validate = vmap(first.loss), vmap(first.validate)
        # Small sets are joined, so that one call draws all batches. Large ones are not copied.
        self.joins_sets = sum(each.numel() for each in first.train) < 2**20
        if len({len(member.train[0]) for member in members}) > 1:
            raise ValueError("the sets differ in size")
        train = stacked("train") if self.joins_sets else first.train
        constants = stacked("constants")
        super().__init__(module, loss, validate, train, valid, first.schedule, 0, constants)
        self.batch, self.steps, self.validate_every = first.batch, first.steps, first.validate_every
        self.loss = self._checked_loss()

    @torch.no_grad()
    def _checked_loss(self) -> Callable[..., Tensor]:
        """The quickest form of the loss that gives each member's own, or else a ValueError."""
        own = []
        for member in self.members:
            inputs, *labels = next(member.batches())
            own.append(member.loss(member.module(inputs), *member.constants, *labels))
        inputs, *labels = next(self.batches())
        arguments = (self.module(inputs), *self.constants, *labels)
        for loss in (self.members[0].loss, self.loss):  # ours keep leading axes, and need no vmap
            try:
                torch.testing.assert_close(loss(*arguments), torch.stack(own), rtol=1e-4, atol=0)
                self.validate(*arguments)
                return loss
            except Exception:  # a user's loss may do anything with an axis that it did not expect
                continue
        raise ValueError("this loss cannot be stacked")

    def batches(self) -> Iterator[list[Tensor]]:
        if self.joins_sets:
            return self._joined_batches()
        drawn = zip(*(member.batches() for member in self.members), strict=True)
        return ([torch.stack(parts) for parts in zip(*each, strict=True)] for each in drawn)

    def _joined_batches(self) -> Iterator[list[Tensor]]:
        count, size = self.train[0].shape[:2]
        flat = [(x.flatten(0, 1), (count, self.batch, *x.shape[2:])) for x in self.train]
        for tables in zip(*(member.orders() for member in self.members), strict=True):
            for rows in torch.hstack([table + m * size for m, table in enumerate(tables)]):
                yield [x.index_select(0, rows).view(shape) for x, shape in flat]

    @torch.no_grad()
    def review(self, step: int, train_loss: Tensor) -> None:
        scores = {"train_loss": train_loss}
        if self.valid:
            inputs, *labels = self.valid
            scores |= self.validate(self.module(inputs), *self.constants, *labels)
        rows = torch.stack(list(scores.values()), 1).tolist()
        for m, member in enumerate(self.members):
            if member.finished:
                continue
            if self.valid:
                member.note(step, dict(zip(scores, rows[m], strict=True)))
            else:
                member.review(step, train_loss[m])
        self.finished = all(member.finished for member in self.members)
