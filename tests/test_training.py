"""The one loop and the two stages, against plain PyTorch."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.testing import assert_close

from recontl import Schedule, d2d, mnist
from recontl.application import derive, seeded
from recontl.methods import METHODS
from recontl.miso.localisation import squared_error
from recontl.networks import Chain, Stack, mlp
from recontl.stages import Member, source_stage, target_stage
from recontl.training import Diverged, fit


def validate(outputs, labels):
    return {"criterion": squared_error(outputs, labels)}


def plain_loop(model, loss, train, valid, schedule, seed):
    """Returns the best weights and their epoch, and leaves the model at its last."""
    adam, rng = torch.optim.Adam(model.parameters(), schedule.rate), np.random.default_rng(seed)
    lowest, size = np.inf, len(train[0])
    for epoch in range(schedule.epochs):
        for rows in rng.permutation(size)[: size - size % schedule.batch].reshape(
            -1, schedule.batch
        ):
            adam.zero_grad()
            loss(model, *(tensor[rows] for tensor in train)).backward()
            adam.step()
        if (value := loss(model, *valid).item()) < lowest:
            lowest, best = value, (copy.deepcopy(model.state_dict()), epoch)
    return best


def test_stacked_models_match_plain_loops_and_keep_their_own_best():
    torch.manual_seed(0)
    models, seeds = [mlp([5, 16, 2]) for _ in range(4)], [3, 4, 5, 6]
    alone = copy.deepcopy(models)
    train, valid = (
        (x := torch.randn(4, n, 5), x[..., :2] + torch.randn(4, n, 2)) for n in (35, 50)
    )
    schedule = Schedule(epochs=25, batch=16, rate=1e-2)
    stack = Stack([Chain(model) for model in models])
    result = fit(stack, squared_error, validate, train, valid, schedule, seeds)
    last = [copy.deepcopy(model.state_dict()) for model in models]
    stack.load_state_dict(result.best)

    epochs = []
    for m, model in enumerate(alone):
        sets = ([tensor[m] for tensor in data] for data in (train, valid))
        best, epoch = plain_loop(
            model, lambda f, x, y: mse_loss(f(x), y), *sets, schedule, seeds[m]
        )
        assert_close(last[m], model.state_dict(), atol=1e-4, rtol=0)
        assert_close(models[m].state_dict(), best, atol=1e-4, rtol=0)
        epochs.append(epoch)
    assert len(set(epochs)) > 1
    assert min(epochs) < 24


def test_large_batches_give_the_ordinary_outputs_and_gradients():
    torch.manual_seed(0)
    models, x = (
        [mlp([100, 150, 100, 4], after=nn.Tanh()) for _ in range(2)],
        torch.randn(2, 600, 100),
    )
    weights = list(models[0].parameters())
    fast, plain = (
        torch.autograd.grad(f(x[0]).mean(), weights) for f in (Chain(models[0]), models[0])
    )
    assert_close(fast, plain)
    wanted = torch.stack([model(rows) for model, rows in zip(models, x, strict=True)])
    stack = Stack([Chain(model) for model in models])
    assert_close(stack.train()(x), wanted)
    assert_close(stack.eval()(x), wanted)


def test_source_stage_minimises_the_combined_loss():
    app = d2d.PowerControl(profile="smoke", source_schedule=Schedule(epochs=2, batch=500))
    task = app.task("source", 0)
    with seeded(0, "source", "weights"):
        both = nn.ModuleList([app.new_network("source", 0), app.new_decoder()])

    def loss(both, inputs, coupled):
        network, decoder = both
        features = network[:7](inputs)
        error = mse_loss(decoder(features), network.before(inputs))
        return task.loss(network[7:](features), coupled) + 3 * error

    order = derive(0, "source", "batches")
    both.load_state_dict(plain_loop(both, loss, task.train, task.valid, task.schedule, order)[0])
    run = source_stage(app, METHODS["reconstruction"], 0)
    assert_close(run.network(task.test[0]), both[0](task.test[0]), atol=1e-4, rtol=0)
    assert_close(run.decoder.state_dict(), both[1].state_dict(), atol=5e-4, rtol=0)


@pytest.mark.parametrize(("method", "moves"), [("reconstruction", False), ("fine-tuned", True)])
def test_only_fine_tuning_moves_the_feature_stage(method, moves):
    app = mnist.Digits(profile="smoke", target_size=5)  # fewer than one batch
    source = source_stage(app, METHODS[method], 0).network
    (run,) = target_stage(app, [Member(METHODS[method], 0)], [source.state_dict()])
    for name in ("linear1", "linear2"):
        same = torch.equal(
            run.network.get_submodule(name).weight, source.get_submodule(name).weight
        )
        assert same != moves
    assert run.curves["train_loss"][-1] < run.curves["train_loss"][0]


def test_corrupting_test_labels_does_not_change_the_checkpoint():
    class Corrupted(mnist.Digits):
        def task(self, stage, seed):
            task = super().task(stage, seed)
            return replace(task, test=(task.test[0], 1 - task.test[1]))

    schedule = Schedule(steps=200, batch=32, rate=3e-3, validate_every=5)
    clean, corrupted = (
        target_stage(kind(target_schedule=schedule), [Member(METHODS["regular"], 0)], [])[0]
        for kind in (mnist.Digits, Corrupted)
    )
    assert_close(clean.network.state_dict(), corrupted.network.state_dict(), atol=0, rtol=0)
    assert clean.scores["accuracy_pct"] > 85
    assert corrupted.scores["accuracy_pct"] == pytest.approx(100 - clean.scores["accuracy_pct"])


def test_the_earliest_checkpoint_wins_a_tie():
    data, first = (torch.randn(8, 3), torch.randn(8, 1)), mlp([3, 1])
    longer = copy.deepcopy(first)
    results = [
        fit(
            model,
            mse_loss,
            lambda *_: {"criterion": torch.ones(())},
            data,
            data,
            Schedule(epochs=n),
            0,
        )
        for model, n in [(first, 1), (longer, 5)]
    ]
    assert_close(results[1].best, first.state_dict())
    assert not torch.equal(longer[0].weight, first[0].weight)


def test_a_nan_loss_names_its_model():
    data = torch.randn(3, 8, 2), torch.randn(3, 8, 1)
    data[1][1, 0] = torch.nan
    stack = Stack([Chain(mlp([2, 1])) for _ in range(3)])
    with pytest.raises(Diverged) as error:
        fit(stack, squared_error, validate, data, data, Schedule(), [0, 1, 2])
    assert error.value.args == (1, [1])
