"""The API for a user's own network and data."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from recontl import Problem, Schedule, Task, compare, plots, train_source, train_target, training
from recontl.files import HOME

SHORT = Schedule(steps=12, batch=16, rate=1e-2)
RNG = np.random.default_rng(0)
X = RNG.normal(50, 10, (120, 4))
X[:, 3] = 7.3
CLASSES = (X[:, 0] > 50).astype(np.int32)


def dense(outputs=2):
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, outputs))


def task(data=(X, CLASSES), loss=F.cross_entropy, **options):
    return Task(data, loss, **{"schedule": SHORT} | options)


class Residual(nn.Module):
    """Has what a real model has: BatchNorm, two kinds of dropout, a skip and a bare weight."""

    def __init__(self, classes=2):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(4))
        self.stem = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
        self.inner, self.act = nn.Linear(8, 8), nn.ReLU(inplace=True)
        self.norm, self.out = nn.BatchNorm1d(8), nn.Linear(8, classes)

    def forward(self, x):
        h = F.dropout(self.stem(x * self.gain), 0.5, self.training)
        return self.out(self.norm(h + self.act(self.inner(h))))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 6, batch_first=True)
        self.out = nn.Linear(6, 2)

    def forward(self, tokens):
        return self.out(self.lstm(self.embed(tokens))[0][:, -1])


@pytest.mark.parametrize(
    ("layer", "frozen"),
    [
        ("stem", ("gain", "stem")),
        ("stem.1", ("gain", "stem")),
        ("inner", ("gain", "stem", "inner")),
    ],
)
def test_frozen_means_frozen_and_nothing_else_is_touched(layer, frozen, tmp_path):
    model = Residual()
    before = copy.deepcopy(model.state_dict())
    wider = Residual(3)
    random_state = torch.get_rng_state()
    problem = Problem(model, layer, task(), task((X[:30], np.arange(30) % 3)), target_model=wider)
    source = train_source(problem)
    trained = copy.deepcopy(source.state_dict())
    target = train_target(problem, source)

    assert torch.equal(torch.get_rng_state(), random_state)
    assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert_close(source.state_dict(), trained, atol=0, rtol=0)
    assert model.training
    for name, value in target.model.state_dict().items():
        if "norm.num_batches" not in name:
            assert torch.equal(value, trained[f"model.{name}"]) == name.startswith(frozen), name
    assert target.model.norm.num_batches_tracked > 0  # the head's BatchNorm is live

    x = torch.tensor(X).float()
    assert not any(part._forward_hooks for part in target.modules())
    assert target.model.state_dict().keys() == before.keys()  # no decoder
    assert_close(torch.export.export(target, (x,)).module()(x), target(x))
    save_file(target.state_dict(), tmp_path / "model.safetensors")
    reloaded = problem.new_network("target", seed=1).eval()
    reloaded.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert_close(reloaded(x), target(x))


@pytest.mark.parametrize("layer", ["inner", "stem"])  # with and without a skip around it
def test_dropout_is_still_before_the_feature_layer(layer):
    model, seen = Residual(), []
    model.inner.register_forward_hook(lambda *call: seen.append(call[2].sum(0).detach()))
    problem = Problem(model, layer, task(), task())
    network = problem.new_network("target", 0)
    frozen, head = problem.parts(network).freeze(network.state_dict())
    x = frozen.eval()(torch.tensor(X).float())
    head.train()(x), head(x)
    assert torch.equal(*seen[-2:]) == (layer == "inner")  # F.dropout comes after the stem


def test_the_result_takes_raw_inputs():
    """With float64 inputs far from zero, int32 labels and a constant column."""
    problem = Problem(dense(), "1", task(schedule=SHORT.replace(steps=200)))
    guesses = train_source(problem)(torch.tensor(X).float()).argmax(1)
    assert (guesses.numpy() == CLASSES).mean() > 0.9


def test_a_loader_gives_what_its_tensors_give():
    tensors = torch.tensor(X), torch.tensor(CLASSES)
    models = [
        train_source(Problem(dense(), "1", task(data))).state_dict()
        for data in (tensors, DataLoader(TensorDataset(*tensors), batch_size=7, drop_last=True))
    ]
    assert_close(*models, atol=0, rtol=0)


IMAGES = RNG.integers(0, 255, (120, 3, 6, 6), np.uint8)
CONV = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, 2))
TANH = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
NORMED = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.BatchNorm1d(8), nn.Linear(8, 2))


@pytest.mark.parametrize(
    ("model", "layer", "each", "options"),
    [
        (dense(), "1", task((X[:3], CLASSES[:3])), {}),
        (dense(), "0", task((X.tolist(), CLASSES.tolist())), {}),
        (dense(1), "1", task((X, CLASSES[:, None]), F.binary_cross_entropy_with_logits), {}),
        (dense(1), "1", task((X, CLASSES[:, None]), F.mse_loss), {}),
        (dense(), "1", task((X, CLASSES > 0)), {}),
        (dense(4), "1", task(X, lambda x, p: (x - p / 50).square().mean()), {}),
        (dense(), "1", task(), {"common_information": lambda p: p[:, 0] * p[:, 1]}),
        (dense(), "1", task(), {"decoder": nn.Linear(8, 4), "standardise": False}),
        (dense(), "1", task((X, CLASSES.astype(float))), {}),
        (dense(), "1", task(metrics={"m": lambda a, b: a.mean().item()}, maximise="m"), {}),
        (
            dense(1),
            "1",
            task((X, X[:, 0]), lambda a, y: ((a - a.T).relu() * (y[:, None] < y)).mean()),
            {},
        ),
        (nn.Sequential(nn.LazyLinear(8), nn.ReLU(), nn.LazyLinear(2)), "1", task(), {}),
        (dense().double(), "1", task(), {}),
        (NORMED, "1", task((X[:21], CLASSES[:21])), {}),
        (CONV, "1", task((IMAGES, CLASSES)), {}),
        (Recurrent(), "lstm", task((RNG.integers(0, 9, (120, 5)), CLASSES)), {}),
    ],
)
def test_ordinary_uses_just_work(model, layer, each, options):
    problem = Problem(model, layer, each, each, **options)
    source = train_source(problem)
    target = train_target(problem, source)
    inputs = problem.task("target", 0).train[0]
    assert target(inputs).isfinite().all()
    assert_close(next(target.parameters()), next(source.parameters()), atol=0, rtol=0)
    assert not torch.equal(target(inputs), source(inputs))


def test_a_pretrained_model_keeps_its_inputs_and_its_frozen_layers():
    model, x = copy.deepcopy(NORMED).eval(), torch.tensor(X).float()
    model[2].requires_grad_(False)
    still = task(schedule=Schedule(steps=3, rate=1e-9))
    assert_close(train_source(Problem(model, "1", still, pretrained=True))(x), model(x))


def test_weights_that_cannot_be_redrawn_are_named():
    model = Residual()
    model.gain.data = torch.arange(4.0)
    with pytest.warns(UserWarning, match="'gain'"):
        Problem(model, "stem", task())


def test_seeds_draw_new_weights_unless_the_model_is_pretrained():
    model, still = dense(), task(schedule=Schedule(steps=1, rate=1e-9))
    problem = Problem(model, "1", still)
    first, second, kept = (
        train_source(each, seed=seed).model[0].weight
        for each, seed in [(problem, 0), (problem, 1), (replace(problem, pretrained=True), 1)]
    )
    assert (first - second).abs().max() > 0.1
    assert_close(kept, model[0].weight)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Problem(Residual(), "iner", task()), r"'iner'.*'stem\.0'.*'inner'"),
        (lambda: Problem(dense(), "2", task()), "no weights come after"),
        (lambda: Problem(dense(), "1", task((X, CLASSES[:5]))), "120 inputs but 5 labels"),
        (lambda: Problem(dense(), "1", task((X[:0], CLASSES[:0]))), "empty"),
        (lambda: Problem(dense(), "1", task(DataLoader([]))), "empty"),
        (lambda: Problem(dense(), "1", task(test=(X * np.nan, CLASSES))), "test set hold NaN"),
        (lambda: Problem(dense(), "1", task((X, CLASSES.astype(str)))), "must be numbers"),
        (lambda: Problem(dense(), "1", task(), task((X[:, :3], CLASSES))), r"shape \(3,\)"),
        (lambda: Problem(dense(1), "1", task((X, X[:, 0]), F.mse_loss)), "cannot take outputs"),
        (
            lambda: Problem(dense(1), "1", task((X, X[:, 0]), lambda a, b: (a - b).abs().mean())),
            "broadcast",
        ),
        (
            lambda: Problem(dense(2), "1", task((X, X[:, :1]), lambda a, b: (a - b).abs().mean())),
            "broadcast",
        ),
        (
            lambda: Problem(
                dense(1),
                "1",
                task((X, X[:, :1]), F.mse_loss, metrics={"m": lambda a, b: a[:, 0] == b}),
            ),
            "broadcast",
        ),
        (
            lambda: Problem(dense(), "1", task(loss=nn.CrossEntropyLoss(reduction="none"))),
            "one number",
        ),
        (lambda: Problem(dense(), "1", task(), decoder=nn.Linear(8, 1)), "the decoder gives"),
        (lambda: Problem(dense(), "1", task(), alpha=-1), "alpha"),
        (
            lambda: Problem(
                dense(), "1", task((X, X[:, :1]), lambda a, b: (a.exp() - 2 * b).mean())
            ),
            "broadcast",
        ),
        (lambda: Problem(dense(), "1", task((X, 2 * (np.arange(120) == 99)))), "out of bounds"),
        (lambda: Problem(dense(), "1", task(), task(), target_model=TANH), "must match"),
        (
            lambda: compare(
                Problem(dense(), "1", task(), task((X[:4], CLASSES[:4]), test=(X, CLASSES))),
                "regular-tuned",
            ),
            "tuning needs",
        ),
        (lambda: compare(Problem(dense(), "1", task(), task())), "test set"),
        (lambda: compare(Problem(dense(), "1", task()), ["best"]), "choose from regular"),
        (lambda: train_target(Problem(dense(), "1", task(), task()), Residual()), "no 0.weight"),
        (
            lambda: train_source(Problem(dense(), "1", task()), device="cuda:9"),
            "not on this machine",
        ),
    ],
)
def test_mistakes_name_their_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_the_manuals_first_example_runs():
    page = (HOME / "docs/your-problem.md").read_text("utf-8")
    example = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]
    assert len(example.splitlines()) <= 15
    names = {}
    exec(example, names)
    table = names["table"].query("task == 'target' and metric == 'loss'")
    losses = table.groupby("method")["value"].mean()
    assert losses["reconstruction"] < losses["conventional"]
    assert len(plots.dots(table, "loss").get_yticklabels()) == 3


def test_threads_that_train_get_their_own_results_and_leave_the_loop_as_it_was():
    problem, plain = Problem(dense(), "1", task()), training.fit
    alone = [train_source(problem, seed=seed).state_dict() for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(lambda seed: train_source(problem, seed=seed).state_dict(), range(4))
        assert_close(list(together), alone, rtol=0, atol=0)
    assert training.fit is plain
