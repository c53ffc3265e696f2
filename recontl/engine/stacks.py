"""Trains many small dense networks as one, in place of `training.fit`.

A small network spends its time on the cost of each call, which a stack pays once for all.
Every tensor gains a leading axis for the members, and each member gets its own gradient.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import vmap

from recontl import stages, training
from recontl.application import Task
from recontl.engine.onednn import LARGE
from recontl.models import Parts, WithDecoder
from recontl.package_state import module_state
from recontl.scaling import Standardise
from recontl.tensors import predict, shuffled_batches, shuffled_rows

#: The `stages.py` and `training.py` that the tests hold a stack to. Under any others, edited or
#: patched, nothing is stacked: the code that the reader sees must be the code that trains.
STANDS_IN_FOR = ["95ac036fdf50b9c8", "3a9afb4b517b07c6"]

#: Modules with no weights or randomness of their own, and which keep any leading axes.
TRANSPARENT = {
    *(nn.Sequential, Parts, WithDecoder, Standardise, nn.Identity),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Softplus, nn.Tanh, nn.Sigmoid),
}


def can_stand_in() -> bool:
    return [module_state(stages), module_state(training)] == STANDS_IN_FOR


def can_stack(model: nn.Module) -> bool:
    """Whether it is made of plain dense layers alone. Anything else is trained by itself."""
    weights = [weight for _, weight in model.named_parameters(remove_duplicate=False)]
    if len(set(weights)) < len(weights) or not all(weight.requires_grad for weight in weights):
        return False
    return all(map(_is_plain, model.modules())) and not _has_hooks(model)


def _is_plain(part: nn.Module) -> bool:
    """A dense layer, a transparent one, or one whose class says `keeps_leading_axes = True`."""
    if "forward" in vars(part):
        return False
    if type(part) is nn.Linear:
        return [name for name, _ in part.named_parameters()] == ["weight", "bias"]
    return type(part) in TRANSPARENT or vars(type(part)).get("keeps_leading_axes", False)


def _has_hooks(model: nn.Module) -> bool:
    """torch does not list hooks, but the handle of a new one leads to all of its kind."""
    registers: list[Callable] = []
    for part in model.modules():
        registers += [part.register_forward_pre_hook, part.register_forward_hook]
        registers += [part.register_full_backward_pre_hook, part.register_full_backward_hook]
    for weight in model.parameters():
        registers += [weight.register_hook, weight.register_post_accumulate_grad_hook]
    for register in registers:
        try:
            with register(print) as handle:
                if len(handle.hooks_dict_ref()) > 1:
                    return True
        except RuntimeError:  # it has a backward hook of the older kind
            return True
    return False


class Member:
    """A call of `training.fit` that waits for its stack, which will fill in the history."""

    def __init__(
        self, model: nn.Module, loss: Callable, validate: Callable, task: Task, seed: int
    ) -> None:
        self.model, self.loss, self.validate = model, loss, validate
        self.task, self.seed = task, seed
        self.size = len(task.train[0])
        self.batch_size, self.steps, self.validate_every = task.schedule.for_size(self.size)
        self.history = training.History(model, self.steps, task.schedule.patience)

    def batches(self) -> Iterator[list[Tensor]]:
        return shuffled_batches(self.task.train, self.batch_size, self.seed)

    def validation_scores(self) -> dict[str, float]:
        if not self.task.valid:
            return {}
        p, *labels = self.task.valid
        scores = self.validate(predict(self.model, p), *labels)
        return {name: value.item() for name, value in scores.items()}


class Linears(nn.Module):
    """(M, batch, inputs) → (M, batch, outputs). The members' weights become views of these."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.stack([layer.bias.data[None] for layer in layers]))
        self.weight = nn.Parameter(torch.stack([layer.weight.data.T for layer in layers]))
        for m, layer in enumerate(layers):
            layer.bias.data = self.bias.data[m, 0]
            layer.weight.data = self.weight.data[m].T

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


def _joined(models: Sequence[nn.Module]) -> nn.Module:
    """One module with the models' structure, and all of their weights."""
    joined = deepcopy(models[0])
    for name, part in models[0].named_modules():
        parts: list[Any] = [model.get_submodule(name) for model in models]
        if isinstance(part, nn.Linear):
            joined.set_submodule(name, Linears(parts))
        for key, _ in part.named_buffers(recurse=False):  # such as a scaling's statistics
            values = torch.stack([each.get_buffer(key).reshape(1, -1) for each in parts])
            joined.get_submodule(name).register_buffer(key, values)
    return joined


def _stacked(sets: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [torch.stack(tensors) for tensors in zip(*sets, strict=True)]


class Stack:
    """Members with one loss, schedule and size, as one. A ValueError says that they are not."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members, first = members, members[0]
        if any((m.size, m.task.schedule) != (first.size, first.task.schedule) for m in members):
            raise ValueError("the sets or the schedules differ")
        self.model = _joined([member.model for member in members])
        self.validate = vmap(first.validate)

        # A large validation set is faster one member at a time, since it then fits the cache.
        self.valid = []
        if valid := first.task.valid:
            largest = max(weight.numel() for weight in first.model.parameters())
            if len(valid[0]) * largest < LARGE or valid[0].is_cuda:
                self.valid = _stacked([member.task.valid for member in members])
        self.loss = self._checked_loss()

    @torch.no_grad()
    def _checked_loss(self) -> Callable[..., Tensor]:
        """The quickest form of the loss that gives each member's own."""
        firsts = [next(member.batches()) for member in self.members]
        own = []
        for member, (p, *labels) in zip(self.members, firsts, strict=True):
            own.append(member.loss(member.model(p), *labels))
        p, *labels = _stacked(firsts)
        plain = self.members[0].loss
        for loss in (plain, vmap(plain)):  # ours keep leading axes, and so need no vmap
            try:
                outputs = self.model(p)
                torch.testing.assert_close(
                    loss(outputs, *labels), torch.stack(own), rtol=1e-4, atol=0
                )
                self.validate(outputs, *labels)
                return loss
            # A user's loss may do anything with an axis that it did not expect.
            except Exception:
                continue
        raise ValueError("this loss cannot be stacked")

    def batches(self) -> Iterator[list[Tensor]]:
        """Each member's own next batch. Small sets are joined, so that one call draws them all."""
        members, first = self.members, self.members[0]
        if sum(each.numel() for each in first.task.train) >= 2**20:
            yield from map(_stacked, zip(*(member.batches() for member in members), strict=True))
            return
        joined = [each.flatten(0, 1) for each in _stacked([m.task.train for m in members])]
        shapes = [(len(members), first.batch_size, *each.shape[1:]) for each in joined]
        orders = [shuffled_rows(m.size, m.batch_size, m.seed) for m in members]
        for tables in zip(*orders, strict=True):
            table = torch.hstack([own + m * first.size for m, own in enumerate(tables)])
            for rows in table.to(joined[0].device):
                pairs = zip(joined, shapes, strict=True)
                yield [each.index_select(0, rows).view(shape) for each, shape in pairs]

    def fit(self) -> None:
        """The loop of `training.fit`, for all members at once."""
        first, batches = self.members[0], self.batches()
        optimiser, scheduler = training.adam(self.model, first.task.schedule, first.steps)
        recent_losses = []
        for step in range(1, first.steps + 1):
            p, *labels = next(batches)
            losses = self.loss(self.model(p), *labels)
            optimiser.zero_grad()
            losses.backward(torch.ones_like(losses))
            optimiser.step()
            if scheduler:
                scheduler.step()
            recent_losses.append(losses.detach())

            if step % first.validate_every == 0 or step == first.steps:
                self._review(step, torch.stack(recent_losses).mean(0))
                if all(member.history.finished for member in self.members):
                    break
                recent_losses.clear()

    @torch.no_grad()
    def _review(self, step: int, train_loss: Tensor) -> None:
        scores = {"train_loss": train_loss}
        if self.valid:
            p, *labels = self.valid
            scores |= self.validate(self.model(p), *labels)
        rows = torch.stack(list(scores.values()), 1).tolist()
        for member, row in zip(self.members, rows, strict=True):
            if not member.history.finished:
                own = {} if self.valid else member.validation_scores()
                member.history.add(step, dict(zip(scores, row, strict=True)) | own)
