"""A stack that replays its step on a GPU gives what the plain loop gives there."""

import numpy as np
import pytest
import torch
from torch.nn.functional import mse_loss
from torch.testing import assert_close

from recontl import Schedule, Task
from recontl.engine.stacks import Member, Stack
from recontl.models import mlp
from recontl.training import fit

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (seen.append(g), replay(g)))
    return seen


def members(count, loss=mse_loss, **schedule):
    torch.manual_seed(0)
    plan, found = Schedule(epochs=40, batch=16, rate=1e-2, **schedule), []
    for seed in range(count):
        train, valid = ((x := torch.randn(n, 5), x[:, :2] + torch.randn(n, 2)) for n in (35, 50))
        task = Task(train, mse_loss, valid=valid, schedule=plan).to("cuda")
        found.append(Member(mlp([5, 16, 2]).cuda(), loss, task.validate, task, seed))
    return found


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    "schedule", [{}, {"one_cycle": True}, {"patience": 10, "weight_decay": 0.3}]
)
def test_replayed_steps_give_the_plain_loops_checkpoints_and_curves(count, schedule, replays):
    together, apart = (members(count, **schedule) for _ in range(2))
    Stack(together).fit()
    # One graph is the step, and one the validation. A rate that changes rules both out.
    assert len(set(replays)) == (0 if "one_cycle" in schedule else 2)
    for member, each in zip(together, apart, strict=True):
        plain = fit(each.model, each.loss, each.validate, each.task, each.seed)
        assert_close(member.history.checkpoints, plain.checkpoints, atol=1e-4, rtol=0)
        for name, curve in plain.curves.items():
            assert member.history.curves[name] == pytest.approx(curve, rel=1e-3)


def squared(outputs, labels):
    return (outputs - labels).square().mean((-2, -1))


class SwitchesLater:
    calls = 0

    def __call__(self, outputs, labels):
        self.calls += 1
        return squared(outputs, labels) * (1 if self.calls < 40 else 0)


def draws_from_numpy(outputs, labels):
    return squared(outputs, labels) * (1 + 1e-5 * np.random.default_rng().random())


def branches(outputs, labels):
    return squared(outputs, labels) * (1 if outputs.mean() < 9 else 2)


def copies_from_the_cpu(outputs, labels):
    return squared(outputs * torch.tensor([1.0, 2.0], device="cuda"), labels)


def waits_in_its_gradient(outputs, labels):
    return squared(outputs.cumprod(-1), labels)


@pytest.mark.parametrize("loss", [SwitchesLater(), draws_from_numpy, branches, copies_from_the_cpu])
def test_a_loss_whose_python_still_decides_something_is_not_replayed(loss, replays):
    Stack(together := members(2, loss)).fit()
    assert not replays
    last = together[0].history.curves["train_loss"][-1]
    assert (last == 0) == isinstance(loss, SwitchesLater)


def test_a_gradient_that_reads_the_gpu_still_trains():
    together, (each, _) = (members(2, waits_in_its_gradient) for _ in range(2))
    Stack(together).fit()
    plain = fit(each.model, each.loss, each.validate, each.task, each.seed)
    assert_close(together[0].history.checkpoints, plain.checkpoints, atol=1e-4, rtol=0)
